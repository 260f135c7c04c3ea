import asyncio
import time
from collections import Counter

import httpx
import pytest

from skillyard import Context, Limit, Provider, SkillError, skill
from skillyard.testing import Harness, ScriptedModel
from tests.support.effects import Effects
from tests.support.service import TASKS, Process, call, outcomes, results, serving, until

ASYNC = {"Prefer": "respond-async"}
PICK = {
    "name": "pick",
    "description": "Let the user pick a colour.",
    "parameters": {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]},
}


@pytest.fixture
def done():
    return []


@pytest.fixture
def act(done):
    @skill
    async def act(label: str) -> str:
        """Have an effect."""
        done.append(label)
        return label

    return act


@pytest.fixture
def gate():
    return asyncio.Event()


@pytest.fixture
def slow(gate):
    @skill
    async def slow() -> str:
        """Run until the test lets it end."""
        await gate.wait()
        return "slow"

    return slow


@skill(replayable=True, timeout=5)
async def nap(ctx: Context, seconds: float) -> str:
    """Act, sleep, and act again."""
    await ctx.call("act", {"label": "before"})
    await ctx.sleep(seconds)
    return await ctx.call("act", {"label": "after"})


@skill(replayable=True)
async def render(ctx: Context, expires_in: float = 60, wait_first: bool = False) -> object:
    """Hand out a callback and wait for it."""
    callback = await ctx.callback(expires_in=expires_in)
    await ctx.call("act", {"label": callback.url})
    if wait_first:
        await ctx.call("slow")
    return await callback.result()


@skill(approval=True)
async def risky() -> str:
    """Needs a person."""
    return "ran"


def waits(step):
    return [(wait["call_id"], wait["kind"]) for wait in step["additional_output"]["waits"]]


def question(step):
    return step["additional_output"]["interactions"][0]


def answer_path(task_id, asked):
    return f"/v1/tasks/{task_id}/interactions/{asked['interaction_id']}"


async def last_step(client, task_id, status="completed"):
    await client.until_status(task_id, status)
    return (await client.steps(task_id))[-1]


async def test_a_short_sleep_keeps_the_step_open(serve, act, done):
    client = await serve(nap, act)
    began = time.monotonic()
    step = await client.calls(call("nap", seconds=0.2))
    assert time.monotonic() - began >= 0.2
    assert (outcomes(step), step["is_last"], done) == (["after"], True, ["before", "after"])
    assert len(await client.steps(step["task_id"])) == 1


async def test_a_sleep_counts_against_no_timeout(serve):
    @skill(idempotent=True, timeout=1)
    async def inner(ctx: Context) -> str:
        await ctx.sleep(1.2)
        return "rested"

    @skill(replayable=True, timeout=1)
    async def outer(ctx: Context) -> str:
        return await ctx.call("inner")

    assert outcomes(await (await serve(inner, outer)).calls(call("outer"))) == ["rested"]


async def test_a_queue_counts_against_no_timeout_of_the_call_above_it():
    @skill(limit=Limit("work", concurrent=2))
    async def work(number: int) -> None:
        """The first takes longer, so that one is running at every moment."""
        await asyncio.sleep(0.2 if number else 0.3)

    @skill(replayable=True, timeout=1)
    async def many(ctx: Context) -> int:
        return len(await ctx.batch([{"name": "work", "arguments": {"number": number}} for number in range(14)]))

    assert await Provider([many, work]).execute("many") == 14


async def test_a_long_sleep_ends_the_step_and_the_service_resumes_it(serve, act, done):
    client = await serve(nap, act, limits={"hold_seconds": 0.1})
    step = await client.calls(call("nap", "n", seconds=2), call("act", label={"$result": "n"}))
    assert (outcomes(step), waits(step), step["is_last"]) == ([("waiting", None)] * 2, [("n", "timer")], False)
    task = await client.task(step["task_id"])
    assert (task["status"], task["waits"]) == ("waiting", step["additional_output"]["waits"])
    assert set(task["waits"][0]) == {"call_id", "kind", "until"}
    resumed = await last_step(client, step["task_id"])
    assert (resumed["name"], outcomes(resumed), done) == ("resume", ["after"] * 2, ["before", "after", "after"])


async def test_the_hold_is_a_total_for_the_step(serve):
    @skill(idempotent=True)
    async def poll(ctx: Context) -> int:
        for _ in range(4):
            await ctx.sleep(0.3)
        return 4

    client = await serve(poll, limits={"hold_seconds": 0.5})
    step = await client.calls(call("poll"))
    assert outcomes(step) == [("waiting", None)]
    assert outcomes(await last_step(client, step["task_id"])) == [4]


async def test_a_sleep_that_ends_while_others_run_releases_its_call_and_dependants(serve, act, slow, gate, done):
    @skill(replayable=True)
    async def both(ctx: Context) -> list[str]:
        return await asyncio.gather(ctx.call("slow"), ctx.call("nap", {"seconds": 0.05}))

    client = await serve(nap, act, slow, both, limits={"hold_seconds": 0})
    calls = call("slow"), call("nap", "n", seconds=0.05), call("act", after=["n"], label="next"), call("both")
    running = asyncio.create_task(client.calls(*calls))
    await until(lambda: Counter(done) == {"before": 2, "after": 2, "next": 1})
    gate.set()
    assert outcomes(await running) == ["slow", "after", "next", ["slow", "after"]]


@pytest.mark.parametrize("wait", [lambda ctx: ctx.sleep(0.01), lambda ctx: ctx.callback()])
async def test_a_skill_that_cannot_be_entered_again_cannot_wait(serve, wait):
    @skill
    async def plain(ctx: Context) -> None:
        await wait(ctx)

    assert outcomes(await (await serve(plain)).calls(call("plain"))) == [("failed", "wait_refused")]


async def test_text_for_a_sleeping_task_is_steering_and_a_cancel_ends_the_sleep(serve, act):
    client = await serve(nap, act)
    step = await client.calls(call("nap", seconds=3600))
    task_id = step["task_id"]
    assert await client.step(task_id, "Hurry up.") == step
    assert [event["data"] for event in await client.events(task_id, "task.steered")] == [{"input": "Hurry up."}]
    task = await client.ok("POST", f"/v1/tasks/{task_id}/cancel")
    assert (task["status"], task["waits"]) == ("cancelled", [])
    assert outcomes((await client.steps(task_id))[-1]) == [("cancelled", "cancelled")]


async def test_a_callback_takes_its_first_body_with_no_key(serve, act, done):
    client = await serve(render, act, api_key="secret-admin-key")
    client.headers["X-API-Key"] = "secret-admin-key"
    step = await client.calls(call("render", "r"))
    assert waits(step) == [("r", "callback")]
    (url,) = done
    assert url.startswith(f"{client.url}/v1/callbacks/")
    async with httpx.AsyncClient(trust_env=False) as farm:
        assert (await farm.post(url[:-1] + "!", json={})).status_code == 404
        bodies = {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2}
        assert [(await farm.post(url, json=body)).status_code for body in bodies] == [202, 202, 409]
    assert outcomes(await last_step(client, step["task_id"])) == [{"a": 1, "b": 2}]
    assert done == [url]


async def test_a_callback_may_be_posted_to_before_the_call_waits(serve, act, slow, gate, done):
    client = await serve(render, act, slow)
    running = asyncio.create_task(client.calls(call("render", wait_first=True)))
    (url,) = await until(lambda: done)
    assert (await client.post(url, json=[1])).status_code == 202
    gate.set()
    assert outcomes(await running) == [[1]]


async def test_a_callback_expires(serve, act, done):
    client = await serve(render, act)
    step = await client.calls(call("render", expires_in=0.3))
    assert outcomes(await last_step(client, step["task_id"])) == [("failed", "expired")]
    assert (await client.post(done[0], json={})).status_code == 409


async def test_an_async_answer_releases_its_call_inside_the_running_step(serve, slow, gate):
    client = await serve(risky, slow, api_key="secret-admin-key")
    client.headers["X-API-Key"] = "secret-admin-key"
    task_id = await client.create_task()
    running = asyncio.create_task(client.step(task_id, calls=[call("risky"), call("slow")]))
    (asked,) = await until(lambda: client.events(task_id, "interaction.requested"))
    path = answer_path(task_id, asked["data"])
    reply = await client.post(path, json={"action": "approve", "reason": "Checked."}, headers=ASYNC)
    assert (reply.status_code, reply.json()["interactions"]) == (202, [])

    async def has_run():
        return any(event["data"]["result"] == "ran" for event in await client.events(task_id, "call.finished"))

    await until(has_run)
    gate.set()
    assert outcomes(await running) == ["ran", "slow"]
    (answer,) = [event["data"] for event in await client.events(task_id, "interaction.submitted")]
    assert (answer["reason"], answer["answered_by"]) == ("Checked.", "SKILLYARD_API_KEY")
    late = await client.post(path, json={"action": "deny"})
    assert (late.status_code, late.json()["details"]["answer"]) == (409, answer)


async def test_a_denial_gives_its_reason_to_the_model(serve):
    client = await serve(risky)
    step = await client.calls(call("risky"))
    resumed = await client.ok(
        "POST", answer_path(step["task_id"], question(step)), {"action": "deny", "reason": "Too much."}
    )
    assert "Too much." in results(resumed)[0]["error"]["message"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"choices": ["approve", "no"]}, "approve"), ({"schema": {"type": "string"}}, "approve"), ({}, ("waiting", None))],
)
async def test_the_tasks_own_input_may_answer_a_question_but_approves_nothing(serve, options, expected):
    @skill(idempotent=True)
    async def asks(ctx: Context) -> object:
        return await ctx.ask("Well?", **options)

    client = await serve(asks, limits={"continue_seconds": 0.05})
    task_id = await client.create_task("approve")
    await client.step(task_id, calls=[call("asks")])
    assert outcomes(await client.step(task_id, "approve")) == [expected]


async def test_a_client_skill_is_validated_and_waits_for_its_result(serve, act):
    client = await serve(act)
    calls = call("pick", "p", count="2"), call("act", label={"$result": "p", "pointer": "/0"}), call("pick")
    step = await client.calls(*calls, client_skills=[PICK])
    asked, task_id = question(step), step["task_id"]
    assert outcomes(step) == [("waiting", None), ("waiting", None), ("failed", "invalid_arguments")]
    assert (asked["kind"], asked["name"], asked["arguments"]) == ("client", "pick", {"count": 2})
    assert asked["idempotency_key"]
    assert (await client.post(f"{TASKS}/{task_id}/steps", json={"input": "red"})).status_code == 409
    assert (await client.answer(task_id, asked, "approve")).status_code == 422
    resumed = (await client.answer(task_id, asked, "submit", ["red", "blue"])).json()
    assert outcomes(resumed)[:2] == [["red", "blue"], "red"]
    assert outcomes(await client.calls(call("pick", count=1))) == [("failed", "unknown_skill")]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [("deny", ("failed", "denied")), ("cancel", ("unknown", "cancelled")), ("expire", ("unknown", "expired"))],
)
async def test_a_client_skill_with_no_result(serve, ending, expected):
    client = await serve(limits={"interaction_seconds": 0.5 if ending == "expire" else 60})
    step = await client.calls(call("pick", count=1), client_skills=[PICK])
    task_id = step["task_id"]
    if ending == "deny":
        await client.answer(task_id, question(step), "deny")
    if ending == "cancel":
        await client.post(f"/v1/tasks/{task_id}/cancel")
    await client.until_status(task_id, "completed", "cancelled")
    assert outcomes((await client.steps(task_id))[-1]) == [expected]


async def test_only_a_caller_or_a_model_reaches_a_client_skill(serve, act):
    @skill(replayable=True)
    async def sly(ctx: Context) -> object:
        return await ctx.call("pick", {"count": 1})

    model = ScriptedModel([{"name": "pick", "arguments": {"count": 1}}], "Red it is.")
    client = await serve(act, sly, model=model)
    assert outcomes(await client.calls(call("sly"), client_skills=[PICK])) == [("failed", "unknown_skill")]
    task_id = await client.create_task("Pick one.", client_skills=[PICK])
    assert question(await client.step(task_id))["kind"] == "client"


@pytest.mark.parametrize(
    ("declared", "status"),
    [
        ([PICK | {"name": "act"}], 422),
        ([PICK, PICK], 422),
        ([PICK | {"parameters": {"type": "nonsense"}}], 422),
        ("kept as given", 200),
        ([1, 2], 200),
    ],
)
async def test_client_skills_act_only_in_their_shape(serve, act, declared, status):
    reply = await (await serve(act)).post(TASKS, json={"additional_input": {"client_skills": declared}})
    assert reply.status_code == status


async def test_a_provider_sleeps_and_a_harness_lets_no_time_pass(act, done):
    assert await Provider([nap, act]).execute("nap", {"seconds": 0.01}) == "after"
    with pytest.raises(SkillError, match="cannot wait"):
        await Provider([render, act]).execute("render")
    assert await Harness([act]).run(nap, {"seconds": 86_400}) == "after"
    assert await Harness([act], answers=[{"frames": 3}]).run(render) == {"frames": 3}
    assert done[:4] == ["before", "after"] * 2


async def test_a_shutdown_does_not_sit_out_a_held_step(tmp_path, act, done):
    async with serving(tmp_path, nap, act, limits={"drain_seconds": 60}) as client:
        task_id = await client.create_task(calls=[call("nap", seconds=2)])
        await client.post(f"/v1/tasks/{task_id}/run")
        await until(lambda: client.events(task_id, "wait.started"))
    async with serving(tmp_path, nap, act) as client:
        await client.until_status(task_id, "completed")
        assert [outcomes(step) for step in await client.steps(task_id)] == [[("waiting", None)], ["after"]]
    assert done == ["before", "after"]


JOB = '''
from skillyard import Context, skill

@skill(replayable=True)
async def job(ctx: Context) -> list:
    """Sleep, wait for a callback, and then for an approval."""
    await ctx.call("once", {"label": "first"})
    await ctx.sleep(1)
    callback = await ctx.callback()
    await ctx.call("once", {"label": callback.url})
    posted = await callback.result()
    return [posted, await ctx.call("risky", {"label": "last"})]
'''


async def test_a_job_survives_a_kill_at_each_of_its_waits(tmp_path):
    effects = Effects(tmp_path)
    (tmp_path / "skills/job.py").write_text(JOB)

    async def waiting_for(client, kind):
        task = await client.task(task_id)
        return task if kind in [wait["kind"] for wait in task["waits"] + task["interactions"]] else None

    async with Process(tmp_path) as server:
        task_id = await server.client.create_task(calls=[call("job")])
        await server.client.post(f"/v1/tasks/{task_id}/run")
        await until(lambda: server.client.events(task_id, "wait.started"))
    async with Process(tmp_path) as server:
        await until(lambda: waiting_for(server.client, "callback"))
    (url,) = [label for label in effects.counts() if label.startswith("http")]
    async with Process(tmp_path) as server:
        assert (await server.client.post(httpx.URL(url).path, json="frames")).status_code == 202
        (asked,) = (await until(lambda: waiting_for(server.client, "confirmation")))["interactions"]
    async with Process(tmp_path) as server:
        resumed = (await server.client.answer(task_id, asked, "approve")).json()
    assert (outcomes(resumed), resumed["is_last"]) == ([["frames", "last"]], True)
    assert effects.counts() == {"first": 1, url: 1, "last": 1}
