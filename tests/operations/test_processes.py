"""`serve --workers` and `worker`, as real processes."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from skillyard import skill
from skillyard.cli import main
from skillyard.runtime.storage import check_connections
from skillyard.settings import Settings
from tests.support.ports import reserve_port
from tests.support.postgres import ask, shared_server
from tests.support.service import COMMAND, PATIENCE, Client, Process, call, outcomes, skillyard, until

SKILLS = '''
import asyncio, os
from pathlib import Path
from skillyard import skill

@skill
async def pid(hold: bool = False) -> int:
    """Say which process ran this."""
    if hold:
        Path("holding").touch()
        while not Path("release").exists():
            await asyncio.sleep(0.01)
    return os.getpid()
'''


@pytest.fixture
def url(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/pid.py").write_text(SKILLS)
    return shared_server().new_database()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in {"", "Z"}


async def two_workers(server):
    """Their ids. A stopped process accepts nothing, so the second call is the other's."""

    async def answering():
        async with Client(server.url) as client:
            return outcomes(await client.calls(call("pid")))[0]

    first = await answering()
    os.kill(first, signal.SIGSTOP)
    try:
        return first, await answering()
    finally:
        os.kill(first, signal.SIGCONT)


async def test_workers_share_the_port_and_the_counts_are_restarted_and_drain(tmp_path, url):
    async with Process(tmp_path, "--workers", 2, "--database", url) as server:
        first, second = await two_workers(server)
        assert len({first, second, server.process.pid}) == 3

        async def counts_both():
            text = (await server.client.get("/metrics")).text
            return all(f'skill="pid",status="succeeded",worker="{number}"}} 1.0' in text for number in (0, 1))

        await until(counts_both)
        os.kill(first, signal.SIGKILL)
        workers = await two_workers(server)
        assert second in workers and first not in workers

        async with Client(server.url) as client:
            in_flight = asyncio.create_task(client.calls(call("pid", hold=True)))
            await until((tmp_path / "holding").exists)
            server.process.terminate()
            await until(lambda: sum(map(is_running, workers)) == 1)
            (tmp_path / "release").touch()
            assert outcomes(await in_flight)[0] in workers
        assert await asyncio.to_thread(server.process.wait, PATIENCE) == 0
        assert not any(map(is_running, workers))
    assert "Traceback" not in server.log.read_text()


async def test_workers_end_when_their_supervisor_is_killed(tmp_path, url):
    async with Process(tmp_path, "--workers", 2, "--database", url, env={"TMPDIR": str(tmp_path)}) as server:
        workers = await two_workers(server)
        server.process.kill()
        try:
            await until(lambda: not any(map(is_running, workers)))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.process.pid, signal.SIGKILL)


def test_workers_that_cannot_start_end_the_command_with_one_error(tmp_path):
    ended = skillyard(tmp_path, "serve", "--port", 0, "--workers", 2, "--database", shared_server().url("absent"))
    assert (ended.returncode, ended.stderr.count('"absent" does not exist')) == (2, 1)


async def test_a_worker_with_no_http_takes_a_run_that_a_busy_replica_queued(tmp_path, url, serve):
    begun = asyncio.Event()

    @skill
    async def pid() -> int:
        """Never end."""
        begun.set()
        await asyncio.Event().wait()

    client = await serve(pid, database=url, limits={"queued_runs": 1})
    busy, queued = [await client.create_task(calls=[call("pid")]) for _ in range(2)]
    await client.ok("POST", f"/v1/tasks/{busy}/run")
    await until(begun.is_set)
    await client.ok("POST", f"/v1/tasks/{queued}/run")
    worker = Process(tmp_path, "--database", url, command=(*COMMAND, "worker"))
    try:
        await client.until_status(queued, "completed")
        assert outcomes((await client.steps(queued))[0]) == [worker.process.pid]
        assert await worker.stop() == 0
    finally:
        worker.kill()


async def test_a_workers_port_gives_its_metrics_to_an_admin_and_has_no_api(tmp_path, url, serve):
    @skill
    async def pid() -> int:
        """Never end."""
        await asyncio.Event().wait()

    client = await serve(pid, database=url, limits={"queued_runs": 1})
    busy, queued = [await client.create_task(calls=[call("pid")]) for _ in range(2)]
    await client.ok("POST", f"/v1/tasks/{busy}/run")
    await until(lambda: ask(url, "SELECT count(*) FROM procrastinate_jobs WHERE status = 'doing'"))
    await client.ok("POST", f"/v1/tasks/{queued}/run")
    port, key = reserve_port(), "a-key-that-is-long-enough-for-the-service"
    command = *COMMAND, "worker", "--metrics-port", str(port)
    worker = Process(tmp_path, "--database", url, env={"SKILLYARD_API_KEY": key}, command=command)
    try:
        await until(lambda: "metrics at" in worker.log.read_text(), 90)
        await client.until_status(queued, "completed")
        async with Client(f"http://127.0.0.1:{port}") as scraper:
            assert (await scraper.get("/metrics")).status_code == 401
            scraper.headers["Authorization"] = f"Bearer {key}"
            assert 'skill="pid",status="succeeded"} 1.0' in (await scraper.get("/metrics")).text
            assert (await scraper.get("/readyz")).status_code == 200
            assert (await scraper.post("/v1/calls", json={"calls": [call("pid")]})).status_code == 404
        assert await worker.stop() == 0
    finally:
        worker.kill()


def test_more_workers_than_the_database_has_connections_for_are_refused(tmp_path, url):
    ended = skillyard(tmp_path, "serve", "--port", 0, "--workers", 17, "--database", url)
    assert ended.returncode == 2
    assert "allows 97 connections, and Skillyard may need 102" in ended.stderr


async def test_a_busy_replica_keeps_within_its_connections_and_another_is_warned_of_the_limit(url, serve, caplog):
    @skill
    async def rest() -> None:
        """Do nothing."""

    client = await serve(rest, database=url)

    async def run():
        task_id = await client.create_task(calls=[call("rest")])
        await client.ok("POST", f"/v1/tasks/{task_id}/run")
        await client.until_status(task_id, "completed")

    await asyncio.gather(*(run() for _ in range(20)))
    ours = "datname = current_database() AND application_name LIKE 'skillyard%'"
    assert ask(url, f"SELECT count(*) FROM pg_stat_activity WHERE {ours}") <= 6
    check_connections(Settings(database=url), 15)
    assert "may need" not in caplog.text
    check_connections(Settings(database=url), 16)
    assert "16 to start and 1 running" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["serve", "--workers", "2"], "one writer"), (["worker"], "SQLite has no queue")]
)
def test_sqlite_is_refused_with_the_reason(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    ended = CliRunner().invoke(main, arguments)
    assert ended.exit_code == 2
    assert cause in ended.stderr
    assert not Path(".skillyard").exists()
