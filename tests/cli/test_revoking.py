import asyncio

from skillyard import skill
from skillyard.core.permissions import Caller
from tests.support.service import call, serving, skillyard, until
from tests.support.stores import make_keys


@skill
async def hold() -> None:
    """Never end."""
    await asyncio.Event().wait()


@skill(approval=True)
async def risky() -> None:
    """Wait for a person."""


async def begin_work(client):
    """A trigger and a schedule; then the schedule's task, a run and a call that waits."""
    hook = await client.ok("POST", "/v1/triggers", {"scheme": "standard", "skill": "hold"})
    schedule = await client.ok("POST", "/v1/triggers", {"scheme": "schedule", "every": 1, "skill": "hold"})
    run = await client.create_task(calls=[call("hold")])
    await client.ok("POST", f"/v1/tasks/{run}/run")
    waiting = await client.calls(call("risky"))

    async def ticked():
        return (await client.ok("GET", f"/v1/triggers/{schedule['trigger_id']}"))["last_task_id"]

    return [hook["trigger_id"], schedule["trigger_id"]], [await until(ticked), run, waiting["task_id"]]


async def revoke(tmp_path, *arguments):
    done = await asyncio.to_thread(skillyard, tmp_path, "keys", "revoke", *arguments, "--data", "data")
    assert done.returncode == 0, done.stderr
    return done.stderr


async def test_revoking_lists_the_keys_work_and_stops_it_only_when_asked(serve, tmp_path):
    keys = await make_keys(tmp_path / "data", gone=Caller("acme"), stays=Caller("acme"))
    client = await serve(hold, risky)
    client.headers.update(keys["gone"])
    triggers, tasks = await begin_work(client)
    client.headers.update(keys["stays"])
    other_triggers, other_tasks = await begin_work(client)

    async def state():
        listed = (await client.ok("GET", "/v1/triggers"))["triggers"]
        statuses = [(await client.task(task_id))["status"] for task_id in tasks + other_tasks]
        return [trigger["trigger_id"] for trigger in listed], statuses

    going = ["running", "running", "waiting"]
    said = await revoke(tmp_path, "gone")
    assert [id for id in triggers + tasks + other_triggers + other_tasks if id in said] == triggers + tasks
    assert f"schedule {triggers[1]}" in said and "keys revoke gone --stop" in said
    assert await state() == (triggers + other_triggers, going * 2)
    assert "Nothing that it began is still going." in await revoke(tmp_path, "gone", "--stop")
    assert await state() == (other_triggers, ["cancelled"] * 3 + going)


async def test_with_no_service_running_the_next_one_carries_the_cancel_out(tmp_path):
    async with serving(tmp_path / "data", risky) as client:
        await client.calls(call("risky"))
        keys = await make_keys(tmp_path / "data", gone=Caller(), stays=Caller())
        client.headers.update(keys["gone"])
        task_id = (await client.calls(call("risky")))["task_id"]
    said = await revoke(tmp_path, "gone", "--stop")
    assert f"task {task_id} (being cancelled)" in said and "record no key: 1." in said
    async with serving(tmp_path / "data", risky) as client:
        client.headers.update(keys["stays"])
        await client.until_status(task_id, "cancelled")
