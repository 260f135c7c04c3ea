"""Copies a SQLite database that may be in use, with the files that it names, into a new data folder."""

import asyncio
import os
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing, closing
from pathlib import Path

import msgspec
from msgspec import Struct

from skillyard.core.errors import SettingsError, Unavailable
from skillyard.core.store import Blobs
from skillyard.core.tasks import Artifact
from skillyard.store.blobs import FolderBlobs
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import BUSY_SECONDS, SqliteDatabase

DATABASE_FILE = "skillyard.db"
ARTIFACTS_FOLDER = "artifacts"
COUNT_UNFINISHED = "SELECT COUNT(*) FROM tasks WHERE status IN ('running', 'waiting')"


class Backup(Struct):
    """`missing` names the artifacts whose bytes the source itself has lost."""

    tasks: int = 0
    unfinished: int = 0
    artifacts: int = 0
    missing: list[str] = []


def open_existing(path: Path, patience: float = BUSY_SECONDS) -> sqlite3.Connection:
    """Unlike the driver, it neither makes nor migrates anything."""
    if not path.is_file():
        raise SettingsError(f"There is no database at {path}. See --data.")
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", timeout=patience, isolation_level=None, uri=True)


async def back_up(database: Path, blobs: Blobs, secrets: Sequence[Path], destination: Path) -> Backup:
    """The folder gets its name only once it is whole. `secrets` are copied into it, where they exist."""
    try:
        if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
            raise SettingsError(f"{destination} is already there. Name a new or an empty folder.")
        with closing(open_existing(database)) as source:
            destination = destination.resolve()
            destination.parent.mkdir(parents=True, exist_ok=True)
            # An empty folder may be a mount point, which nothing can replace.
            is_given = destination.exists()
            draft = Path(tempfile.mkdtemp(".partial", "backup-", destination if is_given else destination.parent))
            try:
                report = await _fill(draft, source, blobs, secrets)
                _publish(draft, destination)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except (sqlite3.Error, OSError) as error:
        raise Unavailable(f"No backup was made: {error}.") from error
    return report


async def _fill(folder: Path, source: sqlite3.Connection, blobs: Blobs, secrets: Sequence[Path]) -> Backup:
    with closing(sqlite3.connect(folder / DATABASE_FILE)) as snapshot:
        # In one step it is one read transaction, which holds up no writer.
        source.backup(snapshot)
        if (verdict := snapshot.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise Unavailable(f"No backup was made, because the database is damaged: {verdict}.")
        report, pruned, copies = Backup(), set(), FolderBlobs(folder / ARTIFACTS_FOLDER)
        for (home, artifact_id), needs in _needed_files(snapshot).items():
            try:
                await copies.write(home, artifact_id, blobs.read(home, artifact_id))
                report.artifacts += 1
            except Unavailable as error:
                if not isinstance(error.__cause__, FileNotFoundError):
                    raise Unavailable(f"No backup was made. {error.message}") from error
                if any(_still_needs(source, holder, home, artifact_id) for _, holder in needs):
                    report.missing.append(f"{home}/{artifact_id}")
                else:
                    pruned |= {need for need in needs if _has_task(snapshot, need[1])}
                    if _has_holds(snapshot):
                        with snapshot:
                            snapshot.execute("DELETE FROM holds WHERE artifact_id = ?", (artifact_id,))
        report.tasks = snapshot.execute("SELECT COUNT(*) FROM tasks").fetchone()[0] - len(pruned)
        report.unfinished = snapshot.execute(COUNT_UNFINISHED).fetchone()[0]
    if pruned:
        await _drop(pruned, folder, copies)
    # After the snapshot, so that every key that it needs is there.
    for secret in secrets:
        if secret.exists():
            shutil.copy(secret, folder)
            _sync(folder / secret.name)
    return report


def _needed_files(snapshot: sqlite3.Connection) -> dict[tuple[str, str], set[tuple[str, str]]]:
    """By home and artifact id, the tenant and id of each task or workspace that needs the bytes."""
    needed, homes = defaultdict(set), {}
    holds = snapshot.execute("SELECT tenant, holder, home, artifact_id FROM holds") if _has_holds(snapshot) else ()
    for tenant, holder, home, artifact_id in holds:
        needed[home, artifact_id].add((tenant, holder))
        homes[artifact_id] = home
    for tenant, task_id, body in snapshot.execute("SELECT tenant, task_id, body FROM artifacts"):
        artifact_id = msgspec.json.decode(body, type=Artifact).artifact_id
        needed[homes.get(artifact_id, task_id), artifact_id].add((tenant, task_id))
    return needed


def _still_needs(source: sqlite3.Connection, holder: str, home: str, artifact_id: str) -> bool:
    if holder == home:
        return _has_task(source, home)
    return bool(source.execute("SELECT 1 FROM holds WHERE artifact_id = ?", (artifact_id,)).fetchall())


def _has_task(database: sqlite3.Connection, task_id: str) -> bool:
    return bool(database.execute("SELECT 1 FROM tasks WHERE task_id = ?", (task_id,)).fetchall())


def _has_holds(database: sqlite3.Connection) -> bool:
    """A database of format 1 is backed up as it is."""
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = 'holds'").fetchall())


async def _drop(tasks: set[tuple[str, str]], folder: Path, blobs: Blobs) -> None:
    """Retention deleted these during the copy, so they would be restored without their files."""
    async with aclosing(SqliteDatabase(folder / DATABASE_FILE)) as database:
        store = SqlStore(database)
        found = [task for place in tasks if (task := await store.task(*place))]
        await asyncio.gather(*map(store.delete_task, found))
        for _, task_id in tasks:
            await store.holds.delete_unheld(blobs, task_id)


def _publish(draft: Path, destination: Path) -> None:
    if draft.parent == destination:
        for part in sorted(draft.iterdir(), key=lambda part: part.name == DATABASE_FILE):
            part.rename(destination / part.name)
    else:
        draft.rename(destination)
    _sync(destination)
    _sync(destination.parent)


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
