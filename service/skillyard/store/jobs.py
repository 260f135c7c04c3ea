"""A job queue in PostgreSQL, on procrastinate. A job only points at a record, so it may be lost or done twice."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, LiteralString, TypeAlias, TypeVar

import psycopg
from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.connector import Notify
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager
from procrastinate.schema import SchemaManager
from procrastinate.worker import Worker
from psycopg_pool import AsyncConnectionPool

from skillyard.core.errors import SettingsError, Unavailable
from skillyard.core.tasks import QUEUE_SECONDS
from skillyard.store.postgres import JOB_CONNECTIONS, MIGRATION_LOCK, address, reason

Value = TypeVar("Value")
Announcements: TypeAlias = Callable[[str], AsyncIterator[None]]

RUNS = "runs"
PATIENCE_SECONDS = 3
BEAT_SECONDS = 1
# A worker whose row is deleted can take no job, so a silent one keeps it for much longer than it keeps its jobs.
FORGET_WORKER_SECONDS = 24 * 3600
# A job is lost to a worker that is alive if the reply that gave it the job never arrived.
TAKE_BACK = """
WITH unheld AS (
    SELECT id, NOT EXISTS (
        SELECT 1 FROM procrastinate_workers
        WHERE id = worker_id AND last_heartbeat > now() - make_interval(secs => %(lease)s)
    ) AS is_silent, worker_id = ANY(%(workers)s) AND id <> ALL(%(in_hand)s) AS is_missing
    FROM procrastinate_jobs WHERE status = 'doing'
), taken AS (
    UPDATE procrastinate_jobs SET status = 'todo'
    WHERE status = 'doing' AND id IN (SELECT id FROM unheld WHERE is_silent OR (is_missing AND id = ANY(%(missing)s)))
)
SELECT array_agg(id) AS missing FROM unheld WHERE is_missing
"""

logger = logging.getLogger("skillyard.jobs")


@dataclass
class _Lane:
    """Each queue has a worker of its own, so that long runs hold up no other kind of job."""

    worker: Worker
    in_hand: dict[int | None, asyncio.Task[Any]] = field(default_factory=dict)
    moved_at: float = field(default_factory=time.monotonic)

    @property
    def is_full(self) -> bool:
        return len(self.in_hand) >= self.worker.concurrency


class _PatientConnector(PsycopgConnector):
    """Waits out an outage. procrastinate's worker would lose its heartbeat and its listener to one without noticing,
    and could not start again while it has jobs in hand."""

    announcements: Announcements
    is_closing = False

    async def execute_query_async(self, query: LiteralString, **arguments: Any) -> None:
        await self._patiently(super().execute_query_async, query, arguments)

    async def execute_query_one_async(self, query: LiteralString, **arguments: Any) -> dict[str, Any]:
        # A row with no id is the library's way to say that there is no job.
        return await self._patiently(super().execute_query_one_async, query, arguments) or {"id": None}

    async def execute_query_all_async(self, query: LiteralString, **arguments: Any) -> list[dict[str, Any]]:
        return await self._patiently(super().execute_query_all_async, query, arguments) or []

    async def listen_notify(self, on_notification: Notify, channels: Iterable[str]) -> None:
        """The store listens already, which saves a connection for each worker."""
        (channel,) = channels
        async for _ in self.announcements(channel):
            await on_notification(channel=channel, payload=json.dumps({"type": "job_inserted"}))

    async def _patiently(
        self, execute: Callable[..., Awaitable[Value]], query: str, arguments: dict[str, Any]
    ) -> Value | None:
        while True:
            try:
                return await execute(query, **arguments)
            except ConnectorException as error:
                # The library's functions raise this for a job that another process has seen to.
                if isinstance(error.__cause__, psycopg.errors.RaiseException) or self.is_closing:
                    return None
                if not isinstance(error.__cause__, psycopg.OperationalError):
                    raise
            await asyncio.sleep(BEAT_SECONDS)


class JobQueue:
    def __init__(self, url: str, lease_seconds: float) -> None:
        self._address = address(url, "skillyard jobs")
        self._lease_seconds = max(lease_seconds, 2 * BEAT_SECONDS)
        # Without a short `reconnect_timeout`, the pool's pauses grow to minutes during an outage.
        self._pool = AsyncConnectionPool(
            self._address,
            min_size=1,
            max_size=JOB_CONNECTIONS,
            open=False,
            configure=_configure,
            timeout=PATIENCE_SECONDS,
            reconnect_timeout=PATIENCE_SECONDS,
        )
        self._connector = PsycopgConnector()
        self._patient = _PatientConnector()
        self._app = App(connector=self._patient)
        self._lanes: dict[str, _Lane] = {}
        self._working: list[asyncio.Task[None]] = []
        self._is_stopping = False

    async def open(self) -> None:
        try:
            await asyncio.to_thread(_migrate, self._address)
        except psycopg.Error as error:
            raise SettingsError(f"The job queue cannot be set up: {reason(error)}.") from None
        await self._pool.open()
        for connector in self._connector, self._patient:
            await connector.open_async(self._pool)

    def take(self, queue: str, do: Callable[..., Awaitable[None]], at_once: int) -> None:
        """Once started, await `do` with the arguments of each job that this process takes from `queue`."""
        worker = Worker(
            self._app,
            [queue],
            concurrency=at_once,
            delete_jobs="always",
            install_signal_handlers=False,
            fetch_job_polling_interval=BEAT_SECONDS,
            update_heartbeat_interval=BEAT_SECONDS,
            abort_job_polling_interval=FORGET_WORKER_SECONDS,
            stalled_worker_timeout=FORGET_WORKER_SECONDS,
        )
        lane = self._lanes[queue] = _Lane(worker)

        # Only a shutdown gets an exception out of this, and the retry then leaves the job for another process.
        @self._app.task(name=queue, queue=queue, pass_context=True, retry=True)
        async def job(context: JobContext, /, **arguments: str) -> None:
            task = asyncio.current_task()
            assert task is not None
            lane.in_hand[context.job.id], lane.moved_at = task, time.monotonic()
            try:
                if not self._is_stopping:
                    await do(**arguments)
            except Unavailable as error:
                logger.warning("A job stopped: %s", error.message)
            except Exception:
                logger.exception("A job failed")
            finally:
                lane.in_hand.pop(context.job.id, None)
                lane.moved_at = time.monotonic()
            if self._is_stopping:
                raise InterruptedError

    def start(self, announcements: Announcements | None = None) -> None:
        """`announcements` yields whenever a channel may have news. Without it, new jobs are found at the next beat."""
        for lane in self._lanes.values():
            lane.worker.listen_notify = announcements is not None
            self._working.append(asyncio.create_task(self._keep_running(lane.worker.run)))
        if announcements:
            self._patient.announcements = announcements
        self._working.append(asyncio.create_task(self._keep_running(self._take_back)))

    def stop(self) -> None:
        """Take no more jobs. Those in hand may be cut short by a shutdown, so they are left for another process."""
        self._is_stopping = True
        for lane in self._lanes.values():
            lane.worker.stop()  # type: ignore[no-untyped-call]

    async def aclose(self) -> None:
        self.stop()
        self._patient.is_closing = True
        for lane in self._lanes.values():
            for task in lane.in_hand.values():
                task.cancel()
        if workers := self._working[:-1]:
            await asyncio.wait(workers, timeout=BEAT_SECONDS)
        await _end(self._working)
        await self._pool.close(BEAT_SECONDS)

    async def enqueue(self, tenant: str, task_id: str) -> None:
        await self._defer(RUNS, tenant=tenant, task_id=task_id)

    async def waiting(self) -> Container[str]:
        lane = self._lanes[RUNS]
        if not lane.is_full and time.monotonic() - lane.moved_at > QUEUE_SECONDS:
            return ()
        try:
            found = await self._connector.execute_query_one_async(
                "SELECT array_agg(args->>'task_id') AS ids FROM procrastinate_jobs WHERE queue_name = %(queue)s",
                queue=RUNS,
            )
        except ConnectorException:
            return ()
        return set(found["ids"] or ())

    async def depth(self) -> int:
        """How many runs no process has taken yet."""
        with _as_outage():
            found = await self._connector.execute_query_one_async(
                "SELECT count(*) FROM procrastinate_jobs WHERE queue_name = %(queue)s AND status = 'todo'", queue=RUNS
            )
        return int(found["count"])

    async def have_done(self, queue: str, **arguments: str) -> None:
        """Queue a job, and return once some process has done it."""
        job, pause = await self._defer(queue, **arguments), 0.02
        with _as_outage():
            while await self._connector.execute_query_all_async(
                "SELECT 1 FROM procrastinate_jobs WHERE id = %(id)s", id=job.id
            ):
                await asyncio.sleep(pause)
                pause = min(pause * 2, BEAT_SECONDS)

    async def _defer(self, queue: str, **arguments: str) -> Job:
        job = Job(queue=queue, task_name=queue, task_kwargs=dict(arguments), lock=None, queueing_lock=None)
        with _as_outage():
            return await JobManager(self._connector).defer_job_async(job)

    async def _keep_running(self, work: Callable[[], Awaitable[None]]) -> None:
        while not self._is_stopping:
            try:
                await work()
            except Exception:
                if not self._is_stopping:
                    logger.exception("Taking jobs failed, and starts again")
                    await asyncio.sleep(BEAT_SECONDS)

    async def _take_back(self) -> None:
        """procrastinate leaves it to its user to queue the jobs that nobody holds again. One of this process's own
        must be missing twice running, since it may be on its way to or from the worker."""
        lanes, missing = self._lanes.values(), None
        while True:
            found = await self._patient.execute_query_one_async(
                TAKE_BACK,
                lease=self._lease_seconds,
                workers=[lane.worker.worker_id for lane in lanes if lane.worker.worker_id],
                in_hand=[job_id for lane in lanes for job_id in lane.in_hand],
                missing=missing,
            )
            missing = found.get("missing")
            await asyncio.sleep(BEAT_SECONDS)


async def _configure(connection: psycopg.AsyncConnection) -> None:
    # With no open transaction, a process that freezes holds no lock. A job that a crash loses is found by the sweep.
    await connection.set_autocommit(True)
    await connection.execute("SET synchronous_commit = off; SET lock_timeout = '5s'")


def _migrate(address: str) -> None:
    """procrastinate ships its schema and its migrations, but keeps no note of which a database has had."""
    scripts = sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql"))
    with psycopg.connect(address) as connection:
        connection.execute("SET idle_in_transaction_session_timeout = '30s'")
        connection.execute("SELECT pg_advisory_xact_lock(%s)", (MIGRATION_LOCK,))
        connection.execute("CREATE TABLE IF NOT EXISTS job_migrations (name TEXT PRIMARY KEY)")
        applied = {name for (name,) in connection.execute("SELECT name FROM job_migrations")}
        if not applied:
            connection.execute(SchemaManager.get_schema())
        for script in scripts:
            if script.name not in applied:
                if applied:
                    connection.execute(script.read_bytes())
                connection.execute("INSERT INTO job_migrations VALUES (%s)", (script.name,))


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except (ConnectorException, psycopg.Error) as error:
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        raise Unavailable(f"The job queue cannot be reached: {reason(cause)}.", retryable=True) from error


async def _end(tasks: list[asyncio.Task[None]]) -> None:
    """The libraries wait with `asyncio.wait_for`, which before Python 3.12 can swallow a cancellation."""
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=0.2)
    await asyncio.gather(*tasks, return_exceptions=True)
