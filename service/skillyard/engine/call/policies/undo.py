"""Undoing the calls of a batch that did not go through, the last to finish first."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from skillyard.core.calls import Call, CallResult
from skillyard.core.errors import Error, SkillError, SkillyardError
from skillyard.core.events import CallFinished
from skillyard.core.values import shorten
from skillyard.engine.call.active import ActiveCall, Waiting
from skillyard.engine.call.outcome import Outcome, real_result, record_settling, waiting
from skillyard.engine.call.settling import RunCall, aside, real_arguments, run_aside
from skillyard.engine.log.replay import UNDO, CallRecord, Replay
from skillyard.engine.step.active import ActiveStep


async def undoing(call: ActiveCall, run: Callable[[], Awaitable[Outcome]], run_call: RunCall) -> Outcome:
    outcome = await run()
    if outcome.status in {"succeeded", "waiting"} or not any(_succeeded(call.step.replay, call.id)):
        return outcome
    record_settling(call, outcome)
    try:
        await undo_children(call, call.id, run_call)
    except Waiting:
        return waiting(call)
    entry = _with_account(call.step.replay, outcome.entry)
    return outcome if entry is outcome.entry else Outcome(entry)


async def undo_batch(root: ActiveCall, run_call: RunCall) -> None:
    """As `undo_children`, for a step's own calls. One that had failed gets an account of its children."""
    await undo_children(root, None, run_call)
    replay = root.step.replay
    for record in replay.children(None):
        if (entry := record.entry) and entry.status != "undone" and (told := _with_account(replay, entry)) is not entry:
            _amend(root.step, record, told)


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
    changes = {"undo_error": error} if error else {"status": "undone", "error": _undone(step.replay, record)}
    _amend(step, record, replace(entry, **changes))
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
    # One that failed first was resolved since, and meanwhile its children may have been undone in its place.
    if record.first_failure and owner.step.replay.has_undone_below(record.id):
        message = f"The call's children were undone while it was unknown, and {name} could reverse them again."
        undo.refusal = SkillError(f"{message} Undo the rest by hand.", "conflict")
    # An idempotent undo commits nothing first, and a crash must not forget why it ran. `run_aside` sees a failure.
    with suppress(SkillyardError):
        await owner.step.writer.flush()
    outcome = await run_aside(owner, undo, run_call)
    if outcome.status == "waiting":
        raise Waiting
    return outcome.entry.error


def _undone(replay: Replay, record: CallRecord) -> Error:
    """A call that has no undo of its own is undone only as far as its children were."""
    left = "" if record.started and record.started.undo else _left_over(replay, record.id)
    message = "The call succeeded, and was then undone because its batch did not go through."
    return Error("undone", message + (left or " It has no effect now."))


def _with_account(replay: Replay, entry: CallResult) -> CallResult:
    """Whoever reads only this call's error must learn what became of its children."""
    below = [child.entry for child in _succeeded(replay, entry.id) if child.entry]
    account = _listed("These were then undone", (it.name for it in below if it.status == "undone"))
    account += _listed("These could not be undone", (it.name for it in below if it.undo_error))
    if entry.error is None or not account or account in entry.error.message:
        return entry
    message = entry.error.message + account + _left_over(replay, entry.id)
    return replace(entry, error=replace(entry.error, message=message))


def _left_over(replay: Replay, parent_id: str) -> str:
    leaves = list(_without_undo(replay, parent_id))
    standing = _listed("These have no undo, and stand", (it.name for it in leaves if it.status == "succeeded"))
    return standing + _listed(
        "These may or may not have happened", (it.name for it in leaves if it.status == "unknown")
    )


def _without_undo(replay: Replay, parent_id: str) -> Iterator[CallResult]:
    """The calls below that no undo has dealt with, and that made none of their own."""
    for child in replay.children(parent_id):
        if child.entry is None or f"{child.id}/{UNDO}" in replay.calls:
            continue
        if replay.children(child.id):
            yield from _without_undo(replay, child.id)
        else:
            yield child.entry


def _listed(heading: str, names: Iterable[str]) -> str:
    listed = ", ".join(names)
    return f" {heading}: {shorten(listed, 500)}." if listed else ""


def _amend(step: ActiveStep, record: CallRecord, entry: CallResult) -> None:
    finished = CallFinished.of(
        entry, parent_id=record.parent_id, request_digest=record.request_digest, batch=step.plan.since
    )
    step.record("call.finished", finished)
