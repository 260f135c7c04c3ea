"""The index as the engine uses it, on logs that are written by hand."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import pytest

from skillyard.core.events import Event
from skillyard.core.store import CallQuery, Change
from skillyard.core.tasks import Task
from skillyard.core.values import encode, new_id, now
from skillyard.runtime.storage import open_database
from skillyard.settings import load_settings
from skillyard.store.index.indexer import TABLES
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import MemoryDatabase
from tests.support.postgres import database_for


@pytest.fixture
async def connect(tmp_path):
    """Opens the same database again, as another replica would."""
    settings = load_settings({"data": tmp_path, "database": database_for(tmp_path)})
    async with AsyncExitStack() as stack:

        async def connect():
            return await stack.enter_async_context(aclosing(await open_database(settings)))

        yield connect


def started(id, batch=1, **arguments):
    return "call.started", {"id": id, "name": "charge", "parent_id": None, "batch": batch, "arguments": arguments}


def finished(id, status, batch=1, type="call.finished"):
    return type, {"id": id, "name": "charge", "parent_id": None, "batch": batch, "status": status, "error": None}


def new_task(text=""):
    return Task(new_id(), "default", text, {}, now())


async def log(store, task, step_id, *events):
    lines = [
        encode(Event(number, type, task.task_id, step_id, now(), data))
        for number, (type, data) in enumerate(events, task.last_event + 1)
    ]
    task.lease += 1
    task.last_event += len(lines)
    await store.commit(task, Change(lines))


@pytest.mark.parametrize("in_memory", [False, True])
async def test_an_id_names_one_call_in_each_batch(connect, in_memory):
    store, task = SqlStore(MemoryDatabase() if in_memory else await connect()), new_task()

    async def places(call_id):
        return [(place.batch, place.step_id, place.status) for place in await store.calls_named(task.task_id, call_id)]

    await log(store, task, "first", started("a"), started("b"))
    assert await places("a") == [(1, "first", "running")]
    await log(store, task, "resumed", finished("a", "unknown"))
    await log(store, task, "second", started("a", batch=4), finished("a", "failed", batch=4))
    assert await places("a") == [
        (1, "resumed", "unknown"),
        (4, "second", "failed"),
    ]
    assert await store.index.count_calls("unknown") == 1
    await log(store, task, None, finished("a", "succeeded", type="call.resolved"))
    assert (await places("a"))[0] == (1, "resumed", "succeeded")
    assert await store.index.count_calls("unknown") == 0
    assert await places("c") == []


async def test_replicas_that_index_side_by_side_agree_with_the_log(connect):
    stores = [SqlStore(await connect()) for _ in range(3)]

    async def work(store):
        task = new_task("some words")
        for number in range(8):
            for status in "waiting", "succeeded":
                await log(store, task, "step", started(f"c{number}", n=number), finished(f"c{number}", status))
                page = await store.index.find_calls("default", CallQuery(100, status=status, q=f"n-{number}"))
                assert any(task.task_id.encode() in bytes(call) for call in page.calls)
        return task.task_id

    task_ids = await asyncio.gather(*map(work, stores * 2))
    assert await stores[0].index.call_counts(task_ids) == {task_id: {"succeeded": 8} for task_id in task_ids}
    assert [await stores[0].index.count_calls(status) for status in ("waiting", "succeeded")] == [0, 48]


async def test_a_task_that_is_deleted_while_it_is_indexed_leaves_nothing(connect):
    database = await connect()
    deleting, indexing = SqlStore(database), SqlStore(await connect())
    for passes in range(30):
        task = new_task("private words")
        await log(deleting, task, "step", started("a", card="4242"), finished("a", "succeeded"))
        catching_up = asyncio.create_task(indexing.index.catch_up("default"))
        await asyncio.sleep(passes / 5000)
        await deleting.delete_task(task)
        await catching_up
    assert [await database.fetch(f"SELECT * FROM {table}") for table in TABLES] == [[]] * len(TABLES)
