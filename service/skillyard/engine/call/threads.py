"""Where sync skills run, and which calls are still running past their end."""

import asyncio
import logging
import math
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from skillyard.core.errors import SkillError
from skillyard.engine.log.replay import is_within

logger = logging.getLogger("skillyard.calls")

# The unfinished work that the running call's code has given to the event loop's executor.
handed_off: ContextVar[set[Future[Any]]] = ContextVar("handed_off")


class WatchedExecutor(ThreadPoolExecutor):
    """As an event loop's default executor, it lets a call know of what its code starts with `asyncio.to_thread`."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(function, *args, **kwargs)
        if (unfinished := handed_off.get(None)) is not None:
            unfinished.add(future)
            future.add_done_callback(unfinished.discard)
        return future


@dataclass(eq=False)
class Job:
    skill: str
    depth: int
    function: Callable[[], Any]
    future: Future[Any] = field(default_factory=Future)
    began_at: float = 0


class Threads:
    """There are `size` places at each depth. A parent only waits for the next depth, so full ones cannot deadlock."""

    def __init__(self, size: int, most_overdue: int = 32) -> None:
        self._size = size
        self._most_overdue = most_overdue
        # Places bound the threads, so the pool need not.
        self._pool = ThreadPoolExecutor(sys.maxsize, "skillyard-skill")
        self._lock = threading.Lock()
        self._placed: defaultdict[int, set[Job]] = defaultdict(set)
        self._queued: defaultdict[int, deque[Job]] = defaultdict(deque)
        self.overdue_threads: Counter[str] = Counter()
        self._overdue: dict[str, dict[asyncio.Task[None], tuple[str, bool]]] = {}

    def submit(self, skill: str, depth: int, function: Callable[[], object]) -> Job:
        job = Job(skill, depth, partial(copy_context().run, function))
        with self._lock:
            self._queued[depth].append(job)
            self._fill(depth)
        return job

    def abandon(self, job: Job) -> None:
        """Its call is over. A thread cannot be stopped, but it can give up its place."""
        with self._lock:
            if job in self._placed[job.depth]:
                self._placed[job.depth].remove(job)
                self.overdue_threads[job.skill] += 1
                if self.overdue_threads[job.skill] == self._most_overdue:
                    logger.error("%s", self._refusal(job.skill).message)
                self._fill(job.depth)

    def longest_run(self) -> float:
        """How long the oldest thread has been at its job."""
        with self._lock:
            oldest = min((job.began_at for placed in self._placed.values() for job in placed), default=None)
            return math.inf if self.overdue_threads else time.monotonic() - oldest if oldest else 0

    def _fill(self, depth: int) -> None:
        while self._queued[depth] and len(self._placed[depth]) < self._size:
            job = self._queued[depth].popleft()
            if not job.future.set_running_or_notify_cancel():
                continue
            if self.overdue_threads[job.skill] >= self._most_overdue:
                job.future.set_exception(self._refusal(job.skill))
                continue
            job.began_at = time.monotonic()
            self._placed[depth].add(job)
            self._pool.submit(self._run, job)

    def _run(self, job: Job) -> None:
        result = job.function()
        with self._lock:
            if job in self._placed[job.depth]:
                self._placed[job.depth].remove(job)
                self._fill(job.depth)
            else:
                self.overdue_threads -= Counter([job.skill])
        job.future.set_result(result)

    def _refusal(self, skill: str) -> SkillError:
        message = (
            f"{self._most_overdue} calls of {skill} are still running past their end, so it is refused until some "
            "return. Give its own requests a timeout, or declare it with isolated=True, which can be stopped."
        )
        return SkillError(message, "overloaded", retryable=True)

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
