"""The queries on the index. Each first catches it up with the log."""

import re
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from fnmatch import fnmatchcase
from itertools import chain

from msgspec import Raw

from skillyard.core.errors import InvalidRequest, Unavailable
from skillyard.core.permissions import Account, tenant_and_user
from skillyard.core.store import CallPage, CallPlace, CallQuery
from skillyard.core.values import digest
from skillyard.store.database import Database, Row, json_list
from skillyard.store.entries import LAST_CHARACTER
from skillyard.store.index.indexer import Indexer
from skillyard.store.index.terms import POSITION_BYTES, field_term, phrases, position_at

CATCH_UP_SECONDS = 20
QUERY_WORDS = 32
TASKS_AT_ONCE = 100
# How many of a condition's calls are looked at to judge how rare it is.
SAMPLE = 500
LARGEST_WINDOW = 8192
FEWEST_OF_A_TERM = 8

_POSTINGS = "FROM call_terms WHERE term = value AND tenant = ? AND position >= ? AND position < ?"
NTH_NEWEST = f"SELECT (SELECT position {_POSTINGS} ORDER BY position DESC LIMIT 1 OFFSET ?) FROM json_each(?)"
# With subqueries in place of joins, no planner can choose to walk the calls instead of the terms.
IN_WINDOW = (
    "SELECT position, (SELECT entry FROM calls WHERE position = found.position) FROM (SELECT position FROM call_terms "
    "WHERE term IN (SELECT value FROM json_each(?)) AND tenant = ? AND position >= ? AND position < ? "
    "ORDER BY position DESC LIMIT 1000000000) AS found "
    "WHERE {} ORDER BY position DESC LIMIT ?"
)
HAS_TERM = "(SELECT TRUE FROM call_terms WHERE term = ? AND tenant = ? AND position = found.position)"
HAS_SKILL = "(SELECT skill IN (SELECT value FROM json_each(?)) FROM calls WHERE position = found.position)"
HAS_PHRASE = "(SELECT replace(terms, ?, '') <> terms FROM calls WHERE position = found.position)"
TERMS_BETWEEN = (
    "WITH RECURSIVE found (term) AS (SELECT MIN(term) FROM call_terms WHERE term >= ? UNION ALL "
    "SELECT (SELECT MIN(term) FROM call_terms WHERE term > found.term) FROM found WHERE term < ?) "
    "SELECT term FROM found WHERE term < ?"
)


class SqlIndex:
    def __init__(self, database: Database) -> None:
        self.indexer = Indexer(database)
        self._fetch = database.fetch

    async def keep_up(self) -> None:
        await self.indexer.keep_up()

    async def calls_named(self, task_id: str, call_id: str) -> list[CallPlace]:
        await self.indexer.catch_up_tasks([task_id])
        select = "SELECT batch, step_id, status, entry FROM calls WHERE task_id = ? AND id_digest = ? ORDER BY batch"
        return [CallPlace(*row) for row in await self._fetch(select, (task_id, digest(call_id)))]

    async def call_counts(self, task_ids: Sequence[str]) -> dict[str, dict[str, int]]:
        # A task can still be looked at when the disk is full.
        with suppress(Unavailable):
            await self.indexer.catch_up_tasks(task_ids)
        counts: dict[str, dict[str, int]] = {task_id: {} for task_id in task_ids}
        for task_id, status, count in await self._fetch(
            "SELECT task_id, status, COUNT(*) FROM calls WHERE task_id IN (SELECT value FROM json_each(?)) "
            "GROUP BY task_id, status",
            (json_list(task_ids),),
        ):
            counts[task_id][status] = count
        return counts

    async def count_calls(self, status: str) -> int:
        rows = await self._fetch("SELECT COUNT(*) FROM call_terms WHERE term = ?", (field_term("status", status),))
        return int(rows[0][0])

    async def find_calls(self, account: Account, query: CallQuery) -> CallPage:
        """Walks the calls that meet the rarest condition, newest first, and tests the others on each."""
        (low, high), (tenant, user) = _span(query), tenant_and_user(account)
        wanted = search_phrases(query.q) if query.q else []
        await (self.indexer.catch_up_tasks([query.task]) if query.task else self.catch_up(tenant))
        fields = {"task": query.task, "status": query.status, "code": query.code, "user": user}
        wanted += [[field_term(field, value)] for field, value in fields.items() if value]
        skills = await self._skill_terms(query)
        choices = [[term] for term in dict.fromkeys(chain(*wanted))] + ([] if skills is None else [skills])
        terms = await self._rarest(choices or [await self._terms_from("status:")], tenant, low, high)
        # The tests that need only the terms' own index come first, since they are the cheapest.
        others = [choice for choice in choices if choice is not terms]
        tests: list[Row] = [(HAS_TERM, choice[0], tenant) for choice in others if len(choice) == 1]
        tests += [(HAS_SKILL, json_list(choice)) for choice in others if len(choice) != 1]
        tests += [(HAS_PHRASE, json_list(phrase)[1:-1]) for phrase in wanted if len(phrase) > 1]
        select = IN_WINDOW.format(" AND ".join(test[0] for test in tests) or "TRUE")
        values = [value for test in tests for value in test[1:]]
        found: list[Row] = []
        async with aclosing(self._windows(terms, tenant, low, high, query.limit + 1)) as windows:
            async for window in windows:
                missing = query.limit + 1 - len(found)
                found += await self._fetch(select, (json_list(terms), tenant, *window, *values, missing))
                if len(found) > query.limit:
                    break
        page = found[: query.limit]
        return CallPage([Raw(entry) for _, entry in page], len(found) > len(page), page[-1][0].hex() if page else None)

    async def tasks_with_words(self, tenant: str, wanted: list[list[str]], before: str) -> list[str]:
        """The ids of the next tasks, newest first, whose input has the rarest of the words."""
        select = (
            "SELECT task_id FROM task_words WHERE word = ? AND tenant = ? AND task_id < ? ORDER BY task_id DESC LIMIT ?"
        )
        words = {word for phrase in wanted for word in phrase}
        found = [await self._fetch(select, (word, tenant, before, TASKS_AT_ONCE)) for word in words]
        return [task_id for (task_id,) in min(found, key=lambda rows: (len(rows), rows[-1:]))]

    async def catch_up(self, tenant: str) -> None:
        deadline = time.monotonic() + CATCH_UP_SECONDS
        async for _ in self.indexer.rounds(tenant):
            if time.monotonic() > deadline:
                raise Unavailable("The index is still catching up with the log. Try again shortly.", retryable=True)

    async def _skill_terms(self, query: CallQuery) -> list[str] | None:
        """The terms of the skills that have been called and fit the globs. None if that leaves none out."""
        if query.skill is None and query.allow is None:
            return None
        start = re.split(r"[*?\[]", query.skill or "")[0]
        called = await self._terms_from(field_term("skill", start))
        terms = called
        for globs in [query.skill] if query.skill else None, query.allow:
            if globs is not None:
                terms = [term for term in terms if any(fnmatchcase(term.partition(":")[2], glob) for glob in globs)]
        return terms if start or len(terms) < len(called) else None

    async def _terms_from(self, prefix: str) -> list[str]:
        end = prefix + LAST_CHARACTER
        return [term for (term,) in await self._fetch(TERMS_BETWEEN, (prefix, end, end))]

    async def _rarest(self, choices: list[list[str]], tenant: str, low: bytes, high: bytes) -> list[str]:
        """The choice whose newest calls reach the furthest back."""
        if len(choices) == 1:
            return choices[0]
        reach = [await self._window_start(terms, tenant, low, high, SAMPLE) for terms in choices]
        return choices[reach.index(min(reach))]

    async def _windows(
        self, terms: list[str], tenant: str, low: bytes, high: bytes, size: int
    ) -> AsyncGenerator[tuple[bytes, bytes]]:
        """Growing spans of positions, newest first. They bound each query, so that none holds up a reader for long."""
        while high > low:
            start = await self._window_start(terms, tenant, low, high, size)
            yield start, high
            high, size = start, min(size * 2, LARGEST_WINDOW)

    async def _window_start(self, terms: list[str], tenant: str, low: bytes, high: bytes, size: int) -> bytes:
        """From there up to `high`, no term has more than its share of `size` calls."""
        each = max(size // max(len(terms), 1), FEWEST_OF_A_TERM)
        rows = await self._fetch(NTH_NEWEST, (tenant, low, high, each, json_list(terms)))
        return max((position for (position,) in rows if position), default=low)


def search_phrases(query: str) -> list[list[str]]:
    found = phrases(query)
    if not 0 < sum(map(len, found)) <= QUERY_WORDS:
        raise InvalidRequest(f"A search needs from 1 to {QUERY_WORDS} words, which are made of letters and digits.")
    return found


def _span(query: CallQuery) -> tuple[bytes, bytes]:
    ends = [position_at(query.until) if query.until else b"\xff"]
    if query.before:
        if not re.fullmatch(f"[0-9a-f]{{{POSITION_BYTES * 2}}}", query.before):
            raise InvalidRequest("`before` takes the `cursor` of the page before.")
        ends.append(bytes.fromhex(query.before))
    return position_at(query.since) if query.since else b"", min(ends)
