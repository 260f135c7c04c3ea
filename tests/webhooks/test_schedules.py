import asyncio
import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from skillyard import skill
from skillyard.core.errors import Unavailable
from skillyard.engine import Engine
from skillyard.testing import ScriptedModel
from skillyard.webhooks.mapping import Rule
from skillyard.webhooks.schedules import next_tick
from skillyard.webhooks.triggers import stored_triggers
from tests.support.postgres import shared_server
from tests.support.service import TASKS, Process, serving, until
from tests.support.stores import entries_of

TIME = {"at": {"$payload": "/scheduled_at"}}
SECOND = timedelta(seconds=1)


@pytest.fixture
def ticks():
    return []


@pytest.fixture
def note(ticks):
    @skill
    async def note(at: datetime) -> None:
        """Note a tick."""
        ticks.append(at)

    return note


async def schedule(client, headers=None, **fields):
    body = {"scheme": "schedule", "skill": "note", "arguments": TIME} | fields
    return await client.ok("POST", "/v1/triggers", body, headers=headers)


async def next_at(client, trigger):
    return datetime.fromisoformat((await client.ok("GET", f"/v1/triggers/{trigger['trigger_id']}"))["next_at"])


async def scheduled_times(client):
    tasks = (await client.ok("GET", f"{TASKS}?page_size=1000"))["tasks"]
    return [datetime.fromisoformat(task["additional_input"]["trigger"]["scheduled_at"]) for task in tasks]


async def ticks_pass(client, trigger, count):
    goal = await next_at(client, trigger) + count * SECOND

    async def reached():
        return await next_at(client, trigger) >= goal

    await until(reached)


@pytest.mark.parametrize("timing", [{"every": 1}, {"cron": "* * * * * *", "timezone": "Asia/Kathmandu"}])
async def test_each_tick_makes_a_task_until_the_schedule_is_deleted(serve, note, ticks, timing):
    client = await serve(note, skill(lambda: None, name="idle"))
    trigger = await schedule(client, overlap=True, **timing)
    assert (trigger["url"], trigger["secret"]) == (None, None)
    await until(lambda: len(ticks) >= 3)
    assert sorted(ticks)[:3] == [datetime.fromisoformat(trigger["next_at"]) + n * SECOND for n in range(3)]
    assert (await client.post(f"/v1/hooks/{trigger['trigger_id']}", json={})).status_code == 404
    (await client.delete(f"/v1/triggers/{trigger['trigger_id']}")).raise_for_status()
    deleted_at = datetime.now(UTC)
    await ticks_pass(client, await schedule(client, every=1, skill="idle", arguments={}), 2)
    assert max(ticks) < deleted_at


@pytest.mark.parametrize("state", ["running", "waiting"])
async def test_a_tick_is_passed_over_while_the_last_task_is_unfinished(serve, state):
    async def hold(at: str) -> None:
        await asyncio.Event().wait()

    client = await serve(skill(hold, name="note", approval=state == "waiting"))
    trigger = await schedule(client, every=1)
    await ticks_pass(client, trigger, 3)
    (first,) = await scheduled_times(client)
    (shown,) = (await client.ok("GET", "/v1/triggers"))["triggers"]
    assert (await client.task(shown["last_task_id"]))["status"] == state
    await client.ok("POST", f"/v1/tasks/{shown['last_task_id']}/cancel")
    await ticks_pass(client, trigger, 2)
    assert (await scheduled_times(client))[1] >= first + 3 * SECOND


async def test_ticks_missed_while_the_service_was_down_make_one_task(tmp_path, note, ticks):
    async with serving(tmp_path, note) as client:
        await schedule(client, every=1, overlap=True)
    async with entries_of(tmp_path) as entries:
        (stored,) = await stored_triggers(entries)
    first_missed = stored.trigger.next_at
    await until(lambda: datetime.now(UTC) > first_missed + 2 * SECOND)
    async with serving(tmp_path, note):
        await until(lambda: first_missed in ticks and max(ticks) > first_missed + 2 * SECOND)
    assert [tick for tick in ticks if first_missed <= tick <= first_missed + 2 * SECOND] == [first_missed]


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_tick_that_is_broken_off_makes_its_task_once(serve, note, ticks, monkeypatch, is_stored):
    create_task = Engine.create_task

    async def break_off(*arguments, **options):
        monkeypatch.setattr(Engine, "create_task", create_task)
        if is_stored:
            await create_task(*arguments, **options)
        raise Unavailable("The store is out.")

    monkeypatch.setattr(Engine, "create_task", break_off)
    client = await serve(note)
    first = datetime.fromisoformat((await schedule(client, every=1, overlap=True))["next_at"])
    await until(lambda: len(ticks) >= 3)
    assert sorted(ticks)[:3] == [first + n * SECOND for n in range(3)]


async def test_two_replicas_make_one_task_for_each_tick_also_when_one_is_killed(tmp_path):
    env = {"SKILLYARD_DATABASE": shared_server().new_database()}
    async with Process(tmp_path, env=env) as doomed, Process(tmp_path, env=env) as survivor:
        timing = {"every": 1, "overlap": True, "skill": "current_time", "arguments": None}
        triggers = [await schedule(replica.client, **timing) for replica in (doomed, survivor) * 3]
        await ticks_pass(survivor.client, triggers[-1], 4)
        doomed.kill()
        await ticks_pass(survivor.client, triggers[-1], 4)
        tasks = (await survivor.client.ok("GET", f"{TASKS}?page_size=1000"))["tasks"]
    causes = [task["additional_input"]["trigger"] for task in tasks]
    for trigger in triggers:
        own = [cause["scheduled_at"] for cause in causes if cause["trigger_id"] == trigger["trigger_id"]]
        assert len(own) >= 7 and own[0] == trigger["next_at"]
        assert {later - earlier for earlier, later in pairwise(map(datetime.fromisoformat, own))} == {SECOND}


async def test_a_schedule_for_the_agent_has_its_keys_tenant_and_globs(serve, note, keys):
    prompts = []
    client = await serve(note, model=ScriptedModel(*[lambda prompt: prompts.append(prompt) or "Done."] * 30))
    trigger = await schedule(client, keys["limited"], every=1, skill=None, arguments=None, input="Report.")
    await until(lambda: prompts)
    words, *_, data = prompts[0].messages[0].text.splitlines()
    assert (words, json.loads(data)["data"]) == ("Report.", {"scheduled_at": trigger["next_at"]})
    assert trigger["allow"] == ["note"]
    assert (await client.ok("GET", "/v1/triggers", headers=keys["stranger"]))["triggers"] == []
    assert (await client.delete(f"/v1/triggers/{trigger['trigger_id']}", headers=keys["stranger"])).status_code == 404


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "either"),
        ({"cron": "* * * * *", "every": 5}, "either"),
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": "@daily"}, "Wrong number of fields"),
        ({"cron": ""}, "Wrong number of fields"),
        ({"cron": "² * * * *"}, "cron"),
        ({"cron": "0 0 */20 2 1#5"}, "never comes"),
        ({"cron": "0 0 * * *", "timezone": "Paris"}, "IANA"),
        ({"cron": "0 0 * * *", "timezone": "Europe"}, "IANA"),
        ({"cron": "0 0 * * *", "timezone": ""}, "IANA"),
        ({"every": 5, "timezone": "UTC"}, "goes with"),
        ({"every": 0}, "every"),
        ({"every": 1e300}, "every"),
        ({"every": 5, "events": ["push"]}, "does not go with"),
        ({"every": 5, "scheme": "github"}, "does not go with"),
        ({"every": 5, "arguments": {"at": {"$payload": "/time"}}}, "/time"),
        ({"every": 5, "arguments": {}}, "required"),
        ({"every": 5, "arguments": TIME | {"colour": "red"}}, "colour"),
        ({"every": 5, "skill": "nte"}, "Did you mean 'note'"),
    ],
)
async def test_a_wrong_schedule_is_refused_with_its_cause(serve, note, fields, said):
    client = await serve(note)
    reply = await client.post("/v1/triggers", json={"scheme": "schedule", "skill": "note"} | fields)
    assert reply.status_code == 422 and said in reply.json()["message"]
    assert (await client.ok("GET", "/v1/triggers"))["triggers"] == []


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2030-03-30T01:30Z", "2030-03-31T01:00Z"),
        ("30 2 * * *", "2030-10-26T00:30Z", "2030-10-27T00:30Z"),
        ("30 2 * * *", "2030-10-27T00:30Z", "2030-10-28T01:30Z"),
        ("30 2 * * *", "2030-10-27T01:10Z", "2030-10-28T01:30Z"),
        ("30 * * * *", "2030-10-27T00:30Z", "2030-10-27T01:30Z"),
        ("30 * * * *", "2030-10-27T01:30Z", "2030-10-27T02:30Z"),
    ],
)
def test_a_change_of_the_clocks_neither_drops_nor_repeats_a_tick(cron, after, expected):
    rule, moment = Rule(scheme="schedule", cron=cron, timezone="Europe/Paris"), datetime.fromisoformat(after)
    assert next_tick(rule, moment, moment) == datetime.fromisoformat(expected)
