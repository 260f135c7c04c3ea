import base64
import json

import pytest
from anthropic.types import MessageParam
from botocore.session import get_session
from botocore.validate import validate_parameters
from google.genai import types as gemini
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam

from skillyard import Context, Image, SkillError, skill
from skillyard.engine import decode_plan
from skillyard.testing import ScriptedModel
from tests.support.agents import AgentProcess
from tests.support.model_server import conforms
from tests.support.service import TASKS, call, serving, skillyard

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@skill(name="math.add")
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@skill
async def fail() -> None:
    """Go wrong."""
    raise SkillError("The disk is full.")


@skill
async def draw(ctx: Context) -> Image:
    """Draw, and count that."""
    await ctx.state().update("drawn", lambda count: count + 1)
    return Image(PNG, "image/png")


def model():
    first = ["Let me see.", {"name": "math.add", "arguments": {"a": 1, "b": "2"}}, {"name": "fail"}]
    return ScriptedModel(first, {"name": "draw"}, "It is 3.", "Goodbye.")


async def conversation(client):
    task = await client.create_task("Add 1 and 2.", instructions="Be brief.", state={"drawn": 0, "key": "hidden-4711"})
    for text in "", "", "", "Thanks.":
        await client.step(task, text)
    return task


async def test_the_trajectory_is_what_the_model_was_sent_and_said(serve):
    client = await serve(add, fail, draw, model=(scripted := model()))
    task = await conversation(client)
    found = await client.ok("GET", f"/v1/tasks/{task}/messages")
    messages = found["messages"]

    roles = "system user assistant tool tool assistant tool user assistant user assistant"
    assert [message["role"] for message in messages] == roles.split()
    assert messages[0]["content"] == found["system"] == scripted.prompts[-1].system
    assert "Be brief." in found["system"] and "hidden-4711" not in json.dumps(found)
    assert [tool["function"]["name"] for tool in found["tools"]] == [tool.name for tool in scripted.prompts[0].tools]
    assert messages[2]["tool_calls"][0]["function"]["arguments"] == '{"a":1,"b":2}'
    assert [message["content"] for message in messages[3:5]] == ["3", "Error (skill_error): The disk is full."]
    assert messages[7]["content"][1]["image_url"]["url"].endswith(base64.b64encode(PNG).decode())
    assert [message["content"] for message in messages[-3:]] == ["It is 3.", "Thanks.", "Goodbye."]
    assert await client.ok("GET", f"/v1/tasks/{task}/state") == {"state": {"drawn": 1, "key": "hidden-4711"}}


def fits_bedrock(message):
    validate_parameters(message, get_session().get_service_model("bedrock-runtime").shape_for("Message"))
    return True


@pytest.mark.parametrize(
    ("format", "fits", "has_system"),
    [
        ("openai", lambda message: conforms(message, ChatCompletionMessageParam), True),
        ("responses", lambda message: conforms(message, ResponseInputItemParam), True),
        ("anthropic", lambda message: conforms(message, MessageParam), False),
        ("gemini", lambda message: gemini.Content.model_validate_json(json.dumps(message)), False),
        ("bedrock", fits_bedrock, False),
    ],
)
async def test_each_providers_own_library_takes_its_format(serve, format, fits, has_system):
    client = await serve(add, fail, draw, model=model())
    found = await client.ok("GET", f"/v1/tasks/{await conversation(client)}/messages?format={format}")
    listed = (await client.ok("GET", f"/v1/skills?format={format}"))["skills"]

    assert [message for message in found["messages"] if not fits(message)] == []
    assert (found["messages"][0]["role"] == "system") == has_system and found["system"]
    assert found["tools"] and all(tool in listed for tool in found["tools"])
    for words in "Add 1 and 2.", "Let me see.", "The disk is full.", "Goodbye.", base64.b64encode(PNG).decode():
        assert json.dumps(found["messages"]).count(words) == 1


async def test_a_callers_own_calls_are_a_trajectory_too(serve):
    client = await serve(add, fail)
    task = await client.create_task(skills=["math.*"])
    await client.step(task, "Sum these.", calls=[call("math.add", a=1, b=1)])
    await client.step(task, calls=[call("math.add", a=2, b=2)])
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "math.add", "input": {"a": 3, "b": 3}}
    await client.step(task, model_output={"role": "assistant", "content": [thought, use]})

    found = await client.ok("GET", f"/v1/tasks/{task}/messages?format=anthropic")
    results = [message["content"][0] for message in found["messages"][2::2]]
    assert [result["content"] for result in results] == ["2", "4", "6"]
    assert len({result["tool_use_id"] for result in results}) == 3
    assert found["messages"][5]["content"][0] == thought
    assert (found["system"], [tool["description"] for tool in found["tools"]]) == (None, ["Add two integers."])
    (stub,) = (await client.ok("GET", f"/v1/tasks/{task}/messages?format=python"))["tools"]
    assert "(*, a: int, b: int)" in stub["stub"]
    assert (await client.get(f"/v1/tasks/{task}/messages?format=yaml")).status_code == 422


async def test_the_tools_are_those_of_then_and_keep_to_the_keys_globs(tmp_path):
    async with serving(tmp_path / ".skillyard", add, fail, draw, model=model()) as client:
        task = await conversation(client)
    own, other = (
        {"Authorization": f"Bearer {skillyard(tmp_path, 'keys', 'create', *more).stdout.strip()}"}
        for more in (["own", "--allow", "fail"], ["other", "--tenant", "other"])
    )
    async with serving(tmp_path / ".skillyard") as client:
        tools = (await client.ok("GET", f"/v1/tasks/{task}/messages", headers=own))["tools"]
        assert [tool["function"]["description"] for tool in tools] == ["Go wrong."]
        for reading in "messages", "export", "state":
            assert (await client.get(f"/v1/tasks/{task}/{reading}", headers=other)).status_code == 404


async def test_an_offer_is_stored_once_for_each_change_also_across_a_restart(tmp_path):
    task = None
    for skills in [fail], [fail], [fail, add]:
        process = AgentProcess(tmp_path, ScriptedModel("One.", "Two."), skills=skills)
        task = task or await process.task()
        for text in "Go on.", "And on.":
            await process.step(task, text)
        plans = [decode_plan(stored.row.plan) for stored in await process.services.store.steps(task, 0, 10)]
        await process.aclose()

    assert [number for number, plan in enumerate(plans) if plan.system] == [0]
    assert [number for number, plan in enumerate(plans) if plan.tools] == [0, 4]


async def test_an_export_is_one_line_with_the_whole_log_and_every_file(serve):
    client = await serve(add, fail, draw, model=model())
    task, content = await conversation(client), bytes(range(256)) * 9001
    for version in b"", content:
        await client.post(f"{TASKS}/{task}/artifacts", files={"file": ("big.bin", version)})

    (line,) = (await client.get(f"/v1/tasks/{task}/export")).text.splitlines()
    exported = json.loads(line)
    assert exported["events"] == await client.events(task)
    assert list(map(base64.b64decode, exported["files"].values())) == [PNG, b"", content]
    assert exported["messages"] == (await client.ok("GET", f"/v1/tasks/{task}/messages"))["messages"]
    assert (exported["input"], exported["status"]) == ("Add 1 and 2.", "completed")
    empty = await client.ok("GET", f"/v1/tasks/{await client.create_task()}/export")
    assert (empty["events"], empty["files"], empty["messages"]) == ([], {}, [])
