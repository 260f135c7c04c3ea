"""`backup` and `migrate`. Their source is SQLite, whichever store the rest of the suite runs on."""

import asyncio
import shutil
import sqlite3
import time
from contextlib import aclosing, closing

import psycopg
import pytest
from click.testing import CliRunner

from skillyard import Context, skill
from skillyard.cli import main
from skillyard.core.errors import Unavailable
from skillyard.runtime.retention import DAY_SECONDS, Retention
from skillyard.store.backup import back_up
from skillyard.store.blobs import FolderBlobs
from skillyard.store.sqlite import SqliteDatabase
from tests.support.postgres import shared_server
from tests.support.service import TASKS, call, outcomes, results, serving, skillyard, until

TEXT = "naïve 日本 \\N\t\n"
REQUEST = {"calls": [call("note", text=TEXT)], "conversation": TEXT}


@skill
async def note(ctx: Context, text: str) -> str:
    """Write a file."""
    await ctx.files.write("note.txt", text)
    return text


@skill(approval=True, credentials=["shop"])
async def buy() -> str:
    """Needs a person, and a secret."""
    return "bought"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def service(data, database=None, **settings):
    return serving(data, note, buy, database=database, **settings)


async def command(*arguments, input=None):
    return await asyncio.to_thread(CliRunner().invoke, main, [*map(str, arguments)], input)


async def fill(client, data):
    assert (await command("credentials", "set", "shop", "--data", data, input="a-secret-for-the-shop")).exit_code == 0
    step = await client.ok("POST", "/v1/calls", REQUEST, headers={"idempotency-key": "once"})
    # The first call is in the index by the time of the move, and the second may not be.
    await client.ok("GET", "/v1/calls")
    return step, await client.events(step["task_id"]), await client.calls(call("buy"))


async def check_carries_on(client, step, events, paused):
    assert await client.ok("POST", "/v1/calls", REQUEST, headers={"idempotency-key": "once"}) == step
    assert await client.events(step["task_id"]) == events
    assert await download(client, step) == TEXT
    assert [entry["task_id"] for entry in (await client.ok("GET", "/v1/calls?q=日本"))["calls"]] == [step["task_id"]]
    (question,) = paused["additional_output"]["interactions"]
    assert outcomes((await client.answer(paused["task_id"], question, "approve")).json()) == ["bought"]
    assert (await client.task(paused["task_id"]))["call_counts"] == {"succeeded": 1}


async def download(client, step):
    reply = await client.get(f"{TASKS}/{step['task_id']}/artifacts/{step['artifacts'][0]['artifact_id']}")
    return reply.raise_for_status().text


async def test_a_backup_made_under_load_serves_everything_acknowledged_before_it(data, tmp_path):
    acknowledged = []
    async with service(data) as client:
        stored = await fill(client, data)
        arguments = "backup", "new/copy", "--data", data
        copying = asyncio.create_task(
            asyncio.to_thread(skillyard, tmp_path, *arguments, env={"SKILLYARD_DATABASE": ""})
        )
        while not copying.done():
            acknowledged.append(await client.calls(call("note", text=str(len(acknowledged)))))
    made = copying.result()
    assert made.returncode == 0, made.stderr
    assert "vault.key" in made.stdout and "Unfinished tasks" in made.stdout
    assert (tmp_path / "new/copy/vault.key").stat().st_mode & 0o777 == 0o600
    shutil.rmtree(data)
    async with service(tmp_path / "new/copy") as client:
        await check_carries_on(client, *stored)
        kept = acknowledged[: (await client.ok("GET", TASKS))["pagination"]["total_items"] - 3]
        assert kept
        for step in kept[-10:]:
            assert await download(client, step) == results(step)[0]["result"]


async def test_a_task_pruned_during_a_backup_is_left_out_whole(data, tmp_path):
    class PrunedFirst(FolderBlobs):
        async def read(self, *place):
            async with aclosing(SqliteDatabase(data / "skillyard.db")) as database:
                await Retention(1, database, self).prune(time.time() + DAY_SECONDS + 1)
            async for chunk in super().read(*place):
                yield chunk

    async with service(data) as client:
        await client.calls(call("note", text=TEXT))
        idle = await client.create_task()
    (tmp_path / "copy").mkdir()
    made = await back_up(data / "skillyard.db", PrunedFirst(data / "artifacts"), [], tmp_path / "copy")
    assert (made.tasks, made.missing) == (1, [])
    assert not list((tmp_path / "copy").glob("*.partial"))
    async with service(tmp_path / "copy") as client:
        assert [task["task_id"] for task in (await client.ok("GET", TASKS))["tasks"]] == [idle]


async def test_a_lost_file_is_reported_and_an_outage_leaves_no_backup(data, tmp_path):
    class Out:
        async def read(self, *place):
            yield b"half"
            raise Unavailable("Out.")

    async with service(data) as client:
        step = await client.calls(call("note", text=TEXT))
    with pytest.raises(Unavailable, match="No backup was made"):
        await back_up(data / "skillyard.db", Out(), [], tmp_path / "copy")
    assert list(tmp_path.iterdir()) == [data]
    shutil.rmtree(data / "artifacts")
    made = await command("backup", "copy", "--data", data)
    assert made.exit_code == 1
    assert step["artifacts"][0]["artifact_id"] in made.stderr
    assert (tmp_path / "copy/skillyard.db").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["backup", "copy"], "There is no database"),
        (["backup", "taken"], "already there"),
        (["backup", "taken/skillyard.db"], "already there"),
        (["backup", "copy", "--data", "taken"], "not a database"),
        (["backup", "copy", "--database", "postgresql://127.0.0.1/unused"], "pg_dump"),
        (["migrate", "--to", "other.db"], "postgresql://"),
        (["migrate", "--to", "postgresql://127.0.0.1/unused"], "There is no database"),
        (["migrate", "--to", "postgresql://127.0.0.1/unused", "--data", "taken"], "not a database"),
    ],
)
async def test_a_refusal_names_its_cause_and_touches_nothing(tmp_path, arguments, cause):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/skillyard.db").write_text("Something else entirely.")
    refusal = await command(*arguments)
    assert refusal.exit_code == 2
    assert cause in refusal.stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["taken", "skillyard.db"]


async def test_migrate_waits_for_both_servers_moves_everything_and_only_once(data):
    url = shared_server().new_database()
    migrate = "migrate", "--to", url, "--data", data
    async with service(data) as client:
        stored = await fill(client, data)
        refusal = await asyncio.to_thread(skillyard, data, *migrate, env={"SKILLYARD_DATABASE": ""})
        assert (refusal.returncode, "is in use" in refusal.stderr) == (2, True)
        await client.ok("GET", "/readyz")
    async with service(data, url) as client:
        await client.ok("GET", "/readyz")
        assert "A server is using" in (await command(*migrate)).stderr
    with psycopg.connect(url, autocommit=True) as target:
        await until(lambda: not target.execute("SELECT 1 FROM processes").fetchall())
    before = (data / "skillyard.db").read_bytes()
    moved = await command(*migrate)
    assert moved.exit_code == 0, moved.output
    assert all(words in moved.stdout for words in ("Tasks: 2", "Unfinished tasks: 1", "artifacts", "vault.key"))
    assert (data / "skillyard.db").read_bytes() == before
    assert "not empty" in (await command(*migrate)).stderr
    async with service(data, url) as client:
        await check_carries_on(client, *stored)
        assert (await client.ok("GET", TASKS))["pagination"]["total_items"] == 2


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("UPDATE entries SET key = 'a' || char(0)", "a row in entries"),
        ("UPDATE request_keys SET digest = x'00'", "request_keys came back different"),
        ("INSERT INTO migrations VALUES (999)", "newer Skillyard"),
    ],
)
async def test_a_migration_that_fails_leaves_the_target_bare(data, damage, cause):
    url = shared_server().new_database()
    async with service(data) as client:
        await client.ok("POST", "/v1/calls", REQUEST, headers={"idempotency-key": "once"})
        await client.ok("GET", "/readyz")
    with closing(sqlite3.connect(data / "skillyard.db", isolation_level=None)) as source:
        source.execute(damage)
    assert cause in (await command("migrate", "--to", url, "--data", data)).stderr
    with psycopg.connect(url) as target:
        assert target.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall() == []
