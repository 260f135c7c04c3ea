"""Secrets, lost files and broken loops must neither change what runs nor keep a task from ending."""

import asyncio
import shutil
from graphlib import TopologicalSorter

import grimp
import pytest

from skillyard import Context, Image, skill
from skillyard.core import loops, redaction
from skillyard.store.records import SqlStore
from skillyard.testing import ScriptedModel
from tests.support.service import TASKS, call, outcomes, results, serving, until

SECRET, COMMAND = "postgres", "apt install postgresql"
SMALL = {"inline_result_bytes": 100}


@skill(idempotent=True)
async def echo(text: str) -> str:
    """Give it back."""
    return text


@skill(idempotent=True)
async def advise() -> str:
    """Say something that happens to hold the secret."""
    return COMMAND


@skill(idempotent=True)
async def large() -> str:
    """Give more than fits inline."""
    return "x" * 1000


@pytest.fixture
def received():
    return []


@pytest.fixture
def skills(received):
    async def take(text: str) -> int:
        received.append(text)
        return len(text)

    @skill(replayable=True)
    async def relay(ctx: Context, source: str, target: str) -> int:
        return await ctx.call(target, {"text": await ctx.call(source)})

    return echo, advise, large, relay, skill(take), skill(take, name="take_if_approved", approval=True)


def use_secret():
    redaction.redactor_for("default").add(SECRET)


async def approve(client, step):
    return (await client.answer(step["task_id"], step["additional_output"]["interactions"][0], "approve")).json()


async def test_what_is_passed_on_is_real_and_what_is_shown_is_redacted(serve, skills, received):
    client = await serve(*skills)
    use_secret()
    step = await client.calls(
        call("advise", "a"), call("take", text={"$result": "a"}), call("relay", source="advise", target="take")
    )
    assert received == [COMMAND] * 2
    assert (results(step)[0]["result"], results(step)[0]["redacted"]) == ("apt install [redacted]ql", True)
    assert SECRET not in str(await client.events(step["task_id"]))


@pytest.mark.parametrize(
    ("source", "content"),
    [(call("echo", "a", text=COMMAND), COMMAND), (call("advise", "a"), "apt install [redacted]ql")],
)
async def test_a_file_has_the_callers_own_text_and_any_other_change_is_reported(serve, skills, source, content):
    client = await serve(*skills, bundled=True)
    use_secret()
    step = await client.calls(source, call("write_file", path="a.sh", content={"$result": "a"}))
    file = await client.get(f"{TASKS}/{step['task_id']}/artifacts/{step['artifacts'][0]['artifact_id']}")
    assert (file.text, bool(results(step)[1]["repairs"])) == (content, content != COMMAND)


@pytest.mark.parametrize(
    "calls",
    [
        [call("advise", "a"), call("take_if_approved", text={"$result": "a"})],
        [call("relay", source="advise", target="take_if_approved")],
    ],
)
async def test_a_redacted_result_that_is_needed_again_fails_the_call(serve, skills, received, calls):
    client = await serve(*skills)
    use_secret()
    resumed = await approve(client, await client.calls(*calls))
    assert (outcomes(resumed)[-1], resumed["is_last"], received) == (("failed", "redacted"), True, [])


async def test_an_approval_whose_arguments_hold_a_secret_survives_a_restart(tmp_path, skills, received, monkeypatch):
    async with serving(tmp_path, *skills) as client:
        use_secret()
        step = await client.calls(call("take_if_approved", text=COMMAND))
        assert SECRET not in str(step["additional_output"])
    monkeypatch.setattr(redaction, "_redactors", {})
    async with serving(tmp_path, *skills) as client:
        await approve(client, step)
    assert received == [COMMAND]


@pytest.mark.parametrize("ending", ["approve", "cancel"])
async def test_a_task_whose_large_result_is_lost_can_end(serve, skills, tmp_path, ending):
    client = await serve(*skills, limits=SMALL)
    step = await client.calls(
        call("large", "l"),
        call("take_if_approved", "t", text="hi"),
        call("take", after=["t"], text={"$result": "l"}),
        call("echo", after=["l", "t"], text="only after"),
    )
    shutil.rmtree(tmp_path / "data/artifacts")
    if ending == "cancel":
        assert (await client.ok("POST", f"/v1/tasks/{step['task_id']}/cancel"))["status"] == "cancelled"
    else:
        assert outcomes(await approve(client, step))[1:] == [2, ("failed", "result_lost"), "only after"]


async def test_a_file_with_the_name_of_the_services_folder_loses_no_result(serve, skills):
    picture = skill(lambda: {"chart": Image(b"\x89PNG", "image/png")}, name="picture")
    client = await serve(picture, *skills, bundled=True, limits={"inline_result_bytes": 500})
    files = [call("write_file", path=name, content="mine") for name in ("results", "images")]
    step = await client.calls(
        *files, call("large", "l"), call("take", text={"$result": "l"}), call("picture"), mode="sequential"
    )
    assert outcomes(step)[3] == 1000
    assert set(outcomes(step)[4]["chart"]) == {"type", "artifact_id", "path", "media_type"}


async def test_a_background_loop_outlives_an_error_and_shows_in_readiness(serve, monkeypatch, caplog):
    async def broken(*_):
        raise RuntimeError("boom")

    async def readiness_is(status):
        return (await client.get("/readyz")).status_code == status

    monkeypatch.setattr(loops, "RETRY_SECONDS", 0.01)
    client = await serve()
    with monkeypatch.context() as patch:
        patch.setattr(SqlStore, "due_tasks", broken)
        await until(lambda: readiness_is(503))
        assert "unfinished tasks" in (await client.get("/readyz")).json()["message"]
    await until(lambda: readiness_is(200))
    assert "boom" in caplog.text


async def test_an_answer_is_refused_when_the_service_is_full_and_stays_open(serve, skills):
    gate = asyncio.Event()

    @skill
    async def slow() -> None:
        await gate.wait()

    client = await serve(slow, *skills, limits={"steps_in_flight": 1})
    step, other = await client.calls(call("take_if_approved", text="hi")), await client.create_task()
    running = asyncio.create_task(client.step(other, calls=[call("slow")]))
    await until(lambda: client.events(other, "call.started"))
    assert (await approve(client, step))["code"] == "overloaded"
    gate.set()
    await running
    assert outcomes(await approve(client, step)) == [2]


async def test_the_log_has_a_skills_model_replies_and_its_changes_of_task_state(serve):
    @skill
    async def think(ctx: Context) -> None:
        await ctx.state().set("idea", await ctx.model.invoke("Any idea?"))
        await ctx.state().delete("idea")

    client = await serve(think, model=ScriptedModel("Tea."))
    events = await client.events((await client.calls(call("think", "t")))["task_id"])
    (reply,) = [event["data"] for event in events if event["type"] == "model.replied"]
    assert reply["completion"]["message"]["text"] == "Tea."
    changes = [event["data"] for event in events if event["type"] == "state.changed"]
    assert [(change["key"], change.get("value")) for change in changes] == [("idea", "Tea."), ("idea", None)]


def test_no_modules_of_the_engine_import_each_other_in_a_circle():
    graph = grimp.build_graph("skillyard", cache_dir=None)
    modules = {name for name in graph.modules if name.startswith(("skillyard.engine", "skillyard.context"))}
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert set(TopologicalSorter(imports).static_order()) == modules
