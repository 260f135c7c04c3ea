"""For whoever answers for the calls: what needs a person, and how the skills are doing."""

import math
from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import Annotated

import msgspec
from litestar import Response, get
from litestar.params import QueryParameter
from msgspec import Meta, Struct

from skillyard.api.replies import json_reply
from skillyard.api.requests import TheCaller, TheRuntime
from skillyard.api.routes.calls import FoundCall
from skillyard.core.calls import UNDO_FAILED
from skillyard.core.errors import Error, Unavailable
from skillyard.core.interactions import Interaction
from skillyard.core.permissions import Caller
from skillyard.core.store import CallQuery, Store
from skillyard.core.tasks import Task
from skillyard.core.values import now, shorten

INBOX_ITEMS = 100
SEARCHED_TASKS = 5000
COUNTED_CALLS = 10_000
TASKS_AT_ONCE = 250
CALLS_AT_ONCE = 1000
PERIODS = 24


class OpenQuestion(Struct):
    task_id: str
    task_input: Annotated[str, Meta(description="The start of the task's input.")]
    interaction: Interaction


class Inbox(Struct):
    """Each list has the newest 100. With an `error` the calls could not be searched, so some may be missing."""

    questions: list[OpenQuestion]
    unknown: list[FoundCall]
    failed_undos: list[FoundCall]
    has_more: bool
    error: Error | None


class Period(Struct):
    start: datetime
    calls: int = 0
    failures: int = 0


class SkillFigures(Struct):
    """A failure is a call that is `failed` or `unknown`. The times are those of the calls that ran to an end."""

    name: str
    calls: int
    failures: int
    median_ms: float | None
    p95_ms: float | None


class Overview(Struct):
    """With `is_cut`, there were more calls than the newest 10,000, and the periods cover only those."""

    periods: list[Period]
    skills: list[SkillFigures]
    is_cut: bool


class _Counted(Struct):
    name: str
    status: str
    started_at: datetime
    duration_ms: float = 0

    @property
    def is_failure(self) -> bool:
        return self.status in {"failed", "unknown"}


_decode_counted = msgspec.json.Decoder(_Counted).decode


@get("/v1/inbox", operation_id="getInbox")
async def get_inbox(runtime: TheRuntime, caller: TheCaller) -> Response[Inbox]:
    """List what needs a person: open approvals and questions, `unknown` calls, and calls whose undo failed."""
    store = runtime.engine.services.store
    questions, has_more = await _open_questions(store, caller)
    inbox: dict[str, object] = {"questions": questions, "unknown": [], "failed_undos": [], "error": None}
    try:
        for name, query in {
            "unknown": CallQuery(INBOX_ITEMS, status="unknown", allow=caller.allow),
            "failed_undos": CallQuery(INBOX_ITEMS, status="succeeded", code=UNDO_FAILED, allow=caller.allow),
        }.items():
            page = await store.index.find_calls(caller.account, query)
            inbox[name], has_more = page.calls, has_more or page.has_more
    except Unavailable as error:
        inbox["error"] = Error(error.code, error.message, retryable=True)
    return json_reply(inbox | {"has_more": has_more})


@get("/v1/overview", operation_id="getOverview")
async def get_overview(
    runtime: TheRuntime,
    caller: TheCaller,
    hours: Annotated[int, QueryParameter(ge=1, le=24 * 366, description="How far back to look.")] = 24,
) -> Overview:
    """Count the latest calls and failures, over time and by skill, with each skill's latency."""
    index, end = runtime.engine.services.store.index, now()
    start = end - timedelta(hours=hours)
    calls: list[_Counted] = []
    cursor, has_more = None, True
    while has_more and len(calls) < COUNTED_CALLS:
        query = CallQuery(CALLS_AT_ONCE, since=start, until=end, before=cursor, allow=caller.allow)
        page = await index.find_calls(caller.account, query)
        calls += map(_decode_counted, page.calls)
        cursor, has_more = page.cursor, page.has_more
    return Overview(_periods(calls, calls[-1].started_at if has_more else start, end), _figures(calls), has_more)


routes = [get_inbox, get_overview]


async def _open_questions(store: Store, caller: Caller) -> tuple[list[OpenQuestion], bool]:
    """A running task has some too, when one of its calls waits while others go on."""
    found: dict[str, OpenQuestion] = {}
    for status in "running", "waiting":
        searched = 0
        async for task in _newest_tasks(store, caller, status):
            for asked in task.progress.interactions:
                if asked.kind != "client":
                    found[asked.interaction_id] = OpenQuestion(task.task_id, shorten(task.input, 200), asked)
            searched += 1
            if len(found) > INBOX_ITEMS or searched > SEARCHED_TASKS:
                return list(found.values())[:INBOX_ITEMS], True
    return list(found.values()), False


async def _newest_tasks(store: Store, caller: Caller, status: str) -> AsyncIterator[Task]:
    before = None
    while tasks := await store.newest_tasks(caller.account, TASKS_AT_ONCE, status, None, before):
        for task in tasks:
            yield task
        before = tasks[-1].task_id


def _periods(calls: list[_Counted], start: datetime, end: datetime) -> list[Period]:
    periods = [Period(start + (end - start) * number / PERIODS) for number in range(PERIODS)]
    for call in calls:
        period = periods[int((call.started_at - start) / (end - start) * PERIODS)]
        period.calls += 1
        period.failures += call.is_failure
    return periods


def _figures(calls: list[_Counted]) -> list[SkillFigures]:
    by_skill = defaultdict(list)
    for call in calls:
        by_skill[call.name].append(call)
    figures = []
    for name, its in by_skill.items():
        times = sorted(call.duration_ms for call in its if call.duration_ms and call.status != "waiting")
        median, p95 = (times[math.ceil(share * len(times)) - 1] if times else None for share in (0.5, 0.95))
        figures.append(SkillFigures(name, len(its), sum(call.is_failure for call in its), median, p95))
    return sorted(figures, key=lambda each: (-each.calls, each.name))
