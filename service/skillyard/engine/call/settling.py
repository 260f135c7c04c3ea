"""What may have to run once a call's own code is over: the children that it left open, a reconciler, or undos.

Any of those may wait. So the call's outcome is put in the log first, and a replay carries on from there.
"""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec import UNSET

from skillyard.core.calls import Call
from skillyard.core.values import Json
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.call.outcome import Outcome, record_settling, redacted, waiting
from skillyard.engine.log.replay import CallRecord

RunCall: TypeAlias = Callable[[ActiveCall], Awaitable[Outcome]]

# A step that was broken off this often is given up, and twice as often, its undos and reconcilers are too.
MAX_RECOVERIES = 3


async def close_children(call: ActiveCall, outcome: Outcome, run_call: RunCall) -> Outcome:
    """Give one result to each child that a crash or a wait left open, and that nothing will now come back to."""
    if call.running:
        await call.children_ended()
    while call.parked:
        call.step.parked.pop(call.parked.pop(), None)
    if outcome.status == "waiting" or not call.step.replay.has_children(call.id):
        return outcome
    statuses = []
    for record in call.step.replay.children(call.id):
        if not record.is_final:
            record_settling(call, outcome)
            statuses.append((await run_aside(call, _orphan(call, record), run_call)).status)
    return waiting(call) if "waiting" in statuses else outcome


def _orphan(parent: ActiveCall, record: CallRecord) -> ActiveCall:
    arguments = record.started.arguments if record.started else record.asked_with
    child = aside(parent, parent.id, Call(record.id, record.name, arguments))
    child.request_digest = record.request_digest
    if record.was_cut_short:
        code, cause = "interrupted", "The service stopped"
    elif parent.stopped:
        code, cause = parent.stopped.code, parent.stopped.message
    else:
        code, cause = "cancelled", "Its parent ended"
    # Its scope too, or a timeout would pass for the child's own, and be tried again.
    for stopped in filter(None, (child, child.parent)):
        stopped.stop(code, cause)
    return child


def aside(owner: ActiveCall, parent_id: str, request: Call) -> ActiveCall:
    """A call that works for `owner`, with a fresh timeout, and out of reach of what stopped the owner."""
    scope = ActiveCall(owner.step, Call(parent_id, owner.name))
    scope.depth, scope.slots, scope.may_wait = owner.depth, owner.slots, owner.caller_may_wait
    scope.grants = owner.parent.grants if owner.parent else owner.grants
    is_clients = request.name in owner.step.client_skills and request.id in owner.step.replay.calls
    return ActiveCall(owner.step, request, scope, by_model=is_clients)


async def run_aside(owner: ActiveCall, call: ActiveCall, run_call: RunCall) -> Outcome:
    step, record = call.step, call.record
    if record and record.entry and (record.is_final or (step.replay.sleeps(call.id) and not call.stopped)):
        return Outcome(record.entry)
    if step.writer.failure or step.task.progress.recoveries > 2 * MAX_RECOVERIES + 1:
        call.stop("interrupted", "The step was given up")
    elif owner.depth > step.services.limits.call_depth:
        call.stop("limit_exceeded", "The calls were nested too deep")
    step.replay.woken.discard(call.id)
    step.asides.add(call.stop)
    try:
        return await run_call(call)
    finally:
        step.asides.discard(call.stop)


def real_arguments(record: CallRecord) -> Json:
    assert record.started is not None
    if record.started.redacted and record.real_arguments is UNSET:
        raise redacted(f"An argument of {record.id!r}")
    return record.real_arguments if record.started.redacted else record.started.arguments
