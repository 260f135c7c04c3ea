import asyncio

import pytest

from skillyard import Context, SkillError, skill
from tests.support.effects import Effects
from tests.support.service import Process, call, outcomes, results, until


@pytest.fixture
def effects():
    return []


@pytest.fixture
def start(serve, effects):
    async def act(label: str, seconds: float = 0) -> str:
        effects.append(label)
        await asyncio.sleep(seconds)
        return label

    def fail():
        raise SkillError("None left.", "sold_out")

    async def wrap(ctx: Context, code: str):
        return await ctx.call("run_code", {"code": code})

    skills = [
        *(skill(act), skill(act, name="shop.act"), skill(act, name="risky", approval=True), skill(fail), skill(wrap)),
        *(skill(act, name="hidden", internal=True), skill(act, name="lost", timeout=0.05)),
    ]
    return lambda **settings: serve(*skills, bundled=True, **settings)


async def run(service, code, **more):
    (entry,) = results(await service.calls(call("run_code", code=code), **more))
    return entry


async def approved(service, step, action="approve"):
    (question,) = step["additional_output"]["interactions"]
    return (await service.answer(step["task_id"], question, action)).json()


async def test_it_gives_the_last_expression_and_what_was_printed(start):
    code = """
import asyncio
from dataclasses import dataclass
@dataclass
class Row:
    labels: list
chosen = act
print("é", 1)
Row(await asyncio.gather(act(label="a"), chosen(label="b"), call("shop.act", {"label": {"$result": "x"}["$result"]})))
"""
    assert (await run(await start(), code))["result"] == {"value": {"labels": ["a", "b", "x"]}, "output": "é 1\n"}


@pytest.mark.parametrize(
    ("expression", "begins"),
    [
        ("fail()", "sold_out: None left."),
        ("act(label=[])", "invalid_arguments"),
        ("act('a')", "invalid_arguments: act() takes only keywords: act(label=..., seconds=...)"),
        ("acts(label='a')", "unknown_skill: There is no skill named 'acts'. Did you mean 'act'"),
        ("hidden(label='a')", "unknown_skill"),
        ("call('hidden', {'label': 'a'})", "unknown_skill"),
        ("risky(label='a')", "permission_denied"),
        ("call('risky', {'label': 'a'})", "permission_denied"),
    ],
)
async def test_a_failed_call_raises_its_code(start, effects, expression, begins):
    code = f"try:\n    await {expression}\nexcept Exception as error:\n    text = str(error)\ntext"
    entry = await run(await start(), code, skills=["run_code", "act", "fail", "hidden"])
    assert (entry["result"]["value"][: len(begins)], effects) == (begins, [])


@pytest.mark.parametrize(
    ("code", "error", "line", "advice"),
    [
        ("x = 1\nx = (", "code_error", 2, "plain Python"),
        ("def f():\n    return 1 / 0\nf()", "code_error", 2, "`return 1 / 0`: ZeroDivisionError"),
        ("import requests", "code_error", 1, "The modules are"),
        ("x = [1]\ndel x[0]", "code_error", 2, ".pop"),
        ("open('notes.txt')", "code_error", 1, "Use a tool"),
        ("'é'\nx = act(label='a')\nx['id']", "code_error", 3, "awaited"),
        ("'é'\nact(label='a')\n1", "code_error", 2, "never awaited"),
        ("async def main():\n    await act(label='a')\nmain()", "code_error", 3, "never awaited"),
        ("x = 1\nlen", "code_error", 2, "plain lists"),
        ("while True:\n    pass", "timeout", None, "loop that never ends"),
        ("x = [1]\nfor _ in range(60):\n    x = [x, x]\nx", "limit_exceeded", 4, "Pass and return less"),
        ("await act(label=['a' * 10**6] * 10**4)", "limit_exceeded", 1, "Pass and return less"),
        ("x = []\nfor _ in range(500):\n    x = [x]\nx", "code_error", 4, "nested"),
        ("x = 'a' * 10**9", "limit_exceeded", 1, "memory"),
        ("import asyncio\nawait asyncio.gather(*[act(label='a') for _ in range(6)])", "limit_exceeded", 2, "5 calls"),
    ],
)
async def test_an_error_gives_the_line_and_what_to_change(start, effects, code, error, line, advice):
    entry = await run(await start(code={"compute_seconds": 0.3, "calls": 5}), code)
    assert (entry["status"], entry["error"]["code"], entry["error"]["details"]["line"]) == ("failed", error, line)
    assert advice in entry["error"]["message"]
    assert effects == []


async def test_a_loop_variable_may_have_a_builtins_name(start):
    code = """
# One for each, None in all.
[await act(label=f"{id}{max}{input}") for id, (max, input) in [(1, (2, 3))]] + [max(4, 5)]
"""
    assert (await run(await start(), code))["result"]["value"] == ["123", 5]


async def test_an_error_says_which_calls_have_run(start):
    error = (await run(await start(), "print(await act(label='paid'))\nawait fail()"))["error"]
    assert all(
        part in error["message"] for part in ("line 2", "sold_out", "1 of act", '{"label":"paid"}', "It printed")
    )
    assert not error["retryable"]


async def test_long_output_is_cut_and_says_so(start):
    entry = await run(await start(code={"output_bytes": 4}), "print('abcdefgh')")
    assert entry["result"]["output"] == "abcd… [cut: 5 more bytes]"


async def test_it_makes_as_many_calls_as_the_limit_allows(start, effects):
    code = "import asyncio\nlen(await asyncio.gather(*[act(label=str(n)) for n in range(1000)]))"
    assert (await run(await start(), code))["result"]["value"] == len(set(effects)) == 1000


async def test_code_that_is_resumed_does_the_same_again(start, effects):
    code = """
import asyncio, datetime, random, time
order = []
async def branch(label, seconds):
    order.append(await act(label=label, seconds=seconds))
await asyncio.gather(branch("slow", 0.1), branch("quick", 0))
began = time.time()
await asyncio.gather(asyncio.sleep(0.05), asyncio.sleep(0.02))
mark = await act(label=f"{order} {random.random()} {datetime.datetime.now()} {datetime.date.today()}")
print(await risky(label="risky"))
[mark, round(time.time() - began, 3)]
"""
    service = await start()
    (result,) = outcomes(await approved(service, await service.calls(call("run_code", code=code))))
    assert (result, len(effects)) == ({"value": [effects[2], 0.05], "output": "risky\n"}, 4)


async def test_a_denial_can_be_caught(start, effects):
    service, code = await start(), "try:\n    await risky(label='a')\nexcept Exception as error:\n    print(error)"
    (result,) = outcomes(await approved(service, await service.calls(call("run_code", code=code)), "deny"))
    assert (result["output"][:7], effects) == ("denied:", [])


async def test_it_sleeps_in_place_under_a_caller_that_cannot_wait(start):
    step = await (await start()).calls(call("wrap", code="import time\ntime.sleep(0.01)\n1"))
    assert outcomes(step) == [{"value": 1, "output": ""}]


async def test_it_can_call_a_client_skill(start):
    service = await start()
    task = await service.create_task(
        client_skills=[{"name": "pick", "description": "", "parameters": {"type": "object"}}]
    )
    step = await service.step(task, calls=[call("run_code", code="await pick() + 1")])
    (question,) = step["additional_output"]["interactions"]
    assert outcomes((await service.answer(task, question, "submit", 4)).json()) == [{"value": 5, "output": ""}]


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    await lost(label='lost', seconds=9)\nexcept Exception:\n    pass\nawait act(label='later')",
        "await asyncio.gather(risky(label='asked'), lost(label='lost', seconds=9))",
        "async def chain():\n    await act(label='', seconds=0.3)\n    await act(label='later')\n"
        "await asyncio.gather(chain(), lost(label='lost', seconds=9))",
        "try:\n    await asyncio.gather(fail(), lost(label='lost', seconds=9))\nexcept Exception:\n    pass",
    ],
)
async def test_after_an_unknown_call_it_starts_nothing_and_is_unknown(start, effects, code):
    step = await (await start()).calls(call("run_code", code=f"import asyncio\n{code}"))
    assert (outcomes(step), step["additional_output"]["interactions"]) == ([("unknown", "timeout")], [])
    assert "The outcome of lost is unknown" in results(step)[0]["error"]["message"]
    assert list(filter(None, effects)) == ["lost"]


async def test_help_prints_a_stub(start):
    output = (await run(await start(), "help('shop.act')\nhelp(act)"))["result"]["output"]
    assert "async def act(*, label: str, seconds: float = 0) -> str:" in output and "Literal['shop.act']" in output


async def test_calls_side_by_side_an_approval_and_two_kills_leave_each_effect_once(tmp_path):
    effects = Effects(tmp_path)
    code = """
import asyncio
first = await asyncio.gather(once(label="a"), once(label="b"), once(label="c"))
first + [await risky(label="d"), await once(label="e"), await call("both", {"label": "f"})]
"""
    async with Process(tmp_path) as service:
        step = await service.client.calls(call("run_code", code=code))
    async with Process(tmp_path) as service:
        answering = asyncio.create_task(approved(service.client, step))

        async def holds_the_last_call():
            started = await service.client.events(step["task_id"], "call.started")
            return effects.counts()["f.2"] and started[-1]["data"]["name"] == "again"

        await until(holds_the_last_call)
        service.kill()
        await asyncio.gather(answering, return_exceptions=True)
    effects.release()
    async with Process(tmp_path) as service:
        await service.client.until_status(step["task_id"], "completed")
        (entry,) = results((await service.client.steps(step["task_id"]))[-1])
    assert (entry["error"], entry["result"]) == (None, {"value": [*"abcde", ["f.1", "f.2"]], "output": ""})
    # The last is idempotent, and was running at the kill.
    assert effects.counts() == dict.fromkeys([*"abcde", "f.1"], 1) | {"f.2": 2}
