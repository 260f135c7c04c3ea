import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from skillyard import AsyncClient
from tests.support.data import ROOT
from tests.support.ports import reserve_port
from tests.support.service import Client, call, environment, until


@asynccontextmanager
async def hosting(module, folder):
    """The example under uvicorn, until it is killed. Nothing is asked of the mounted service here."""
    port, log = reserve_port(), folder / "host.log"
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        f"{module}:app",
        "--app-dir",
        ROOT / "examples/mounted",
        "--port",
        str(port),
    ]
    env = environment(folder, (), {"SKILLYARD_LIMITS_HOLD_SECONDS": "0.01"})
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output) as host:
        try:
            await until(lambda: "Uvicorn running" in log.read_text() or host.poll() is not None, 90)
            assert host.poll() is None, log.read_text()
            async with Client(f"http://127.0.0.1:{port}") as client:
                yield client, log
        finally:
            host.kill()


@pytest.mark.parametrize("module", ["with_fastapi", "with_litestar"])
async def test_the_service_works_under_the_prefix_and_recovers_before_any_request(module, tmp_path):
    async with hosting(module, tmp_path) as (host, log), AsyncClient(f"{host.url}/yard") as yard:
        listed = await host.ok("GET", (await host.ok("GET", "/"))["skills"])
        assert [each["name"] for each in listed["skills"]] == ["price", "remind"]
        assert await yard.call("price", {"item": "tea"}) == 300
        assert "<title>" in (await host.get("/yard/")).text
        card = await host.ok("GET", "/yard/.well-known/agent-card.json")
        assert card["supportedInterfaces"][0]["url"] == f"{host.url}/yard/a2a"
        task = await yard.create_task()
        *_, last = [
            event async for event in yard.stream_step(task.task_id, calls=[call("remind", text="Tea", seconds=3)])
        ]
        assert last.data.additional_output.results[0].status == "waiting"
    assert "Reminder" not in log.read_text()
    async with hosting(module, tmp_path) as (_, log):
        await until(lambda: "Reminder: Tea" in log.read_text())
