"""Deletes tasks with their entries and files: on request, or once they have lain unchanged for long enough."""

import asyncio
import logging
import os
import random
import time
from contextlib import suppress
from math import inf
from pathlib import Path

import msgspec

from skillyard.core.errors import Conflict, Unavailable
from skillyard.core.store import SERVICE_TENANT, Blobs, LeaseLost
from skillyard.core.tasks import FINISHED, Task
from skillyard.core.values import id_time, new_id
from skillyard.store.blobs import FolderBlobs
from skillyard.store.database import Database, Row
from skillyard.store.entries import SqlEntries
from skillyard.store.holds import Spent
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import WAL_BYTES, SqliteDatabase

DAY_SECONDS = 24 * 3600
BATCH_TASKS = 100
LONGEST_PAUSE_SECONDS = 600
SHORTEST_PAUSE_SECONDS = 0.05
# A half-written file is kept no longer than a task, within these bounds.
SHORTEST_DRAFT_SECONDS, LONGEST_DRAFT_SECONDS = 5, 3600
# Room to empty SQLite's write-ahead log into the database, and then to write a deletion.
RESERVE_BYTES = 2 * WAL_BYTES
# A record goes before its files, which a reopened task would need. A note here outlives a crash between the two.
NOTES = SERVICE_TENANT, "pruning"

logger = logging.getLogger("skillyard.retention")


class Retention:
    def __init__(self, days: float | None, database: Database, blobs: Blobs, idle_days: float | None = None) -> None:
        days_by_status = dict.fromkeys(FINISHED, days) | {"idle": idle_days}
        self._seconds: dict[str, float] = {status: n * DAY_SECONDS for status, n in days_by_status.items() if n}
        self._shortest = min(self._seconds.values(), default=inf)
        self._pause = min(max(self._shortest / 10, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
        self._database = database
        self._store = SqlStore(database)
        self._entries = SqlEntries(database)
        self._blobs = blobs

    async def delete(self, task: Task) -> None:
        if task.status in ("running", "waiting"):
            raise Conflict(f"The task is {task.status}, so it cannot be deleted. Cancel it first.")
        if not await self._delete([(task.tenant, task.task_id, task.lease)]):
            raise Conflict("The task changed while it was being deleted. Look at it again.")

    async def prune_forever(self) -> None:
        while True:
            if deleted := await self.prune(time.time()):
                logger.info("Deleted %d old tasks", deleted)
            # Replicas that start together would otherwise go on meeting at the same tasks.
            await asyncio.sleep(self._pause * random.uniform(0.5, 1))

    async def prune(self, now: float) -> int:
        if isinstance(self._blobs, FolderBlobs):
            age = min(max(self._shortest, SHORTEST_DRAFT_SECONDS), LONGEST_DRAFT_SECONDS)
            await asyncio.to_thread(self._blobs.delete_drafts, now - age)
        deleted = await self._delete_expired(now) if self._seconds else 0
        await self._release(await self._store.holds.spent())
        for note in await self._entries.list(*NOTES):
            if id_time(note.key) < now - self._pause:
                await self._delete_files(note.key, msgspec.json.decode(note.value))
        if self._seconds and isinstance(self._database, SqliteDatabase):
            await self._database.checkpoint()
            await asyncio.to_thread(_keep_reserve, self._database.reserve_file)
        return deleted

    async def _delete_expired(self, now: float) -> int:
        after, deleted = "", 0
        # Ids sort by creation, and no task was last changed before it was made, so the primary key is index enough.
        while rows := await self._database.fetch(
            "SELECT tenant, task_id, lease, status, updated FROM tasks WHERE task_id > ? AND task_id < ? "
            "ORDER BY task_id LIMIT ?",
            (after, _first_id_at(now - self._shortest), BATCH_TASKS),
        ):
            after, began = rows[-1][1], time.monotonic()
            if expired := [row[:3] for row in rows if row[4] < now - self._seconds.get(row[3], inf)]:
                deleted += await self._delete(expired)
            # Requests share the writer, and get it for at least half of the time.
            await asyncio.sleep(min(time.monotonic() - began, 1))
        return deleted

    async def _delete(self, tasks: list[Row]) -> int:
        try:
            return await self._delete_whole(tasks)
        except Unavailable:
            # A deletion is a write too, which a full disk refuses.
            if not isinstance(self._database, SqliteDatabase) or not self._database.reserve_file.exists():
                raise
            self._database.reserve_file.unlink(missing_ok=True)
            await self._database.checkpoint()
            return await self._delete_whole(tasks)

    async def _delete_whole(self, found: list[Row]) -> int:
        note, tasks = new_id(), [(tenant, task_id) for tenant, task_id, _ in found]
        await self._entries.put(*NOTES, note, msgspec.json.encode(tasks))
        deleted = list(filter(None, await asyncio.gather(*(self._delete_record(*row) for row in found))))
        await self._release(await self._store.holds.spent(deleted))
        await self._delete_files(note, tasks)
        return len(deleted)

    async def _release(self, spent: list[Spent]) -> None:
        if spent:
            note, homes = new_id(), list({(hold.tenant, hold.home) for hold in spent})
            await self._entries.put(*NOTES, note, msgspec.json.encode(homes))
            await self._store.holds.release(spent)
            await self._delete_files(note, homes)

    async def _delete_record(self, tenant: str, task_id: str, lease: int) -> Task | None:
        task = await self._store.task(tenant, task_id)
        if task and task.lease == lease:
            with suppress(LeaseLost):
                await self._store.delete_task(task)
                return task
        return None

    async def _delete_files(self, note: str, tasks: list[tuple[str, str]]) -> None:
        for tenant, task_id in tasks:
            if await self._store.task(tenant, task_id) is None:
                await self._store.holds.delete_unheld(self._blobs, task_id)
        await self._entries.delete(*NOTES, note)


def _keep_reserve(path: Path) -> None:
    """Its bytes are random, so that no file system can compress them."""
    with suppress(OSError), path.open("ab") as file:
        file.write(os.urandom(max(RESERVE_BYTES - file.tell(), 0)))


def _first_id_at(moment: float) -> str:
    milliseconds = f"{max(int(moment * 1000), 0):012x}"
    return f"{milliseconds[:8]}-{milliseconds[8:]}"
