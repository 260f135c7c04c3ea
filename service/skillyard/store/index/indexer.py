"""Fills the index from the log, in bulk and behind it.

A commit only notes its rows of events in `unindexed`. A round here takes the first of those, and deletes the notes in
the transaction that writes their calls. So each row is taken in once and in order, by whichever process comes first,
and a round that overlaps the deletion of a task writes nothing.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from skillyard.core.store import LeaseLost
from skillyard.core.tasks import Task
from skillyard.core.values import digest, encode
from skillyard.store.database import Database, Row, Statement, json_list
from skillyard.store.index.entries import CALL_EVENTS, CallEvent, IndexedCall, StoredPlan
from skillyard.store.index.terms import field_term, words

ROUND_ROWS = 128
ROUND_BYTES = 256 * 1024
BACKFILL_TASKS = 1000
INPUT = 0
PAUSE_SECONDS = 1
# While this many rows are noted in a pause, the index waits, for so many pauses at most.
BUSY_NOTES = 100
BUSY_PAUSES = 10
# Beside requests, a round in the background takes this many rows for each that they noted during the round before.
ROWS_PER_NOTE = 4

NOTE = Statement(
    "INSERT INTO unindexed (task_id, last_id, tenant) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", is_quick=True
)
NOTE_TASKS = [
    Statement(
        f"INSERT INTO unindexed SELECT task_id, {last_id}, tenant FROM {table} WHERE task_id BETWEEN ? AND ? "
        "ON CONFLICT DO NOTHING"
    )
    for table, last_id in [("tasks", INPUT), ("events", "last_id")]
]
END_BACKFILL = Statement("DELETE FROM backfill WHERE task_id = ?", guard=True)
BACKFILL_BEFORE = Statement("INSERT INTO backfill SELECT task_id FROM tasks WHERE task_id < ? ORDER BY 1 DESC LIMIT 1")
CLAIM = Statement(
    "DELETE FROM unindexed WHERE (task_id, last_id) IN (SELECT column1, column2 FROM (VALUES (?, ?)) AS taken)",
    guard=True,
)
INSERT_CALL = Statement(
    "INSERT INTO calls (position, status, step_id, last_event, terms, entry, skill, task_id, id_digest, batch, tenant) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
)
UPDATE_CALL = Statement(
    "UPDATE calls SET status = column2, step_id = column3, last_event = column4, terms = column5, entry = column6, "
    "skill = column7 FROM (VALUES (?, ?, ?, ?, ?, ?, ?, ?)) AS changed "
    "WHERE position = column1 AND last_event = column8",
    guard=True,
)
_TERMS = "SELECT value, column1, column2 FROM (VALUES (?, ?, ?)) AS changed, json_each(column3)"
ADD_TERMS = Statement(f"INSERT INTO call_terms (term, tenant, position) {_TERMS}")
DROP_TERMS = Statement(f"DELETE FROM call_terms WHERE (term, tenant, position) IN ({_TERMS})")
ADD_WORDS = Statement(f"INSERT INTO task_words (word, tenant, task_id) {_TERMS} WHERE TRUE ON CONFLICT DO NOTHING")
# In this order: the first waits for a round that has claimed the task, and the others then see what it wrote.
FORGET_TASK = [
    Statement("DELETE FROM unindexed WHERE task_id = ?"),
    Statement(
        "DELETE FROM call_terms WHERE (term, tenant, position) IN "
        "(SELECT value, tenant, position FROM calls, json_each(terms) WHERE task_id = ?)"
    ),
    Statement("DELETE FROM calls WHERE task_id = ?"),
    Statement("DELETE FROM task_words WHERE task_id = ?"),
]
TABLES = ("unindexed", "backfill", "calls", "call_terms", "task_words")

_CONTENT = (
    f"CASE last_id WHEN {INPUT} THEN (SELECT request FROM tasks WHERE task_id = noted.task_id) "
    "ELSE (SELECT lines FROM events WHERE task_id = noted.task_id AND last_id = noted.last_id) END"
)
_SIZE = _CONTENT.replace("SELECT request", "SELECT length(request)").replace("SELECT lines", "SELECT size")
# The running total bounds what a round holds in memory.
SELECT_ROUND = (
    f"SELECT task_id, last_id, tenant, {_CONTENT}, (SELECT user_id FROM tasks WHERE task_id = noted.task_id) "
    f"FROM (SELECT task_id, last_id, tenant, SUM({_SIZE}) "
    "OVER (ORDER BY task_id, last_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier "
    "FROM (SELECT * FROM unindexed WHERE {} AND task_id BETWEEN ? AND ? AND (task_id, last_id) <= (?, ?) "
    "ORDER BY task_id, last_id LIMIT ?) AS noted) AS noted "
    "WHERE COALESCE(earlier, 0) < ? ORDER BY task_id, last_id"
)
OF_TENANT = SELECT_ROUND.format("tenant = COALESCE(?, tenant)")
OF_TASKS = SELECT_ROUND.format("task_id IN (SELECT value FROM json_each(?))")

_CALL_TYPE = f'"type":"(?:{"|".join(map(re.escape, CALL_EVENTS))})"'.encode()
has_call_event = re.compile(_CALL_TYPE).search
_is_call_event = re.compile(rb'\{"id":\d+,' + _CALL_TYPE).match
_decode_event = msgspec.json.Decoder(CallEvent).decode
_decode_plan = msgspec.json.Decoder(StoredPlan).decode

Writes = list[tuple[Statement, Row]]


class _Key(NamedTuple):
    task_id: str
    id_digest: str
    batch: int


class Indexer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fetch = database.fetch
        # Rounds of one process would only take the same rows, and all but one be refused.
        self._one_round = asyncio.Lock()
        self._notes = 0

    def note(self, task: Task, last_id: int) -> tuple[Statement, Row]:
        """What a commit must write beside a row of events that has a call's, or beside a new task's input."""
        self._notes += 1
        return NOTE, (task.task_id, last_id, task.tenant)

    async def keep_up(self) -> None:
        """One pass in the background. A burst of requests goes first, since a query catches up by itself."""
        for _ in range(BUSY_PAUSES):
            self._notes = 0
            await asyncio.sleep(PAUSE_SECONDS)
            if self._notes < BUSY_NOTES:
                break
        async for _ in self.rounds(gives_way=True):
            pass

    async def rounds(self, tenant: str | None = None, gives_way: bool = False) -> AsyncIterator[None]:
        """Takes in all that was committed before it began, and yields after each round."""
        while await self._backfill():
            yield
        last = "SELECT task_id, last_id FROM unindexed ORDER BY task_id DESC, last_id DESC LIMIT 1"
        for end in await self._fetch(last):
            async for _ in self._rounds_to(end, OF_TENANT, tenant, gives_way):
                yield

    async def catch_up_tasks(self, task_ids: Sequence[str]) -> None:
        behind = await self._fetch(
            "SELECT value, (SELECT MAX(last_id) FROM unindexed WHERE task_id = value), "
            "(SELECT last_event FROM tasks, backfill WHERE tasks.task_id = value AND backfill.task_id >= value) "
            "FROM json_each(?)",
            (json_list(task_ids),),
        )
        older = [(task_id, task_id) for task_id, _, last_unnoted in behind if last_unnoted is not None]
        if older:
            await self._database.commit([(note, span) for note in NOTE_TASKS for span in older])
        ends = {task_id: noted if unnoted is None else unnoted for task_id, noted, unnoted in behind}
        if ends := {task_id: end for task_id, end in ends.items() if end is not None}:
            async for _ in self._rounds_to(max(ends.items()), OF_TASKS, json_list(ends)):
                pass

    async def start_again(self) -> None:
        """No other process may have the database open."""
        emptied = [(Statement(f"DELETE FROM {table}"), ()) for table in TABLES]
        await self._database.commit([*emptied, (BACKFILL_BEFORE, ("~",))])

    async def _backfill(self) -> bool:
        """Notes the next of the tasks that are older than the index. False once there are none."""
        async with self._one_round:
            for (last,) in await self._fetch("SELECT task_id FROM backfill"):
                select = "SELECT task_id FROM tasks WHERE task_id <= ? ORDER BY task_id DESC LIMIT 1 OFFSET ?"
                ((first,),) = await self._fetch(select, (last, BACKFILL_TASKS)) or [("",)]
                notes = [(note, (first, last)) for note in NOTE_TASKS]
                with suppress(LeaseLost):
                    await self._database.commit([(END_BACKFILL, (last,)), (BACKFILL_BEFORE, (first,)), *notes])
                return True
        return False

    async def _rounds_to(
        self, end: Row, select: str, whose: str | None, gives_way: bool = False
    ) -> AsyncIterator[None]:
        first_task = ""
        while True:
            size = self._size_beside_requests() if gives_way else ROUND_ROWS
            async with self._one_round:
                rows = await self._fetch(select, (whose, first_task, end[0], *end, size, ROUND_BYTES))
                if not rows:
                    return
                with suppress(LeaseLost):
                    await self._database.commit(await self._writes(rows))
                    if rows[-1][:2] == end:
                        return
                    first_task = rows[-1][0]
            yield

    def _size_beside_requests(self) -> int:
        """A request waits for the round that is being written, so a few requests get small rounds."""
        notes, self._notes = self._notes, 0
        return min(notes * ROWS_PER_NOTE or ROUND_ROWS, ROUND_ROWS)

    async def _writes(self, rows: list[Row]) -> Writes:
        writes: Writes = [(CLAIM, row[:2]) for row in rows]
        events = []
        # What a user has is found by a term, as if it were one more word.
        users = {task_id: [field_term("user", user)] if user else [] for task_id, *_, user in rows}
        for task_id, last_id, tenant, content, _ in rows:
            if content is None:
                continue
            if last_id == INPUT:
                terms = {*words(msgspec.json.decode(content)[0]), *users[task_id]}
                writes.append((ADD_WORDS, (tenant, task_id, json_list(terms))))
            else:
                found = map(_decode_event, filter(_is_call_event, content.split(b"\n")))
                # A fork's log begins with the events of another task, whose calls they remain.
                events += [event for event in found if event.task_id == task_id]
        return writes + await self._call_writes(events, {row[0]: row[2] for row in rows}, users)

    async def _call_writes(
        self, events: list[CallEvent], tenants: dict[str, str], users: dict[str, list[str]]
    ) -> Writes:
        plans = await self._plans([event for event in events if "batch" not in event.data])
        keys = []
        for event in events:
            batch = event.data["batch"] if "batch" in event.data else plans[event.step_id].since
            keys.append(_Key(event.task_id, digest(event.data["id"]), batch))
        calls = await self._stored(set(keys))
        before = {key: (call.last_event, set(call.terms)) for key, call in calls.items()}
        for key, event in zip(keys, events, strict=True):
            if key not in calls:
                calls[key] = IndexedCall.first_seen(event, key.batch)
                if "arguments" not in event.data and event.step_id in plans:
                    event.data["arguments"] = plans[event.step_id].arguments_of(event.data["id"])
            # An older task's rows are noted again by each look at it, until the backfill has passed it.
            if event.id > calls[key].last_event:
                calls[key].take(event, users[key.task_id])
        writes: Writes = []
        for key, call in calls.items():
            tenant, entry, terms = tenants[key.task_id], call.entry, set(call.terms)
            row: Row = (call.position, entry["status"], entry["step_id"], call.last_event, json_list(call.terms))
            row += (encode(entry), field_term("skill", entry["name"]))
            last_event, earlier_terms = before.get(key, (None, set()))
            writes.append(
                (INSERT_CALL, (*row, *key, tenant)) if last_event is None else (UPDATE_CALL, (*row, last_event))
            )
            for statement, changed in (ADD_TERMS, terms - earlier_terms), (DROP_TERMS, earlier_terms - terms):
                if changed:
                    writes.append((statement, (tenant, call.position, json_list(changed))))
        return writes

    async def _plans(self, events: list[CallEvent]) -> dict[str | None, StoredPlan]:
        step_ids = {event.step_id for event in events}
        select = "SELECT value, (SELECT plan FROM steps WHERE step_id = value LIMIT 1) FROM json_each(?)"
        rows = await self._fetch(select, (json_list(step_ids),)) if step_ids else []
        return {step_id: _decode_plan(plan or b"{}") for step_id, plan in rows}

    async def _stored(self, keys: set[_Key]) -> dict[_Key, IndexedCall]:
        rows = await self._fetch(
            "SELECT task_id, id_digest, batch, position, last_event, terms, entry FROM calls WHERE position IN "
            "(SELECT (SELECT position FROM calls WHERE task_id = substr(value, 1, 36) "
            "AND id_digest = substr(value, 37, 32) AND batch = CAST(substr(value, 69) AS BIGINT)) FROM json_each(?))",
            (json_list("".join(map(str, key)) for key in keys),),
        )
        return {_Key(*row[:3]): IndexedCall(*row[3:5], *map(msgspec.json.decode, row[5:])) for row in rows}
