"""Which step comes next, given where the task stands and what was asked. The caller holds the task's turn."""

import msgspec

from skillyard.core.errors import Conflict, InvalidRequest
from skillyard.core.events import TaskSteered
from skillyard.core.interactions import Interaction
from skillyard.core.permissions import Caller
from skillyard.core.store import StoredStep
from skillyard.core.tasks import FINISHED, Task
from skillyard.core.values import id_time
from skillyard.engine.log.history import decode_step
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.step.plan import BatchInput, Plan, Request, decode_plan, has_batch, read_as, read_plan
from skillyard.engine.step.run import Agent, begin_step, perform, reopen_step
from skillyard.engine.task import state
from skillyard.engine.task.client_skills import client_skills
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.questions import Decision, checked_answer
from skillyard.engine.wait.text import read_answer
from skillyard.engine.wait.waits import end_due_waits, end_wait


def new_text(task: Task, request: Request) -> str | None:
    """None for each way in which clients spell "continue"."""
    text = (request.input or "").strip()
    return None if text in {"", "y", task.input.strip()} else request.input


async def latest_step(writer: TaskWriter) -> StoredStep:
    task = writer.task
    return (await writer.services.store.steps(task.task_id, task.progress.steps - 1, 1))[0]


async def catch_up(writer: TaskWriter, agent: Agent | None) -> None:
    """Do what is already owed before anything new: finish an interrupted step, resume, or carry out a cancel."""
    task, progress = writer.task, writer.task.progress
    if writer.failure:
        raise writer.failure
    if progress.step_unfinished:
        step = reopen_step(writer, await latest_step(writer))
        await writer.commit()
        await perform(step, agent)
    while task.status != "cancelled":
        end_due_waits(writer)
        if state.owes_resume(task):
            step = resume(writer, decode_plan((await latest_step(writer)).row.plan), Request())
        elif progress.cancelling and not progress.paused:
            step = begin_step(writer, "cancel", Request(), Plan())
        else:
            return
        await writer.commit()
        await perform(step, agent)


async def next_step(
    writer: TaskWriter, caller: Caller, request: Request, plan: Plan | None, arrived_at: float = 0
) -> ActiveStep | None:
    """Begin the step that the request asks for. None means that nothing is to run, and the latest step is the reply."""
    task, progress = writer.task, writer.task.progress
    if task.status == "cancelled":
        # Each call is then cancelled before it starts. The last step's results could be taken for theirs.
        return start_step(writer, caller, request, plan) if plan and plan.calls else None
    if progress.paused:
        if plan is not None:
            what = "an answer" if progress.interactions else "a call"
            raise Conflict(
                f"The task is waiting for {what}, so it takes no new calls. Let it go on, or cancel it first."
            )
        return await _text_to_paused(writer, caller, request, arrived_at)
    if progress.steps == 0 and has_batch(task.additional_input):
        if plan is not None:
            raise Conflict("The task was created with calls, which its first step runs. Send that step without any.")
        plan = await _own_batch(writer)
    if task.status in FINISHED:
        if plan is not None or new_text(task, request) is not None:
            progress.turns = progress.tokens = 0
        elif not progress.retryable:
            return None
    return start_step(writer, caller, request, plan)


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


def resume(writer: TaskWriter, plan: Plan, request: Request) -> ActiveStep:
    plan = msgspec.structs.replace(plan, system=None, tools=None, usage=None, paused=False)
    return begin_step(writer, "resume", request, plan)


def steer(writer: TaskWriter, caller: Caller, text: str) -> None:
    writer.task.progress.limit_to(caller)
    writer.task.progress.steering.append(text)
    writer.emit("task.steered", TaskSteered(text), None)


async def _own_batch(writer: TaskWriter) -> Plan:
    services, task = writer.services, writer.task
    try:
        batch = read_as(task.additional_input, BatchInput)
        plan = await read_plan(batch, services.catalog.snapshot, services.limits, client_skills(task))
    except InvalidRequest as error:
        # It was sound when the task was made, but the skills or the limits have changed since.
        plan = Plan(error=error.error)
    assert plan is not None
    plan.last = True
    plan.undoes &= task.progress.format > 1
    return plan


async def _text_to_paused(writer: TaskWriter, caller: Caller, request: Request, arrived_at: float) -> ActiveStep | None:
    task, text = writer.task, request.input or ""
    if text.strip() in {"", "y"}:
        return None
    paused = await latest_step(writer)
    questions = [asked for asked in task.progress.interactions if asked.kind != "client"]
    is_repeat = new_text(task, request) is None
    if is_repeat and not (len(questions) == 1 and _is_meant_as_answer(questions[0], text, paused)):
        return None
    if not task.progress.interactions:
        steer(writer, caller, text)
        return None
    if len(questions) != 1:
        count = f"{len(questions)} questions are open" if questions else "A client skill's result is awaited"
        raise Conflict(
            f"{count}, so text cannot answer. Use POST /v1/tasks/{task.task_id}/interactions/{{interaction_id}}."
        )
    (asked,) = questions
    try:
        # Otherwise an "approve" sent twice would also release the next call, which nobody has seen.
        if id_time(asked.interaction_id) > arrived_at:
            raise Conflict(f"A question was asked after this text was sent, so it is no answer. {asked.fallback_text}")
        end_wait(writer, asked, checked_answer(writer, asked, caller, Decision(*read_answer(asked, text))))
    except (Conflict, InvalidRequest):
        if is_repeat:
            return None
        raise
    return resume(writer, decode_plan(paused.row.plan), request)


def _is_meant_as_answer(asked: Interaction, text: str, paused: StoredStep) -> bool:
    """The task's own input approves nothing. Free text is an answer, unless this client says "continue" that way."""
    return asked.kind == "choice" or (asked.kind == "form" and decode_step(paused.body).input.strip() != text.strip())
