import asyncio
import json
from contextlib import aclosing

import pytest

from skillyard import skill
from skillyard.core.errors import InvalidRequest
from skillyard.core.store import RequestKey
from skillyard.engine import Decision, Input, named_task, one_chunk, rejoin, submit, task_name
from skillyard.testing import ScriptedModel
from tests.support.agents import ANYONE, AgentProcess, call
from tests.support.model_server import ModelServer, calls, says
from tests.support.service import skillyard, until

CHAT = task_name("/door", "chat")


def key(name, digest=""):
    return RequestKey("/door", name, digest)


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def engine_with(tmp_path, paid):
    @skill(approval=True)
    def pay(amount: int) -> int:
        """Pay."""
        paid.append(amount)
        return amount

    processes = []

    def make(*replies):
        processes.append(AgentProcess(tmp_path, ScriptedModel(*replies), skills=[pay]))
        return processes[-1].engine

    yield make
    for process in processes:
        await process.aclose()


async def to_rest(engine, given, to=None, key=None):
    async with asyncio.timeout(30):
        following = await submit(engine, ANYONE, given, to, key)
        return following, [event async for event in following]


def approvals(following):
    return {asked.interaction_id: Decision("approve") for asked in following.step.additional_output.interactions}


async def test_each_repeat_has_the_first_ones_events_and_runs_nothing(engine_with, paid):
    engine = engine_with([call("pay", amount=1), call("pay", amount=2)], "Paid.", "Welcome.")
    asked, first = await to_rest(engine, Input("Pay."), CHAT, key("1"))
    answers = Input(answers=approvals(asked))
    answered, second = await to_rest(engine, answers, CHAT, key("2"))
    thanked, third = await to_rest(engine, Input("Thanks.", files=[("a.txt", one_chunk(b"a"))]), CHAT, key("3"))

    assert (answered.step.output, thanked.step.output) == ("Paid.", "Welcome.")
    assert (await to_rest(engine, Input("Pay."), CHAT, key("1")))[1] == first
    assert (await to_rest(engine, answers, CHAT, key("2")))[1] == second
    assert (await to_rest(engine, Input("Thanks.", files=[("a.txt", one_chunk(b"a"))]), CHAT, key("3")))[1] == third
    assert sorted(paid) == [1, 2]
    task = await named_task(engine, ANYONE, CHAT)
    assert [event async for event in await rejoin(engine, ANYONE, task.task_id)] == first + second + third


async def test_repeats_at_the_same_moment_share_one_task(engine_with):
    engine = engine_with("One.", "Two.")
    for text, reply in ("a", "One."), ("b", "Two."):
        ends = await asyncio.gather(*(to_rest(engine, Input(text), CHAT, key(text)) for _ in range(5)))
        assert {following.step.output for following, _ in ends} == {reply}
    assert await engine.services.store.count_tasks(ANYONE.tenant) == 1


async def test_a_key_cannot_be_used_for_other_input(engine_with):
    engine = engine_with("One.", "Two.")
    await to_rest(engine, Input("a"), CHAT, key("1"))
    await to_rest(engine, Input("b"), CHAT, key("2", "b"))
    with pytest.raises(InvalidRequest, match="other input"):
        await to_rest(engine, Input("c"), CHAT, key("2", "c"))


async def test_a_later_batch_rests_without_asking_a_model(engine_with, paid):
    engine = engine_with()
    for amount in 1, 2:
        asked, _ = await to_rest(engine, Input("", {"calls": [call("pay", amount=amount)]}), CHAT)
        done, _ = await to_rest(engine, Input("approve"), asked.task_id)
        assert [entry.result for entry in done.step.additional_output.results] == [amount]
    assert paid == [1, 2]


@pytest.mark.parametrize("waits_by", ["following", "repeating"])
async def test_a_process_that_does_not_serve_takes_over_what_it_waits_for(tmp_path, waits_by):
    entered = []

    @skill(idempotent=True)
    async def work() -> str:
        """Hang the first time."""
        entered.append(1)
        if len(entered) == 1:
            await asyncio.Event().wait()
        return "done"

    async def result_in(engine):
        if waits_by == "repeating":
            return json.loads(await engine.call(ANYONE, batch, key("1")).reply())["additional_output"]["results"][0]
        events = [event async for event in await rejoin(engine, ANYONE, task_id)]
        return next(json.loads(bytes(event.data)) for event in events if event.type == "call.finished")

    batch = {"calls": [{"name": "work"}]}
    first, second = (AgentProcess(tmp_path, skills=[work], drain_seconds=0.01) for _ in range(2))
    async with aclosing(first), aclosing(second), asyncio.timeout(30):
        task_id = (await first.engine.call(ANYONE, batch, key("1")).stored_place()).task_id
        await until(lambda: entered)
        waiting = asyncio.create_task(result_in(second.engine))
        # A live process keeps its task.
        assert (await asyncio.wait([waiting], timeout=0.3))[1] and entered == [1]
        await first.aclose()
        assert ((await waiting)["result"], entered) == ("done", [1, 1])


SLOW = '''
from skillyard import Context, Limit, Retry, SkillError, skill

tries = []

@skill(idempotent=True)
async def nap(ctx: Context) -> str:
    """Sleep."""
    await ctx.sleep(2)
    return "done"

@skill(retry=Retry(attempts=2))
def flaky() -> str:
    """Fail once."""
    tries.append(1)
    if len(tries) == 1:
        raise SkillError("Busy.", retryable=True, details={"retry_after": 2})
    return "done"

@skill(limit=Limit("slow", per_second=0.5))
def rare() -> str:
    """Run seldom."""
    return "done"

@skill(replayable=True)
async def twice(ctx: Context) -> str:
    """Run into the limit."""
    await ctx.call("rare", {})
    return await ctx.call("rare", {})
'''


@pytest.mark.parametrize("name", ["nap", "flaky", "twice"])
def test_the_command_sees_a_wait_through_that_outlasts_its_step(tmp_path, name):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/slow.py").write_text(SLOW)
    (tmp_path / "skillyard.toml").write_text("[limits]\nhold_seconds = 0.01\n")
    done = skillyard(tmp_path, "call", name)
    assert (done.returncode, json.loads(done.stdout)) == (0, "done"), done.stderr


async def test_the_command_sees_a_models_call_through_its_sleep(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/slow.py").write_text(SLOW)
    (tmp_path / "skillyard.toml").write_text("[limits]\nhold_seconds = 0.01\n")
    async with ModelServer(calls(("nap", {})), says("Rested.")) as model:
        arguments = "run", "--model", "openai:m", "--model-url", model.url, "Take a nap."
        done = await asyncio.to_thread(skillyard, tmp_path, *arguments)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Rested."), done.stderr
    assert '✓ nap "done"' in done.stdout
