"""Data that the released code stored carries on under today's."""

import hmac
import io
import os
import subprocess
import sys
import tarfile

import pytest

from tests.support.data import ROOT
from tests.support.effects import Effects
from tests.support.postgres import shared_server
from tests.support.service import TASKS, Process, call, outcomes, results, skillyard, until

RELEASE = "bf6fba9"
SECRET = "a-secret-for-the-shop"
HOOK_SECRET = "a secret for the trigger"
FLOW = """
description: One effect, then one that needs an approval.
calls:
  - {id: first, name: once, arguments: {label: flow.1}}
  - {id: second, name: risky, after: first, arguments: {label: flow.2}}
"""
SKILLS = f'''
from skillyard import Context, skill

@skill(credentials=["shop"])
async def has_secret(ctx: Context) -> bool:
    """Compare the secret."""
    return ctx.credentials["shop"].token == "{SECRET}"

@skill(replayable=True)
async def pick(ctx: Context) -> str:
    """An effect, and then a question."""
    await ctx.call("once", {{"label": "pick"}})
    return await ctx.ask("Which?", choices=["red", "blue"])

@skill
async def count(ctx: Context) -> int:
    """Count in the task's state."""
    await ctx.state().set("n", number := (await ctx.state().get("n") or 0) + 1)
    return number
'''


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The variables with which the command runs the released code."""
    archive = subprocess.run(["git", "archive", RELEASE, "service", "skills"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this checkout lacks the commit {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    env = {"PYTHONPATH": str(folder / "service")}
    where = [sys.executable, "-c", "import skillyard; print(skillyard.__file__)"]
    assert str(folder) in subprocess.check_output(where, env=os.environ | env, text=True)
    return env


def delivery(id):
    body = f'{{"label": "hook.{id}"}}'.encode()
    signature = "sha256=" + hmac.digest(HOOK_SECRET.encode(), body, "sha256").hex()
    headers = {"x-github-event": "push", "x-github-delivery": id, "x-hub-signature-256": signature}
    return {"content": body, "headers": headers | {"content-type": "application/json"}}


async def answer(client, paused, action, values=None):
    (question,) = paused["additional_output"]["interactions"]
    return (await client.answer(paused["task_id"], question, action, values)).raise_for_status().json()


async def found(client, **query):
    return (await client.ok("GET", "/v1/calls", params=query))["calls"]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_everything_of_format_1_carries_on(released, tmp_path, store):
    effects = Effects(tmp_path)
    (tmp_path / "skills/two.flow.yaml").write_text(FLOW)
    (tmp_path / "skills/more.py").write_text(SKILLS)
    today = {"SKILLYARD_DATABASE": shared_server().new_database() if store == "postgres" else ""}
    then = today | released
    key = {"x-api-key": skillyard(tmp_path, "keys", "create", "office", env=then).stdout.strip()}
    assert skillyard(tmp_path, "credentials", "set", "shop", env=then, input=SECRET).returncode == 0
    keyed = {"calls": [call("once", label="keyed")]}, {"idempotency-key": "only-once"}

    async with Process(tmp_path, env=then) as server:
        client = server.client
        client.headers.update(key)
        done = await client.ok("POST", "/v1/calls", keyed[0], headers=keyed[1])
        approval = await client.calls(call("risky", "a", label="approved"), call("once", after=["a"], label="after"))
        flow, question = await client.calls(call("two")), await client.calls(call("pick"))
        await client.calls(call("remember", fact="Alice is vegan."), memory="alice")
        await client.calls(call("once", label=["no", "text"]))
        idle = await client.create_task("Count the pallets")
        await client.step(idle, calls=[call("count")])
        upload = await client.ok("POST", f"{TASKS}/{idle}/artifacts", files={"file": ("a.txt", b"kept")})
        trigger = {"scheme": "github", "skill": "once", "secret": HOOK_SECRET}
        trigger["arguments"] = {"label": {"$payload": "/label"}}
        hook = f"/v1/hooks/{(await client.ok('POST', '/v1/triggers', trigger))['trigger_id']}"
        await client.until_status((await client.ok("POST", hook, **delivery("1")))["task_id"], "completed")
        half_done = await client.create_task(calls=[call("once", label="cut", hold=True), call("both", label="both")])
        await client.ok("POST", f"/v1/tasks/{half_done}/run")
        await until(lambda: {"cut", "both.2"} <= set(effects.counts()))
        await until(lambda: has_started(client, half_done, 4))
        events = await client.events(done["task_id"])
    effects.release()

    async with Process(tmp_path, env=today) as server:
        client = server.client
        assert (await client.get("/v1/tasks")).status_code == 401
        client.headers.update(key)
        assert (await client.task(approval["task_id"]))["call_counts"]["waiting"] >= 1
        (entry,) = await found(client, q="keyed")
        assert entry.items() >= results(done)[0].items()
        assert [entry["arguments"] for entry in await found(client, code="invalid_arguments")] == [
            {"label": ["no", "text"]}
        ]
        assert [task["task_id"] for task in (await client.ok("GET", "/v1/tasks?q=pallets"))["tasks"]] == [idle]

        assert results(await client.ok("POST", "/v1/calls", keyed[0], headers=keyed[1])) == results(done)
        assert await client.events(done["task_id"]) == events
        assert outcomes(await answer(client, approval, "approve")) == ["approved", "after"]
        assert outcomes(await answer(client, flow, "approve")) == [{"first": "flow.1", "second": "flow.2"}]
        assert outcomes(await answer(client, question, "submit", "blue")) == ["blue"]
        await client.until_status(half_done, "completed")
        assert outcomes(await client.step(half_done)) == [("unknown", "interrupted"), ["both.1", "both.2"]]
        assert outcomes(await client.calls(call("has_secret"))) == [True]
        ((fact,),) = outcomes(await client.calls(call("recall", query="Alice"), memory="alice"))
        assert fact["fact"] == "Alice is vegan."
        assert outcomes(await client.step(idle, calls=[call("count")])) == [2]
        assert (await client.get(f"{TASKS}/{idle}/artifacts/{upload['artifact_id']}")).text == "kept"
        await client.ok("POST", hook, **delivery("1"))
        await client.until_status((await client.ok("POST", hook, **delivery("2")))["task_id"], "completed")

        # A call that began in one format and ended in the other is one call.
        assert (await client.task(flow["task_id"]))["call_counts"] == {"succeeded": 3}
        assert (await client.task(idle))["call_counts"] == {"succeeded": 2}
        assert [entry["arguments"]["label"] for entry in await found(client, status="unknown")] == ["cut"]
        assert await found(client, status="waiting") == await found(client, status="running") == []

    once = "keyed approved after flow.1 flow.2 pick hook.1 hook.2 cut both.1"
    assert effects.counts() == dict.fromkeys(once.split(), 1) | {"both.2": 2}
    refusal = skillyard(tmp_path, "serve", "--port", "0", env=then)
    assert (refusal.returncode, "newer Skillyard" in refusal.stderr) == (2, True)


async def has_started(client, task_id, count):
    return len(await client.events(task_id, "call.started")) == count
