"""The PostgreSQL driver, which lets several replicas share one store."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from skillyard.core.errors import SettingsError, Unavailable
from skillyard.core.store import LeaseLost
from skillyard.core.values import new_id
from skillyard.store.database import CREATE_VERSIONS, READ_VERSION, Row, Statement, Transaction, migration_statements
from skillyard.store.pipeline import GuardFailed, Pipeline, ReplyLost, with_postgres_functions
from skillyard.store.threaded import Refused, Rows, ThreadedDatabase, by_statement

Value = TypeVar("Value")
Connection = psycopg.Connection[Row]

CHANNEL = "skillyard"
# procrastinate announces new jobs on these. Each is passed on as a topic.
JOB_CHANNELS = ("procrastinate_queue_v1#runs", "procrastinate_queue_v1#deliveries")
READERS = 2
JOB_CONNECTIONS = 2
# The other two are the writer's and the listener's.
CONNECTIONS = READERS + JOB_CONNECTIONS + 2
MIGRATION_LOCK = 0x736B796C
TOPICS_PER_NOTICE = 150
BEAT_SECONDS = 1
# A process with no connection at all has died, and need not be waited for as long as a silent one.
GONE_SECONDS = 3
# A frozen server keeps its connections open, so only the missing answers to the heartbeat show it.
FROZEN_BEATS = 5
FROZEN = f"it has not answered for {FROZEN_BEATS * BEAT_SECONDS} seconds or more"
TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}
SESSION = (
    "SET synchronous_commit = on; SET lock_timeout = '5s'; SET idle_in_transaction_session_timeout = '30s'; "
    # Every query is written for an index. Stale statistics must not make the planner read a whole table instead.
    "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off"
)

NOTIFY = Statement(f"SELECT pg_notify('{CHANNEL}', ?)")
# The least of the server's limit, less what it keeps for superusers, the role's and the database's.
ALLOWED_CONNECTIONS = (
    "SELECT LEAST(current_setting('max_connections')::int - (SELECT SUM(setting::int) FROM pg_settings "
    "WHERE name IN ('superuser_reserved_connections', 'reserved_connections')), "
    "(SELECT NULLIF(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user AND NOT rolsuper), "
    "(SELECT NULLIF(datconnlimit, -1) FROM pg_database WHERE datname = current_database()))"
)
RUNNING_PROCESSES = (
    "SELECT COUNT(DISTINCT application_name) FROM pg_stat_activity "
    "WHERE datname = current_database() AND application_name ~ '^skillyard [0-9a-f-]{36}$'"
)
CREATE_PROCESSES = "CREATE TABLE IF NOT EXISTS processes (process_id TEXT PRIMARY KEY, seen TIMESTAMPTZ NOT NULL)"
BEAT = "INSERT INTO processes VALUES (%s, now()) ON CONFLICT (process_id) DO UPDATE SET seen = now()"
# Nobody could beat while the server was down, so silence is counted from its start at the earliest.
SILENCE = (
    "SELECT EXTRACT(EPOCH FROM now() - GREATEST(seen, pg_postmaster_start_time())), "
    "EXISTS (SELECT 1 FROM pg_stat_activity WHERE application_name = ?) FROM processes WHERE process_id = ?"
)
# A frozen process may be in the middle of a transaction, whose locks would hold up whoever takes its tasks over.
EVICT = (
    "WITH gone AS (DELETE FROM processes WHERE process_id IN "
    "(SELECT process_id FROM processes WHERE process_id = ? FOR UPDATE SKIP LOCKED)) "
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = ? AND usename = current_user"
)

BAD_WRITES = errors.DeadlockDetected, errors.ProgramLimitExceeded, psycopg.DataError, ValueError, OverflowError

logger = logging.getLogger("skillyard.store")


class PostgresDatabase(ThreadedDatabase):
    # The server commits while the loop works on other requests, so a long wait would leave each idle in turn.
    gathering_passes = 4
    _loop: asyncio.AbstractEventLoop

    def __init__(self, url: str, lease_seconds: float) -> None:
        super().__init__(readers=READERS)
        self.process_id = new_id()
        self._url = url
        self._lease_seconds = lease_seconds
        self._connections: dict[Hashable, Connection] = {}
        self._pipeline: Pipeline | None = None
        self._opening: asyncio.Future[Pipeline] | None = None
        self._stopping = threading.Event()
        self._missed_beats = 0
        self._ring: Callable[[str | None], object] = lambda _: None
        try:
            _refuse_transaction_pooling(address(url, _session_name(self.process_id)))
            with self._connect() as connection:
                migrate(connection)
                connection.execute(BEAT, (self.process_id,))
        except psycopg.Error as error:
            raise SettingsError(f"The database cannot be opened: {reason(error)}.") from None
        self._companion = threading.Thread(target=self._beat_and_listen, name="skillyard-listener", daemon=True)
        self._companion.start()
        threading.Thread(target=self._watch_beats, name="skillyard-watchdog", daemon=True).start()

    async def is_alive(self, process_id: str) -> bool:
        for silence, is_connected in await self.fetch(SILENCE, (_session_name(process_id), process_id)):
            if silence < (self._lease_seconds if is_connected else min(GONE_SECONDS, self._lease_seconds)):
                return True
            await self.fetch(EVICT, (process_id, _session_name(process_id)))
        return False

    def listen(self, ring: Callable[[str | None], None]) -> None:
        loop = asyncio.get_running_loop()
        self._ring = lambda topic: loop.is_closed() or loop.call_soon_threadsafe(ring, topic)

    def _connect(self, owner: str | None = None) -> Connection:
        connection = psycopg.connect(address(self._url, _session_name(self.process_id)), autocommit=True)
        self._connections[owner or threading.get_ident()] = connection
        connection.execute(SESSION)
        return connection

    def _with_connection(self, action: Callable[[Connection], Value]) -> Value:
        """A connection that the server has dropped shows it only when it is used, so that earns a second try."""
        if connection := self._connections.get(threading.get_ident()):
            try:
                return action(connection)
            except psycopg.OperationalError:
                if not connection.closed:
                    raise
        self._refuse_if_frozen()
        return action(self._connect())

    def _refuse_if_frozen(self) -> None:
        if self._is_frozen:
            raise psycopg.OperationalError(FROZEN)

    @property
    def _is_frozen(self) -> bool:
        return self._missed_beats >= FROZEN_BEATS

    def _watch_beats(self) -> None:
        """It counts rather than reads a clock, so that a process that was itself frozen does not blame the server."""
        while not self._stopping.wait(BEAT_SECONDS):
            self._missed_beats += 1
            if self._missed_beats % FROZEN_BEATS == 0:
                for connection in list(self._connections.values()):
                    _cut(connection)

    def _read(self, sql: str, parameters: Row) -> list[Row]:
        try:
            return self._with_connection(lambda connection: connection.execute(_native(sql), parameters).fetchall())
        except psycopg.DataError:
            # Text that PostgreSQL cannot hold, such as a NUL, matches nothing.
            return []
        except psycopg.Error as error:
            raise Unavailable(f"The database cannot be read: {reason(error)}.", retryable=True) from error

    async def _write_group(self, transactions: Sequence[Transaction], topics: Sequence[str]) -> list[Exception | None]:
        self._loop = asyncio.get_running_loop()
        try:
            await self._commit(by_statement(transactions), topics)
        except (LeaseLost, Refused) as fault:
            return await super()._write_group(transactions, topics) if len(transactions) > 1 else [fault]
        except Unavailable as error:
            return [Unavailable(error.message, retryable=error.retryable) for _ in transactions]
        return [None] * len(transactions)

    def _write(self, rows: Rows, topics: Sequence[str]) -> None:
        """The writer's thread only seeks out the transaction that is at fault in a group."""
        asyncio.run_coroutine_threadsafe(self._commit(rows, topics), self._loop).result()

    async def _commit(self, rows: Rows, topics: Sequence[str]) -> None:
        starts = range(0, len(topics), TOPICS_PER_NOTICE)
        notices = [(" ".join((self.process_id, *topics[start : start + TOPICS_PER_NOTICE])),) for start in starts]
        try:
            pipeline = await self._usable_pipeline()
            await pipeline.commit({**rows, NOTIFY: notices})
            self.groups_at_once = pipeline.depth
        except ReplyLost as error:
            cause = FROZEN if self._is_frozen else reason(error)
            message = f"The database was lost during a write, which may or may not be stored: {cause}."
            raise Unavailable(message) from error
        except GuardFailed as error:
            raise LeaseLost("Another process changed this first.", retryable=True) from error
        except errors.UniqueViolation as error:
            raise LeaseLost("Another process wrote this first.", retryable=True) from error
        except BAD_WRITES as error:
            raise Refused(f"The database refused a write: {reason(error)}.") from error
        except (psycopg.Error, OSError) as error:
            raise Unavailable(f"The database cannot be written: {reason(error)}.", retryable=True) from error

    async def _usable_pipeline(self) -> Pipeline:
        if not (self._pipeline and self._pipeline.is_usable()):
            self._refuse_if_frozen()
            if self._opening is None or self._opening.done():
                self._opening = self._loop.run_in_executor(self._readers, self._open_pipeline)
            return await self._opening
        return self._pipeline

    def _open_pipeline(self) -> Pipeline:
        self._pipeline = Pipeline(self._connect("writer"))
        return self._pipeline

    def _beat_and_listen(self) -> None:
        """In a thread of its own, so that a skill that blocks the event loop does not cost the process its tasks."""
        while not self._stopping.is_set():
            try:
                with self._connect() as connection:
                    listens = "".join(f'; LISTEN "{channel}"' for channel in (CHANNEL, *JOB_CHANNELS))
                    connection.execute(f"SET synchronous_commit = off{listens}")
                    # Whatever was written while nobody listened went unannounced.
                    self._ring(None)
                    self._serve_notices(connection)
            except psycopg.Error as error:
                logger.warning("The database cannot be reached: %s", reason(error))
                if not self._is_frozen and not isinstance(error, errors.ConnectionTimeout):
                    # A server that refuses at once holds nobody up, so each request may as well try it.
                    self._missed_beats = 0
                self._stopping.wait(BEAT_SECONDS)

    def _serve_notices(self, connection: Connection) -> None:
        beat_at = 0.0
        while not self._stopping.is_set():
            if time.monotonic() >= beat_at:
                connection.execute(BEAT, (self.process_id,))
                self._missed_beats, beat_at = 0, time.monotonic() + BEAT_SECONDS
            for notice in connection.notifies(timeout=0.2):
                sender, *topics = notice.payload.split() if notice.channel == CHANNEL else ("", notice.channel)
                for topic in topics if sender != self.process_id else ():
                    self._ring(topic)
        connection.execute("DELETE FROM processes WHERE process_id = %s", (self.process_id,))

    def _close(self) -> None:
        self._stopping.set()
        self._companion.join(BEAT_SECONDS)
        if self._pipeline:
            self._pipeline.close()
        for thread, connection in list(self._connections.items()):
            # The companion closes its own, which it may still be waiting on.
            _cut(connection) if thread == self._companion.ident else connection.close()


def _cut(connection: Connection) -> None:
    """Ends any wait on it with an error. Unlike closing it, this is safe from another thread."""
    with suppress(psycopg.Error, OSError), socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


def check_connections(url: str, processes: int) -> None:
    """Connections are opened as they are needed, so a limit that is too low would otherwise show only under load."""
    try:
        with psycopg.connect(address(url, "skillyard check")) as connection:
            ((allowed, running),) = connection.execute(f"SELECT ({ALLOWED_CONNECTIONS}), ({RUNNING_PROCESSES})")
    except psycopg.Error as error:
        raise SettingsError(f"The database cannot be opened: {reason(error)}.") from None
    if (needed := (running + processes) * CONNECTIONS) > allowed:
        message = (
            f"PostgreSQL allows {allowed} connections, and Skillyard may need {needed}: {CONNECTIONS} for each "
            f"process, with {processes} to start and {running} running. Start fewer, or raise max_connections, or the "
            "CONNECTION LIMIT of the role or the database."
        )
        if processes * CONNECTIONS > allowed:
            raise SettingsError(message)
        # Those that run may be about to stop, as in an upgrade.
        logger.warning("%s", message)


def _refuse_transaction_pooling(conninfo: str) -> None:
    """Such a pooler lends its sessions for one statement, so two clients come to share one, or one to have two."""

    def session_of(connection: Connection) -> int:
        return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])

    with psycopg.connect(conninfo, autocommit=True) as one:
        # A pooler gives its clients numbers of its own making.
        if session_of(one) == one.info.backend_pid:
            return
        with psycopg.connect(conninfo, autocommit=True) as other:
            sessions = [{session_of(connection) for _ in range(3)} for connection in (one, other, one)]
    if len(sessions[0] | sessions[2]) > 1 or sessions[0] & sessions[1]:
        raise SettingsError(
            "The database is behind a pooler in transaction mode, which loses the session settings and notices that "
            "Skillyard needs. Give the database's own address, or set the pooler's pool_mode to session."
        )


def address(url: str, application_name: str) -> str:
    try:
        given = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        # The driver's own message quotes the address, password and all.
        raise SettingsError(
            "The database's address is malformed. Write postgresql://USER:PASSWORD@HOST/NAME."
        ) from None
    return make_conninfo("", **{**TIMEOUTS, **given, "application_name": application_name})


def migrate(connection: Connection) -> None:
    with connection.transaction():
        connection.execute("SET LOCAL lock_timeout = 0")
        connection.execute("SELECT pg_advisory_xact_lock(%s)", (MIGRATION_LOCK,))
        connection.execute(CREATE_VERSIONS)
        for sql in migration_statements(connection.execute(READ_VERSION).fetchall()[0][0]):
            # Ids and keys must sort by their bytes, as in SQLite, whatever the database's locale.
            connection.execute(sql.replace(" TEXT", ' TEXT COLLATE "C"').removesuffix(" WITHOUT ROWID"))
        connection.execute(CREATE_PROCESSES)


@lru_cache(256)
def _native(sql: str) -> str:
    return with_postgres_functions(sql).replace("%", "%%").replace("?", "%s")


def _session_name(process_id: str) -> str:
    return f"skillyard {process_id}"


def reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
