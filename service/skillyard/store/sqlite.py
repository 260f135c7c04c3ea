"""The SQLite drivers: on a file, fully synced, and in memory."""

import asyncio
import re
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from operator import length_hint
from pathlib import Path

from skillyard.core.errors import SettingsError, Unavailable
from skillyard.core.store import LeaseLost
from skillyard.store.database import CREATE_VERSIONS, READ_VERSION, Row, Transaction, migration_statements
from skillyard.store.presence import Presence
from skillyard.store.threaded import Refused, Rows, ThreadedDatabase, by_statement, check_guard, settle, write_apart

BUSY_SECONDS = 3
WATCH_SECONDS = 0.25
ROWS_AT_ONCE = 32
# What the event loop may write by itself, in one group.
QUICK_ROWS = 1000
QUICK_BYTES = 1024 * 1024
WAL_BYTES = 8 * 1024 * 1024


class SqliteDatabase(ThreadedDatabase):
    def __init__(self, path: Path) -> None:
        super().__init__(readers=2)
        self._path = path.resolve()
        self.reserve_file = self._path.with_name(f"{path.name}-reserve")
        self._watching: asyncio.Task[None] | None = None
        self._local = threading.local()
        self._using_connection = asyncio.Lock()
        self._connections: list[sqlite3.Connection] = []
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = self._connect("rwc")
            _migrate(self._connection)
            self._connection.execute("PRAGMA busy_timeout = 0").fetchall()
            self._inode = path.stat().st_ino
            self._presence = Presence(self._path.with_name(f"{path.name}-processes"))
        except (sqlite3.Error, OSError, SettingsError) as error:
            for connection in self._connections:
                connection.close()
            if isinstance(error, SettingsError):
                raise
            raise SettingsError(f"The database {path} cannot be opened: {error}.") from error
        self.process_id = self._presence.process_id

    async def is_alive(self, process_id: str) -> bool:
        return self._presence.is_alive(process_id)

    def listen(self, ring: Callable[[str | None], None]) -> None:
        self._watching = asyncio.create_task(self._watch(ring))

    async def checkpoint(self) -> None:
        """Gives the space of what was deleted back now. It may fail on a full disk, or for a long reader."""
        with suppress(sqlite3.Error):
            await self._pragma("wal_checkpoint(PASSIVE)")

    async def aclose(self) -> None:
        if self._watching:
            self._watching.cancel()
        await super().aclose()

    async def _watch(self, ring: Callable[[str | None], None]) -> None:
        """SQLite announces nothing. A connection can only ask whether any other has written since it last asked."""
        seen = None
        while True:
            with suppress(sqlite3.Error):
                version = await self._pragma("data_version")
                if version != seen:
                    seen = version
                    ring(None)
            await asyncio.sleep(WATCH_SECONDS)

    async def _pragma(self, pragma: str) -> list[Row]:
        async with self._using_connection:
            return await asyncio.get_running_loop().run_in_executor(
                self._writer, lambda: self._connection.execute(f"PRAGMA {pragma}").fetchall()
            )

    async def _write_group(self, transactions: Sequence[Transaction], topics: Sequence[str]) -> list[Exception | None]:
        """A thread must win the interpreter's lock back from the event loop after each statement. So the loop runs
        the statements of an ordinary group, which touch only memory, and leaves the thread the commit and its sync."""
        async with self._using_connection:
            if not self._stage(by_statement(transactions)):
                return await super()._write_group(transactions, topics)
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._writer, self._commit_staged, len(transactions))

    def _stage(self, rows: Rows) -> bool:
        """False, with nothing done, for a group that is large or at fault, or if another process is writing."""
        if not (_is_quick(rows) and self._is_in_place()):
            return False
        try:
            _begin(self._connection, rows)
        except Exception:
            self._connection.rollback()
            return False
        return True

    def _commit_staged(self, count: int) -> list[Exception | None]:
        try:
            with self._connection:
                return [None] * count
        except sqlite3.Error as error:
            return [_unwritable(error) for _ in range(count)]

    def _is_in_place(self) -> bool:
        """SQLite goes on writing to a file that was deleted, which would be a false acknowledgement."""
        try:
            return self._path.stat().st_ino == self._inode
        except OSError:
            return False

    def _connect(self, mode: str) -> sqlite3.Connection:
        address = f"{self._path.as_uri()}?mode={mode}"
        connection = sqlite3.connect(
            address,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
            uri=True,
        )
        self._connections.append(connection)
        # On macOS a plain sync leaves the data in the drive's cache.
        connection.execute("PRAGMA fullfsync = ON")
        return connection

    def _read(self, sql: str, parameters: Row) -> list[Row]:
        try:
            if not hasattr(self._local, "connection"):
                self._local.connection = self._connect("rw")
            rows: list[Row] = self._local.connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise Unavailable(f"The database cannot be read: {error}.", retryable=True) from error
        return rows

    def _write(self, rows: Rows, topics: Sequence[str]) -> None:
        if not self._is_in_place():
            raise Unavailable("The database file was moved, deleted or replaced. Put it back, or restart.", None, True)
        self._connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}").fetchall()
        try:
            _write(self._connection, rows)
        finally:
            self._connection.execute("PRAGMA busy_timeout = 0").fetchall()

    def _close(self) -> None:
        for connection in self._connections:
            connection.close()
        self._presence.close()


class MemoryDatabase:
    """The same queries with no file and no thread, for a program that keeps nothing."""

    process_id = "memory"

    def __init__(self) -> None:
        self._connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._lock = threading.Lock()
        _migrate(self._connection)

    async def is_alive(self, process_id: str) -> bool:
        return True

    def listen(self, ring: Callable[[str | None], None]) -> None:
        """No other process can write here."""

    async def fetch(self, sql: str, parameters: Row = ()) -> list[Row]:
        with self._lock:
            return self._connection.execute(sql, parameters).fetchall()

    def commit(self, transaction: Transaction, topic: str | None = None, patience: float = 0) -> asyncio.Future[None]:
        done = asyncio.get_running_loop().create_future()
        with self._lock:
            settle(done, write_apart(lambda rows, _: _write(self._connection, rows), [transaction])[0])
        return done

    async def aclose(self) -> None:
        self._connection.close()

    def __del__(self) -> None:
        self._connection.close()


def _migrate(connection: sqlite3.Connection) -> None:
    # The version is read before anything is set, so that a newer database is refused untouched.
    is_new = not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'migrations'").fetchall()
    is_behind = is_new or migration_statements(connection.execute(READ_VERSION).fetchall()[0][0])
    if is_new:
        # The file then shrinks as tasks are deleted. It can be chosen only before the first table is made.
        connection.execute("PRAGMA auto_vacuum = FULL")
    connection.execute("PRAGMA journal_mode = WAL").fetchall()
    connection.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}").fetchall()
    connection.execute("PRAGMA synchronous = FULL")
    if is_behind:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(CREATE_VERSIONS)
            for sql in migration_statements(connection.execute(READ_VERSION).fetchall()[0][0]):
                connection.execute(sql)


def _write(connection: sqlite3.Connection, rows: Rows) -> None:
    try:
        with connection:
            _begin(connection, rows)
    except sqlite3.IntegrityError as error:
        raise LeaseLost("Another process wrote this first.", retryable=True) from error
    except (sqlite3.DataError, sqlite3.ProgrammingError, ValueError, OverflowError) as error:
        raise Refused(f"The database refused a write: {error}.") from error
    except sqlite3.Error as error:
        raise _unwritable(error) from error


def _unwritable(error: sqlite3.Error) -> Unavailable:
    return Unavailable(f"The database cannot be written: {error}.", retryable=True)


def _is_quick(rows: Rows) -> bool:
    if not all(statement.is_quick for statement in rows) or sum(map(len, rows.values())) > QUICK_ROWS:
        return False
    return sum(map(length_hint, chain.from_iterable(chain.from_iterable(rows.values())))) <= QUICK_BYTES


def _begin(connection: sqlite3.Connection, rows: Rows) -> None:
    connection.execute("BEGIN IMMEDIATE")
    for statement, values in rows.items():
        for start in range(0, len(values), ROWS_AT_ONCE):
            some = values[start : start + ROWS_AT_ONCE]
            check_guard(statement, _execute(connection, statement.sql, some), len(some))


def _execute(connection: sqlite3.Connection, sql: str, rows: list[Row]) -> int:
    """`executemany` gives up the interpreter's lock for each row, and must win it back from the event loop."""
    if for_all := _for_rows(sql, len(rows)):
        return connection.execute(for_all, list(chain.from_iterable(rows))).rowcount
    return connection.executemany(sql, rows).rowcount


@cache
def _for_rows(sql: str, count: int) -> str | None:
    row = re.search(r"(?<=VALUES )\([?, ]+\)", sql)
    return row and sql.replace(row[0], ", ".join([row[0]] * count))
