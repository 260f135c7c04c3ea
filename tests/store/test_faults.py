import asyncio
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import aclosing, closing, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from skillyard import skill
from skillyard.core.errors import SettingsError
from skillyard.runtime.storage import open_database
from skillyard.settings import load_settings
from skillyard.store.presence import Presence
from skillyard.store.sqlite import SqliteDatabase
from tests.support.effects import Effects
from tests.support.ports import reserve_port
from tests.support.postgres import Postgres, shared_server
from tests.support.service import TASKS, Process, call, outcomes, serving, until


class Actor:
    def __init__(self):
        self.ran, self.gate = [], asyncio.Event()

        @skill
        async def act(label: str, hold: bool = False) -> str:
            self.ran.append(label)
            if hold:
                await self.gate.wait()
            return label

        self.act = act


@pytest.fixture
def actor():
    return Actor()


async def refusal(client, name="act"):
    reply = await client.post("/v1/calls", json={"calls": [call(name, label="refused")]})
    assert (reply.status_code, reply.json()["code"], reply.json()["retryable"]) == (503, "unavailable", True)
    return reply.json()["message"]


async def test_a_locked_database_refuses_new_work_and_loses_no_running_calls_result(serve, actor, tmp_path):
    client = await serve(actor.act, database=f"sqlite:///{tmp_path}/locked.db")
    running = asyncio.create_task(client.calls(call("act", label="held", hold=True)))
    await until(lambda: actor.ran)
    with closing(sqlite3.connect(tmp_path / "locked.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        actor.gate.set()
        assert "locked" in await refusal(client)
    assert outcomes(await running) == ["held"]
    assert (outcomes(await client.calls(call("act", label="after"))), actor.ran) == (["after"], ["held", "after"])


async def test_a_database_file_that_is_gone_is_never_acknowledged_as_written(serve, actor, tmp_path):
    path = tmp_path / "lost.db"
    client = await serve(actor.act, database=f"sqlite:///{path}", limits={"outage_seconds": 0.05})
    running = asyncio.create_task(client.post("/v1/calls", json={"calls": [call("act", label="held", hold=True)]}))
    await until(lambda: actor.ran)
    moved = path.rename(tmp_path / "elsewhere")
    actor.gate.set()
    assert "moved, deleted or replaced" in await refusal(client)
    assert (await client.get("/readyz")).status_code == 503
    broken_off = (await running).json()
    assert (broken_off["code"], broken_off["retryable"]) == ("unavailable", False)
    moved.rename(path)
    await client.until_status(task_id := broken_off["details"]["task_id"], "completed")
    assert (outcomes(await client.step(task_id)), actor.ran) == ([("unknown", "interrupted")], ["held"])
    assert (await client.get("/readyz")).status_code == 200


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
async def test_a_disk_with_no_room_refuses_work_until_there_is_some(tmp_path):
    effects = Effects(tmp_path)
    async with Process(tmp_path, "--database", "sqlite:///full.db") as server:
        client, before = server.client, await server.client.calls(call("once", label="before"))
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
        assert "disk" in await refusal(client, "once")
        upload = await client.post(f"{TASKS}/{before['task_id']}/artifacts", files={"file": ("a", b"a" * 100_000)})
        assert upload.status_code == 503
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        await client.calls(call("once", label="after"))
        assert await client.steps(before["task_id"]) == [before]
    assert effects.counts() == {"before": 1, "after": 1}


async def test_a_restart_of_postgresql_refuses_work_meanwhile_and_loses_nothing(serve, actor):
    with Postgres() as server:
        client = await serve(actor.act, database=server.url(), limits={"outage_seconds": 60})
        task_id = await client.create_task(calls=[call("act", label="held", hold=True)])
        running = asyncio.create_task(client.step(task_id))
        await until(lambda: actor.ran)
        await asyncio.to_thread(server.stop)
        actor.gate.set()
        assert "database cannot be" in await refusal(client)
        assert (await client.get("/readyz")).status_code == 503
        await asyncio.to_thread(server.start)
        assert outcomes(await running) == ["held"]
        assert (outcomes(await client.calls(call("act", label="after"))), actor.ran) == (["after"], ["held", "after"])


async def test_a_data_folder_from_a_newer_version_is_refused_untouched(tmp_path):
    settings = load_settings({"data": tmp_path})
    await (await open_database(settings)).aclose()
    with closing(sqlite3.connect(tmp_path / "skillyard.db", isolation_level=None)) as connection:
        connection.execute("INSERT INTO migrations VALUES (999)")

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(SettingsError, match="newer Skillyard"):
        await open_database(settings)
    assert contents() == before


async def test_a_postgresql_database_from_a_newer_version_is_refused():
    settings = load_settings({"database": shared_server().new_database()})
    await (await open_database(settings)).aclose()
    with psycopg.connect(settings.database) as connection:
        connection.execute("INSERT INTO migrations VALUES (999)")
    with pytest.raises(SettingsError, match="newer Skillyard"):
        await open_database(settings)


async def test_a_malformed_address_is_refused_without_its_password():
    with pytest.raises(SettingsError, match="malformed") as caught:
        await open_database(load_settings({"database": "postgresql://me:hunter2%zz@127.0.0.1/db"}))
    assert "hunter2" not in caught.value.message


@contextmanager
def frozen(server):
    """The processes of the test's own server are stopped, with their connections left open."""
    with psycopg.connect(server.url()) as connection:
        children = [pid for (pid,) in connection.execute("SELECT pid FROM pg_stat_activity")]
    pids = [server.pid, *children]

    def signal_all(number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    signal_all(signal.SIGSTOP)
    try:
        yield
    finally:
        signal_all(signal.SIGCONT)


async def test_a_frozen_postgresql_gets_refusals_and_holds_up_no_exit(tmp_path):
    effects = Effects(tmp_path)
    with Postgres() as postgres:
        async with Process(tmp_path, "--database", postgres.url()) as server:
            client = server.client

            async def is_ready():
                return (await client.get("/readyz")).status_code == 200

            task_id = (await client.calls(call("once", label="before")))["task_id"]
            with frozen(postgres):
                reads = [client.get(path) for path in ["/readyz", *[f"/v1/tasks/{task_id}"] * 40]]
                write = client.post("/v1/calls", json={"calls": [call("once", label="in doubt")]})
                replies = await asyncio.gather(write, *reads)
                assert {reply.status_code for reply in replies} == {503}
                # The freeze may catch the request at any point before its commit is answered. It may be sent
                # again exactly when that commit had not gone out.
                refused = replies[0].json()
                assert "has not answered" in refused["message"]
                assert refused["retryable"] is ("may or may not be stored" not in refused["message"])
                assert "has not answered" in await refusal(client, "once")
            await until(is_ready)
            await client.calls(call("once", label="after"))
            with frozen(postgres):
                await server.stop()
    ran = effects.counts()
    assert ran.pop("in doubt", 0) <= (0 if refused["retryable"] else 1)
    assert ran == {"before": 1, "after": 1}


@contextmanager
def pooler(mode):
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pgbouncer is not installed")
    server, port = shared_server(), reserve_port()
    name = server.new_database().rpartition("/")[2]
    config = server.folder / f"{name}.ini"
    config.write_text(
        f"[databases]\n{name} = host=127.0.0.1 port={server.port} user=skillyard\n[pgbouncer]\nauth_type = any\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = {mode}\n"
    )
    with subprocess.Popen([program, config], user=server.user, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("process up" in line for line in process.stderr)
            yield f"postgresql://skillyard@127.0.0.1:{port}/{name}"
        finally:
            process.kill()


async def test_a_pooler_is_refused_in_transaction_mode_and_works_in_session_mode(actor, tmp_path):
    with pooler("transaction") as url, pytest.raises(SettingsError, match="pooler in transaction mode"):
        await open_database(load_settings({"database": url}))
    with pooler("session") as url:
        async with serving(tmp_path, actor.act, database=url) as client:
            steps = await asyncio.gather(*(client.calls(call("act", label=str(n))) for n in range(20)))
            assert [outcomes(step) for step in steps] == [[str(n)] for n in range(20)]


async def test_on_windows_own_event_loop_postgresql_does_runs_without_its_queue(actor, tmp_path, monkeypatch):
    monkeypatch.setattr(asyncio, "ProactorEventLoop", type(asyncio.get_running_loop()), raising=False)
    url = shared_server().new_database()
    async with serving(tmp_path, actor.act, database=url) as client:
        task_id = await client.create_task(calls=[call("act", label="run")])
        await client.ok("POST", f"/v1/tasks/{task_id}/run")
        await client.until_status(task_id, "completed")
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT to_regclass('procrastinate_jobs')").fetchall() == [(None,)]


def test_a_dead_process_is_seen_where_a_file_that_is_open_cannot_be_deleted(tmp_path, monkeypatch):
    def refuse(path, missing_ok=False):
        raise PermissionError(32, "The file is being used by another process")

    (tmp_path / "dead").touch()
    one, other = Presence(tmp_path), Presence(tmp_path)
    monkeypatch.setattr(Path, "unlink", refuse)
    assert (one.is_alive("dead"), one.is_alive(other.process_id)) == (False, True)
    other.close()
    assert not one.is_alive(other.process_id)
    one.close()


async def test_sqlite_asks_the_drive_itself_to_sync(tmp_path):
    async with aclosing(SqliteDatabase(tmp_path / "skillyard.db")) as database:
        assert await database.fetch("PRAGMA fullfsync") == [(1,)]
