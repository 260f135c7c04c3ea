"""A worker that spins, crashes or leaks takes only its own call with it."""

import asyncio
import os
import signal

from tests.support.processes import is_alive
from tests.support.service import Process, call, outcomes, results, until

SPINS = """
    import re, subprocess

    def spin():
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
        effect(f"{os.getpid()} {helper.pid}")
        sum(range(10**15))  # It never lets go of the interpreter's lock.

    endless = skill(spin, name="endless", isolated=True)
    brief = skill(spin, name="brief", isolated=True, timeout=1)
"""


async def all_ended(folder):
    assert len(folder.effects()) == 2
    await until(lambda: not any(map(is_alive, folder.effects())))


async def test_a_timeout_ends_the_process_and_what_it_started(serve_source, folder):
    service = await serve_source(SPINS)
    assert outcomes(await service.calls(call("brief"))) == [("unknown", "timeout")]
    await all_ended(folder)


async def test_a_cancel_ends_the_running_call_and_the_queued_one_never_started(serve_source, folder):
    service = await serve_source(SPINS, isolation={"processes": 1})
    task = await service.create_task()
    step = asyncio.create_task(service.step(task, calls=[call("endless"), call("endless")]))
    await until(folder.effects)
    await service.ok("POST", f"/v1/tasks/{task}/cancel")
    assert outcomes(await step) == [("unknown", "cancelled"), ("cancelled", "cancelled")]
    await all_ended(folder)


async def test_workers_end_when_the_service_is_killed(folder, tmp_path):
    folder.write(SPINS)
    async with Process(tmp_path) as service:
        step = asyncio.create_task(service.client.calls(call("endless")))
        await until(folder.effects)
        service.process.kill()
        await asyncio.gather(step, return_exceptions=True)
        await all_ended(folder)


async def test_a_death_is_a_crash_for_its_call_alone(serve_source, folder, caplog):
    service = await serve_source("""
        def crash(label: str, times: int):
            effect(label)
            if count(label) <= times:
                ctypes.string_at(0)
            return count(label)

        once = skill(crash, name="once", isolated=True)
        again = skill(crash, name="again", isolated=True, idempotent=True, limit=Limit("l", concurrent=1))

        @skill(isolated=True, replayable=True)
        async def parent(ctx: Context):
            child = await ctx.call("once", {"label": "child", "times": 0})
            return [child, crash("parent", 1)]
    """)
    step = await service.calls(
        call("once", label="a", times=1),
        call("once", label="innocent", times=0),
        call("again", label="b", times=1),
        call("again", label="c", times=99),
        call("parent"),
    )
    assert outcomes(step) == [("unknown", "worker_died"), 1, 2, ("failed", "worker_died"), [1, 2]]
    assert [folder.effects().count(label) for label in ("a", "c", "child")] == [1, 4, 1]
    assert "SIGSEGV" in results(step)[0]["error"]["message"]
    assert "The worker of once was ended by SIGSEGV" in caplog.text and "in crash" in caplog.text


async def test_only_the_skill_that_keeps_killing_its_workers_waits_for_a_new_one(serve_source, folder, monkeypatch):
    monkeypatch.setattr("skillyard.workers.pool.FIRST_PAUSE_SECONDS", 1000)
    service = await serve_source("""
        crash = skill(lambda: effect("crash") or os._exit(1), name="crash", isolated=True)
        fine = skill(lambda: "fine", name="fine", isolated=True)
    """)
    assert outcomes(await service.calls(call("crash"))) == [("unknown", "worker_died")]
    task = await service.create_task()
    step = asyncio.create_task(service.step(task, calls=[call("crash")]))
    await until(lambda: service.events(task, "call.started"))
    assert outcomes(await service.calls(call("fine"))) == ["fine"]
    await service.ok("POST", f"/v1/tasks/{task}/cancel")
    assert (outcomes(await step), folder.effects()) == ([("cancelled", "cancelled")], ["crash"])


async def test_a_death_is_noticed_though_a_forked_process_lives(serve_source):
    service = await serve_source("""
        @skill(isolated=True, timeout=20)
        def forks():
            if not os.fork():
                time.sleep(100)
            os._exit(0)
    """)
    assert outcomes(await service.calls(call("forks"))) == [("unknown", "worker_died")]


async def test_memory_is_bounded_and_a_slow_leak_kills_no_call(serve_source):
    source = """
        kept = []

        @skill(isolated=True)
        def leak(megabytes: int):
            kept.extend(bytearray(2**20) for _ in range(megabytes))
            return os.getpid()
    """
    service = await serve_source(source, isolation={"memory_bytes": 256 * 2**20})
    (entry,) = results(await service.calls(call("leak", megabytes=1000)))
    assert (entry["error"]["code"], "out of memory" in entry["error"]["message"]) == ("worker_died", True)
    workers = outcomes(await service.calls(*[call("leak", megabytes=30)] * 10, mode="sequential"))
    assert all(isinstance(pid, int) for pid in workers) and 1 < len(set(workers)) < 5


async def test_a_worker_that_died_while_idle_costs_no_call(serve_source):
    service = await serve_source("@skill(isolated=True)\ndef where(): return os.getpid()")
    (first,) = outcomes(await service.calls(call("where")))
    os.kill(first, signal.SIGSTOP)
    step = asyncio.create_task(service.calls(call("where")))
    await asyncio.wait([step], timeout=0.2)
    os.kill(first, signal.SIGKILL)
    (second,) = outcomes(await step)
    assert isinstance(second, int) and second != first
