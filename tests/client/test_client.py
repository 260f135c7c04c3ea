"""Each behaviour holds for the blocking client, the asynchronous one, and an app in this process."""

import asyncio
import inspect
from contextlib import AsyncExitStack, aclosing
from datetime import date

import pytest

from skillyard import AsyncClient, Client, Context, Provider, SkillError, create_app, skill
from skillyard.client import Conflict, InputRequired, InvalidRequest, NotFound, Step, Unauthorized
from skillyard.core.events import CallFinished, CallProgress
from skillyard.testing import ScriptedModel
from tests.support.postgres import database_for
from tests.support.service import call, until


class InThread:
    """The blocking client with the asynchronous one's interface, since the service runs in the test's loop."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        method = getattr(self.client, name)

        async def iterate(*args, **kwargs):
            items = method(*args, **kwargs)
            try:
                while item := await asyncio.to_thread(next, items, None):
                    yield item
            finally:
                items.close()

        return iterate if name in ("events", "stream_step") else lambda *a, **k: asyncio.to_thread(method, *a, **k)


@pytest.fixture(params=["blocking", "asynchronous", "in-process"])
async def connect(request, serve, tmp_path):
    async def connect(*skills, key=None, **settings):
        if request.param == "in-process":
            data = tmp_path / "data"
            app = create_app(Provider(skills), data=data, database=database_for(data), **settings)
            return await stack.enter_async_context(AsyncClient(app, key))
        url = (await serve(*skills, **settings)).url
        if request.param == "blocking":
            return InThread(stack.enter_context(Client(url, key)))
        return await stack.enter_async_context(AsyncClient(url, key))

    async with AsyncExitStack() as stack:
        yield connect


@skill
async def echo(value: object) -> object:
    return value


@skill
async def refuse() -> None:
    raise SkillError("Out of stock.", "no_stock", True, {"left": 0})


@skill(approval=True)
async def pay(amount: int) -> str:
    return f"paid {amount}"


async def test_a_call_gives_its_whole_result_or_raises_its_error(connect):
    client = await connect(echo, refuse, limits={"inline_result_bytes": 1000})
    for value in {"$result": "x"}, "é\u2028" * 5000, None:
        assert await client.call("echo", {"value": value}) == value
    assert await client.call("echo", {"value": date(2026, 3, 1)}) == "2026-03-01"
    with pytest.raises(SkillError) as raised:
        await client.call("refuse")
    assert (raised.value.code, raised.value.retryable, raised.value.details) == ("no_stock", True, {"left": 0})
    entries = await client.batch([call("echo", "a", value=1), call("echo", value={"$result": "a"}), call("refuse")])
    assert [(entry.status, entry.result) for entry in entries] == [("succeeded", 1), ("succeeded", 1), ("failed", None)]
    with pytest.raises(InvalidRequest, match="cannot be made JSON"):
        await client.call("echo", {"value": object()})


async def test_a_question_is_raised_and_the_call_goes_on_once_it_is_answered(connect):
    client = await connect(pay)
    with pytest.raises(InputRequired) as raised:
        await client.call("pay", {"amount": 5})
    task_id, (asked,) = raised.value.task_id, raised.value.interactions
    assert (asked.name, asked.arguments, raised.value.retryable) == ("pay", {"amount": 5}, False)
    resumed = await client.answer(task_id, asked.interaction_id, "approve", reason="It is due.")
    assert await client.wait(task_id) == resumed
    assert [entry.result for entry in await client.results(resumed)] == ["paid 5"]
    with pytest.raises(Conflict) as late:
        await client.answer(task_id, asked.interaction_id, "deny")
    assert late.value.details["answer"]["reason"] == "It is due."


async def test_a_call_can_wait_for_someone_elses_answer(connect):
    client = await connect(pay)
    calling = asyncio.ensure_future(client.call("pay", {"amount": 5}, wait_for_answers=True))
    (task,) = await until(lambda: client.tasks(status="waiting"))
    await client.answer(task.task_id, task.interactions[0].interaction_id, "deny")
    with pytest.raises(SkillError) as raised:
        await calling
    assert raised.value.code == "denied"


async def test_a_call_outlasts_a_wait_that_ends_its_step(connect):
    @skill(replayable=True)
    async def nap(ctx: Context) -> str:
        await ctx.sleep(0.2)
        return "rested"

    client = await connect(nap, limits={"hold_seconds": 0.01})
    assert await client.call("nap") == "rested"
    (task,) = await client.tasks()
    assert [step.name for step in await client.steps(task.task_id)] == ["calls", "resume"]


async def test_events_are_typed_and_come_while_the_step_runs(connect):
    gate = asyncio.Event()

    @skill
    async def slow(ctx: Context) -> str:
        ctx.progress("half\u2028way")
        await gate.wait()
        return "done"

    client = await connect(slow)
    task_id, seen = (await client.create_task()).task_id, []
    async for event in client.stream_step(task_id, calls=[call("slow")]):
        seen.append(event)
        if isinstance(event.data, CallProgress):
            assert event.data.message == "half\u2028way"
            gate.set()
    assert [type(event.data) for event in seen[-2:]] == [CallFinished, Step]
    async with aclosing(client.events(task_id, after=1)) as left_early:
        assert await anext(left_early) == seen[1]
    assert (await client.cancel(task_id)).status == "cancelled"
    assert [event.type async for event in client.events(task_id)][-1] == "task.finished"


async def test_a_task_is_steered_run_listed_and_deleted_with_its_files(connect):
    model = ScriptedModel({"name": "read_file", "arguments": {"path": 'in/100%25 "é".txt'}}, "It greets.")
    client = await connect(model=model, bundled=True)
    task = await client.create_task("Read it.", conversation="c")
    file = await client.upload(task.task_id, 'in/100%25 "é".txt', "Grüße")
    assert await client.download(task.task_id, file.artifact_id) == "Grüße".encode()
    await client.steer(task.task_id, "Be brief.")
    assert (await client.step(task.task_id)).additional_output.results[0].result == "Grüße"
    await client.run(task.task_id)
    assert (await client.wait(task.task_id)).output == "It greets."
    assert [each.artifacts for each in await client.tasks(conversation="c")] == [[file]]
    assert (await client.skills("read a file", format="anthropic"))[0].keys() >= {"input_schema"}
    await client.delete(task.task_id)
    with pytest.raises(NotFound):
        await client.task(task.task_id)


async def test_a_callers_own_key_joins_the_first_call(connect):
    client = await connect(echo, key="the-key\n", api_key="the-key")
    assert [await client.call("echo", {"value": 1}, idempotency_key="注文-7") for _ in range(2)] == [1, 1]
    assert len(await client.tasks()) == 1


async def test_a_wrong_key_is_refused(connect):
    with pytest.raises(Unauthorized):
        await (await connect(key="wrong", api_key="the-key")).tasks()


async def test_an_app_runs_until_its_last_client_closes(tmp_path):
    app = create_app(Provider([echo]), data=tmp_path)
    async with AsyncClient(app) as first:
        task = await first.create_task()
        following = first.events(task.task_id)
        waiting = asyncio.ensure_future(anext(following))
        async with AsyncClient(app) as second:
            assert await second.call("echo", {"value": 1}) == 1
        await first.step(task.task_id, calls=[])
        assert (await waiting).type == "step.started"
        await following.aclose()
    assert not [task for task in asyncio.all_tasks() if "skillyard/" in str(task.get_coro().cr_code)]


def test_both_forms_have_the_same_methods():
    def methods(form):
        return {name: inspect.signature(value) for name, value in vars(form).items() if not name.startswith("_")}

    asynchronous = methods(AsyncClient)
    asynchronous["close"] = asynchronous.pop("aclose")
    assert methods(Client) == asynchronous


def test_an_address_needs_its_scheme():
    with pytest.raises(InvalidRequest, match="must start with http"):
        Client("localhost:8000")


async def test_what_cannot_be_sent_is_refused_with_its_cause(connect):
    client = await connect(echo)
    for key in "a\nb", " ":
        with pytest.raises(InvalidRequest, match="idempotency key"):
            await client.call("echo", {"value": 1}, idempotency_key=key)
    for task_id in "", ".", "..":
        with pytest.raises(NotFound, match="Nothing has the id"):
            await client.task(task_id)
    assert await client.tasks() == []
    assert await client.call("echo", {"value": 1}, idempotency_key="line\n") == 1


@pytest.mark.parametrize(
    ("url", "key", "cause"),
    [("http://", None, "no host"), ("http://127.0.0.1:x", None, "port"), ("http://127.0.0.1", "a\nb", "line break")],
)
def test_an_address_or_a_key_that_cannot_work_is_refused_at_once(url, key, cause):
    with pytest.raises(InvalidRequest, match=cause):
        Client(url, key)
