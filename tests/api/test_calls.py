import asyncio
import json
from contextlib import aclosing

import pytest

from skillyard import Context, SkillError, skill
from skillyard.core.permissions import Caller
from skillyard.runtime.storage import open_database
from skillyard.settings import Settings
from tests.support.effects import Effects
from tests.support.postgres import database_for
from tests.support.service import TASKS, Process, call, results, skillyard, until
from tests.support.stores import make_keys


@skill(name="shop.refund")
async def refund(ctx: Context, order: str, note: str = "") -> str:
    """Refund an order. It returns its key."""
    if note == "decline":
        raise SkillError("The bank said no.", "declined", details={"bank": "Nordea"})
    return ctx.idempotency_key


@skill(name="shop.close")
async def close(ctx: Context) -> None:
    """Make a child call."""
    await ctx.call("shop.refund", {"order": "child"})


@skill
async def echo(value: object = None) -> object:
    """Return the value."""
    return value


@pytest.fixture
async def client(serve):
    return await serve(refund, close, echo)


async def find(client, headers=None, **query):
    return (await client.ok("GET", "/v1/calls", params=query, headers=headers))["calls"]


async def ids(client, headers=None, **query):
    return [entry["id"] for entry in await find(client, headers, **query)]


async def test_an_entry_is_that_of_results_with_where_it_lies(client):
    step = await client.calls(call("shop.refund", "a", order="A-1"))
    (entry,), (result,) = await find(client), results(step)
    (started,) = await client.events(step["task_id"], "call.started")
    assert entry == result | {
        "task_id": step["task_id"],
        "step_id": step["step_id"],
        "parent_id": None,
        "arguments": {"order": "A-1"},
        "idempotency_key": result["result"],
        "started_at": started["time"],
    }


async def test_filters_narrow_the_list_alone_and_together(client):
    await client.calls(call("shop.refund", "ok", order="A-17"))
    task_id = (await client.calls(call("shop.refund", "no", order="A-18", note="decline")))["task_id"]
    await client.calls(call("shop.close", "close"))
    await client.calls(call("misspelt", "lost", order="17 A"))
    times = {entry["id"]: entry["started_at"] for entry in await find(client)}
    for query, expected in [
        ({}, "lost close/1 close no ok"),
        ({"skill": "shop.*"}, "close/1 close no ok"),
        ({"skill": "*.ref?nd"}, "close/1 no ok"),
        ({"skill": "shop"}, ""),
        ({"status": "failed"}, "lost no"),
        ({"status": "failed", "skill": "shop.refund"}, "no"),
        ({"code": "declined"}, "no"),
        ({"task": task_id}, "no"),
        ({"task": "no such task"}, ""),
        ({"since": times["no"], "until": times["close/1"]}, "close no"),
        ({"since": "2020-01-01", "until": times["no"].replace("Z", " 00:00")}, "ok"),
        ({"q": "a-17"}, "ok"),
        ({"q": "17 a"}, "lost ok"),
        ({"q": "BANK nordea"}, "no"),
        ({"q": "nord"}, ""),
        ({"q": "failed"}, ""),
    ]:
        assert await ids(client, **query) == expected.split(), query


@pytest.mark.parametrize(
    ("value", "word"),
    [("one\ntwo", "two"), ("Straße", "STRASSE"), ("cafe\u0301", "café"), ("请退款给我", "退款"), ("a\0b", "b"),
     ({"deep": [1042]}, "1042"), ("bob@example.com", "bob@example.com"), ("x" * 300, "x" * 300), ("50%'", "50%'")],
)  # fmt: skip
async def test_a_word_is_found_however_it_is_written(client, value, word):
    await client.calls(call("echo", "it", value=value), call("echo", "other", value="else"))
    assert await ids(client, q=word) == ["it"]


async def test_any_text_may_be_a_name_or_an_id(client):
    name = "a\0'\"%" + "é" * 5000
    await client.calls(call(name, "'\"\\" * 100))
    assert [entry["name"] for entry in await find(client, skill="a*")] == [name]


async def test_pages_miss_and_repeat_nothing_while_calls_arrive(client):
    await client.calls(*(call(["echo", "shop.refund"][n % 3 == 0], f"c{n}", order="x") for n in range(200)))
    for query in {}, {"skill": "shop.*"}, {"q": "x", "status": "failed"}:
        expected, seen, page = await ids(client, limit=1000, **query), [], {"has_more": True, "cursor": ""}
        while page["has_more"]:
            page = await client.ok("GET", "/v1/calls", params=query | {"limit": 23, "before": page["cursor"]})
            seen += [entry["id"] for entry in page["calls"]]
            await client.calls(call("shop.refund", "late", order="y"))
        assert seen == expected
        assert len(set(seen)) > 60


async def test_a_call_appears_once_with_its_latest_status(serve):
    gate = asyncio.Event()

    @skill(approval=True)
    async def held(label: str) -> None:
        await gate.wait()

    client = await serve(held)
    paused = await client.calls(call("held", label="first"))
    (waiting,) = await find(client, q="first")
    assert (waiting["status"], (await client.task(paused["task_id"]))["call_counts"]) == ("waiting", {"waiting": 1})
    (question,) = paused["additional_output"]["interactions"]
    resuming = asyncio.create_task(client.answer(paused["task_id"], question, "approve"))
    await until(lambda: find(client, status="running"))
    gate.set()
    resumed = (await resuming).json()
    (entry,) = await find(client, q="first")
    assert (entry["status"], entry["step_id"]) == ("succeeded", resumed["step_id"])
    assert entry["idempotency_key"] == waiting["idempotency_key"]
    assert await find(client, status="waiting") == await find(client, status="running") == []


async def test_a_task_counts_calls_of_the_same_id_in_different_steps(client):
    task_id = await client.create_task()
    assert (await client.task(task_id))["call_counts"] == {}
    for name in "echo", "misspelt", "echo":
        await client.step(task_id, calls=[call(name, "a")])
    await client.calls(call("shop.close"))
    listed = (await client.ok("GET", "/v1/tasks"))["tasks"]
    assert [task["call_counts"] for task in listed] == [{"succeeded": 2}, {"succeeded": 2, "failed": 1}]


async def test_large_values_are_cut_and_marked(client):
    await client.calls(call("echo", value="word " * 100_000), call("shop.refund", "r", note="a " * 100_000, order="Z9"))
    (entry,) = await find(client, skill="echo")
    assert sorted(entry["cut"]) == ["arguments", "result"]
    assert "[cut: " in entry["arguments"]["value"] and len(json.dumps(entry)) < 3000
    assert [entry["arguments"]["order"] for entry in await find(client, q="z9")] == ["Z9"]


async def test_a_key_sees_its_tenants_calls_of_the_skills_that_it_may_use(serve, tmp_path):
    callers = {"owner": Caller("acme"), "limited": Caller("acme", ("shop.*",)), "stranger": Caller("other")}
    keys = await make_keys(tmp_path / "data", **callers)
    client = await serve(refund, echo)
    batch = {"calls": [call("shop.refund", "r", order="x"), call("echo", "e", value="x")]}
    task_id = (await client.ok("POST", "/v1/calls", batch, headers=keys["owner"]))["task_id"]
    for query in {}, {"q": "x"}, {"task": task_id}, {"skill": "*"}:
        seen = {name: sorted(await ids(client, headers, **query)) for name, headers in keys.items()}
        assert seen == {"owner": ["e", "r"], "limited": ["r"], "stranger": []}
    assert await ids(client, keys["limited"], skill="echo") == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [("skil=a", "'skil'"), ("status=done", "running"), ("since=monday", "ISO time"), ("before=7", "cursor"),
     ("q=--", "letters and digits"), ("limit=0", "limit"), ("task=%00", "task")],
)  # fmt: skip
async def test_a_wrong_parameter_is_refused_with_its_cause(client, query, cause):
    reply = await client.get(f"/v1/calls?{query}")
    assert (reply.status_code, cause in reply.json()["message"]) == (422, True), reply.text


async def test_tasks_are_found_by_the_words_of_their_input(client):
    made = [await client.create_task(text) for text in ("Refund order A-17", "refund 17 a", "Ship order A-18", "")]
    await client.ok("POST", f"/v1/tasks/{made[0]}/cancel")

    async def found(query):
        return [made.index(task["task_id"]) for task in (await client.ok("GET", f"/v1/tasks?{query}"))["tasks"]]

    assert await found("q=REFUND") == [1, 0]
    assert await found("q=order+a-17") == await found("q=refund&status=cancelled") == [0]
    assert await found(f"q=order&before={made[2]}") == [0]
    assert await found("q=order&limit=1") == [2]
    assert await found("q=fund") == []


async def test_the_index_catches_up_with_no_query(client, tmp_path):
    await client.calls(call("echo"))
    settings = Settings(data=str(tmp_path / "data"), database=database_for(tmp_path / "data"))
    async with aclosing(await open_database(settings)) as database:
        await until(lambda: database.fetch("SELECT 1 FROM calls"))


async def test_the_command_finds_what_the_route_does_and_the_index_can_be_made_again(client, tmp_path):
    async def command(*arguments):
        ran = await asyncio.to_thread(skillyard, tmp_path, *arguments, "--data", "data")
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    await client.calls(call("shop.refund", order="A-18\x1b[2J", note="decline"), call("shop.close"))
    listed = await command("calls", "bank", "--skill", "shop.*", "--status", "failed", "--since", "2020-01-01")
    assert listed.count("task=") == 1 and "declined: The bank said no." in listed and "\x1b" not in listed
    before = await client.ok("GET", "/v1/calls")
    assert "Calls: 3." in await command("reindex")
    assert json.loads(await command("calls", "--json")) == before


async def test_an_unknown_call_is_found_and_resolved_on_the_command_line_and_its_dependant_runs_once(tmp_path):
    effects = Effects(tmp_path)
    async with Process(tmp_path) as server:
        batch = [call("once", "charge", label="charge", hold=True), call("once", "ship", ["charge"], label="ship")]
        await server.client.ok("POST", f"/v1/tasks/{await server.client.create_task(calls=batch)}/run")
        await until(effects.counts)
    async with Process(tmp_path) as server:
        (entry,) = await until(lambda: find(server.client, status="unknown", q="charge"))
        await server.client.until_status(entry["task_id"], "completed")
        resolve = (
            "calls",
            "resolve",
            entry["task_id"],
            "charge",
            "succeeded",
            "--resume",
            "--reason",
            "Paid",
            "--result",
        )
        ran = [
            await asyncio.to_thread(skillyard, tmp_path, *resolve, result) for result in ("paid", '"paid"', '"paid"')
        ]
        assert [each.returncode for each in ran] == [2, 0, 2]
        assert ran[1].stdout.split() == ["succeeded", "charge", "succeeded", "ship"]
        (entry,) = await find(server.client, q="hold true", status="succeeded")
        assert (entry["result"], entry["previous"]["status"], entry["reason"]) == ("paid", "unknown", "Paid")
        assert (await server.client.task(entry["task_id"]))["call_counts"] == {"succeeded": 2}
    assert effects.counts() == {"charge": 1, "ship": 1}


async def test_a_deleted_task_leaves_no_call_or_file_and_ends_its_streams(client, tmp_path):
    task_id = await client.create_task("private words")
    await client.step(task_id, calls=[call("echo", value="private")])
    await client.ok("POST", f"{TASKS}/{task_id}/artifacts", files={"file": ("a.txt", b"private")})
    assert await find(client, q="private")
    events = client.stream_events("GET", f"/v1/tasks/{task_id}/events")
    while (await anext(events))["type"] != "artifact.created":
        pass
    assert (await client.delete(f"/v1/tasks/{task_id}")).status_code == 204
    assert [event async for event in events] == []
    assert [(await client.request(verb, f"/v1/tasks/{task_id}")).status_code for verb in ("GET", "DELETE")] == [404] * 2
    assert await find(client) == (await client.ok("GET", "/v1/tasks?q=private"))["tasks"] == []
    assert (await client.ok("GET", TASKS))["pagination"]["total_items"] == 0
    assert not list((tmp_path / "data/artifacts").iterdir())


async def test_a_task_is_not_deleted_while_it_waits_or_by_a_key_that_it_is_beyond(serve, tmp_path):
    callers = {"owner": Caller("acme"), "limited": Caller("acme", ("echo",)), "stranger": Caller("other")}
    keys, client = await make_keys(tmp_path / "data", **callers), await serve(echo, approval=["echo"])

    async def deletion(task_id, name):
        return (await client.delete(f"/v1/tasks/{task_id}", headers=keys[name])).status_code

    task_id = (await client.ok("POST", "/v1/calls", {"calls": [call("echo")]}, headers=keys["owner"]))["task_id"]
    assert await deletion(task_id, "owner") == 409
    await client.ok("POST", f"/v1/tasks/{task_id}/cancel", headers=keys["owner"])
    assert [await deletion(task_id, name) for name in ("stranger", "limited", "owner")] == [404, 403, 204]
    assert await deletion((await client.ok("POST", TASKS, headers=keys["limited"]))["task_id"], "limited") == 204
