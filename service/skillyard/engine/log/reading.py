"""Reading a task's log. Replay and live events come from one cursor on the store, so none is missed or repeated."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

import msgspec

from skillyard.core.events import Event
from skillyard.core.store import Store


class Wakeup:
    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, seconds: float) -> None:
        """Returns at once if it rang since the last wait, so a write during a read is not missed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._rung.wait()
        self._rung.clear()


class Wakeups:
    def __init__(self) -> None:
        self._watchers: dict[str, set[Wakeup]] = {}

    @contextmanager
    def watch(self, task_id: str) -> Iterator[Wakeup]:
        wakeup = Wakeup()
        watchers = self._watchers.setdefault(task_id, set())
        watchers.add(wakeup)
        try:
            yield wakeup
        finally:
            watchers.remove(wakeup)
            if not watchers:
                del self._watchers[task_id]

    def ring(self, topic: str | None) -> None:
        """A topic is the id of a task or of a process. None rings them all."""
        for watchers in self._watchers.values() if topic is None else [self._watchers.get(topic, ())]:
            for wakeup in watchers:
                wakeup.ring()


PAGE_EVENTS = 256
# A wake-up that is lost delays a reader by no more than this.
POLL_SECONDS = 60

decode_event = msgspec.json.Decoder(Event[msgspec.Raw]).decode


async def read_log(store: Store, task_id: str, after: int) -> AsyncIterator[Event[msgspec.Raw]]:
    while lines := await store.events(task_id, after, PAGE_EVENTS):
        after += len(lines)
        for line in lines:
            yield decode_event(line)


async def read_replayed(store: Store, task_id: str, after: int) -> AsyncIterator[Event[msgspec.Raw]]:
    """As `read_log`, but it passes over most of the events that no replay needs."""
    cursor: int | None = after
    while cursor is not None:
        lines, cursor = await store.replayed_events(task_id, cursor)
        for line in lines:
            yield decode_event(line)


async def follow(
    store: Store, wakeups: Wakeups, task_id: str, after: int, step_id: str | None = None
) -> AsyncIterator[list[Event[msgspec.Raw]]]:
    """Pages of events, until the step finishes or, with no step, until the task has finished or is deleted."""
    at_finish = is_quiet = False
    with wakeups.watch(task_id) as wakeup:
        while True:
            events = [decode_event(line) for line in await store.events(task_id, after, PAGE_EVENTS)]
            if not events:
                if at_finish or (is_quiet and step_id is None and await store.tenant_of(task_id) is None):
                    return
                await wakeup.wait(POLL_SECONDS)
                is_quiet = True
                continue
            after, is_quiet = events[-1].id, False
            if step_id is None:
                at_finish = events[-1].type == "task.finished"
            else:
                events = [event for event in events if event.step_id == step_id]
                if ends := [index for index, event in enumerate(events) if event.type == "step.finished"]:
                    yield events[: ends[0] + 1]
                    return
            if events:
                yield events
