"""Skills that run in the service's own process must not stall, starve or kill the others."""

import asyncio
import re
import threading
import time
from pathlib import Path

import httpx
import pytest

from skillyard import Context, skill
from tests.support.effects import Effects
from tests.support.service import COMMAND, Process, call, outcomes, results, until

SEGFAULT = """
import ctypes
from skillyard import skill

@skill(idempotent=True)
def segfault() -> None:
    ctypes.string_at(0)
"""
REFUSE = """
import weakref
from skillyard import Context, SkillError, skill

contexts = weakref.WeakSet()

@skill
async def refuse(ctx: Context, text: str) -> None:
    contexts.add(ctx)
    raise SkillError("No.", details={"calls_in_memory": len(contexts)})
"""


async def test_overdue_threads_hold_no_place_and_only_their_skill_is_refused(serve, caplog):
    ending = threading.Event()
    stuck, quick = skill(lambda: ending.wait(60), name="stuck", timeout=0.2), skill(lambda: "quick", name="quick")
    client = await serve(stuck, quick, limits={"threads": 2, "overdue_threads": 4})
    try:
        for _ in range(2):
            assert outcomes(await client.calls(call("stuck"), call("stuck"))) == [("unknown", "timeout")] * 2
        assert outcomes(await client.calls(call("stuck"), call("quick"))) == [("failed", "overloaded"), "quick"]
        assert 'skillyard_overdue_threads{skill="stuck"} 4' in (await client.get("/metrics")).text
        assert "4 calls of stuck" in caplog.text
    finally:
        ending.set()

    async def is_taken_again():
        return outcomes(await client.calls(call("stuck"))) == [True]

    await until(is_taken_again)


async def test_a_skill_that_blocks_the_loop_is_named(serve, caplog):
    @skill
    async def blocker() -> None:
        deadline = time.monotonic() + 30
        while "blocked the event loop" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.05)

    await (await serve(blocker)).calls(call("blocker"))
    assert re.search(r"skill blocker has blocked the event loop.*isolated=True", caplog.text)


async def test_a_call_that_killed_the_process_is_tried_again_apart_and_innocent_calls_finish(tmp_path):
    effects = Effects(tmp_path)
    (tmp_path / "skills/segfault.py").write_text(SEGFAULT)
    async with Process(tmp_path) as first:
        innocent = await first.client.create_task(calls=[call("again", label="innocent", hold=True)])
        await first.client.post(f"/v1/tasks/{innocent}/run")
        await until(effects.counts)
        guilty = await first.client.create_task()
        with pytest.raises(httpx.TransportError):
            await first.client.step(guilty, calls=[call("segfault")])
    effects.release()
    async with Process(tmp_path) as second:
        await second.client.until_status(innocent, "completed")
        await second.client.until_status(guilty, "idle")
        assert outcomes((await second.client.steps(innocent))[-1]) == ["innocent"]
        assert outcomes((await second.client.steps(guilty))[-1]) == [("failed", "worker_died")]
    assert "segfault.py" in first.log.read_text()
    assert f"segfault may have been running in task {guilty}" in second.log.read_text()


async def test_a_suspect_that_no_worker_can_import_runs_in_the_service(tmp_path):
    effects = Effects(tmp_path)
    with (tmp_path / "skills/effects.py").open("a") as file:
        file.write("import sys\nif 'serve' not in sys.orig_argv:\n    os._exit(1)\n")
    async with Process(tmp_path) as first:
        task_id = await first.client.create_task(calls=[call("again", label="shy", hold=True)])
        await first.client.post(f"/v1/tasks/{task_id}/run")
        await until(effects.counts)
    effects.release()
    async with Process(tmp_path) as second:
        await second.client.until_status(task_id, "completed")
        assert outcomes((await second.client.steps(task_id))[-1]) == ["shy"]


@pytest.mark.parametrize("count", [10, 100])
async def test_a_step_keeps_a_bounded_share_of_its_results_inline(serve, count):
    large, size = skill(lambda: "x" * 20_000, name="large"), skill(lambda text: len(text), name="size")
    client = await serve(large, size, limits={"inline_step_bytes": 100_000})
    calls = [call("large", f"l{number}") for number in range(count)]
    *entries, last = results(await client.calls(*calls, call("size", text={"$result": f"l{count - 1}"})))
    assert (sum("artifact_id" not in entry for entry in entries), last["result"]) == (4, 20_000)


async def test_an_output_and_a_childs_arguments_have_limits(serve):
    @skill
    async def loud(ctx: Context) -> None:
        await ctx.output("x" * 3000)
        await ctx.call("loud", {"text": "x" * 3000})

    client = await serve(loud, limits={"inline_result_bytes": 2000, "body_bytes": 2000})
    step = await client.calls(call("loud"))
    (event,) = await client.events(step["task_id"], "call.output")
    assert (list(event["data"]["output"]), outcomes(step)) == (["cut"], [("failed", "limit_exceeded")])


@pytest.mark.skipif(not Path("/proc/self/limits").exists(), reason="It reads /proc")
async def test_the_soft_limit_on_files_is_raised_and_a_low_hard_one_is_reported(tmp_path):
    limited = "sh", "-c", 'ulimit -Sn 256 && ulimit -Hn 2000 && exec "$@"', "sh", *COMMAND, "serve", "--port", "0"
    async with Process(tmp_path, command=limited) as server:
        limits = await asyncio.to_thread(Path(f"/proc/{server.process.pid}/limits").read_text)
    assert re.search(r"open files +2000 +2000", limits)
    assert "only 2000 files open" in server.log.read_text()


async def test_failed_calls_with_large_arguments_do_not_pile_up_in_memory(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/refuse.py").write_text(REFUSE)
    async with Process(tmp_path) as service:
        for _ in range(40):
            (entry,) = results(await service.client.calls(call("refuse", text="x" * 4_000_000)))
    assert entry["error"]["details"]["calls_in_memory"] < 20
