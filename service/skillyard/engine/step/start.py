"""What a step request means, given where its task stands. The caller holds the task's turn."""

import msgspec

from skillyard.core.errors import Conflict, InvalidRequest
from skillyard.core.permissions import Caller
from skillyard.core.store import StoredStep
from skillyard.core.tasks import FINISHED, Task
from skillyard.core.values import id_time
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.step.plan import BatchInput, Plan, Request, decode_plan, has_batch, plan_batch, read_as
from skillyard.engine.step.run import begin_step, perform, reopen_step
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.interactions import checked_answer, expire_questions, record_answer
from skillyard.engine.wait.text import read_answer


def new_text(task: Task, request: Request) -> str | None:
    """None for each way in which clients spell "continue"."""
    text = (request.input or "").strip()
    return None if text in {"", "y", task.input.strip()} else request.input


async def latest_step(writer: TaskWriter) -> StoredStep:
    task = writer.task
    return (await writer.services.store.steps(task.task_id, task.progress.steps - 1, 1))[0]


async def settle(writer: TaskWriter) -> None:
    """Do what is already owed before anything new: finish an interrupted step, take up answers, carry out a cancel."""
    task, progress = writer.task, writer.task.progress
    if writer.failure:
        raise writer.failure
    if progress.step_unfinished:
        step = reopen_step(writer, await latest_step(writer))
        await writer.commit()
        await perform(step)
    while task.status != "cancelled":
        expire_questions(writer)
        if progress.paused and (progress.answered or progress.cancelling):
            step = _resume(writer, await latest_step(writer), Request())
        elif progress.cancelling:
            step = begin_step(writer, "cancel", Request(), Plan())
        else:
            return
        await writer.commit()
        await perform(step)


async def admit(
    writer: TaskWriter, caller: Caller, request: Request, plan: Plan | None, arrived_at: float = 0
) -> ActiveStep | None:
    """Begin the step that the request asks for. None means that nothing is to run, and the latest step is the reply."""
    task, progress = writer.task, writer.task.progress
    text = new_text(task, request)
    if task.status == "cancelled":
        # Each call is then cancelled before it starts. The last step's results could be taken for theirs.
        return start_step(writer, caller, request, plan) if plan and plan.calls else None
    if progress.paused:
        if plan is not None:
            raise Conflict("The task is waiting for an answer, so it takes no new calls. Answer or cancel it first.")
        return None if text is None else await _answer_by_text(writer, caller, request, text, arrived_at)
    if progress.steps == 0 and has_batch(task.additional_input):
        if plan is not None:
            raise Conflict("The task was created with calls, which its first step runs. Send that step without any.")
        plan = _own_batch(writer)
    if task.status in FINISHED:
        if plan is not None or text is not None:
            progress.turns = progress.tokens = 0
        elif not progress.retryable:
            return None
    return start_step(writer, caller, request, plan)


def _own_batch(writer: TaskWriter) -> Plan:
    services = writer.services
    try:
        plan = plan_batch(read_as(writer.task.additional_input, BatchInput), services.catalog.snapshot, services.limits)
    except InvalidRequest as error:
        # It was sound when the task was made, but the skills or the limits have changed since.
        plan = Plan(error=error.error)
    assert plan is not None
    plan.last = True
    return plan


def start_step(writer: TaskWriter, caller: Caller, request: Request, plan: Plan | None) -> ActiveStep:
    progress = writer.task.progress
    progress.limit_to(caller)
    said = [text] if (text := new_text(writer.task, request)) else []
    if plan is None:
        plan = Plan(thinking=True, said=progress.steering + said, skills=(request.additional_input or {}).get("skills"))
        progress.steering = []
    else:
        plan.said = said
    return begin_step(writer, "model" if plan.thinking else "calls", request, plan)


async def _answer_by_text(
    writer: TaskWriter, caller: Caller, request: Request, text: str, arrived_at: float
) -> ActiveStep:
    paused = await latest_step(writer)
    questions = () if writer.task.progress.cancelling else writer.task.progress.interactions
    if len(questions) != 1:
        raise Conflict(
            f"{len(questions)} questions are open, so text cannot answer. Use "
            f"POST /v1/tasks/{writer.task.task_id}/interactions/{{interaction_id}}."
        )
    (asked,) = questions
    # Otherwise an "approve" sent twice would also release the next call, which nobody has seen.
    if id_time(asked.interaction_id) > arrived_at:
        raise Conflict(f"A question was asked after this text was sent, so it is no answer. {asked.fallback_text}")
    record_answer(writer, checked_answer(asked, caller, *read_answer(asked, text)))
    return _resume(writer, paused, request)


def _resume(writer: TaskWriter, paused: StoredStep, request: Request) -> ActiveStep:
    return begin_step(writer, "resume", request, msgspec.structs.replace(decode_plan(paused.row.plan), usage=None))
