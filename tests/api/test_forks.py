import asyncio

import pytest

from skillyard import Context, skill
from skillyard.core.errors import Interrupted
from skillyard.engine.task import forking
from skillyard.store.records import SqlStore
from skillyard.testing import ScriptedModel
from tests.engine.test_seeds import look, orders, ship
from tests.engine.test_workspaces import PNG, delete, downloads, files, place, put, seen_by, write  # noqa: F401
from tests.support.agents import text_of
from tests.support.service import TASKS, call, outcomes, skillyard, until


@skill
async def go(ctx: Context, way: str) -> list:
    """Add to the route, in the state and in a file."""
    route = await ctx.state().update("route", lambda route: [*route, way])
    await ctx.files.write("route.txt", " ".join(route))
    return route


async def fork(client, task_id, step=None, **options):
    body = step and {"step_id": step["step_id"]}
    return (await client.ok("POST", f"/v1/tasks/{task_id}/fork", body, **options))["task_id"]


async def refusal(client, task_id, **body):
    reply = await client.post(f"/v1/tasks/{task_id}/fork", json=body)
    return reply.status_code, reply.json()["message"]


async def walk(client, *ways):
    task_id = await client.create_task("Walk.", state={"route": ["home"]})
    return task_id, [await client.step(task_id, calls=[call("go", way=way)]) for way in ways]


async def test_a_fork_at_the_second_step_goes_another_way_and_leaves_its_source_untouched(serve):
    async def all_of(task_id):
        return await client.task(task_id), await client.events(task_id), await downloads(client, task_id)

    client = await serve(go, look, files)
    source, steps = await walk(client, "north", "east", "south")
    before = await all_of(source)
    forked = await fork(client, source, steps[1])
    task = await client.task(forked)
    assert (task["status"], task["input"], task["call_counts"]) == ("idle", "Walk.", {})
    assert await client.steps(forked) == [step | {"task_id": forked} for step in steps[:2]]
    assert await seen_by(client, forked) == {"route.txt": "home north east"}

    assert outcomes(await client.step(forked, calls=[call("go", way="west")])) == [["home", "north", "east", "west"]]
    assert await downloads(client, forked) == ["home north", "home north east", "home north east west"]
    assert await all_of(source) == before
    assert outcomes(await client.step(source, calls=[call("look")])) == [{"route": ["home", "north", "east", "south"]}]
    found = (await client.ok("GET", "/v1/calls?skill=go"))["calls"]
    assert [it["task_id"] for it in found] == [forked, source, source, source]
    assert (await client.task(forked))["call_counts"] == {"succeeded": 2}


async def test_the_model_goes_on_from_the_inherited_history_and_steering(serve):
    model = ScriptedModel(*(call("go", "1", [], way=way) for way in ("north", "south")), "Done.", "Again.")
    client = await serve(go, model=model)
    source = await client.create_task("Walk.", state={"route": []})
    await client.ok("POST", f"/v1/tasks/{source}/steer", {"input": "Heard."})
    await client.step(source)
    await client.ok("POST", f"/v1/tasks/{source}/steer", {"input": "Queued."})
    second = await client.step(source, calls=[call("go", way="east")])
    await client.step(source, "Later.")
    assert (await client.step(source))["is_last"]
    assert (await client.step(await fork(client, source, second)))["output"] == "Again."
    told = text_of(model.prompts[-1])
    assert [told.count(word) for word in ("Heard.", "Queued.", "Later.", "south")] == [1, 1, 0, 0]
    assert "east" in told


async def test_a_fork_copies_no_bytes_and_outlives_its_source(serve, place):  # noqa: F811
    client = await serve(go, files, artifacts=place.artifacts)
    source, steps = await walk(client, "a", "b", "c")
    child = await fork(client, source, steps[1])
    assert place.count() == 3
    await delete(client, source)
    assert (place.count(), await downloads(client, child)) == (2, ["home a", "home a b"])
    grandchild = await fork(client, child, steps[0])
    await client.ok("POST", f"/v1/tasks/{child}/cancel")
    await place.prune(days=1)
    assert (place.count(), await seen_by(client, grandchild)) == (1, {"route.txt": "home a"})
    assert outcomes(await client.step(grandchild, calls=[call("go", way="z")])) == [["home", "a", "z"]]
    await delete(client, grandchild)
    assert (place.count(), await place.rows_left()) == (0, [])


async def test_a_source_that_is_deleted_during_the_fork_leaves_no_fork(serve, monkeypatch):
    client = await serve(go)
    source, _ = await walk(client, "a")
    steps = SqlStore.steps

    async def then_delete(store, task_id, after, limit):
        found = await steps(store, task_id, after, limit)
        if reads.pop():
            await delete(client, source)
        return found

    reads = [True, False]
    monkeypatch.setattr(SqlStore, "steps", then_delete)
    assert (await refusal(client, source))[0] == 404
    assert (await client.ok("GET", TASKS))["tasks"] == []


async def test_a_large_state_is_rebuilt_from_its_differences(serve):
    client = await serve(ship, look)
    source = await client.create_task(state={"orders": orders(2_000), "spare": None})
    steps = [await client.step(source, calls=[call("ship", number=n), call("look", after=["c1"])]) for n in (5, 9, 70)]
    forked = await fork(client, source, steps[1])
    assert outcomes(await client.step(forked, calls=[call("look")])) == outcomes(steps[1])[1:]
    last = await client.step(forked, calls=[call("ship", number=1), call("look", after=["c1"])])
    assert outcomes(await client.step(await fork(client, forked), calls=[call("look")])) == outcomes(last)[1:]


async def test_a_fork_takes_a_shared_workspace_as_it_stood_and_leaves_it(serve):
    client = await serve(put, files)
    source = await client.create_task(shared_workspace="w", webhook="https://example.com/hook", conversation="c")
    early = await write(client, "w", theirs="1", mine="theirs")
    await client.step(source, calls=[call("put", path=path, text="mine") for path in ("mine", "both")])
    late = await write(client, "w", both="theirs")
    assert await seen_by(client, source) == (stood := {"theirs": "1", "mine": "mine", "both": "theirs"})
    later = await write(client, "w", theirs="2", new="2")
    forked = await fork(client, source)
    assert (await client.task(forked))["additional_input"] == {"conversation": "c"}
    await client.step(forked, calls=[call("put", path="own", text="")])
    assert "own" not in await seen_by(client, source)
    await delete(client, early, late, later, source)
    assert await seen_by(client, forked) == stood | {"own": ""}


async def test_an_image_that_was_replaced_stays_in_the_forks_history(serve):
    model = ScriptedModel("Seen.")
    client = await serve(put, model=model, bundled=True)
    uploader, source = [await client.create_task("Look.", shared_workspace="w") for _ in range(2)]
    await client.ok("POST", f"{TASKS}/{uploader}/artifacts", files={"file": ("a.png", PNG)})
    await client.step(source, calls=[call("read_file", path="a.png")])
    await client.step(source, calls=[call("put", path="a.png", text="gone")])
    forked = await fork(client, source)
    await delete(client, uploader, source)
    await client.step(forked)
    assert [image.data for message in model.prompts[0].messages for image in message.images] == [PNG]


async def test_a_task_with_no_step_gives_its_seed_and_uploads(serve):
    client = await serve(look, files)
    source = await client.create_task(state={"a": 1})
    assert await seen_by(client, await fork(client, source)) == {}
    await client.ok("POST", f"{TASKS}/{source}/artifacts", files={"file": ("a", b"given")})
    step = await client.step(await fork(client, source), calls=[call("look"), call("files")])
    assert outcomes(step) == [{"a": 1}, {"a": "given"}]


async def test_inherited_calls_are_not_resolved_or_undone(serve):
    undone = []

    @skill(undo="refund")
    async def charge(lost: bool = False) -> None:
        """Charge."""
        if lost:
            raise Interrupted("The line dropped.")

    @skill
    async def refund(arguments: dict, result: None) -> None:
        """Refund."""
        undone.append(arguments)

    client = await serve(charge, refund)
    source = await client.create_task()
    await client.step(source, calls=[call("charge", "paid")], on_failure="undo")
    step = await client.step(source, calls=[call("charge", "lost", lost=True), call("charge", after=["lost"])])
    forked = await fork(client, source)
    body = {"call_id": "lost", "status": "succeeded"}
    for more in {}, {"resume": True}, {"step_id": step["step_id"]}:
        assert (await client.post(f"/v1/tasks/{forked}/resolve", json=body | more)).status_code == 404
    await client.step(forked, calls=[call("missing")], on_failure="undo")
    await client.ok("POST", f"/v1/tasks/{forked}/cancel")
    assert undone == []
    await client.ok("POST", f"/v1/tasks/{source}/resolve", body)


async def test_a_step_that_runs_or_left_a_call_waiting_is_refused(serve, monkeypatch):
    gate = asyncio.Event()

    @skill(approval=True)
    async def slow() -> None:
        """Wait."""
        await gate.wait()

    client = await serve(go, slow)
    source, (first,) = await walk(client, "a")
    paused = await client.step(source, calls=[call("slow")])
    status, message = await refusal(client, source)
    assert (status, "waiting" in message) == (409, True)
    answering = asyncio.create_task(client.answer(source, paused["additional_output"]["interactions"][0], "approve"))

    async def is_running():
        return "still running" in (await refusal(client, source))[1]

    await until(is_running)
    assert len(await client.steps(await fork(client, source, first))) == 1
    gate.set()
    await answering
    assert (await refusal(client, source, step_id=paused["step_id"]))[0] == 409
    assert len(await client.steps(await fork(client, source))) == 3
    assert [(await refusal(client, source, step_id=it))[0] for it in (source, "", "a\0", 5)] == [404, 404, 404, 422]
    assert (await refusal(client, source, step=first["step_id"]))[0] == 422
    monkeypatch.setattr(forking, "LOG_BYTES", 100)
    assert (await refusal(client, source))[0] == 413


async def test_a_repeated_request_makes_one_fork(serve):
    client = await serve(go)
    source, _ = await walk(client, "a")
    forks = await asyncio.gather(*(fork(client, source, headers={"idempotency-key": "k"}) for _ in range(3)))
    assert len(set(forks)) == 1
    assert (await client.ok("GET", TASKS))["pagination"]["total_items"] == 2


@pytest.mark.parametrize("order", [("narrow", "wide"), ("wide", "narrow")])
async def test_a_fork_is_bound_by_the_globs_of_its_source_and_of_its_caller(serve, tmp_path, order):
    options = {"narrow": ["--allow", "look"], "wide": []}
    keys = [skillyard(tmp_path, "keys", "create", name, *options[name], "--data", "data").stdout for name in order]
    maker, forker = ({"authorization": f"Bearer {key.strip()}"} for key in keys)
    client = await serve(look, files)
    source = (await client.ok("POST", TASKS, headers=maker))["task_id"]
    forked = await fork(client, source, headers=forker)
    client.headers.update(maker if order[0] == "wide" else forker)
    assert outcomes(await client.step(forked, calls=[call("look"), call("files")])) == [
        {},
        ("failed", "permission_denied"),
    ]
