"""Requests in flight. The work belongs to the engine, so a client that leaves stops nothing."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeAlias

from skillyard.core.errors import InvalidRequest, Overloaded, SkillyardError, Unavailable
from skillyard.core.permissions import Account
from skillyard.core.store import KeyUse, RequestKey
from skillyard.engine.services import Services
from skillyard.engine.task.writer import TaskWriter

logger = logging.getLogger("skillyard.engine")
# An account, a path and an idempotency key.
_KeySlot: TypeAlias = tuple[str, str, str]


class Place(NamedTuple):
    task_id: str
    step_id: str
    first_event: int


class Submission:
    """A claim on the reply to one request, which a repeat of that request shares."""

    job: asyncio.Task[bytes]

    def __init__(self, account: Account, key: RequestKey | None) -> None:
        self.account = account
        self.key = key
        self.place: Place | None = None
        self._record: TaskWriter | None = None
        self._placed: asyncio.Future[None] | None = None

    def set_place(self, place: Place, writer: TaskWriter | None = None) -> None:
        self.place, self._record = place, writer
        if self._placed:
            self._placed.set_result(None)

    async def reply(self) -> bytes:
        return await asyncio.shield(self.job)

    async def stored_place(self) -> Place:
        """Where the step's events begin, as soon as it is stored. Raises the refusal, if the request was refused."""
        if self.place is None:
            self._placed = self._placed or asyncio.get_running_loop().create_future()
            pending: list[asyncio.Future[Any]] = [self._placed, self.job]
            await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        if self.job.done():
            self.job.result()
        elif self._record:
            await self._record.commit()
        assert self.place is not None
        return self.place


class Jobs:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._keyed: dict[_KeySlot, Submission] = {}
        self._in_flight: dict[asyncio.Task[Any], _KeySlot | None] = {}
        self.jobs: set[asyncio.Task[Any]] = set()
        self.closed = False

    def issue(
        self, account: Account, key: RequestKey | None, job: Callable[[Submission], Coroutine[Any, Any, bytes]]
    ) -> Submission:
        slot = (account, key.path, key.key) if key else None
        if key and slot and (first := self._keyed.get(slot)):
            _check_same(first.key, key)
            return first
        self.check_room()
        return self.start(account, key, job)

    def check_room(self) -> None:
        if self.closed:
            raise Unavailable("The service is shutting down. Nothing ran.", retryable=True)
        limit = self._services.limits.steps_in_flight
        if len(self._in_flight) >= limit:
            raise Overloaded(f"{limit} steps are already in flight. Nothing ran; try again shortly.", retryable=True)

    def start(
        self, account: Account, key: RequestKey | None, job: Callable[[Submission], Coroutine[Any, Any, bytes]]
    ) -> Submission:
        slot = (account, key.path, key.key) if key else None
        submission = Submission(account, key)
        submission.job = self.spawn(job(submission))
        self._in_flight[submission.job] = slot
        if slot:
            self._keyed[slot] = submission
        return submission

    def spawn(self, job: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(job)
        self.jobs.add(task)
        task.add_done_callback(self._forget)
        return task

    async def earlier_use(self, account: Account, key: RequestKey | None) -> KeyUse | None:
        use = await self._services.store.key_use(account, key) if key else None
        if key and use:
            _check_same(use.key, key)
        return use

    def _forget(self, job: asyncio.Task[Any]) -> None:
        self.jobs.remove(job)
        if slot := self._in_flight.pop(job, None):
            del self._keyed[slot]
        failure = None if job.cancelled() else job.exception()
        if isinstance(failure, Unavailable):
            logger.warning("Work on a task stopped: %s", failure.message)
        elif failure and not isinstance(failure, SkillyardError):
            logger.error("Work on a task failed", exc_info=failure)


def _check_same(first: RequestKey | None, key: RequestKey) -> None:
    if first != key:
        raise InvalidRequest(
            f"The Idempotency-Key {key.key!r} was already used with another body. Nothing ran.",
            "idempotency_key_reused",
        )
