"""Questions for people. An open one is only data in the task's record, so it holds no worker."""

from datetime import timedelta

from skillyard.core.errors import Forbidden, InvalidRequest, SkillError
from skillyard.core.interactions import Answer, Interaction, InteractionKind
from skillyard.core.permissions import Caller, Grants
from skillyard.core.values import Json, JsonObject, digest, new_id, now
from skillyard.engine.call.active import ActiveCall, Waiting
from skillyard.engine.log.replay import Question, is_within
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.text import fallback_text
from skillyard.schema import Validator

APPROVAL = 0


def ask(
    call: ActiveCall,
    number: int,
    kind: InteractionKind,
    title: str,
    schema: JsonObject | None = None,
    seconds: float | None = None,
) -> Json:
    """The answer, if the record has one. Otherwise the question is opened and the call waits."""
    step, call_id = call.step, call.request.id
    if call.mismatch:
        raise call.mismatch
    question = step.replay.questions.get((call_id, number))
    if question is None:
        _check_may_wait(call, number)
        expires_at = now() + timedelta(seconds=step.services.limits.interaction_seconds if seconds is None else seconds)
        text = fallback_text(kind, title, schema, call.shown_arguments if number == APPROVAL else None)
        asked = Interaction(
            new_id(), call_id, kind, title, text, schema, expires_at, number, call.name, call.shown_arguments
        )
        step.replay.questions[call_id, number] = Question(asked)
        step.task.progress.interactions.append(asked)
        step.emit("interaction.requested", asked)
        raise Waiting
    asked, answer = question
    if digest([asked.name, asked.arguments, asked.title, asked.schema]) != digest(
        [call.name, call.shown_arguments, title, schema]
    ):
        call.mismatch = SkillError(
            f"The call no longer asks what the person was asked ({asked.title!r}), so the answer cannot be used.",
            "replay_mismatch",
        )
        raise call.mismatch
    if answer is None:
        raise Waiting
    if answer.action == "deny":
        raise SkillError(f"A person denied this: {title} Do not try it again unless they ask.", "denied")
    if answer.action in {"expire", "withdraw"}:
        raise SkillError(f"Nobody answered in time: {title}", "expired")
    return True if kind == "confirmation" else answer.values


def _check_may_wait(call: ActiveCall, number: int) -> None:
    if not call.may_wait:
        raise SkillError(
            f"{call.name} needs a person, and cannot wait for one here. Waiting needs a served task, in which each "
            "skill that would be entered again is declared idempotent or replayable.",
            "wait_refused",
        )
    if number != APPROVAL:
        call.grants.require("interactions")


def checked_answer(asked: Interaction, caller: Caller, action: str, values: Json) -> Answer:
    if action == "deny":
        return Answer(asked.interaction_id, "deny")
    if asked.kind == "confirmation" and not caller.may_approve:
        raise Forbidden("This key may drive a task, but not approve its calls.")
    if not Grants().only_skills(caller.allow).allows("skills", asked.name):
        raise Forbidden("This key may not use the skill that is asking, so it may not answer for it.")
    if action != (expected := "approve" if asked.schema is None else "submit"):
        raise InvalidRequest(f"A {asked.kind} is answered with the action {expected!r} or 'deny'. It is still open.")
    if asked.schema is None:
        if values:
            raise InvalidRequest(
                "An approval is for the call's exact arguments, and takes no values. It is still open."
            )
        return Answer(asked.interaction_id, "approve")
    if fault := Validator(asked.schema).explain(values):
        raise InvalidRequest(f"The answer does not fit the question, which is still open. {fault}")
    return Answer(asked.interaction_id, "submit", values)


def close_question(writer: TaskWriter, answer: Answer, step_id: str | None = None) -> None:
    progress = writer.task.progress
    progress.interactions = [asked for asked in progress.interactions if asked.interaction_id != answer.interaction_id]
    writer.emit("interaction.submitted", answer, step_id)


def record_answer(writer: TaskWriter, answer: Answer) -> None:
    close_question(writer, answer)
    writer.task.progress.answered = True
    writer.task.status = "running"


def expire_questions(writer: TaskWriter) -> None:
    for asked in writer.task.progress.interactions:
        if asked.expires_at <= now():
            record_answer(writer, Answer(asked.interaction_id, "expire"))


def withdraw_questions(step: ActiveStep, call_id: str) -> None:
    for asked in step.task.progress.interactions:
        if is_within(asked.call_id, call_id):
            close_question(step.writer, Answer(asked.interaction_id, "withdraw"), step.body.step_id)
