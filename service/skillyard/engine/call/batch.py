"""The one scheduler: for a step's calls, a skill's children and a flow's nodes alike."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

import msgspec

from skillyard.core.calls import Call, CallResult
from skillyard.core.errors import Error, SkillError, SkillyardError
from skillyard.core.values import Json
from skillyard.engine.call.active import ActiveCall, Waiting
from skillyard.engine.call.ordering import Order, Waits, arrange
from skillyard.engine.call.outcome import Outcome, Skipped, failure, recorded_outcome
from skillyard.engine.call.references import substitute
from skillyard.engine.call.run import Invoke, conclude, run_call
from skillyard.engine.step.plan import sequential_test

CONDITION_FALSE = "condition_false"
# A group is in the state of the member that its dependants must heed most.
_URGENCY = {"waiting": 0, "unknown": 1, "failed": 2, "cancelled": 3, "skipped": 4}


class Deferred(Call, kw_only=True):
    """A call whose arguments are worked out at its turn, from the results of those that it is `after`.

    One of those that was passed over is only missing from the results, so that `fill` can decide what follows.
    """

    fill: Callable[[Mapping[str, Json]], Json]


class Group(Call, kw_only=True):
    """Holds one place in the order for calls that are known only at its turn. Its result is the list of theirs.

    The record has its members, and has the group itself only if it ended without making any.
    """

    expand: Callable[[Mapping[str, Json]], Sequence[Call]]


def was_passed_over(entry: CallResult) -> bool:
    """Skipped on purpose, by a condition, and not through any failure."""
    return entry.status == "skipped" and entry.error is not None and entry.error.code == CONDITION_FALSE


class Batch:
    """The calls under one frame. Each has its own task, and each task ends in an outcome."""

    def __init__(self, parent: ActiveCall, invoke: Invoke) -> None:
        self._parent = parent
        self._invoke = invoke
        self._order = Order()
        self._slots = asyncio.Semaphore(parent.step.services.limits.batch_concurrency)
        self._outcomes: dict[str, asyncio.Task[Outcome]] = {}

    def start(self, calls: Sequence[Call], sequential: bool = False) -> list[asyncio.Task[Outcome]]:
        """Start calls whose arguments may refer to each other's results."""
        return self._start(calls, sequential, self._order)

    def _start(self, calls: Sequence[Call], sequential: bool, order: Order) -> list[asyncio.Task[Outcome]]:
        parent = self._parent
        is_sequential = sequential_test(parent.step.catalog, sequential)
        waits, faults = arrange(calls, is_sequential, order)
        started_calls, create_task = [], asyncio.get_running_loop().create_task
        for request in calls:
            if request.id in faults:
                request = msgspec.structs.replace(request, error=Error("invalid_arguments", faults[request.id]))
            started_calls.append(ActiveCall(parent.step, request, parent))
        # If the children have shifted, one that has already run would run again under its new id. So none starts.
        for call in started_calls if parent.was_entered else ():
            parent.mismatch = parent.mismatch or _mismatch(call)
        if parent.mismatch:
            raise parent.mismatch
        for call in started_calls:
            call.is_sequential = is_sequential(call.request)
            running = create_task(self._run(call, waits[call.request.id]))
            parent.running[call] = self._outcomes[call.request.id] = running
        return [self._outcomes[request.id] for request in calls]

    async def _run(self, call: ActiveCall, waits: Waits) -> Outcome:
        request = call.request
        try:
            if request.id in call.step.replay.finished and (replayed := await _replay(call)):
                return replayed
            try:
                results = await self._await_turn(call, waits)
                if results is not None and request.error is None:
                    if isinstance(request, Group):
                        return await self._run_group(call, request.expand(results))
                    if isinstance(request, Deferred):
                        call.arguments = request.fill(results)
                    else:
                        call.arguments = substitute(request.arguments, results, call.step.services.limits.upload_bytes)
            except (SkillyardError, Waiting) as raised:
                if isinstance(request, Group) and isinstance(raised, Waiting):
                    return failure(call, raised)
                return await conclude(call, failure(call, raised))
            async with self._slots:
                return await run_call(call, self._invoke)
        finally:
            del self._parent.running[call]

    async def _await_turn(self, call: ActiveCall, waits: Waits) -> dict[str, Json] | None:
        """The results of the calls that it needs, or None if it was stopped meanwhile."""
        awaited = {}
        for call_id in *waits.needs, *waits.follows:
            awaited[call_id] = await self._outcomes[call_id]
        if call.stopped or self._parent.stopped:
            return None
        if not awaited:
            return {}
        for call_id in waits.needs:
            status = awaited[call_id].entry.status
            if status not in {"succeeded", "waiting"} and not was_passed_over(awaited[call_id].entry):
                raise Skipped(f"It needs the call {call_id!r}, whose status is {status}.", details={"call_id": call_id})
        if any(outcome.entry.status == "waiting" for outcome in awaited.values()):
            raise Waiting
        return {need: awaited[need].value for need in waits.needs if awaited[need].entry.error is None}

    async def _run_group(self, call: ActiveCall, members: Sequence[Call]) -> Outcome:
        outcomes = [await member for member in self._start(members, call.is_sequential, Order())]
        if unsuccessful := [outcome for outcome in outcomes if outcome.entry.status != "succeeded"]:
            return min(unsuccessful, key=lambda outcome: _URGENCY[outcome.entry.status])
        return Outcome(CallResult(call.request.id, call.name, "succeeded"), [outcome.value for outcome in outcomes])


def _mismatch(call: ActiveCall) -> SkillError | None:
    replay, call_id = call.step.replay, call.request.id
    earlier = replay.finished.get(call_id) or replay.started.get(call_id)
    if earlier is None or earlier.request_digest == call.request_digest:
        return None
    message = (
        f"On being entered again, the parent asked for {call.request.name} as its child {call_id!r}, where the "
        f"record has {earlier.name} or other arguments. It must make the same calls each time."
    )
    return SkillError(message, "replay_mismatch")


async def _replay(call: ActiveCall) -> Outcome | None:
    """The outcome that the record already holds, if the call has nothing more to do."""
    replay, call_id = call.step.replay, call.request.id
    finished = replay.finished[call_id]
    stopped = call.stopped or (call.parent and call.parent.stopped)
    if finished.status == "waiting" and (stopped or not replay.sleeps(call_id)):
        return None
    return await recorded_outcome(call.step, finished)
