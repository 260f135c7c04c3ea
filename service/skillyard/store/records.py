"""The queries on tasks, steps, events and artifacts."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec

from skillyard.core.events import REPLAYED, Event
from skillyard.core.permissions import Account, tenant_and_user
from skillyard.core.store import (
    OUTBOX,
    SERVICE_TENANT,
    CallPlace,
    Change,
    KeyUse,
    RequestKey,
    StepRow,
    StoredStep,
    task_space,
)
from skillyard.core.tasks import Artifact, Progress, Task
from skillyard.core.values import JsonObject, new_id
from skillyard.store.database import Database, Row, Statement, json_list
from skillyard.store.entries import PUT, WHERE_KEY
from skillyard.store.holds import LEAVE, SqlHolds, hold_writes
from skillyard.store.index.indexer import FORGET_TASK, INPUT, has_call_event
from skillyard.store.index.search import SqlIndex, search_phrases
from skillyard.store.index.terms import field_term, has_phrases

PAGE_BYTES = 1024 * 1024
ROW_BYTES = 16 * 1024
ROWS_PER_PAGE = 256
IDS_PER_QUERY = 500

INSERT_TASK = Statement(
    "INSERT INTO tasks (status, lease, owner, due, updated, last_event, progress, task_id, tenant, conversation, "
    "request, user_id) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    is_quick=True,
)
INSERT_USER_TASK = Statement("INSERT INTO user_tasks (account, task_id, conversation) VALUES (?, ?, ?)", is_quick=True)
DELETE_USER_TASK = Statement("DELETE FROM user_tasks WHERE account = ? AND task_id = ?")
UPDATE_TASK = Statement(
    "UPDATE tasks SET status = column1, lease = column2, owner = column3, due = CAST(column4 AS DOUBLE PRECISION), "
    "updated = column5, last_event = column6, progress = column7 FROM (VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)) AS changed "
    "WHERE task_id = column8 AND lease = column9",
    guard=True,
    is_quick=True,
)
INSERT_EVENTS = Statement(
    "INSERT INTO events (task_id, last_id, tenant, first_id, size, replayed, lines) VALUES (?, ?, ?, ?, ?, ?, ?)",
    is_quick=True,
)
SAVE_STEP = Statement(
    "INSERT INTO steps (task_id, tenant, number, step_id, first_event, last_event, plan) VALUES (?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (task_id, number) DO UPDATE SET last_event = excluded.last_event, plan = excluded.plan",
    is_quick=True,
)
INSERT_ARTIFACT = Statement("INSERT INTO artifacts (task_id, event_id, tenant, body) VALUES (?, ?, ?, ?)")
INSERT_KEY = Statement(
    "INSERT INTO request_keys (tenant, path, key, digest, task_id, step_id) VALUES (?, ?, ?, ?, ?, ?)", is_quick=True
)
COUNT_TASKS = Statement(
    "INSERT INTO task_counts (tenant, process_id, total) VALUES (?, ?, ?) "
    "ON CONFLICT (tenant, process_id) DO UPDATE SET total = task_counts.total + excluded.total",
    is_quick=True,
)
DELETE_TASK = Statement("DELETE FROM tasks WHERE task_id = ? AND lease = ?", guard=True)
DELETE_PARTS = [
    Statement(f"DELETE FROM {table} WHERE task_id = ?") for table in ("steps", "events", "artifacts", "request_keys")
]
DELETE_ENTRIES = Statement("DELETE FROM entries WHERE tenant = ? AND space = ?")
DELETE_ENTRY = Statement(f"DELETE FROM entries {WHERE_KEY}")

_SELECT_TASKS = "SELECT task_id, tenant, request, status, lease, owner, last_event, progress, user_id FROM"
SELECT_TASKS = f"{_SELECT_TASKS} tasks AS listed WHERE tenant = ?"
SELECT_USER_TASKS = f"{_SELECT_TASKS} user_tasks AS listed JOIN tasks USING (task_id) WHERE account = ?"
SELECT_STEPS = (
    "SELECT s.number, s.step_id, s.first_event, s.last_event, s.plan, e.first_id, e.lines FROM steps s "
    "JOIN events e ON e.task_id = s.task_id AND e.last_id = "
    "(SELECT MIN(last_id) FROM events WHERE task_id = s.task_id AND last_id >= s.last_event) WHERE s.task_id = ?"
)

_REPLAYED = re.compile(f'"type":"(?:{"|".join(map(re.escape, REPLAYED))})"'.encode())
_encode = msgspec.json.Encoder().encode
_decode_request = msgspec.json.Decoder(tuple[str, JsonObject, datetime]).decode
_decode_progress = msgspec.json.Decoder(Progress).decode
_decode_artifact = msgspec.json.Decoder(Artifact).decode
_decode_event = msgspec.json.Decoder(Event[msgspec.Raw]).decode


class SqlStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fetch = database.fetch
        self.index = SqlIndex(database)
        self.holds = SqlHolds(database)

    @property
    def process_id(self) -> str:
        return self._database.process_id

    async def is_alive(self, process_id: str) -> bool:
        return await self._database.is_alive(process_id)

    def commit(self, task: Task, change: Change, patience: float = 0) -> asyncio.Future[None]:
        task_id, tenant, moment = task.task_id, task.tenant, time.time()
        state = (task.status, task.lease, task.owner, task.due(moment), moment, task.last_event, _encode(task.progress))
        writes: list[tuple[Statement, Row]]
        if task.lease == 1:
            request = _encode((task.input, task.additional_input, task.created_at))
            conversation = None if task.user else task.conversation
            writes = [(INSERT_TASK, (*state, task_id, tenant, conversation, request, task.user))]
            if task.user:
                writes.append((INSERT_USER_TASK, (task.account, task_id, task.conversation)))
            writes.append((COUNT_TASKS, (tenant, self.process_id, 1)))
            if task.input:
                writes.append(self.index.indexer.note(task, INPUT))
        else:
            writes = [(UPDATE_TASK, (*state, task_id, task.lease - 1))]
        first_id = task.last_event - len(change.events) + 1
        for run in _runs(change.events):
            lines, last_id = b"\n".join(run), first_id + len(run) - 1
            replayed = int(_REPLAYED.search(lines) is not None)
            writes.append((INSERT_EVENTS, (task_id, last_id, tenant, first_id, len(lines), replayed, lines)))
            if replayed and has_call_event(lines):
                writes.append(self.index.indexer.note(task, last_id))
            first_id = last_id + 1
        for key, value in change.entries.items():
            place = tenant, task_space(task_id), key
            writes.append((DELETE_ENTRY, place) if value is None else (PUT, (value, new_id(), *place)))
        for step in change.steps.values():
            writes.append((SAVE_STEP, (task_id, tenant, *msgspec.structs.astuple(step))))
        for event_id, artifact in change.artifacts.items():
            writes.append((INSERT_ARTIFACT, (task_id, event_id, tenant, _encode(artifact))))
        for use in change.keys:
            writes.append((INSERT_KEY, (use.account, use.key.path, use.key.key, use.key.digest, task_id, use.step_id)))
        for notice in change.notices:
            writes.append((PUT, (_encode(notice), new_id(), SERVICE_TENANT, OUTBOX, new_id())))
        writes += hold_writes(task, change)
        return self._database.commit(writes, task_id, patience)

    async def task(self, tenant: str, task_id: str) -> Task | None:
        rows = await self._fetch(f"{SELECT_TASKS} AND task_id = ?", (tenant, task_id))
        return _task(rows[0]) if rows else None

    async def tenant_of(self, task_id: str) -> str | None:
        rows = await self._fetch("SELECT tenant FROM tasks WHERE task_id = ?", (task_id,))
        return rows[0][0] if rows else None

    async def oldest_tasks(self, account: Account, offset: int, limit: int) -> list[Task]:
        rows = await self._fetch(f"{_tasks_of(account)} ORDER BY task_id LIMIT ? OFFSET ?", (account, limit, offset))
        return [_task(row) for row in rows]

    async def newest_tasks(
        self,
        account: Account,
        limit: int,
        status: str | None,
        conversation: str | None,
        before: str | None,
        q: str | None = None,
    ) -> list[Task]:
        if q:
            return await self._tasks_with_words(account, limit, status, conversation, before or "~", q)
        filters = {" AND status = ?": status, " AND listed.conversation = ?": conversation, " AND task_id < ?": before}
        given = {clause: value for clause, value in filters.items() if value is not None}
        sql = f"{_tasks_of(account)}{''.join(given)} ORDER BY task_id DESC LIMIT ?"
        return [_task(row) for row in await self._fetch(sql, (account, *given.values(), limit))]

    async def _tasks_with_words(
        self, account: Account, limit: int, status: str | None, conversation: str | None, before: str, q: str
    ) -> list[Task]:
        wanted, (tenant, user) = search_phrases(q), tenant_and_user(account)
        terms = [*wanted, [field_term("user", user)]] if user else wanted
        await self.index.catch_up(tenant)
        found: list[Task] = []
        while len(found) < limit and (ids := await self.index.tasks_with_words(tenant, terms, before)):
            select = f"{_tasks_of(account)} AND task_id IN (SELECT value FROM json_each(?)) ORDER BY task_id DESC"
            for task in map(_task, await self._fetch(select, (account, json_list(ids)))):
                fits = conversation is None or (conversation, account) == (task.conversation, task.account)
                if fits and status in (None, task.status) and has_phrases(task.input, wanted):
                    found.append(task)
            before = ids[-1]
        return found[:limit]

    async def count_tasks(self, account: Account) -> int:
        tenant, user = tenant_and_user(account)
        if user:
            return int((await self._fetch("SELECT COUNT(*) FROM user_tasks WHERE account = ?", (account,)))[0][0])
        return int((await self._fetch("SELECT SUM(total) FROM task_counts WHERE tenant = ?", (tenant,)))[0][0] or 0)

    async def due_tasks(self, time: float, limit: int) -> list[tuple[str, str, str | None, float]]:
        return await self._fetch(
            "SELECT tenant, task_id, owner, due FROM tasks WHERE due <= ? ORDER BY due LIMIT ?", (time, limit)
        )

    async def delete_task(self, task: Task) -> None:
        await self._database.commit(
            [
                (DELETE_TASK, (task.task_id, task.lease)),
                *([(DELETE_USER_TASK, (task.account, task.task_id))] if task.user else []),
                *((statement, (task.task_id,)) for statement in DELETE_PARTS + FORGET_TASK),
                (DELETE_ENTRIES, (task.tenant, task_space(task.task_id))),
                (COUNT_TASKS, (task.tenant, self.process_id, -1)),
                *([(LEAVE, (task.workspace, task.task_id))] if task.workspace else []),
            ]
        )

    async def step(self, task_id: str, step_id: str) -> StoredStep | None:
        rows = await self._fetch(f"{SELECT_STEPS} AND s.step_id = ?", (task_id, step_id))
        return _step(rows[0]) if rows else None

    async def steps(self, task_id: str, after: int, limit: int) -> list[StoredStep]:
        rows = await self._fetch(f"{SELECT_STEPS} AND s.number > ? ORDER BY s.number LIMIT ?", (task_id, after, limit))
        return [_step(row) for row in rows]

    async def events(self, task_id: str, after: int, limit: int) -> list[bytes]:
        return _lines(await self._event_rows(task_id, after, limit, 0), after)[:limit]

    async def replayed_events(self, task_id: str, after: int) -> tuple[list[bytes], int | None]:
        rows = await self._event_rows(task_id, after, ROWS_PER_PAGE, 1)
        return _lines(rows, after), rows[-1][1] if rows else None

    async def _event_rows(self, task_id: str, after: int, limit: int, replayed: int) -> list[Row]:
        # The running total bounds what one slow reader holds in memory.
        return await self._fetch(
            "SELECT e.first_id, e.last_id, e.lines FROM events e JOIN (SELECT last_id, "
            "SUM(size) OVER (ORDER BY last_id) - size AS earlier FROM (SELECT last_id, size FROM events "
            "WHERE task_id = ? AND last_id > ? AND replayed >= ? ORDER BY last_id LIMIT ?) AS next) AS page "
            "ON e.last_id = page.last_id WHERE e.task_id = ? AND page.earlier < ? ORDER BY e.last_id",
            (task_id, after, replayed, limit, task_id, PAGE_BYTES),
        )

    async def calls_named(self, task_id: str, call_id: str) -> list[CallPlace]:
        return await self.index.calls_named(task_id, call_id)

    async def artifacts(self, task_ids: Sequence[str]) -> dict[str, list[Artifact]]:
        found = defaultdict(list)
        for start in range(0, len(task_ids), IDS_PER_QUERY):
            ids = tuple(task_ids[start : start + IDS_PER_QUERY])
            sql = f"SELECT task_id, body FROM artifacts WHERE task_id IN ({','.join('?' * len(ids))}) ORDER BY event_id"
            for task_id, body in await self._fetch(sql, ids):
                found[task_id].append(_decode_artifact(body))
        return {task_id: found[task_id] for task_id in task_ids}

    async def key_use(self, account: Account, key: RequestKey) -> KeyUse | None:
        rows = await self._fetch(
            "SELECT digest, task_id, step_id FROM request_keys WHERE tenant = ? AND path = ? AND key = ?",
            (account, key.path, key.key),
        )
        return KeyUse(account, RequestKey(key.path, key.key, rows[0][0]), *rows[0][1:]) if rows else None


def _runs(events: list[bytes]) -> list[list[bytes]]:
    """Reading one event reads its whole row, so rows are kept small, and a large event has one to itself."""
    if sum(map(len, events)) <= ROW_BYTES:
        return [events] if events else []
    runs: list[list[bytes]] = []
    size = 0
    for event in events:
        if not runs or size + len(event) > ROW_BYTES:
            runs.append([])
            size = 0
        runs[-1].append(event)
        size += len(event)
    return runs


def _lines(rows: Sequence[Row], after: int) -> list[bytes]:
    return [line for first_id, _, lines in rows for line in lines.split(b"\n")[max(after + 1 - first_id, 0) :]]


def _tasks_of(account: Account) -> str:
    return SELECT_USER_TASKS if tenant_and_user(account)[1] else SELECT_TASKS


def _task(row: Row) -> Task:
    task_id, tenant, request, status, lease, owner, last_event, progress, user = row
    return Task(
        task_id, tenant, *_decode_request(request), status, lease, owner, last_event, _decode_progress(progress), user
    )


def _step(row: Row) -> StoredStep:
    *fields, first_id, lines = row
    step = StepRow(*fields)
    return StoredStep(step, bytes(_decode_event(lines.split(b"\n")[step.last_event - first_id]).data))
