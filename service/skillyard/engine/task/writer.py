"""The one writer that each open task has in this process."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from functools import cached_property, partial
from typing import Protocol

from skillyard.core.errors import NotFound, SkillyardError
from skillyard.core.events import CallResolved, Event, TaskFinished
from skillyard.core.garbage import LARGE_BYTES, note_large_value
from skillyard.core.store import Change, Entry, Store, task_space
from skillyard.core.tasks import FINISHED, Artifact, Task
from skillyard.core.values import encode, is_id, now
from skillyard.core.waits import Ending
from skillyard.engine.services import Services
from skillyard.engine.task import state

# Events that nobody waits for are held this long, so that a quick call shares a commit with its step's end.
# Passes of the loop are counted first, since under load one may take longer than the wait.
LINGER_PASSES = 4
LINGER_SECONDS = 0.004
BACKLOG_EVENTS = 256
BACKLOG_BYTES = 4 * 1024 * 1024


class RunningStep(Protocol):
    def cancel(self) -> None: ...

    def abort(self) -> None:
        """Stop everything, undos too, because nothing more can be written."""

    def end_hold(self) -> None: ...

    def hear(self, news: Ending | CallResolved) -> None:
        """A wait has ended, or an unknown call has been resolved."""


class TaskWriter:
    """Change `task` and `change` freely between awaits: each commit stores both as they then are, atomically.

    After a failed commit nothing more is written. Whoever opens the task next finds it as after a crash.
    """

    def __init__(self, task: Task, services: Services, poke: Callable[[str, str], None]) -> None:
        self.task = task
        self.services = services
        self.change = Change()
        self.turn = asyncio.Lock()
        self.poke = partial(poke, task.tenant, task.task_id)
        self.failure: SkillyardError | None = None
        self.step: RunningStep | None = None
        self.alarm: tuple[datetime, asyncio.Handle] | None = None
        self.is_closing = False
        self.files: dict[str, Artifact] | None = None
        self.has_stored_step = task.progress.step_unfinished
        self._loop = asyncio.get_running_loop()
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.Handle | None = None
        self._writing = False

    @cached_property
    def deciding(self) -> asyncio.Lock:
        """Held from reading something stored to committing what was decided by it."""
        return asyncio.Lock()

    @cached_property
    def changing_entries(self) -> asyncio.Lock:
        return asyncio.Lock()

    def emit(self, type: str, data: object, step_id: str | None) -> int:
        task = self.task
        line = encode(Event(task.last_event + 1, type, task.task_id, step_id, now(), data))
        self.change.events.append(line)
        if len(line) > LARGE_BYTES:
            note_large_value(len(line))
        task.last_event += 1
        if self._timer is None and not self._writing:
            self._linger(LINGER_PASSES)
        return task.last_event

    @property
    def is_dirty(self) -> bool:
        return self._writing or bool(self.change.events)

    def commit(self) -> Awaitable[None]:
        """Ends once everything so far is on disk."""
        if self.failure:
            raise self.failure
        if not self._waiters and not self._writing:
            self._write_soon()
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        return waiter

    async def pace(self) -> None:
        """Holds back a producer that outruns the disk."""
        if len(self.change.events) >= BACKLOG_EVENTS or sum(map(len, self.change.events)) >= BACKLOG_BYTES:
            await self.commit()

    async def flush(self) -> None:
        """As `commit`, but it writes nothing if no event is waiting."""
        if self.is_dirty:
            await self.commit()

    async def entry(self, key: str) -> bytes | None:
        """One of the task's own entries. They are looked up in place of the events that they are committed with."""
        await self.flush()
        entry = await self.services.entries.get(self.task.tenant, task_space(self.task.task_id), key)
        return entry.value if entry else None

    async def entries(self, prefix: str, after: str, limit: int) -> Sequence[Entry]:
        await self.flush()
        return await self.services.entries.list(self.task.tenant, task_space(self.task.task_id), prefix, after, limit)

    def cancel(self) -> None:
        if state.cancel(self.task) and self.step:
            self.step.cancel()

    def repeat_finish(self) -> None:
        """For a change to a finished task. A stream closes only on a `task.finished` that is the log's last event."""
        if self.task.status in FINISHED:
            self.emit("task.finished", TaskFinished(self.task.status), None)

    def fail(self, failure: SkillyardError) -> None:
        self.failure = self.failure or failure
        _release(self._waiters, self.failure)
        self._waiters = []
        if self.step:
            self.step.abort()

    def _linger(self, passes: int) -> None:
        if passes:
            self._timer = self._loop.call_soon(self._linger, passes - 1)
        else:
            self._timer = self._loop.call_later(LINGER_SECONDS, self._write)

    def _write_soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        # Not at once: calls that start in the same pass of the loop then share one row.
        self._timer = self._loop.call_soon(self._write)

    def _write(self) -> None:
        self._timer = None
        change, self.change = self.change, Change()
        if self.failure:
            return
        task, store = self.task, self.services.store
        task.lease += 1
        task.owner = store.process_id if task.status == "running" and not task.progress.queued else None
        waiters, self._waiters = self._waiters, []
        self._writing = True
        # A step that is on disk may have results to lose. Anything else is better refused at once.
        patience = self.services.limits.outage_seconds if self.has_stored_step else 0
        written = store.commit(task, change, patience)
        written.add_done_callback(partial(self._written, waiters, task.progress.step_unfinished))

    def _written(self, waiters: list[asyncio.Future[None]], mid_step: bool, written: asyncio.Future[None]) -> None:
        self._writing = False
        failure = written.exception()
        _release(waiters, failure)
        if isinstance(failure, SkillyardError):
            self.fail(failure)
            return
        self.has_stored_step = mid_step
        self.services.wakeups.ring(self.task.task_id)
        if self._waiters or self.change.events:
            self._write_soon()


def _release(waiters: list[asyncio.Future[None]], failure: BaseException | None) -> None:
    for waiter in waiters:
        if waiter.done():
            continue
        if failure:
            waiter.set_exception(failure)
        else:
            waiter.set_result(None)


OWNER_POLL_SECONDS = 0.25


async def find_task(store: Store, tenant: str, task_id: str, user: str | None = None) -> Task:
    task = await store.task(tenant, task_id) if is_id(task_id) else None
    if task is None or user not in (None, task.user):
        raise NotFound(f"There is no task {task_id!r}.")
    return task


class HeldElsewhere(Exception):
    def __init__(self, owner: str) -> None:
        self.owner = owner


class _Slot:
    def __init__(self, writer: TaskWriter | None = None) -> None:
        self.writer = writer
        self.users = 0
        self.loading = asyncio.Lock()


class Writers:
    def __init__(self, services: Services, poke: Callable[[str, str], None]) -> None:
        """`poke` has a task looked at, given its tenant and id, because one of its waits may be over."""
        self._services = services
        self._poke = poke
        self._slots: dict[tuple[str, str], _Slot] = {}

    def get(self, tenant: str, task_id: str) -> TaskWriter | None:
        slot = self._slots.get((tenant, task_id))
        return slot.writer if slot else None

    def all_open(self) -> list[TaskWriter]:
        return [slot.writer for slot in self._slots.values() if slot.writer]

    @asynccontextmanager
    async def open(
        self, tenant: str, task_id: str, new: Task | None = None, wait: bool = True
    ) -> AsyncIterator[TaskWriter]:
        """While another live process is working on the task, it waits, or else raises `HeldElsewhere`."""
        slot = self._slots.get((tenant, task_id))
        if slot is None:
            slot = self._slots[tenant, task_id] = _Slot(TaskWriter(new, self._services, self._poke) if new else None)
        slot.users += 1
        try:
            if slot.writer is None or slot.writer.failure:
                await (self._load_when_free if wait else self._load)(slot, tenant, task_id)
            assert slot.writer is not None
            yield slot.writer
        finally:
            slot.users -= 1
            if not slot.users:
                del self._slots[tenant, task_id]

    async def is_held_elsewhere(self, owner: str | None) -> bool:
        store = self._services.store
        return owner is not None and owner != store.process_id and await store.is_alive(owner)

    async def _load(self, slot: _Slot, tenant: str, task_id: str) -> None:
        async with slot.loading:
            if slot.writer is None or slot.writer.failure:
                task = await find_task(self._services.store, tenant, task_id)
                if task.owner and await self.is_held_elsewhere(task.owner):
                    raise HeldElsewhere(task.owner)
                slot.writer = TaskWriter(task, self._services, self._poke)

    async def _load_when_free(self, slot: _Slot, tenant: str, task_id: str) -> None:
        with self._services.wakeups.watch(task_id) as wakeup:
            while True:
                try:
                    return await self._load(slot, tenant, task_id)
                except HeldElsewhere:
                    await wakeup.wait(OWNER_POLL_SECONDS)
