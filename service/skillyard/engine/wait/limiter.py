"""The queues of named limits. Each process queues its own calls, and all keep count in one stored entry."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import NamedTuple

import msgspec
from msgspec import Struct

from skillyard.core.errors import Unavailable
from skillyard.core.policies import Limit
from skillyard.core.store import SERVICE_TENANT, Entries, Store
from skillyard.core.values import encode, new_id
from skillyard.engine.log.reading import Wakeup

SPACE = "limits"
POLL_SECONDS = 0.025
RENEW_SECONDS = 1
# A turn that its call has not come for by then goes to the next.
CLAIM_SECONDS = 2
# A process stands back for another's call that has queued this much longer, so that a busy one starves nobody.
FAIRNESS_SECONDS = 1
# Whoever counts our requests sees each a little later than we start it, and not all equally late.
WINDOW_MARGIN = 1.05

logger = logging.getLogger("skillyard.engine")


class _Share(Struct):
    """One queue's part in a limit. A call is `starting` from its turn until its code is entered."""

    process_id: str
    running: int
    starting: int
    queued_since: float | None
    seen: float


class _Usage(Struct):
    shares: dict[str, _Share] = {}
    starts: list[float] = []


class Shared(NamedTuple):
    """Where the processes meet."""

    store: Store
    entries: Entries
    lease_seconds: float


class Ticket:
    """A call's place in a queue, and then its turn. Only one that `is_start` counts towards the rate."""

    def __init__(self, queue: "_Queue", key: str, needs_slot: bool) -> None:
        self.key = key
        self.needs_slot = needs_slot
        self.is_start = True
        self.on_turn: Callable[[], None] | None = None
        self.queued_at = time.time()
        self.granted_at: float | None = None
        self.considered = asyncio.Event()
        self.granted = asyncio.Event()
        self._queue = queue

    def claim(self) -> None:
        del self._queue.unclaimed[self.key]

    def start(self) -> None:
        self._queue.starting.discard(self)
        if self.is_start:
            self._queue.starts.append(time.time())
        self._queue.wake()

    def leave(self) -> None:
        queue = self._queue
        if queue.unclaimed.get(self.key) is self:
            del queue.unclaimed[self.key]
        queue.starting.discard(self)
        queue.running.discard(self)
        queue.wake()


class Limiter:
    def __init__(self) -> None:
        # A `Provider` may be used from several event loops.
        self._queues: dict[tuple[asyncio.AbstractEventLoop, str, str], _Queue] = {}

    def ticket(self, shared: Shared, limit: Limit, tenant: str, key: str, needs_slot: bool) -> Ticket:
        """The ticket that the call with this key already has, or else a new one at the back of the queue."""
        place = asyncio.get_running_loop(), tenant if limit.per_tenant else SERVICE_TENANT, limit.name
        if place not in self._queues:
            self._queues[place] = _Queue(shared, place[1], limit, lambda: self._queues.pop(place))
        queue = self._queues[place]
        queue.limit = limit
        # The call above it had a slot when it queued, and has given that up since.
        if (earlier := queue.unclaimed.get(key)) and needs_slot and not earlier.needs_slot:
            earlier.leave()
        if key not in queue.unclaimed:
            queue.unclaimed[key] = Ticket(queue, key, needs_slot)
            queue.wake()
        return queue.unclaimed[key]

    def leave(self, key: str) -> None:
        for queue in self._own_queues():
            if ticket := queue.unclaimed.get(key):
                ticket.leave()

    async def flush(self) -> None:
        """Returns once the store has been told of every slot that was given up, if it can be."""
        for queue in self._own_queues():
            await queue.flush()

    async def aclose(self) -> None:
        for queue in self._own_queues():
            for ticket in list(queue.unclaimed.values()):
                ticket.leave()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.flush(), RENEW_SECONDS)
        for queue in self._own_queues():
            queue.serving.cancel()

    def _own_queues(self) -> list["_Queue"]:
        return [queue for place, queue in list(self._queues.items()) if place[0] is asyncio.get_running_loop()]


class _Queue:
    def __init__(self, shared: Shared, tenant: str, limit: Limit, on_empty: Callable[[], object]) -> None:
        self.limit = limit
        self.unclaimed: dict[str, Ticket] = {}
        self.starting: set[Ticket] = set()
        self.running: set[Ticket] = set()
        self.starts: list[float] = []
        self._shared = shared
        self._place = tenant, SPACE, limit.name
        self._id = new_id()
        self._wakeup = Wakeup()
        self._is_stale = True
        self._flushed = asyncio.Event()
        self.serving = asyncio.create_task(self._serve(on_empty), context=Context())

    def wake(self) -> None:
        self._is_stale = True
        self._flushed.clear()
        self._wakeup.ring()

    async def flush(self) -> None:
        await self._flushed.wait()

    async def _serve(self, on_empty: Callable[[], object]) -> None:
        try:
            while self._is_stale or self.unclaimed or self.starting or self.running:
                self._is_stale, tickets = False, list(self.unclaimed.values())
                try:
                    while not await self._exchange():
                        pass
                except Unavailable as error:
                    logger.warning("The limit %s cannot be read: %s", self.limit.name, error.message)
                    is_out = True
                else:
                    is_out = False
                for ticket in tickets:
                    ticket.considered.set()
                if is_out:
                    self._is_stale = True
                    self._flushed.set()
                    await asyncio.sleep(RENEW_SECONDS)
                elif not self._is_stale:
                    self._flushed.set()
                    if self.unclaimed or self.starting or self.running:
                        await self._wakeup.wait(POLL_SECONDS if self.unclaimed else RENEW_SECONDS)
        finally:
            self._flushed.set()
            on_empty()

    async def _exchange(self) -> bool:
        """Store this queue's share, with as many more turns as there is room for. False if another wrote first."""
        entry = await self._shared.entries.get(*self._place)
        usage = msgspec.json.decode(entry.value, type=_Usage) if entry else _Usage()
        stored = usage.shares.pop(self._id, None)
        others = {name: share for name, share in usage.shares.items() if await self._is_alive(share)}
        now, new_starts = time.time(), len(self.starts)
        for ticket in [it for it in self.unclaimed.values() if now - (it.granted_at or now) > CLAIM_SECONDS]:
            ticket.leave()
        most, window = _window(self.limit)
        starts = [at for at in usage.starts + self.starts if at > now - window]
        queued = [ticket for ticket in self.unclaimed.values() if ticket.granted_at is None]
        chosen = self._choose(queued, list(others.values()), most - len(starts))
        own = _Share(
            self._shared.store.process_id,
            len(self.running) + sum(ticket.needs_slot for ticket in chosen),
            len(self.starting) + sum(ticket.is_start for ticket in chosen),
            next((ticket.queued_at for ticket in queued if ticket not in chosen), None),
            stored.seen if stored and now - stored.seen < RENEW_SECONDS else now,
        )
        if own != stored or new_starts:
            shares = others | ({self._id: own} if own.running or own.starting or own.queued_since else {})
            if not await self._shared.entries.swap(
                *self._place, encode(_Usage(shares, starts)), entry.version if entry else None
            ):
                return False
        del self.starts[:new_starts]
        for ticket in chosen:
            if self.unclaimed.get(ticket.key) is ticket:
                self._grant(ticket)
        return True

    def _choose(self, queued: list[Ticket], others: list[_Share], may_start: float) -> list[Ticket]:
        may_start -= len(self.starting) + sum(share.starting for share in others)
        slots = (self.limit.concurrent or math.inf) - len(self.running) - sum(share.running for share in others)
        fresh = [share for share in others if share.seen > time.time() - 2 * RENEW_SECONDS]
        oldest = min((share.queued_since for share in fresh if share.queued_since), default=math.inf)
        chosen: list[Ticket] = []
        for ticket in queued:
            if ticket.is_start and may_start < 1:
                continue
            # One that needs no slot works for a call that holds one, and must not queue behind those that want it.
            if not ticket.needs_slot or (slots > 0 and ticket.queued_at < oldest + FAIRNESS_SECONDS):
                chosen.append(ticket)
                slots -= ticket.needs_slot
                may_start -= ticket.is_start
        return chosen

    def _grant(self, ticket: Ticket) -> None:
        ticket.granted_at = time.time()
        if ticket.is_start:
            self.starting.add(ticket)
        if ticket.needs_slot:
            self.running.add(ticket)
        ticket.granted.set()
        if ticket.on_turn:
            ticket.on_turn()

    async def _is_alive(self, share: _Share) -> bool:
        """What a dead process sent may still be at work elsewhere, so its slots are kept for a whole lease."""
        is_recent = time.time() - share.seen < self._shared.lease_seconds + RENEW_SECONDS
        return is_recent or await self._shared.store.is_alive(share.process_id)


def _window(limit: Limit) -> tuple[float, float]:
    """How many calls may start in how many seconds."""
    if limit.per_second is None:
        return math.inf, 0
    most = limit.per_second if limit.per_second % 1 == 0 else 1
    return most, most / limit.per_second * WINDOW_MARGIN
