"""Where sync skills run, and which calls are still running past their end."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from skillyard.engine.log.replay import is_within

Value = TypeVar("Value")


class Threads:
    def __init__(self, size: int) -> None:
        self._size = size
        # A pool for each depth: a parent only waits for the next pool down, so full pools cannot deadlock.
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self._overdue: dict[str, dict[asyncio.Task[None], tuple[str, bool]]] = {}

    def submit(self, depth: int, function: Callable[[], Value]) -> Future[Value]:
        if depth not in self._pools:
            self._pools[depth] = ThreadPoolExecutor(self._size, f"skillyard-skill-{depth}")
        return self._pools[depth].submit(copy_context().run, function)

    def note_overdue(self, task_id: str, body: asyncio.Task[None], call_id: str, sequential: bool) -> None:
        """A call was cut short but its code runs on, as a thread does."""
        overdue = self._overdue.setdefault(task_id, {})
        overdue[body] = call_id, sequential

        def forget(_: object) -> None:
            del overdue[body]
            if not overdue:
                del self._overdue[task_id]

        body.add_done_callback(forget)

    def in_the_way(self, task_id: str, sequential: bool) -> list[asyncio.Task[None]]:
        overdue = self._overdue.get(task_id)
        if not overdue:
            return []
        return [body for body, (_, exclusive) in overdue.items() if (sequential or exclusive) and not body.done()]

    def still_running(self, task_id: str, call_id: str) -> list[asyncio.Task[None]]:
        """The code of that call, and of those below it."""
        overdue = self._overdue.get(task_id, {})
        return [body for body, (its_id, _) in overdue.items() if is_within(its_id, call_id) and not body.done()]

    @property
    def any_overdue(self) -> bool:
        return bool(self._overdue)
