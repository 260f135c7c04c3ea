"""The calls that a skill makes."""

from collections.abc import Sequence

import msgspec

from skillyard.core.calls import Call, CallResult, error_of
from skillyard.core.errors import SkillError
from skillyard.core.values import Json
from skillyard.engine.call.active import ActiveCall, Waiting, request_digest
from skillyard.engine.call.batch import Batch
from skillyard.engine.call.outcome import Outcome, real_result
from skillyard.engine.call.run import Invoke


class Children:
    def __init__(self, call: ActiveCall, invoke: Invoke) -> None:
        self._call = call
        self._batch = Batch(call, invoke)
        self._count = 0
        self._claimed: set[str] = set()
        self._unseen: dict[str, None] = {}
        self._parent_returned = False
        # The ids of the recorded children by their request's digest, with the one that was asked for first at the end.
        self._recorded: dict[object, list[str]] = {}
        for child in sorted(call.step.replay.children(call.id), key=lambda it: (len(it.id), it.id), reverse=True):
            self._recorded.setdefault(child.request_digest, []).append(child.id)

    def next_ids(self, count: int) -> list[str]:
        return [self._claim([]) for _ in range(count)]

    def request(self, requests: Sequence[tuple[str, Json]], by_model: bool) -> list[str]:
        """Replayed children end at once, so concurrent branches ask in another order. Each finds its own record."""
        calls = [Call("", name, {"$literal": arguments}) for name, arguments in requests]
        self._check_size(len(calls))
        for call in calls:
            call.id = self._claim(self._recorded.get(request_digest(call), []) if self._recorded else [])
        return self.start(calls, by_model=by_model)

    def start(self, calls: Sequence[Call], sequential: bool = False, by_model: bool = False) -> list[str]:
        self.reserve([call.id for call in calls])
        ids = self._batch.start(calls, sequential, by_model)
        self._unseen.update(dict.fromkeys(ids))
        return ids

    def reserve(self, ids: Sequence[str]) -> None:
        """Count a batch of children against the limits, before any of them starts."""
        step = self._call.step
        self._check_size(len(ids))
        new = {call_id for call_id in ids if call_id not in step.child_ids and call_id not in step.replay.calls}
        most = step.services.limits.child_calls
        if len(step.child_ids) + len(new) > most:
            raise SkillError(f"One step may make {most} child calls, and no more.", "limit_exceeded")
        step.child_ids |= new

    async def outcomes(self, ids: Sequence[str]) -> list[Outcome]:
        """Raises `Waiting` if one of them waits, once no other child runs."""
        call = self._call
        while True:
            outcomes = await self._batch.outcomes(ids, may_be_cancelled=True)
            is_waiting = any(outcome.status == "waiting" for outcome in outcomes)
            if not (is_waiting and call.running):
                break
            await call.step.activity(call.id)
        if not self._parent_returned:
            for call_id in ids:
                self._unseen.pop(call_id, None)
        if is_waiting:
            call.is_waiting = True
            raise Waiting
        return outcomes

    async def results(self, ids: Sequence[str]) -> list[CallResult]:
        """Each child's entry, with its real, whole result."""
        call, entries = self._call, []
        for outcome in await self.outcomes(ids):
            try:
                result = await real_result(call.step, outcome) if outcome.status == "succeeded" else None
            except SkillError as error:
                # A skill that caught this and called again would repeat the child's effect.
                call.mismatch = error
                raise
            entries.append(msgspec.structs.replace(outcome.entry, result=result))
        return entries

    async def join(self) -> SkillError | None:
        """Wait for them all. Returns the first error that the skill never looked at."""
        self._parent_returned = True
        await self._call.children_ended()
        entries = [outcome.entry for outcome in await self._batch.outcomes(self._unseen, may_be_cancelled=True)]
        self._call.is_waiting |= any(entry.status == "waiting" for entry in entries)
        return next(filter(None, map(error_of, entries)), None)

    def _check_size(self, count: int) -> None:
        call, limits = self._call, self._call.step.services.limits
        # Past a wait the skill runs on an answer it does not have, so what it asks for now is not to be trusted.
        if call.is_waiting:
            raise Waiting
        if call.depth > limits.call_depth:
            raise SkillError(f"Child calls may be nested {limits.call_depth} deep, and no more.", "limit_exceeded")
        if count > limits.batch_calls:
            raise SkillError(f"A batch may have {limits.batch_calls} calls, and this has {count}.", "limit_exceeded")

    def _claim(self, recorded: list[str]) -> str:
        found = None
        while found is None or found in self._claimed:
            if recorded:
                found = recorded.pop()
            else:
                self._count += 1
                found = f"{self._call.id}/{self._count}"
        self._claimed.add(found)
        return found
