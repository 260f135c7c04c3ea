"""What each part of the context is built on."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from skillyard.core.errors import SkillError
from skillyard.core.tasks import Task
from skillyard.core.values import digest
from skillyard.engine.call.active import ActiveCall

Value = TypeVar("Value")


def task_space(task: Task) -> str:
    """Where the entries lie that go when the task does."""
    return f"task/{task.task_id}"


class Scope:
    """A call's frame, reachable only while the call lasts, from the event loop or from the call's thread."""

    def __init__(self, call: ActiveCall) -> None:
        self._call = call
        self._loop_thread = threading.get_ident()
        self.loop = asyncio.get_running_loop()

    @property
    def call(self) -> ActiveCall:
        if self._call.is_over:
            raise self._closed()
        return self._call

    @property
    def key(self) -> str:
        """The same each time this call is entered, and no other call's."""
        call = self.call
        return digest([call.step.task.task_id, call.step.plan.since, call.request.id])

    @property
    def in_loop(self) -> bool:
        return threading.get_ident() == self._loop_thread

    def notify(self, action: Callable[[ActiveCall], object]) -> None:
        """Do it on the loop. A call that was cut short is let finish quietly, not broken off halfway by an error."""
        if self._call.stopped:
            return
        call = self.call
        if self.in_loop:
            action(call)
        else:
            self.loop.call_soon_threadsafe(lambda: call.is_over or action(call))

    async def bound(self, step: Coroutine[Any, Any, Value]) -> Value:
        """Stop the work when the call ends, even if a thread or a stray task awaits it, which no cancel reaches."""
        assert self._call.ended is not None
        task = asyncio.create_task(step)
        try:
            either: list[asyncio.Future[Any]] = [task, self._call.ended]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise self._closed()
            return task.result()
        finally:
            task.cancel()

    def _closed(self) -> SkillError:
        return SkillError(f"The call {self._call.request.id!r} has ended, so its context is closed.", "context_closed")
