"""Counts for Prometheus. Calls add to plain dictionaries, and the library is loaded only by the first scrape."""

import asyncio
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from skillyard.core.calls import CallResult
from skillyard.core.errors import Unavailable
from skillyard.core.models import Usage
from skillyard.core.store import OUTBOX, SERVICE_TENANT
from skillyard.engine import Engine
from skillyard.store.database import Database

if TYPE_CHECKING:
    from prometheus_client import Metric

    from skillyard.store.jobs import JobQueue

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BUCKET_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0)
# A skill chooses its own error codes, and each is a series that Prometheus keeps.
OUTCOMES_PER_SKILL = 24
CODE_CHARACTERS = 64
SHARE_SECONDS = 1
GAUGE_SECONDS = 2
UNSETTLED = ("waiting", "unknown")


class _Durations(Struct):
    buckets: list[int] = msgspec.field(default_factory=lambda: [0] * (len(BUCKET_SECONDS) + 1))
    seconds: float = 0

    def add(self, seconds: float) -> None:
        self.buckets[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self.seconds += seconds

    def cumulative(self) -> list[tuple[str, int]]:
        return list(zip([*map(str, BUCKET_SECONDS), "+Inf"], accumulate(self.buckets), strict=True))


class _SkillCounts(_Durations):
    outcomes: dict[tuple[str, str], int] = {}


class _Counts(Struct):
    skills: dict[str, _SkillCounts] = {}
    retries: dict[str, int] = {}
    failed_undos: dict[str, int] = {}
    queues: dict[str, _Durations] = {}
    tokens: dict[str, Usage] = {}
    steps_in_flight: int = 0
    overdue_threads: dict[str, int] = {}


class Metrics:
    def __init__(self, database: Database, jobs: "JobQueue | None") -> None:
        self._database = database
        self._jobs = jobs
        self._counts = _Counts()
        self._shared_file: Path | None = None

    def call_finished(self, skill: str | None, entry: CallResult) -> None:
        counts = self._counts.skills.get(skill or "")
        if counts is None:
            counts = self._counts.skills[skill or ""] = _SkillCounts()
        outcome: tuple[str, str] = entry.status, entry.error.code[:CODE_CHARACTERS] if entry.error else ""
        if entry.error and outcome not in counts.outcomes and len(counts.outcomes) >= OUTCOMES_PER_SKILL:
            outcome = entry.status, "other"
        counts.outcomes[outcome] = counts.outcomes.get(outcome, 0) + 1
        counts.add(entry.duration_ms / 1000)

    def call_retried(self, skill: str) -> None:
        self._counts.retries[skill] = self._counts.retries.get(skill, 0) + 1

    def call_queued(self, limit: str, seconds: float) -> None:
        self._counts.queues.setdefault(limit, _Durations()).add(seconds)

    def undo_failed(self, skill: str) -> None:
        self._counts.failed_undos[skill] = self._counts.failed_undos.get(skill, 0) + 1

    def tokens_spent(self, model: str, usage: Usage) -> None:
        self._counts.tokens[model] = self._counts.tokens.get(model, Usage()) + usage

    async def share_forever(self, engine: Engine, file: Path) -> None:
        """A scrape reaches only one of the processes on a port, so each keeps its counts in a folder for the rest."""
        self._shared_file = file
        while True:
            self._note(engine)
            await asyncio.sleep(SHARE_SECONDS)

    async def report(self, engine: Engine) -> bytes:
        from prometheus_client import CollectorRegistry, generate_latest

        backlog = await self._backlog(engine)
        self._note(engine)
        registry = CollectorRegistry()
        registry.register(_Collected([*_families(self._by_worker()), *backlog]))
        return generate_latest(registry)

    def _note(self, engine: Engine) -> None:
        self._counts.steps_in_flight = engine.steps_in_flight
        self._counts.overdue_threads = dict(engine.services.threads.overdue_threads)
        if file := self._shared_file:
            with suppress(OSError):
                file.parent.mkdir(mode=0o700, exist_ok=True)
                draft = file.with_suffix(".draft")
                draft.write_bytes(msgspec.msgpack.encode(self._counts))
                draft.replace(file)

    def _by_worker(self) -> dict[str, _Counts]:
        if self._shared_file is None:
            return {"": self._counts}
        files = sorted(file for file in self._shared_file.parent.glob("*") if not file.suffix)
        shared = {file.name: msgspec.msgpack.decode(file.read_bytes(), type=_Counts) for file in files}
        return shared | {self._shared_file.name: self._counts}

    async def _backlog(self, engine: Engine) -> list["Metric"]:
        """Left out while the database is out, when the other figures are wanted most."""
        from prometheus_client.core import GaugeMetricFamily

        try:
            async with asyncio.timeout(GAUGE_SECONDS):
                runs = await self._jobs.depth() if self._jobs else 0
                ((notices,),) = await self._database.fetch(
                    "SELECT COUNT(*) FROM entries WHERE tenant = ? AND space = ?", (SERVICE_TENANT, OUTBOX)
                )
                unsettled = {status: await engine.services.store.index.count_calls(status) for status in UNSETTLED}
        except (Unavailable, TimeoutError):
            return []
        depth = GaugeMetricFamily("skillyard_queue_depth", "Work that waits, in all replicas.", labels=["queue"])
        depth.add_metric(["runs"], runs)
        depth.add_metric(["webhooks"], notices)
        calls = GaugeMetricFamily("skillyard_unsettled_calls", "Calls, in all replicas.", labels=["status"])
        for status, count in unsettled.items():
            calls.add_metric([status], count)
        return [depth, calls]


class _Collected:
    def __init__(self, families: list["Metric"]) -> None:
        self._families = families

    def collect(self) -> list["Metric"]:
        return self._families


def _families(by_worker: Mapping[str, _Counts]) -> Iterator["Metric"]:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

    def labels(*names: str) -> list[str]:
        return [*names] if "" in by_worker else [*names, "worker"]

    calls = CounterMetricFamily("skillyard_calls", "Calls that ended.", labels=labels("skill", "status", "code"))
    times = HistogramMetricFamily("skillyard_call_duration_seconds", "How long calls took.", labels=labels("skill"))
    tokens = CounterMetricFamily("skillyard_tokens", "Tokens that models used.", labels=labels("model", "direction"))
    overdue = GaugeMetricFamily("skillyard_overdue_threads", "Threads past their call's end.", labels=labels("skill"))
    steps = GaugeMetricFamily("skillyard_steps_in_flight", "Steps and runs in hand.", labels=labels())
    retries = CounterMetricFamily("skillyard_retries", "Tries after a call's first.", labels=labels("skill"))
    undos = CounterMetricFamily("skillyard_failed_undos", "Calls that could not be undone.", labels=labels("skill"))
    queues = HistogramMetricFamily("skillyard_limit_wait_seconds", "How long calls queued.", labels=labels("limit"))
    for worker, counts in by_worker.items():
        own = [worker] if worker else []
        for name, skill in counts.skills.items():
            for outcome, total in skill.outcomes.items():
                calls.add_metric([name, *outcome, *own], total)
            times.add_metric([name, *own], skill.cumulative(), skill.seconds)
        for family, totals in (retries, counts.retries), (undos, counts.failed_undos):
            for name, total in totals.items():
                family.add_metric([name, *own], total)
        for name, queue in counts.queues.items():
            queues.add_metric([name, *own], queue.cumulative(), queue.seconds)
        for model, usage in counts.tokens.items():
            tokens.add_metric([model, "input", *own], usage.input_tokens)
            tokens.add_metric([model, "output", *own], usage.output_tokens)
        steps.add_metric(own, counts.steps_in_flight)
        for name, total in counts.overdue_threads.items():
            overdue.add_metric([name, *own], total)
    yield from (overdue, calls, times, retries, undos, queues, tokens, steps)
