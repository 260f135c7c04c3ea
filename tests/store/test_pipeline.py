"""Commits on PostgreSQL, which are sent whole and checked by the server."""

import asyncio
from contextlib import aclosing

import pytest

from skillyard.core.errors import Unavailable
from skillyard.core.store import LeaseLost
from skillyard.runtime.storage import open_database
from skillyard.settings import Settings
from skillyard.store.database import Statement
from skillyard.store.threaded import Refused
from tests.support.postgres import ask, shared_server
from tests.support.service import until

ADD = Statement("INSERT INTO entries (tenant, space, key, value, version) VALUES ('', '', ?, ?, ?)")
ADD_MANY = Statement("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)")
REPLACE = Statement("UPDATE entries SET version = ? WHERE key = ? AND version = ?", guard=True)
WAIT = Statement("SELECT pg_sleep(?)")
OURS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'skillyard%'"


@pytest.fixture
def url():
    return shared_server().new_database()


@pytest.fixture
async def database(url):
    async with aclosing(await open_database(Settings(database=url))) as opened:
        yield opened


def add(key):
    return ADD, (key, b"", "1")


async def keys(database):
    return [key for (key,) in await database.fetch("SELECT key FROM entries ORDER BY key")]


@pytest.mark.parametrize(
    ("write", "failure"),
    [
        ((REPLACE, ("2", "old", "stale")), LeaseLost),
        (add("old"), LeaseLost),
        (add("a NUL \0 here"), Refused),
        (add("half a pair \ud800"), Refused),
        ((ADD_MANY, ("task", 2**70, "", 0, 0, b"")), Refused),
    ],
)
async def test_a_transaction_at_fault_stores_nothing_and_fails_no_other(database, write, failure):
    await database.commit([add("old")])
    transactions = [add("a")], [add("before"), write, add("after")], [add("b"), (REPLACE, ("2", "old", "1"))]
    results = await asyncio.gather(*map(database.commit, transactions), return_exceptions=True)
    assert [type(result) for result in results] == [type(None), failure, type(None)]
    assert await keys(database) == ["a", "b", "old"]


async def test_commits_that_overlap_each_get_their_own_answer(database):
    commits = []
    for number in range(60):
        stale = [(REPLACE, ("2", "absent", "1"))] if number % 7 == 0 else []
        commits.append(database.commit([add(f"{number:02}"), *stale]))
        await asyncio.sleep(0.0005)
    results = await asyncio.gather(*commits, return_exceptions=True)
    assert [isinstance(result, LeaseLost) for result in results] == [number % 7 == 0 for number in range(60)]
    assert await keys(database) == [f"{number:02}" for number in range(60) if number % 7]


async def test_more_than_a_socket_holds_is_stored_whole(database):
    rows = [("task", number, "é", number, 0, bytes([number % 256]) * 20_000) for number in range(1001)]
    await database.commit([(ADD_MANY, row) for row in rows])
    select = "SELECT task_id, last_id, tenant, first_id, size, lines FROM events ORDER BY last_id"
    assert await database.fetch(select) == rows


async def test_a_connection_that_was_dropped_while_idle_costs_no_commit(database, url):
    await database.commit([add("before")])
    ask(url, f"SELECT count(pg_terminate_backend(pid, 10000)) {OURS}")
    await database.commit([add("after")])
    assert await keys(database) == ["after", "before"]


async def test_a_commit_whose_reply_is_lost_says_that_it_may_be_stored(database, url):
    commit = database.commit([add("in doubt"), (WAIT, (60.0,))])
    await until(lambda: ask(url, f"SELECT count(pg_terminate_backend(pid)) {OURS} AND wait_event = 'PgSleep'"))
    with pytest.raises(Unavailable, match="may or may not be stored") as caught:
        await commit
    assert not caught.value.retryable
    await database.commit([add("after")])


async def test_a_statement_is_planned_again_though_nothing_has_analysed_its_table(database):
    # The planner folds an immutable function into the plan, so each plan writes a key of its own.
    function = "FUNCTION planned() RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN clock_timestamp(); END'"
    await database.commit([(Statement(f"CREATE {function}"), ())])
    write = Statement("INSERT INTO entries SELECT '', '', planned(), '', '' ON CONFLICT DO NOTHING")

    async def has_had_three_plans():
        await database.commit([(write, ())])
        return len(await keys(database)) >= 3

    await until(has_had_three_plans)
