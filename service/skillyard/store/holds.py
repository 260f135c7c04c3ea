"""What keeps a file's bytes after the task that wrote it, its home, has gone.

A fork holds each file that it inherits, and a shared workspace each version that its tasks write. Bytes may be deleted
once their home is gone and nothing holds them. A hold is taken only in a transaction that proves the bytes safe: by
the home itself, or by a fork that locks what it takes them from.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from skillyard.core.store import Blobs, Change, workspace_space
from skillyard.core.tasks import Artifact, Task
from skillyard.core.values import encode
from skillyard.store.database import Database, Row, Statement, json_list

_IS_REPLACED = (
    "EXISTS (SELECT 1 FROM holds AS newer WHERE newer.holder = holds.holder AND newer.path = holds.path "
    "AND (newer.version, newer.artifact_id) > (holds.version, holds.artifact_id))"
)
_IS_SPENT = (
    "((NOT EXISTS (SELECT 1 FROM tasks WHERE task_id = holds.holder) "
    "AND NOT EXISTS (SELECT 1 FROM workspace_tasks WHERE workspace = holds.holder)) "
    f"OR (NOT EXISTS (SELECT 1 FROM tasks WHERE task_id = holds.home) AND {_IS_REPLACED}))"
)
_LISTED = "(SELECT value FROM json_each(?))"

JOIN = Statement("INSERT INTO workspace_tasks (workspace, task_id, tenant) VALUES (?, ?, ?)")
LEAVE = Statement("DELETE FROM workspace_tasks WHERE workspace = ? AND task_id = ?")
# A version is a count and no time, so the last write wins whatever the clocks of the replicas say.
SHARE = Statement(
    "INSERT INTO holds (artifact_id, holder, tenant, home, path, body, version) "
    "SELECT ?, ?, ?, ?, ?, ?, COALESCE(MAX(version), 0) + 1 FROM holds WHERE holder = ? AND path = ?"
)
LOCK_TASK = Statement("UPDATE tasks SET lease = lease WHERE task_id = ?", guard=True)
LOCK_HOLD = Statement("UPDATE holds SET home = home WHERE artifact_id = ? AND holder = ?", guard=True)
INHERIT = Statement(
    "INSERT INTO holds (artifact_id, holder, tenant, home) "
    "SELECT ?, ?, ?, COALESCE((SELECT home FROM holds WHERE artifact_id = ? LIMIT 1), ?)"
)
RELEASE = Statement(f"DELETE FROM holds WHERE holder = ? AND home IN {_LISTED} AND {_IS_SPENT}")
FORGET_NAMES = Statement(
    "DELETE FROM entries WHERE tenant = ? AND space = ? "
    "AND NOT EXISTS (SELECT 1 FROM workspace_tasks WHERE workspace = ?)"
)

_decode_artifact = msgspec.json.Decoder(Artifact).decode


class Spent(NamedTuple):
    """Holds that keep nothing any more: their holder is gone, or they are replaced versions whose home is."""

    tenant: str
    holder: str
    home: str


def hold_writes(task: Task, change: Change) -> list[tuple[Statement, Row]]:
    """The part of a commit that takes holds."""
    task_id, tenant = task.task_id, task.tenant
    writes: list[tuple[Statement, Row]] = []
    if workspace := task.workspace:
        if task.lease == 1:
            writes.append((JOIN, (workspace, task_id, tenant)))
        for file in change.artifacts.values():
            row = file.artifact_id, workspace, tenant, task_id, file.path, encode(file)
            writes.append((SHARE, (*row, workspace, file.path)))
    if inheritance := change.inheritance:
        source = inheritance.source
        writes.append((LOCK_TASK, (source.task_id,)))
        writes += [(LOCK_HOLD, (file_id, source.workspace)) for file_id in inheritance.shared]
        for file_id in *inheritance.own, *inheritance.shared:
            writes.append((INHERIT, (file_id, task_id, tenant, file_id, source.task_id)))
    return writes


class SqlHolds:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fetch = database.fetch

    async def home(self, task_id: str, artifact_id: str) -> str:
        rows = await self._fetch(
            "SELECT home FROM holds WHERE artifact_id = ? AND (holder = ? "
            "OR EXISTS (SELECT 1 FROM workspace_tasks WHERE workspace = holds.holder AND task_id = ?)) LIMIT 1",
            (artifact_id, task_id, task_id),
        )
        return str(rows[0][0]) if rows else task_id

    async def current_files(self, workspace: str) -> list[Artifact]:
        return await self._files(f"holder = ? AND NOT {_IS_REPLACED} ORDER BY artifact_id", workspace)

    async def current_file(self, workspace: str, path: str) -> Artifact | None:
        newest = "holder = ? AND path = ? ORDER BY version DESC, artifact_id DESC LIMIT 1"
        return next(iter(await self._files(newest, workspace, path)), None)

    async def versions(self, workspace: str) -> list[Artifact]:
        return await self._files("holder = ? ORDER BY version, artifact_id", workspace)

    async def delete_unheld(self, blobs: Blobs, home: str) -> None:
        """Delete the bytes of a task that is gone, but for those that something holds."""
        if held := await self._fetch("SELECT artifact_id FROM holds WHERE home = ?", (home,)):
            for artifact_id in set(await blobs.artifact_ids(home)) - {artifact_id for (artifact_id,) in held}:
                await blobs.delete(home, artifact_id)
        else:
            await blobs.delete(home)

    async def spent(self, deleted: Sequence[Task] | None = None) -> list[Spent]:
        """Those that the deletion of these tasks has spent, or else all."""
        select = f"SELECT DISTINCT tenant, holder, home FROM holds WHERE {_IS_SPENT}"
        if deleted is None:
            return [Spent(*row) for row in await self._fetch(select)]
        ids = [task.task_id for task in deleted]
        emptied = await self._fetch(
            "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM workspace_tasks WHERE workspace = value)",
            (json_list({task.workspace for task in deleted} - {None}),),
        )
        holders = json_list([*ids, *(workspace for (workspace,) in emptied)])
        rows = await self._fetch(
            f"{select} AND holder IN {_LISTED} UNION {select} AND home IN {_LISTED}", (holders, json_list(ids))
        )
        return [Spent(*row) for row in rows]

    async def release(self, spent: Sequence[Spent]) -> None:
        """A workspace that a task has joined meanwhile keeps its files."""
        homes = defaultdict(list)
        for tenant, holder, home in spent:
            homes[tenant, holder].append(home)
        writes: list[tuple[Statement, Row]] = []
        for (tenant, holder), ids in homes.items():
            writes += [(RELEASE, (holder, json_list(ids))), (FORGET_NAMES, (tenant, workspace_space(holder), holder))]
        await self._database.commit(writes)

    async def _files(self, where: str, *parameters: str) -> list[Artifact]:
        rows = await self._fetch(f"SELECT body FROM holds WHERE {where}", parameters)
        return [_decode_artifact(body) for (body,) in rows]
