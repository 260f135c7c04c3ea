"""The waits that someone answers: approvals, questions, and calls that the client runs."""

from collections.abc import Sequence
from typing import Literal

from msgspec import UNSET, Struct

from skillyard.core.errors import Forbidden, Interrupted, InvalidRequest, SkillError
from skillyard.core.interactions import Answer, Interaction, InteractionKind
from skillyard.core.permissions import Caller, Grants
from skillyard.core.redaction import redactor_for
from skillyard.core.values import Json, JsonObject, digest, encode, new_id, shorten
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.text import fallback_text
from skillyard.engine.wait.waiting import check_may_wait, ending_of, find_wait
from skillyard.engine.wait.waits import after
from skillyard.schema import Validator

APPROVAL = 0


class Question(Struct, frozen=True):
    kind: InteractionKind
    title: str
    schema: JsonObject | None = None
    seconds: float | None = None
    editable: Sequence[str] = ()


class Decision(Struct):
    """An answer as it was sent, before it is checked against its question. `unread` has any other fields."""

    action: str
    values: Json = None
    reason: str | None = None
    arguments: JsonObject | None = None
    unread: JsonObject | None = None


async def ask(call: ActiveCall, number: int, question: Question, in_place: bool = False) -> Answer:
    """The answer, unless it is a refusal or none came. The call waits until there is one."""
    step = call.step
    real = [call.name, call.arguments, question.title, question.schema]

    def make() -> Interaction:
        check_may_wait(call, "its client" if question.kind == "client" else "a person")
        if number != APPROVAL and question.kind != "client":
            call.grants.require("interactions")
        name, arguments, title, schema = shown = step.redactor.json(real)
        seconds = step.services.limits.interaction_seconds if question.seconds is None else question.seconds
        text = fallback_text(question.kind, title, schema, arguments if number == APPROVAL else None)
        return Interaction(
            *(new_id(), call.id, question.kind, title, text, schema, after(seconds), number, name, arguments),
            editable=list(question.editable) or UNSET,
            idempotency_key=call.idempotency_key if question.kind == "client" else UNSET,
            digest=UNSET if shown is real else digest(real),
        )

    record = find_wait(call, "question", number, make)
    asked = record.wait
    assert isinstance(asked, Interaction)
    if digest(real) != (asked.digest or digest([asked.name, asked.arguments, asked.title, asked.schema])):
        call.mismatch = SkillError(
            f"The call no longer asks what the person was asked ({asked.title!r}), so the answer cannot be used.",
            "replay_mismatch",
        )
        raise call.mismatch
    answer = await ending_of(call, record, in_place)
    assert isinstance(answer, Answer)
    if answer.action == "deny":
        reason = f" The reason given: {answer.reason}" if answer.reason else ""
        if asked.kind == "client":
            raise SkillError(f"The client did not run {asked.name}.{reason}", "denied")
        raise SkillError(f"A person denied this: {asked.title} Do not try it again unless they ask.{reason}", "denied")
    if answer.action in {"expire", "withdraw"}:
        if asked.kind == "client":
            raise Interrupted(f"The client gave no result for {asked.name} in time.", "expired")
        raise SkillError(f"Nobody answered in time: {asked.title}", "expired")
    return answer


def edit_notes(answer: Answer) -> list[str]:
    who = answer.answered_by or "The approver"
    changes = (answer.arguments or {}).items()
    return [f"{who} changed {name} to {shorten(encode(value).decode(), 200)}." for name, value in changes]


def checked_answer(writer: TaskWriter, asked: Interaction, caller: Caller, decision: Decision) -> Answer:
    def answer(action: Literal["approve", "deny", "submit"], values: Json = None) -> Answer:
        edit = (action == "approve" and decision.arguments) or UNSET
        return Answer(asked.interaction_id, action, values, decision.reason or UNSET, edit, caller.name or UNSET)

    if decision.action == "deny":
        return answer("deny")
    if asked.kind == "confirmation" and not caller.may_approve:
        raise Forbidden(f"{caller.noun} may drive a task, but not approve its calls.")
    if asked.kind != "client" and not may_use(writer, caller, asked.name):
        raise Forbidden(f"{caller.noun} may not use the skill that is asking, so it may not answer for it.")
    if decision.action != (expected := "approve" if asked.kind == "confirmation" else "submit"):
        noun = "client skill's call" if asked.kind == "client" else asked.kind
        raise InvalidRequest(f"A {noun} is answered with the action {expected!r} or 'deny'. It is still open.")
    if asked.editable and decision.unread:
        _check_no_stray_edit(asked, decision.unread)
    if decision.arguments:
        _check_edit(writer, asked, decision.arguments)
    if asked.kind == "confirmation":
        if decision.values:
            raise InvalidRequest(
                "An approval is for the call's exact arguments, and takes no values. It is still open."
            )
        return answer("approve")
    if asked.schema is not None and (fault := Validator(asked.schema).explain(decision.values)):
        raise InvalidRequest(f"The answer does not fit the question, which is still open. {fault}")
    return answer("submit", decision.values)


def may_use(writer: TaskWriter, caller: Caller, name: str) -> bool:
    """No key names an internal skill. For one of those, a key must be allowed all that the task's own keys were."""
    if Grants().only_skills(caller.allow).allows("skills", name):
        return True
    return name in writer.services.catalog.snapshot.internal and caller.allow in writer.task.progress.allows


def _check_no_stray_edit(asked: Interaction, unread: JsonObject) -> None:
    """Ignoring it would run the call with the very value that its approver meant to change."""
    names = {*(asked.editable or ()), *asked.arguments}
    for field, value in unread.items():
        if field in names or (isinstance(value, dict) and not names.isdisjoint(value)):
            shown = shorten(field, 50)
            raise InvalidRequest(f"An answer has no field {shown!r}. An edit goes in 'arguments'. It is still open.")


def _check_edit(writer: TaskWriter, asked: Interaction, edit: JsonObject) -> None:
    editable = asked.editable or []
    if fixed := [name for name in edit if name not in editable]:
        allowed = f"Only {', '.join(editable)} can." if editable else "None can."
        raise InvalidRequest(f"The argument {fixed[0]!r} cannot be edited. {allowed} The question is still open.")
    if redactor_for(writer.task.account).json(edit) is not edit:
        raise InvalidRequest("The edit holds a secret, so it could not be stored as it is. The question is still open.")
    if len(encode(edit)) > writer.services.limits.inline_result_bytes:
        raise InvalidRequest("The edit is too large. The question is still open.")
    registered = writer.services.catalog.snapshot.find_for_code(asked.name)
    if registered and (fault := registered.parameters.explain(asked.arguments | edit)):
        raise InvalidRequest(f"The edited arguments are invalid, and the question is still open. {fault}")
