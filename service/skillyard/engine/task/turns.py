"""Whose turn it is to update a key. Compare-and-swap alone loses no update; taking turns also starves none."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from skillyard.core.errors import Unavailable
from skillyard.core.store import Entries
from skillyard.core.values import digest, new_id

SPACE = "state-turns"
TICKET_SECONDS = 3
POLL_SECONDS = 0.002

_locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


class Turn:
    """A process that loses a swap takes a ticket, and all stand back for the oldest. A dead one's ticket expires."""

    def __init__(self, entries: Entries, tenant: str, queue: str) -> None:
        self._entries = entries
        self._tenant = tenant
        self._queue = queue
        self._ticket: str | None = None

    async def wait(self) -> None:
        while jobs := await self._entries.list(self._tenant, SPACE, self._queue, limit=1):
            (oldest,) = jobs
            if oldest.key == self._ticket:
                return
            if abs(time.time() - float(oldest.value)) > TICKET_SECONDS:
                await self._entries.delete(self._tenant, SPACE, oldest.key)
            elif self._ticket is None:
                await self.join_queue()
            else:
                await asyncio.sleep(POLL_SECONDS)

    async def join_queue(self) -> None:
        self._ticket = self._ticket or f"{self._queue}{new_id()}"
        await self._entries.put(self._tenant, SPACE, self._ticket, str(time.time()).encode())

    async def leave_queue(self) -> None:
        if self._ticket:
            await self._entries.delete(self._tenant, SPACE, self._ticket)


@asynccontextmanager
async def turn_for(entries: Entries, tenant: str, space: str, key: str) -> AsyncIterator[Turn]:
    """Updates in one process queue on a lock, so that the store sees one contender for each process."""
    async with _locks.setdefault((asyncio.get_running_loop(), entries, tenant, space, key), asyncio.Lock()):
        turn = Turn(entries, tenant, f"{digest([space, key])}/")
        try:
            yield turn
        finally:
            # A failure here must not make an update that was stored look as if it had failed.
            with suppress(Unavailable):
                await turn.leave_queue()
