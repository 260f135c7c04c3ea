"""What waits cost: `python -m benchmarks.waits answers`, or `python -m benchmarks.waits sleepers [TASKS]`.

With TEST_STORE=postgres it runs on PostgreSQL. It reads /proc, so it needs Linux.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.pressure import press
from benchmarks.servers import Exchange, Running
from tests.support.service import Process, call, results

SKILLS = """
import time
from skillyard import Context, skill

@skill(approval=True)
async def risky() -> None: ...

@skill
async def plain() -> None: ...

@skill
async def chatty(ctx: Context, times: int) -> None:
    for _ in range(times):
        ctx.progress("Still at it.")

@skill(idempotent=True)
async def nap(ctx: Context, seconds: float, until: float = 0) -> float:
    await ctx.sleep(seconds or until - time.time())
    return time.time() - until
"""


async def cpu_to_answer(server, step):
    before = server.running.cpu_seconds()
    for asked in step["additional_output"]["interactions"]:
        (await server.client.answer(step["task_id"], asked, "approve")).raise_for_status()
    return server.running.cpu_seconds() - before


async def median_answer(client, task_id, beside=()):
    times = []
    for _ in range(9):
        step = await client.step(task_id, calls=[call("risky"), *beside])
        began = time.perf_counter()
        (await client.answer(task_id, step["additional_output"]["interactions"][0], "approve")).raise_for_status()
        times.append(time.perf_counter() - began)
    return median(times)


async def answers(server):
    client = server.client
    for size in 64, 128, 256:
        seconds = await cpu_to_answer(server, await client.calls(*[call("risky")] * size))
        print(f"{size} approvals of one batch: {seconds:.2f} s of CPU")
    long_task = await client.create_task()
    for _ in range(10_000):
        await client.step(long_task, calls=[call("plain")])
    fresh = await median_answer(client, await client.create_task())
    print(f"One answer in a new task: {fresh * 1000:.1f} ms")
    print(f"After 10,000 steps: {await median_answer(client, long_task) / fresh:.1f} times that")
    beside_progress = await median_answer(client, await client.create_task(), [call("chatty", times=30_000)])
    print(f"After 30,000 progress events: {beside_progress / fresh:.1f} times that")


async def sleepers(server, tasks="100000"):
    client, running = server.client, server.running
    asleep = Exchange(
        "/v1/calls",
        lambda n: {"calls": [{"id": str(n), "name": "nap", "arguments": {"seconds": 86_400}}]},
        lambda step: [int(wait["call_id"]) for wait in step["additional_output"]["waits"]],
    )
    made = len((await press(running.port, asleep, 2)).latencies)
    print(f"{made} sleeping tasks: {running.mebibytes():.0f} MiB")
    while made < int(tasks):
        made += len((await press(running.port, asleep, 2)).latencies)
    print(f"{made} sleeping tasks: {running.mebibytes():.0f} MiB")
    steps = [await client.calls(call("nap", seconds=0, until=time.time() + 3 + n / 10)) for n in range(30)]
    await asyncio.sleep(7)
    late = [results((await client.steps(step["task_id"]))[-1])[0]["result"] for step in steps]
    print(f"30 more woke {median(late) * 1000:.0f} ms late at the median, and {max(late) * 1000:.0f} ms at most")


async def main(name, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "skills").mkdir()
        Path(folder, "skills/waits.py").write_text(SKILLS)
        async with Process(folder, env={"SKILLYARD_LIMITS_HOLD_SECONDS": "0"}) as server:
            server.running = Running(server.process, int(server.url.rpartition(":")[2]), 0)
            await {"answers": answers, "sleepers": sleepers}[name](server, *arguments)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
