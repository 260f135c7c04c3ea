"""Undoing the calls of a batch that did not go through, the last to finish first."""

from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from skillyard.core.calls import Call, CallResult
from skillyard.core.errors import Error, SkillError
from skillyard.core.events import CallFinished
from skillyard.core.values import shorten
from skillyard.engine.call.active import ActiveCall, Waiting
from skillyard.engine.call.outcome import Outcome, real_result, record_settling, waiting
from skillyard.engine.call.settling import RunCall, aside, real_arguments, run_aside
from skillyard.engine.log.replay import UNDO, CallRecord, Replay

UNDONE = Error(
    "undone", "The call succeeded, and was then undone because its batch did not go through. It has no effect now."
)


async def undoing(call: ActiveCall, run: Callable[[], Awaitable[Outcome]], run_call: RunCall) -> Outcome:
    outcome = await run()
    if outcome.status in {"succeeded", "waiting"} or not any(_succeeded(call.step.replay, call.id)):
        return outcome
    record_settling(call, outcome)
    try:
        await undo_children(call, call.id, run_call)
    except Waiting:
        return waiting(call)
    return _with_account(call, outcome)


async def undo_children(owner: ActiveCall, parent_id: str | None, run_call: RunCall) -> None:
    """Raises `Waiting` if an undo waits. Called again, it carries on from there."""
    for record in sorted(_succeeded(owner.step.replay, parent_id), key=lambda record: -record.finished_at):
        assert record.entry is not None
        if record.entry.status == "succeeded" and not record.entry.undo_error:
            await _undo(owner, record, record.entry, run_call)


def _succeeded(replay: Replay, parent_id: str | None) -> Iterator[CallRecord]:
    """A call that did not succeed itself may have children that did."""
    for child in replay.children(parent_id):
        if child.entry and child.entry.status in {"succeeded", "undone"}:
            yield child
        else:
            yield from _succeeded(replay, child.id)


async def _undo(owner: ActiveCall, record: CallRecord, entry: CallResult, run_call: RunCall) -> None:
    step = owner.step
    name = record.started.undo if record.started else None
    if name:
        error = await _run_undo(owner, record, entry, name, run_call)
    else:
        await undo_children(owner, record.id, run_call)
        below = [child.entry for child in _succeeded(step.replay, record.id) if child.entry]
        error = next((child.undo_error for child in below if child.undo_error), None)
        if error is None and not any(child.status == "undone" for child in below):
            return
    entry = replace(entry, undo_error=error) if error else replace(entry, status="undone", error=UNDONE)
    finished = CallFinished.of(
        entry, parent_id=record.parent_id, request_digest=record.request_digest, batch=step.plan.since
    )
    step.record("call.finished", finished)
    if name and error and (meter := step.services.meter):
        meter.undo_failed(record.name)


async def _run_undo(
    owner: ActiveCall, record: CallRecord, entry: CallResult, name: str, run_call: RunCall
) -> Error | None:
    undo_id = f"{record.id}/{UNDO}"
    undo = aside(owner, record.id, Call(undo_id, name))
    try:
        undo.given = undo.arguments = {
            "arguments": real_arguments(record),
            "result": await real_result(owner.step, Outcome(entry)),
        }
    except SkillError as error:
        undo.refusal = error
    outcome = await run_aside(owner, undo, run_call)
    if outcome.status == "waiting":
        raise Waiting
    return outcome.entry.error


def _with_account(call: ActiveCall, outcome: Outcome) -> Outcome:
    """Whoever reads only this call's error must learn what became of its children."""
    entries = [child.entry for child in _succeeded(call.step.replay, call.id) if child.entry]
    undone = ", ".join(entry.name for entry in entries if entry.status == "undone")
    stuck = ", ".join(entry.name for entry in entries if entry.undo_error)
    if outcome.entry.error is None or not (undone or stuck):
        return outcome
    account = (f" These were then undone: {undone}." if undone else "") + (
        f" These could not be undone: {stuck}." if stuck else ""
    )
    error = replace(outcome.entry.error, message=outcome.entry.error.message + shorten(account, 1000))
    return Outcome(replace(outcome.entry, error=error))
