import asyncio
from itertools import count

import httpx
import pytest

from skillyard import hook, skill
from skillyard.testing import ScriptedModel
from tests.support.effects import Effects
from tests.support.service import TASKS, Process, call, outcomes, results, serving, until


@pytest.fixture
def effects(tmp_path):
    return Effects(tmp_path)


async def stored_events(client, task_id, type, at_least):
    return len(await client.events(task_id, type)) >= at_least


async def test_a_restart_finishes_an_interrupted_step_and_repeats_only_what_is_safe(tmp_path, effects):
    calls = [
        call("once", "done", label="done"),
        call("once", "cut", label="cut", hold=True),
        call("again", "safe", label="safe", hold=True),
        call("once", after=["safe"], label={"$result": "done"}),
        call("once", after=["cut"], label="never"),
        call("both", label="tree"),
        call("wrap", "wrap", label="wrapped"),
    ]
    body, key = {"additional_input": {"calls": calls}}, {"Idempotency-Key": "k"}
    async with Process(tmp_path) as first:
        task_id = await first.client.create_task()
        step = asyncio.create_task(first.client.post(f"{TASKS}/{task_id}/steps", json=body, headers=key))
        await until(lambda: len(effects.counts()) == 6)
        await until(lambda: stored_events(first.client, task_id, "call.started", 8))
        await until(lambda: stored_events(first.client, task_id, "call.finished", 2))
        first.kill()
        with pytest.raises(httpx.TransportError):
            await step
    effects.release()
    async with Process(tmp_path) as second:
        joined = await second.client.ok("POST", f"{TASKS}/{task_id}/steps", body, headers=key)
        events = await second.client.events(task_id)
        assert await second.client.steps(task_id) == [joined]
    unknown = ("unknown", "interrupted")
    assert outcomes(joined) == [
        "done",
        unknown,
        "safe",
        "done",
        ("skipped", "dependency_failed"),
        ["tree.1", "tree.2"],
        unknown,
    ]
    assert results(joined)[1]["error"]["retryable"] is False
    assert effects.counts() == {"done": 2, "cut": 1, "safe": 2, "tree.1": 1, "tree.2": 2, "wrapped": 1}
    assert [event["id"] for event in events] == list(range(1, len(events) + 1))
    finished = [event["data"]["id"] for event in events if event["type"] == "call.finished"]
    assert (len(finished), len(set(finished)), "wrap/1" in finished) == (10, 10, True)


async def test_a_kill_under_load_loses_no_acknowledged_step_and_runs_nothing_twice(tmp_path, effects):
    acknowledged, labels = [], count()

    async def load(client):
        while True:
            calls = [call("once", label=f"n{next(labels)}", seconds=seconds) for seconds in (0, 0.01)]
            acknowledged.append(await client.calls(*calls))

    for goal in 100, 200:
        async with Process(tmp_path) as server:
            clients = asyncio.gather(*(load(server.client) for _ in range(16)), return_exceptions=True)
            await until(lambda goal=goal: len(acknowledged) >= goal)
            server.kill()
            assert all(isinstance(ending, httpx.TransportError) for ending in await clients)
    async with Process(tmp_path) as server:
        client = server.client

        async def nothing_runs():
            return not (await client.ok("GET", "/v1/tasks?status=running"))["tasks"]

        await until(nothing_runs)
        tasks = (await client.ok("GET", "/v1/tasks?limit=10000"))["tasks"]
        stored = {task["task_id"]: await client.steps(task["task_id"]) for task in tasks}
    assert all(stored[step["task_id"]] == [step] for step in acknowledged)
    assert set(effects.counts().values()) == {1}
    recorded = {
        asked["arguments"]["label"]: entry["status"]
        for task in tasks
        for asked, entry in zip(task["additional_input"]["calls"], results(stored[task["task_id"]][0]), strict=True)
    }
    assert {label for label, status in recorded.items() if status == "succeeded"} <= effects.counts().keys()
    assert effects.counts().keys() <= recorded.keys()


async def test_questions_outlive_a_kill(tmp_path, effects):
    calls = [call("risky", label="yes"), call("risky", label="no"), *(call("once", label=label) for label in "abc")]
    async with Process(tmp_path) as first:
        paused = await first.client.calls(*calls)
    async with Process(tmp_path) as second:
        yes, no = (await second.client.task(paused["task_id"]))["interactions"]
        await second.client.answer(paused["task_id"], yes, "approve")
        resumed = (await second.client.answer(paused["task_id"], no, "deny")).json()
    assert (outcomes(resumed), resumed["is_last"]) == (["yes", ("failed", "denied"), "a", "b", "c"], True)
    assert effects.counts() == {"yes": 1, "a": 1, "b": 1, "c": 1}


async def test_a_shutdown_waits_for_steps_within_a_bound_and_leaves_the_rest_for_the_next_start(tmp_path, effects):
    async with Process(tmp_path, env={"SKILLYARD_LIMITS_DRAIN_SECONDS": "1.5"}) as first:
        quick = asyncio.create_task(first.client.calls(call("once", label="quick", seconds=0.5)))
        calls = [call("again", "held", label="held", hold=True), call("once", after=["held"], label="later")]
        slow = asyncio.create_task(first.client.post("/v1/calls", json={"calls": calls}))
        await until(lambda: len(effects.counts()) == 2)
        assert await first.stop() == 0
        assert outcomes(await quick) == ["quick"]
        refusal = (await slow).json()
        assert (refusal["code"], refusal["retryable"]) == ("unavailable", False)
    effects.release()
    async with Process(tmp_path) as second:
        await second.client.until_status(refusal["details"]["task_id"], "completed")
    assert effects.counts() == {"quick": 1, "held": 2, "later": 1}


async def test_a_run_carries_on_after_a_restart(tmp_path):
    @skill
    async def hang():
        began.set()
        await asyncio.Event().wait()

    began = asyncio.Event()
    async with serving(tmp_path, hang, model=ScriptedModel({"name": "hang"})) as client:
        await client.post(f"/v1/tasks/{(task_id := await client.create_task('Go.'))}/run")
        await until(began.is_set)
    async with serving(tmp_path, hang, model=(model := ScriptedModel("I cannot tell whether it worked."))) as client:
        await client.until_status(task_id, "completed")
        assert outcomes((await client.steps(task_id))[0]) == [("unknown", "interrupted")]
    assert "may or may not" in model.prompts[0].messages[-1].text


async def test_a_shutdown_fires_no_end_hook_for_a_call_that_it_leaves_for_later(tmp_path):
    seen, began, go = [], asyncio.Event(), asyncio.Event()

    @skill(idempotent=True)
    async def slow():
        began.set()
        await go.wait()

    @skill
    async def pay():
        pass

    hooks = [hook(m, "pay")(lambda info, m=m: seen.append(m)) for m in ("success", "cancel")]
    async with serving(tmp_path / "data", slow, pay, *hooks) as client:
        task_id = await client.create_task(calls=[call("slow", "s"), call("pay", after=["s"])])
        await client.post(f"/v1/tasks/{task_id}/run")
        await began.wait()
    go.set()
    async with serving(tmp_path / "data", slow, pay, *hooks) as client:
        await client.until_status(task_id, "completed")
    assert seen == ["success"]


async def test_a_run_whose_stored_batch_has_become_invalid_ends_with_the_reason(tmp_path):
    async with serving(tmp_path) as client:
        task_id = await client.create_task(calls=[call("a"), call("b")])
    async with serving(tmp_path, limits={"batch_calls": 1}) as client:
        await client.post(f"/v1/tasks/{task_id}/run")
        await client.until_status(task_id, "failed")
        assert "limit is 1" in (await client.step(task_id))["output"]


async def test_a_step_that_is_broken_off_again_and_again_is_given_up(tmp_path):
    entered = []

    @skill(idempotent=True)
    async def poison():
        entered.append(1)
        await asyncio.Event().wait()

    for times in range(1, 5):
        async with serving(tmp_path, poison) as client:
            if times == 1:
                await client.post(f"/v1/tasks/{(task_id := await client.create_task(calls=[call('poison')]))}/run")
            await until(lambda times=times: len(entered) == times)
    async with serving(tmp_path, poison) as client:
        await client.until_status(task_id, "completed")
        assert (outcomes(await client.step(task_id)), len(entered)) == ([("failed", "interrupted")], 4)


HANDS_OFF = """
import asyncio, os, time
from skillyard import skill

def pay():
    while not os.path.exists("release"):
        time.sleep(0.01)
    open("paid", "w").close()

async def charge() -> bool:
    await asyncio.gather(asyncio.to_thread(pay))
    return True

plain = skill(charge, name="plain", timeout=0.5)
checked = skill(charge, name="checked", timeout=0.5, reconcile="find")
find = skill(lambda arguments, idempotency_key: os.path.exists("paid"), name="find")
"""


async def test_a_call_is_not_settled_while_work_that_it_gave_to_a_thread_goes_on(tmp_path, effects):
    (tmp_path / "skills/hands_off.py").write_text(HANDS_OFF)
    async with Process(tmp_path) as server:
        client, task_id = server.client, await server.client.create_task()
        checked = asyncio.create_task(client.step(task_id, calls=[call("checked")]))
        await until(lambda: stored_events(client, task_id, "call.settling", 1))
        step = await client.calls(call("plain", "c"))
        assert outcomes(step) == [("unknown", "timeout")]
        reply = await client.post(f"/v1/tasks/{step['task_id']}/resolve", json={"call_id": "c", "status": "failed"})
        assert (reply.status_code, "still running" in reply.json()["message"]) == (409, True)
        effects.release()
        assert outcomes(await checked) == [True]
