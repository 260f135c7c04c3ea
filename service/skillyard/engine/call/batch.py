"""The one scheduler: for a step's calls, a skill's children and a flow's nodes alike."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import msgspec

from skillyard.core.calls import Call, CallResult
from skillyard.core.errors import Error, SkillError, SkillyardError
from skillyard.core.values import Json
from skillyard.engine.call.active import ActiveCall, Skipped, Waiting
from skillyard.engine.call.ordering import Awaited, Order, arrange, sequential_test
from skillyard.engine.call.outcome import Outcome, Results, failure, real_result
from skillyard.engine.call.references import substitute
from skillyard.engine.call.run import Invoke, conclude, run_call

CONDITION_FALSE = "condition_false"
# A group has the worst status of its members.
_WORST_FIRST = ["waiting", "unknown", "failed", "undone", "cancelled", "skipped"]


class Deferred(Call, kw_only=True):
    """A call whose arguments are worked out at its turn, from the results of those that it is `after`.

    One of those that was passed over is only missing from the results, so that `fill` can decide what follows.
    """

    fill: Callable[[Results], Json]


class Group(Call, kw_only=True):
    """Holds one place in the order for calls that are known only at its turn. Its result is the list of theirs.

    The log has its members, and has the group itself only if it ended without making any.
    """

    expand: Callable[[Results], Sequence[Call]]


def was_passed_over(entry: CallResult) -> bool:
    """Skipped on purpose, by a condition, and not through any failure."""
    return entry.status == "skipped" and entry.error is not None and entry.error.code == CONDITION_FALSE


class _Member(msgspec.Struct, eq=False):
    request: Call
    awaited: Awaited
    is_sequential: bool
    by_model: bool
    run: asyncio.Task[Outcome] | None = None
    members: list[str] | None = None


class Batch:
    """The calls under one parent. Each runs as a task. One that ends `waiting` is run again when its wait is over."""

    def __init__(self, parent: ActiveCall, invoke: Invoke) -> None:
        self._parent = parent
        self._step = parent.step
        self._invoke = invoke
        self._order = Order()
        self._slots = asyncio.Semaphore(parent.step.services.limits.batch_concurrency)
        self._members: dict[str, _Member] = {}
        # Members that wait only because another member does.
        self._blocked: dict[str, _Member] = {}
        self._is_halted = False
        if parent.undoes or (parent.skill and parent.skill.halts_on_unknown):
            failures = (child.first_failure for child in parent.step.replay.children(parent.id or None))
            parent.halted_by = next(filter(parent.is_halted_by, filter(None, failures)), None)

    def start(self, calls: Sequence[Call], sequential: bool = False, by_model: bool = False) -> list[str]:
        """Start calls whose arguments may refer to each other's results. Returns their ids."""
        return self._start(calls, sequential, by_model, self._order)

    async def outcomes(self, ids: Iterable[str], may_be_cancelled: bool = False) -> list[Outcome]:
        """As they stand once none of these is running. A skill's code may be cancelled, and its children must go on."""
        members = [self._members[call_id] for call_id in ids]
        while pending := [member.run for member in members if member.run and not member.run.done()]:
            for run in pending:
                if not run.done():
                    await (asyncio.shield(run) if may_be_cancelled else run)
        return [member.run.result() for member in members if member.run]

    def close_waiting(self) -> None:
        """Have the members that wait find out that the batch was stopped."""
        for call_id in list(self._members):
            if run_again := self._step.parked.get(call_id):
                run_again()

    def _start(self, requests: Sequence[Call], sequential: bool, by_model: bool, order: Order) -> list[str]:
        parent, placement = self._parent, sequential_test(self._step.catalog, sequential)
        awaited, faults = arrange(requests, placement, order)
        calls = []
        for request in requests:
            if request.id in faults:
                request = msgspec.structs.replace(request, error=Error("invalid_arguments", faults[request.id]))
            calls.append(ActiveCall(self._step, request, parent, by_model))
        # If the children have shifted, one that has already run would run again under its new id. So none starts.
        for call in calls if parent.was_entered else ():
            parent.mismatch = parent.mismatch or _mismatch(call)
        if parent.mismatch:
            raise parent.mismatch
        for call in calls:
            is_sequential = sequential or (call.skill is not None and call.skill.sequential)
            member = self._members[call.id] = _Member(call.request, awaited[call.id], is_sequential, by_model)
            self._launch(member, call)
        return [call.id for call in calls]

    def _launch(self, member: _Member, call: ActiveCall) -> None:
        call.is_sequential = member.is_sequential
        member.run = self._parent.running[call] = asyncio.get_running_loop().create_task(self._run(member, call))

    def _run_again(self, member: _Member) -> None:
        self._parent.restart_clock()
        for released in dict.fromkeys([member, *self._blocked.values()]):
            if self._step.parked.pop(released.request.id, None):
                self._launch(released, ActiveCall(self._step, released.request, self._parent, released.by_model))
        self._blocked.clear()

    async def _run(self, member: _Member, call: ActiveCall) -> Outcome:
        step, parent = self._step, self._parent
        was_stopped = bool(parent.stopped or parent.halted_by)
        try:
            outcome = self._recorded(call, was_stopped) or await self._take(member, call)
        finally:
            del parent.running[call]
            step.notify(parent.id)
        if outcome.entry.status == "waiting":
            step.parked[call.id] = partial(self._run_again, member)
            parent.parked.append(call.id)
            is_woken = call.id in step.replay.woken and call.id not in self._blocked
            if is_woken or (not was_stopped and (parent.stopped or parent.halted_by)):
                self._run_again(member)
        if parent.halted_by and not self._is_halted:
            self._is_halted = True
            self.close_waiting()
            for other in parent.running:
                other.interrupt_pause()
        return outcome

    def _recorded(self, call: ActiveCall, is_stopped: bool) -> Outcome | None:
        """The outcome that the log already holds, if the call has nothing more to do."""
        record = call.record
        if record is None or record.entry is None:
            return None
        stays = record.is_final or (self._step.replay.sleeps(call.id) and (record.settling or not is_stopped))
        return Outcome(record.entry) if stays else None

    async def _take(self, member: _Member, call: ActiveCall) -> Outcome:
        request, step = member.request, self._step
        step.replay.woken.discard(call.id)
        try:
            results = await self._await_turn(member, call)
            if isinstance(request, Group) and request.error is None and (results is not None or member.members):
                return await self._run_group(member, request, results or _NO_RESULTS)
            if results is not None and request.error is None:
                if isinstance(request, Deferred):
                    call.given = request.fill(results)
                else:
                    call.given = substitute(request.arguments, results, step.services.limits.upload_bytes)
                call.arguments = call.given
        except Waiting as raised:
            self._blocked[call.id] = member
            return failure(call, raised) if isinstance(request, Group) else await conclude(call, failure(call, raised))
        except SkillyardError as raised:
            if not call.was_entered:
                return await conclude(call, failure(call, raised))
            call.refusal = raised
        await self._slots.acquire()
        try:
            return await run_call(call, self._invoke)
        finally:
            self._slots.release()

    async def _await_turn(self, member: _Member, call: ActiveCall) -> Results | None:
        """The results of the calls that it needs, or None if it was stopped meanwhile."""
        needs, ids = member.awaited.needs, member.awaited.ids
        awaited = dict(zip(ids, await self.outcomes(ids), strict=True)) if ids else {}
        if call.stopped or self._parent.stopped:
            return None
        if not awaited:
            return _NO_RESULTS
        for call_id in needs:
            status = awaited[call_id].status
            if status not in {"succeeded", "waiting"} and not was_passed_over(awaited[call_id].entry):
                raise Skipped(f"It needs the call {call_id!r}, whose status is {status}.", details={"call_id": call_id})
        if any(outcome.status == "waiting" for outcome in awaited.values()):
            if self._parent.halted_by:
                return None
            raise Waiting
        return await Results.of(
            self._step, {need: awaited[need] for need in needs if awaited[need].entry.error is None}
        )

    async def _run_group(self, member: _Member, group: Group, results: Results) -> Outcome:
        if member.members is None:
            member.members = self._start(group.expand(results), member.is_sequential, member.by_model, Order())
        outcomes = await self.outcomes(member.members)
        if unsuccessful := [outcome for outcome in outcomes if outcome.status != "succeeded"]:
            worst = min(unsuccessful, key=lambda outcome: _WORST_FIRST.index(outcome.status))
            if worst.status == "waiting":
                raise Waiting
            return worst
        values = [await real_result(self._step, outcome) for outcome in outcomes]
        return Outcome(CallResult(group.id, group.name, "succeeded"), values)


_NO_RESULTS = Results({})


def _mismatch(call: ActiveCall) -> SkillError | None:
    earlier = call.record
    if earlier is None or earlier.request_digest == call.request_digest:
        return None
    message = (
        f"On being entered again, the parent asked for {call.request.name} as its child {call.id!r}, where the "
        f"record has {earlier.name} or other arguments. It must make the same calls each time."
    )
    return SkillError(message, "replay_mismatch")
