"""Whether a cost grows faster than its work: `python -m benchmarks.growth [CASE...]`. It needs Linux.

Each case runs in a new service at its usual size, and in another at ten times that.
"""

import asyncio
import re
import resource
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from benchmarks.pressure import press
from benchmarks.servers import running, skillyard_calls, skillyard_command
from tests.support.service import TASKS, Client, call, results, until

SKILLS = """
import time
from skillyard import SkillError, skill

stuck = [skill(name=f"stuck_{{n}}", timeout=0.01)(lambda: time.sleep(600)) for n in range({stuck})]
many = [skill(name=f"tool_number_{{n}}")(lambda: None) for n in range({many})]
large = skill(name="large")(lambda: "x" * 1_000_000)

@skill
def broken():
    raise SkillError("It always fails.")
"""
ONE = skillyard_calls(1)


@asynccontextmanager
async def service(folder, settings="", stuck=0, many=0):
    command = skillyard_command(folder)
    (folder / "skills/more.py").write_text(SKILLS.format(stuck=stuck, many=many))
    (folder / "skillyard.toml").write_text(f"{settings}\n[limits]\nbatch_calls = 10_000\n")
    async with running(command, folder, ONE) as server, Client(f"http://127.0.0.1:{server.port}") as client:
        client.timeout = 600
        yield server, client


@asynccontextmanager
async def measuring(server, size, since_start=False):
    process = Path(f"/proc/{server.process.pid}")
    (process / "clear_refs").write_text("5")  # This resets the peak.
    before = 0 if since_start else server.cpu_seconds()
    yield
    peak = int(re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text())[1]) / 1024
    print(f"  {size:>7,}: {server.cpu_seconds() - before:6.2f} s of CPU, at most {peak:.0f} MiB", flush=True)


async def overdue(folder, size):
    """Sync calls that sleep past their timeout, 16 of each skill."""
    async with service(folder, stuck=size // 16) as (server, client), measuring(server, size):
        for n in range(size // 16):
            await client.calls(*[call(f"stuck_{n}")] * 16)
        assert results(await client.calls(call("large")))[0]["status"] == "succeeded"


async def misspelt(folder, size):
    """Skills among which a batch of 256 misspelt names is looked up."""
    async with service(folder, many=size) as (server, client), measuring(server, size):
        entries = results(await client.calls(*(call(f"tool_nubmer_{n}") for n in range(256))))
        assert {entry["error"]["code"] for entry in entries} == {"unknown_skill"}


async def page(folder, size):
    """Steps with a result of 1 MB, read as one page."""
    async with service(folder) as (server, client):
        task_id = await client.create_task()
        for _ in range(size):
            await client.step(task_id, calls=[call("large")])
        async with measuring(server, size), client.stream("GET", f"{TASKS}/{task_id}/steps?page_size={size}") as reply:
            assert sum([len(chunk) async for chunk in reply.aiter_raw()]) > size * 1_000_000


async def failures(folder, size):
    """Steps with a result of 1 MB beside a call that fails."""
    async with service(folder) as (server, client), measuring(server, size):
        for _ in range(size):
            assert results(await client.calls(call("large"), call("broken")))[1]["status"] == "failed"


async def batch(folder, size):
    """Results of 1 MB in one batch."""
    async with service(folder) as (server, client), measuring(server, size):
        assert {entry["status"] for entry in results(await client.calls(*[call("large")] * size))} == {"succeeded"}


async def retention(folder, size):
    """Old tasks that a new service deletes. Its start is in the figure."""

    async def is_empty():
        await asyncio.sleep(0.2)
        return not (await client.ok("GET", "/v1/tasks?limit=1"))["tasks"]

    async with service(folder) as (server, _):
        made = 0
        while made < size:
            made += len((await press(server.port, ONE, 0.1)).latencies)
    async with service(folder, "retention_days = 0.00001") as (server, client), measuring(server, made, True):
        await until(is_empty, 600)


async def connections(folder, size):
    """Streams that are open at once."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with service(folder) as (server, client), AsyncExitStack() as stack:
        path = f"/v1/tasks/{await client.create_task()}/events"
        async with measuring(server, size):
            for _ in range(size):
                reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
                stack.callback(writer.close)
                writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n\r\n".encode())
                assert b" 200 " in await reader.readuntil(b"\r\n\r\n")


USUAL_SIZES = {overdue: 128, misspelt: 10_000, page: 60, failures: 60, batch: 256, retention: 5_000, connections: 1_024}

if __name__ == "__main__":
    for case, usual in USUAL_SIZES.items():
        if case.__name__ in (sys.argv[1:] or [case.__name__]):
            print(f"{case.__name__}: {case.__doc__}")
            for size in usual, 10 * usual:
                with tempfile.TemporaryDirectory() as scratch:
                    asyncio.run(case(Path(scratch), size))
