"""One step, from its first event to its last."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import msgspec

from skillyard.core import telemetry
from skillyard.core.calls import Call, CallResult
from skillyard.core.errors import Error, SkillyardError
from skillyard.core.events import CallResolved, Notice, TaskFinished
from skillyard.core.models import Completion
from skillyard.core.store import StoredStep
from skillyard.core.tasks import Step
from skillyard.core.values import encode, new_id, now
from skillyard.core.waits import Ending
from skillyard.engine.call.active import ActiveCall, Waiting
from skillyard.engine.call.batch import Batch
from skillyard.engine.call.outcome import safe_error, unexpected
from skillyard.engine.call.policies import undo_batch
from skillyard.engine.call.port import invoke
from skillyard.engine.call.run import run_call
from skillyard.engine.call.settling import MAX_RECOVERIES
from skillyard.engine.log.replay import Replay
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.step.model import HOW_TO_SET_A_MODEL
from skillyard.engine.step.plan import Plan, Request, check_size, decode_plan
from skillyard.engine.step.report import report, with_images
from skillyard.engine.task import state
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.waits import clear_alarm, end_due_waits

# Asks the task's model what to do next. A `SkillyardError` ends the task.
Agent: TypeAlias = Callable[[ActiveStep], Awaitable[Completion]]

NO_MODEL = (
    f"This step needs a model, and the service has none. {HOW_TO_SET_A_MODEL}, "
    "or choose the calls yourself with additional_input.calls or additional_input.model_output."
)


def begin_step(writer: TaskWriter, name: str, request: Request, plan: Plan) -> ActiveStep:
    task = writer.task
    body = Step(task.task_id, new_id(), name, request.input or "", request.additional_input or {}, now())
    first_event = writer.emit("step.started", body, body.step_id)
    plan.since = plan.since or first_event
    state.begin_step(task)
    step = ActiveStep(writer, body, plan, first_event)
    step.save()
    return step


def reopen_step(writer: TaskWriter, stored: StoredStep) -> ActiveStep:
    state.reopen_step(writer.task)
    body = msgspec.json.decode(stored.body, type=Step)
    return ActiveStep(writer, body, decode_plan(stored.row.plan), stored.row.first_event)


async def perform(step: ActiveStep, agent: Agent | None) -> bytes:
    """Do what is left of the step. Returns it as JSON, once that is on disk."""
    writer = step.writer
    try:
        with telemetry.step_span(
            {"skillyard.task.id": step.task.task_id, "skillyard.step.id": step.body.step_id}
        ) as span:
            if step.plan.since < step.task.last_event:
                await _load_replay(step)
            entries = await _Run(step).to_rest(agent)
            report(step, entries, await with_images(step, entries))
            body = _finish(step)
            telemetry.note_error(span, step.body.additional_output.error)
            await writer.commit()
            return body
    except BaseException as raised:
        # The log is left as after a crash, which recovery knows how to finish.
        writer.fail(raised if isinstance(raised, SkillyardError) else SkillyardError("The step broke off."))
        raise


async def _load_replay(step: ActiveStep) -> None:
    await step.writer.flush()
    step.replay = await Replay.load(step.services.store, step.task.task_id, step.plan.since)
    step.body.artifacts = [artifact for step_id, artifact in step.replay.artifacts if step_id == step.body.step_id]


class _Run:
    """The step's batch while it runs. This is what the task's writer tells of a cancel, or of the end of a wait."""

    def __init__(self, step: ActiveStep) -> None:
        self._step = step
        self._root = ActiveCall(step, Call("", "The step"))
        self._root.undoes = step.plan.undoes
        self._batch = Batch(self._root, invoke)
        self._held_seconds = 0.0
        self._has_heard = False

    def cancel(self) -> None:
        self._root.stop("cancelled")
        self._batch.close_waiting()
        self._step.notify("")

    def abort(self) -> None:
        self.cancel()
        for stop in list(self._step.asides):
            stop("cancelled")

    def hear(self, news: Ending | CallResolved) -> None:
        if not isinstance(news, CallResolved):
            self._has_heard = True
            self._step.hear(news)
        elif news.batch == self._step.plan.since:
            self._step.replay.note(news)

    def end_hold(self) -> None:
        self._step.notify("")

    async def to_rest(self, agent: Agent | None) -> list[CallResult]:
        step, root, plan, writer = self._step, self._root, self._step.plan, self._step.writer
        writer.step = self
        try:
            if step.task.progress.cancelling or writer.failure:
                root.stop("cancelled")
            elif step.task.progress.recoveries > MAX_RECOVERIES:
                # A call that kills the process would otherwise be run again at every start, on every replica in turn.
                root.stop("interrupted", f"The step was given up, having been broken off {MAX_RECOVERIES + 1} times,")
            if plan.since < step.task.last_event:
                end_due_waits(writer)
            if plan.thinking:
                await _take_turn(root, agent)
            ids = self._batch.start(plan.calls, plan.sequential, by_model=True)
            while True:
                entries = [outcome.entry for outcome in await self._batch.outcomes(ids)]
                plan.paused = any(entry.status == "waiting" for entry in entries) or await self._undo_waits()
                if not (plan.paused and await self._hold()):
                    break
        finally:
            writer.step = None
            clear_alarm(writer)
        # A call may have been undone or resolved since it finished.
        return [step.replay.calls[entry.id].entry or entry for entry in entries]

    async def _undo_waits(self) -> bool:
        """Undo the batch if that is called for. Returns whether an undo has to wait."""
        root = self._root
        if not (root.undoes and (root.stopped or root.halted_by or self._step.plan.is_undoing)):
            return False
        self._step.plan.is_undoing = True
        self._step.save()
        try:
            await undo_batch(root, partial(run_call, invoke=invoke))
        except Waiting:
            return True
        return False

    async def _hold(self) -> bool:
        """Keep the step open if the service itself is about to end a wait. Returns whether there is more to do."""
        step, writer = self._step, self._step.writer
        progress, left = step.task.progress, step.services.limits.hold_seconds - self._held_seconds
        if self._root.running or self._has_heard:
            self._has_heard = False
            return True
        waits = [wait for wait in progress.waits if wait.kind != "callback"]
        if progress.woken or writer.is_closing or writer.failure or left <= 0:
            return False
        if not any(wait.kind == "limit" or (wait.until - now()).total_seconds() <= left for wait in waits):
            return False
        began = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if left == math.inf else left):
                await step.activity("")
        self._held_seconds += time.monotonic() - began
        return True


async def _take_turn(root: ActiveCall, agent: Agent | None) -> None:
    step = root.step
    plan, max_steps = step.plan, step.max_turns
    try:
        if agent is None:
            raise SkillyardError(NO_MODEL, "no_model")
        if step.task.progress.turns >= max_steps:
            raise SkillyardError(
                f"The model has used its {max_steps} turns. New input reopens the task with as many again.", "max_steps"
            )
        completion = await root.enter(lambda: agent(step))
    except Exception as raised:
        plan.error = (
            safe_error(raised, step.redactor)
            if isinstance(raised, SkillyardError)
            else unexpected(raised, "The model's turn")
        )
        plan.last = True
    else:
        step.task.progress.turns += 1
        message, plan.error = completion.message, completion.error
        plan.text = step.redactor.text(message.text)
        plan.message = msgspec.structs.replace(message, calls=[], text=plan.text)
        try:
            check_size(message.calls, step.services.limits)
            plan.calls = message.calls
        except SkillyardError as error:
            plan.error = Error("unreadable_reply", error.message)
        plan.last = not plan.calls and plan.error is None
    plan.thinking = False
    step.save()


def _finish(step: ActiveStep) -> bytes:
    task, body, plan, error = step.task, step.body, step.plan, step.body.additional_output.error
    # An answer given before the model saw the newest steering is not the end.
    steered = bool(task.progress.steering) and plan.message is not None and not plan.calls
    body.is_last = state.end_step(
        task,
        paused=plan.paused,
        last=plan.last and not steered,
        failed=bool(error),
        retryable=bool(error and error.retryable),
    )
    body.status = "completed"
    encoded = encode(body)
    step.save(step.emit("step.finished", msgspec.Raw(encoded)))
    if body.is_last:
        step.emit("task.finished", TaskFinished(task.status))
    if (url := task.additional_input.get("webhook")) and (body.is_last or task.status == "waiting"):
        step.writer.change.notices.append(
            Notice(task.account, task.task_id, url, task.status, body.step_id, task.last_event)
        )
    return encoded
