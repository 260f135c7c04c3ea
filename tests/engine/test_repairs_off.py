import pytest

from skillyard import Context, skill
from skillyard.core.calls import Call
from skillyard.core.models import Completion, Message, Usage
from skillyard.replies import read_reply
from skillyard.testing import ScriptedModel
from tests.support.service import call, outcomes, results

INVALID = "failed", "invalid_arguments"


@skill(name="math.double")
async def double(n: int = 2) -> int:
    """Double a number."""
    return n * 2


@skill
async def relay(ctx: Context) -> int:
    """Make a sloppy call."""
    return await ctx.call("math.double", {"n": "2"})


def tagged(text):
    return {"model_output": f"<tool_call>{text}</tool_call>"}


def native(arguments, name="math.double"):
    sent = {"id": "a", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"model_output": {"role": "assistant", "tool_calls": [sent]}}


@pytest.mark.parametrize(
    ("batch", "failure"),
    [
        ({"calls": [call("math.double", n="2")]}, INVALID),
        ({"calls": [call("math.double", n=None)]}, INVALID),
        ({"calls": [call("relay")]}, INVALID),
        ({"calls": [{"name": "math.double", "arguments": '{"n": 2}'}]}, INVALID),
        ({"calls": [call("functions.math.double")]}, ("failed", "unknown_skill")),
        (tagged('{"name": "math.double", "arguments": {"n": 2,}}'), INVALID),
        (tagged("{'name': 'math.double', 'arguments': {'n': 2}}"), INVALID),
        (native('{"n": 2,}'), INVALID),
        (native(""), INVALID),
    ],
)
async def test_what_would_need_a_repair_fails(serve, batch, failure):
    client = await serve(double, relay)
    for lenient in {}, {"repairs": "no"}, {"repairs": 0}:
        assert outcomes(await client.ok("POST", "/v1/calls", batch | lenient)) == [4]
    step = await client.step(await client.create_task(repairs=False), **batch)
    assert (outcomes(step), results(step)[0]["repairs"]) == ([failure], [])


async def test_what_is_sent_as_it_was_offered_runs(serve):
    @skill(description="Search.", parameters={"type": "object", "properties": {"filter[a]": {"type": "integer"}}})
    async def find(**arguments):
        return arguments

    client = await serve(double, find)
    tools = [tool["function"] for tool in (await client.ok("GET", "/v1/skills?format=openai"))["skills"]]
    (alias,) = next(tool for tool in tools if tool["name"] == "find")["parameters"]["properties"]
    name = next(tool["name"] for tool in tools if "double" in tool["name"])
    step = await client.calls(call(name, n=3), call("find", **{alias: 1}), repairs=False)
    assert outcomes(step) == [6, {"filter[a]": 1}]
    assert outcomes(await client.ok("POST", "/v1/calls", native('{"n": 3}', name) | {"repairs": False})) == [6]


async def test_the_services_own_model_gets_no_repairs_either(serve):
    (misspelt,) = read_reply(native('{"n": 2,}')["model_output"], bool).calls
    calls = [misspelt, Call("b", "math.double", {"n": "2"}), Call("c", "math.double", {"n": 2})]
    client = await serve(double, model=ScriptedModel(Completion(Message("assistant", "", calls), Usage())))
    assert outcomes(await client.step(await client.create_task("Go.", repairs=False))) == [INVALID, INVALID, 4]
