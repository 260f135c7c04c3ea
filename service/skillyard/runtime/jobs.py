"""On PostgreSQL, spreads runs and webhook deliveries over every process that works jobs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias

from skillyard.core.errors import SettingsError
from skillyard.core.store import OUTBOX, SERVICE_TENANT, Entry
from skillyard.engine import Engine
from skillyard.runtime.storage import NEEDS_EXTRA, postgres_url
from skillyard.settings import Settings

if TYPE_CHECKING:
    from skillyard.store.jobs import JobQueue

Deliver: TypeAlias = Callable[[Entry], Awaitable[None]]

DELIVERIES = "deliveries"
DELIVERIES_AT_ONCE = 256
QUIET_SECONDS = 60
REPEAT_SECONDS = 0.02


async def open_jobs(settings: Settings) -> "JobQueue | None":
    url = postgres_url(settings)
    # psycopg refuses Windows' own event loop, which subprocesses need. With no queue, each replica does its own runs.
    if url is None or isinstance(asyncio.get_running_loop(), getattr(asyncio, "ProactorEventLoop", ())):
        return None
    try:
        from skillyard.store.jobs import JobQueue
    except ImportError:
        raise SettingsError(NEEDS_EXTRA.format("PostgreSQL")) from None
    jobs = JobQueue(url, settings.limits.lease_seconds)
    await jobs.open()
    return jobs


def work_jobs(jobs: "JobQueue", engine: Engine, deliver: Deliver) -> Deliver:
    """Returns what the outbox is to call in place of `deliver`. The outbox still decides what is due, and paces it."""
    from skillyard.store.jobs import RUNS

    entries = engine.services.entries

    async def deliver_here(key: str) -> None:
        if entry := await entries.get(SERVICE_TENANT, OUTBOX, key):
            await deliver(entry)

    async def deliver_anywhere(entry: Entry) -> None:
        # Every process reads the outbox, so another may have seen to it by now.
        if await entries.get(SERVICE_TENANT, OUTBOX, entry.key) == entry:
            await jobs.have_done(DELIVERIES, key=entry.key)

    async def announcements(channel: str) -> AsyncIterator[None]:
        with engine.services.wakeups.watch(channel) as wakeup:
            while True:
                await wakeup.wait(QUIET_SECONDS)
                yield
                # A worker forgets what it hears while it is asking for a job.
                await asyncio.sleep(REPEAT_SECONDS)
                yield

    jobs.take(RUNS, engine.carry_on, engine.services.limits.queued_runs)
    jobs.take(DELIVERIES, deliver_here, DELIVERIES_AT_ONCE)
    jobs.start(announcements)
    return deliver_anywhere
