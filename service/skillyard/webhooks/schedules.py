"""Triggers that fire by the clock. Any number of processes may run them, and each tick makes one task."""

import asyncio
import logging
import math
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from skillyard.core.errors import InvalidRequest, Unavailable
from skillyard.core.store import SERVICE_TENANT, Entry, RequestKey
from skillyard.core.values import new_id, now, shorten
from skillyard.engine import Engine
from skillyard.webhooks.mapping import Rule, StoredTrigger, decode_stored, tick_request

SCHEDULES = "schedules"
REVISION = ("revisions", SCHEDULES)
POLL_SECONDS = 0.5
# Finds a schedule whose process died between storing and announcing it.
REREAD_SECONDS = 30
# A tick that a running service is later for than this was missed, as if the service had been down.
LATE = timedelta(seconds=5)
TICKS_AT_ONCE = 100

logger = logging.getLogger("skillyard.webhooks")


def next_tick(rule: Rule, last: datetime, after: datetime) -> datetime | None:
    """The first tick that is later than `after`. `every` counts from `last`, so that its ticks never drift."""
    if rule.every is not None:
        interval = timedelta(seconds=rule.every)
        return last + interval * (max(after - last, timedelta()) // interval + 1)
    try:
        zone = ZoneInfo("UTC" if rule.timezone is None else rule.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        name = shorten(repr(rule.timezone), 100)
        raise InvalidRequest(f'"timezone" must be an IANA name such as Europe/Paris, which {name} is not.') from None
    try:
        ticks = (tick.astimezone(UTC) for tick in CronSim(rule.cron or "", after.astimezone(zone)))
        # In the hour that a change of the clocks repeats, cronsim may begin with a time of its first pass.
        return next((tick for tick in ticks if tick > after), None)
    except CronSimError as error:
        raise InvalidRequest(
            f'"cron" cannot be read as {rule.cron!r}: {error}. It has minute, hour, day, month and weekday, as in '
            "'30 2 * * MON-FRI'."
        ) from None


class Schedules:
    """A tick is first claimed in its schedule's entry, and its task is then made under a request key.

    So one process decides whether it is passed over, and any can finish it after a crash, without making it twice.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._entries = engine.services.entries
        self._began = now()
        self._due: dict[str, float] = {}
        self._revision: Entry | None = None
        self._read_at = -math.inf

    async def add(self, stored: StoredTrigger) -> None:
        await self._entries.put(SERVICE_TENANT, SCHEDULES, stored.trigger.trigger_id, msgspec.json.encode(stored))
        await self._entries.put(SERVICE_TENANT, *REVISION, new_id().encode())

    async def run_forever(self) -> None:
        while True:
            try:
                await self._refresh()
            except Unavailable as error:
                logger.warning("Schedules cannot be read: %s", error.message)
            moment = time.time()
            due = [trigger_id for trigger_id, at in self._due.items() if at <= moment]
            for start in range(0, len(due), TICKS_AT_ONCE):
                await asyncio.gather(*map(self._attend, due[start : start + TICKS_AT_ONCE]))
            await asyncio.sleep(min(min(self._due.values(), default=math.inf) - time.time(), POLL_SECONDS))

    async def _refresh(self) -> None:
        revision = await self._entries.get(SERVICE_TENANT, *REVISION)
        if revision != self._revision or time.monotonic() - self._read_at > REREAD_SECONDS:
            entries = await self._entries.list(SERVICE_TENANT, SCHEDULES)
            self._due = {entry.key: _due_at(decode_stored(entry.value)) for entry in entries}
            self._revision, self._read_at = revision, time.monotonic()

    async def _attend(self, trigger_id: str) -> None:
        try:
            while entry := await self._entries.get(SERVICE_TENANT, SCHEDULES, trigger_id):
                stored = decode_stored(entry.value)
                self._due[trigger_id] = _due_at(stored)
                if self._due[trigger_id] > time.time():
                    return
                await (self._make_task(stored, stored.claimed) if stored.claimed else self._claim(stored))
                await self._entries.swap(
                    SERVICE_TENANT, SCHEDULES, trigger_id, msgspec.json.encode(stored), entry.version
                )
            del self._due[trigger_id]
        except Exception as error:
            logger.warning("The schedule %s has to wait: %r", trigger_id, error)
            self._due[trigger_id] = time.time() + 1

    async def _claim(self, stored: StoredTrigger) -> None:
        trigger, moment = stored.trigger, now()
        tick = trigger.next_at
        assert tick is not None
        was_missed = tick < max(self._began, moment - LATE)
        trigger.next_at = next_tick(trigger, tick, moment if was_missed else tick)
        if trigger.overlap or not await self._is_busy(stored):
            stored.claimed = tick

    async def _is_busy(self, stored: StoredTrigger) -> bool:
        last_id = stored.trigger.last_task_id
        last = await self._engine.services.store.task(stored.tenant, last_id) if last_id else None
        return last is not None and last.status in ("running", "waiting")

    async def _make_task(self, stored: StoredTrigger, tick: datetime) -> None:
        trigger = stored.trigger
        key = RequestKey(f"{SCHEDULES}/{trigger.trigger_id}", tick.isoformat(), digest="")
        try:
            task = await self._engine.create_task(stored.caller, tick_request(trigger, tick), key, run=True)
            trigger.last_task_id = task.task_id
        except InvalidRequest as error:
            logger.error("The schedule %s made no task for %s. %s", trigger.trigger_id, tick, error.message)
        stored.claimed = None


def _due_at(stored: StoredTrigger) -> float:
    tick = stored.claimed or stored.trigger.next_at
    return tick.timestamp() if tick else math.inf
