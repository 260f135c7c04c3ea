"""One step, from its first event to its last."""

import msgspec

from skillyard.core import telemetry
from skillyard.core.calls import Call
from skillyard.core.errors import Error, SkillyardError
from skillyard.core.events import Notice, TaskFinished
from skillyard.core.store import StoredStep
from skillyard.core.tasks import Step, TaskStatus
from skillyard.core.values import encode, new_id, now
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.call.batch import Batch
from skillyard.engine.call.outcome import safe_error, unexpected
from skillyard.engine.context import invoke
from skillyard.engine.log.replay import Replay
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.step.model import HOW_TO_SET_A_MODEL
from skillyard.engine.step.plan import Plan, Request, check_size, decode_plan
from skillyard.engine.step.report import report
from skillyard.engine.task.writer import TaskWriter

# A call that kills the process would otherwise be run again at every start, and by every replica in turn.
MAX_RECOVERIES = 3
NO_MODEL = (
    f"This step needs a model, and the service has none. {HOW_TO_SET_A_MODEL}, "
    "or choose the calls yourself with additional_input.calls or additional_input.model_output."
)


def begin_step(writer: TaskWriter, name: str, request: Request, plan: Plan) -> ActiveStep:
    task = writer.task
    body = Step(task.task_id, new_id(), name, request.input or "", request.additional_input or {}, now())
    first_event = writer.emit("step.started", body, body.step_id)
    plan.since = plan.since or first_event
    task.status = "running"
    task.progress.steps += 1
    task.progress.step_unfinished = True
    task.progress.recoveries = 0
    task.progress.answered = task.progress.queued = False
    step = ActiveStep(writer, body, plan, first_event)
    step.save()
    return step


def reopen_step(writer: TaskWriter, stored: StoredStep) -> ActiveStep:
    step = msgspec.json.decode(stored.body, type=Step)
    writer.task.progress.recoveries += 1
    return ActiveStep(writer, step, decode_plan(stored.row.plan), stored.row.first_event)


async def perform(step: ActiveStep) -> bytes:
    """Do what is left of the step. Returns it as JSON, once that is on disk."""
    writer, plan = step.writer, step.plan
    root = ActiveCall(step, Call("", "The step"))
    root.may_wait = step.services.may_wait
    attributes = {"skillyard.task.id": step.task.task_id, "skillyard.step.id": step.body.step_id}
    writer.stop_step = root.stop
    try:
        with telemetry.step_span(attributes) as span:
            if plan.since < step.task.last_event:
                await _load_replay(step)
            if step.task.progress.cancelling or writer.failure:
                root.stop("cancelled")
            elif step.task.progress.recoveries > MAX_RECOVERIES:
                root.stop("interrupted", f"The step was given up, having been broken off {MAX_RECOVERIES + 1} times,")
            if plan.thinking:
                await _take_turn(root)
            entries = [(await call).entry for call in Batch(root, invoke).start(plan.calls, plan.sequential)]
            report(step, entries)
            body = _finish(step)
            telemetry.note_error(span, step.body.additional_output.error)
            await writer.commit()
            return body
    except BaseException as raised:
        # The record is left as after a crash, which recovery knows how to finish.
        writer.fail(raised if isinstance(raised, SkillyardError) else SkillyardError("The step broke off."))
        raise
    finally:
        writer.stop_step = None


async def _load_replay(step: ActiveStep) -> None:
    await step.writer.commit()
    step.replay = await Replay.load(step.services.store, step.task.task_id, step.plan.since)
    step.body.artifacts = [artifact for step_id, artifact in step.replay.artifacts if step_id == step.body.step_id]


async def _take_turn(root: ActiveCall) -> None:
    step = root.step
    plan, agent, limits = step.plan, step.services.agent, step.services.limits
    max_steps = step.max_turns
    try:
        if agent is None:
            raise SkillyardError(NO_MODEL, "no_model")
        if step.task.progress.turns >= max_steps:
            raise SkillyardError(
                f"The model has used its {max_steps} turns. New input reopens the task with as many again.", "max_steps"
            )
        completion = await root.enter(lambda: agent.take_turn(step))
    except Exception as raised:
        plan.error = (
            safe_error(raised, step.redactor)
            if isinstance(raised, SkillyardError)
            else unexpected(raised, "The model's turn")
        )
        plan.last = True
    else:
        step.task.progress.turns += 1
        message = completion.message
        plan.message, plan.text, plan.error = msgspec.structs.replace(message, calls=[]), message.text, completion.error
        try:
            check_size(message.calls, limits)
            plan.calls = message.calls
        except SkillyardError as error:
            plan.error = Error("unreadable_reply", error.message)
        plan.last = not plan.calls and plan.error is None
    plan.thinking = False
    step.save()


def _finish(step: ActiveStep) -> bytes:
    task, body, progress = step.task, step.body, step.task.progress
    error = body.additional_output.error
    progress.step_unfinished = False
    progress.paused = any(entry.status == "waiting" for entry in body.additional_output.results)
    progress.answered &= progress.paused
    progress.retryable = error is not None and error.retryable
    # An answer given before the model saw the newest steering is not the end.
    steered = bool(progress.steering) and step.plan.message is not None and not step.plan.calls
    body.is_last = not progress.paused and (progress.cancelling or (step.plan.last and not steered))
    body.status = "completed"
    task.status = _status_after(step)
    progress.in_run &= not body.is_last
    encoded = encode(body)
    step.save(step.emit("step.finished", msgspec.Raw(encoded)))
    if body.is_last:
        step.emit("task.finished", TaskFinished(task.status))
    if (url := task.additional_input.get("webhook")) and (body.is_last or task.status == "waiting"):
        step.writer.change.notices.append(
            Notice(task.tenant, task.task_id, url, task.status, body.step_id, task.last_event)
        )
    return encoded


def _status_after(step: ActiveStep) -> TaskStatus:
    progress = step.task.progress
    if step.body.is_last:
        return "cancelled" if progress.cancelling else "failed" if step.body.additional_output.error else "completed"
    if progress.paused:
        return "running" if progress.answered or progress.cancelling else "waiting"
    return "running" if progress.in_run else "idle"
