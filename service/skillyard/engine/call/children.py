"""The calls that a skill makes."""

import asyncio
import inspect
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

import msgspec

from skillyard.core.calls import Call, CallResult
from skillyard.core.errors import Interrupted, PartFailed, SkillError
from skillyard.core.values import Json
from skillyard.engine.call.active import ActiveCall, Waiting, request_digest
from skillyard.engine.call.batch import Batch
from skillyard.engine.call.outcome import Outcome
from skillyard.engine.call.run import Invoke

Value = TypeVar("Value")


class Children:
    def __init__(self, call: ActiveCall, invoke: Invoke) -> None:
        self._call = call
        self._batch = Batch(call, invoke)
        self._count = 0
        self._claimed: set[str] = set()
        self._recorded = call.step.replay.children_by_request(call.request.id) if call.was_entered else {}
        self._unseen: dict[asyncio.Task[Outcome], None] = {}
        self._handed_out: list[Coroutine[Any, Any, Any]] = []
        self._parent_returned = False

    def next_ids(self, count: int) -> list[str]:
        self.reserve(count)
        return [self._claim(None) for _ in range(count)]

    def _requested(self, requests: Sequence[tuple[str, Json]]) -> list[Call]:
        self.reserve(len(requests))
        calls = [Call("", name, {"$literal": arguments}) for name, arguments in requests]
        for call in calls:
            call.id = self._claim(request_digest(call) if self._recorded else None)
        return calls

    def _claim(self, digest: str | None) -> str:
        """Replayed children end at once, so concurrent branches ask in another order. Each finds its own record."""
        found = next((id for id in self._recorded.get(digest, ()) if id not in self._claimed), None)
        while found is None or found in self._claimed:
            self._count += 1
            found = f"{self._call.request.id}/{self._count}"
        self._claimed.add(found)
        return found

    def reserve(self, count: int) -> None:
        """Count a batch of children against the limits, before any of them starts."""
        call, limits = self._call, self._call.step.services.limits
        # Past a wait the skill runs on an answer it does not have, so what it asks for now is not to be trusted.
        if call.is_waiting:
            raise Waiting
        if call.depth > limits.call_depth:
            raise SkillError(f"Child calls may be nested {limits.call_depth} deep, and no more.", "limit_exceeded")
        if count > limits.batch_calls:
            raise SkillError(f"A batch may have {limits.batch_calls} calls, and this has {count}.", "limit_exceeded")
        if call.step.child_calls + count > limits.child_calls:
            raise SkillError(f"One step may make {limits.child_calls} child calls, and no more.", "limit_exceeded")
        call.step.child_calls += count

    def call(self, name: str, arguments: Json) -> Coroutine[Any, Any, Json]:
        (child,) = self.start(self._requested([(name, arguments)]))
        return self._hand_out(self._result(child))

    def batch(self, requests: Sequence[tuple[str, Json]]) -> Coroutine[Any, Any, list[CallResult]]:
        return self._hand_out(self.results(self.start(self._requested(requests))))

    def start(self, calls: Sequence[Call], sequential: bool = False) -> list[asyncio.Task[Outcome]]:
        children = self._batch.start(calls, sequential)
        self._unseen.update(dict.fromkeys(children))
        return children

    async def results(self, children: Sequence[asyncio.Task[Outcome]]) -> list[CallResult]:
        """Each child's entry, with its whole result. Raises `Waiting` if one of them waits."""
        outcomes = [await asyncio.shield(child) for child in children]
        if not self._parent_returned:
            for child in children:
                self._unseen.pop(child, None)
        if any(outcome.entry.status == "waiting" for outcome in outcomes):
            self._call.is_waiting = True
            raise Waiting
        return [msgspec.structs.replace(entry, result=value) for entry, value in outcomes]

    async def join(self) -> SkillError | None:
        """Wait for them all. Returns the first error that the skill never looked at."""
        self._parent_returned = True
        try:
            await self._call.children_ended()
        finally:
            for result in self._handed_out:
                if inspect.getcoroutinestate(result) == inspect.CORO_CREATED:
                    result.close()
        entries = [child.result().entry for child in self._unseen]
        self._call.is_waiting |= any(entry.status == "waiting" for entry in entries)
        return next(filter(None, map(error_of, entries)), None)

    def _hand_out(self, result: Coroutine[Any, Any, Value]) -> Coroutine[Any, Any, Value]:
        self._handed_out.append(result)
        return result

    async def _result(self, child: asyncio.Task[Outcome]) -> Json:
        (entry,) = await self.results([child])
        if error := error_of(entry):
            raise error
        return entry.result


def error_of(entry: CallResult) -> SkillError | None:
    if entry.error is None:
        return None
    kind = Interrupted if entry.status == "unknown" else PartFailed
    return kind(entry.error.message, entry.error.code, entry.error.retryable, entry.error.details)
