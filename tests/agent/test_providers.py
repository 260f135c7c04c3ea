"""The whole loop against stand-ins that enforce each provider's rules."""

import base64
import contextlib

import pytest

from skillyard import Image, skill
from skillyard.models import ModelSettings, open_model
from skillyard.testing.scripted import ScriptedModel
from tests.support.agents import call, text_of
from tests.support.model_server import ModelServer, calls, plain, refusal, says
from tests.support.providers import StrictAnthropic, StrictChat, StrictResponses

PROVIDERS = [StrictChat, StrictResponses, StrictAnthropic]


def picture(name):
    return b"\x89PNG\r\n\x1a\n" + name.encode()


def shows(request, name):
    return base64.b64encode(picture(name)) in request.raw


@skill(idempotent=True)
async def draw(name: str, media_type: str = "image/png", padding: int = 0) -> dict:
    """Draw a chart."""
    return {"chart": Image(picture(name) + b"." * padding, media_type, f"{name}.png")}


@pytest.fixture
async def connect(start):
    async with contextlib.AsyncExitStack() as stack:

        async def connect(server, **settings):
            await stack.enter_async_context(server)
            model = open_model("main", ModelSettings(getattr(server, "spec", "openai:m"), url=server.url, **settings))
            stack.push_async_callback(model.aclose)
            return lambda: start(model, skills=[draw], max_steps=100)

        yield connect


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_task_with_a_call_an_image_a_fact_a_restart_and_a_follow_up(connect, provider):
    server = provider(call("add", a=1, b=2), call("draw", name="sum"), call("remember", fact="It is 3."), "3", "Yes.")
    start = await connect(server)
    process = start()
    task = await process.task(memory="ann")
    assert (await process.finish(task)).output == "3"
    assert (await start().finish(task, "Sure?")).output == "Yes."

    assert server.broken == []
    assert [shows(request, "sum") for request in server.requests] == [False, False, True, True, True]
    if provider is not StrictChat:
        sealed = b'"encrypted_content":' if provider is StrictResponses else b'"signature":'
        assert [request.raw.count(sealed) for request in server.requests] == [0, 1, 2, 3, 4]


async def test_thinking_outlasts_a_new_fact_and_a_follow_up(connect):
    server = StrictAnthropic(call("remember", fact="Ann likes tea."), "Noted.", "Tea.")
    process = (await connect(server))()
    await process.execute(call("remember", fact="Ann has a cat."), memory="ann")
    task = await process.task(memory="ann")
    await process.finish(task)
    await process.finish(task, "What does she like?")
    assert (server.broken, server.requests[-1].raw.count(b'"signature":')) == ([], 2)


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_found_skills_and_trimming_break_no_rule(connect, provider):
    chatter = [call("echo", text=f"Entry {number} is dull. ", times=30) for number in range(15)]
    server = provider(call("search_skills", query="draw a chart"), call("draw", name="a"), *chatter, "Done.")
    process = (await connect(server, window=6000, max_tools=2))()
    assert (await process.finish(await process.task("Add two integers."))).output == "Done."
    assert server.broken == []
    assert server.requests[0].body["tools"] != server.requests[1].body["tools"]
    assert b"Older turns no longer fit" in server.requests[-1].raw


@pytest.mark.parametrize(
    ("settings", "arguments", "why"),
    [
        ({"images": False}, {}, "cannot see images"),
        ({}, {"media_type": "image/tiff"}, "does not take image/tiff"),
        ({}, {"padding": 4_000_000}, "is larger than"),
    ],
)
async def test_an_image_that_cannot_be_shown_is_named(connect, settings, arguments, why):
    server = StrictAnthropic(call("draw", name="a", **arguments), "Done.")
    process = (await connect(server, **settings))()
    await process.finish(await process.task())
    (result,) = server.requests[1].body["messages"][-1]["content"]
    assert "[The image a.png is not shown: " in result["content"] and why in result["content"]


async def test_an_image_whose_file_is_gone_is_named(start, tmp_path):
    model = ScriptedModel(call("draw", name="a"), "Done.")
    process = start(model, skills=[draw])
    await process.step(task := await process.task())
    (file,) = [path for path in (tmp_path / "blobs").rglob("*") if path.is_file()]
    file.unlink()
    await process.step(task)
    assert "a.png is not shown: its file is missing" in text_of(model.prompts[1])


@pytest.mark.parametrize("no", [refusal(400, "Could not process image"), plain(b"<html>Too large</html>", 413)])
async def test_only_the_image_that_the_provider_refuses_is_left_out_and_it_stays_out(connect, no):
    def picky(request):
        return no if shows(request, "bad") else says("Done.")

    server = ModelServer(calls(("draw", {"name": "bad"}), ("draw", {"name": "good"})), *[picky] * 4)
    process = (await connect(server))()
    await process.finish(task := await process.task())
    assert (await process.finish(task, "Again.")).output == "Done."
    for request in server.requests[-2:]:
        assert shows(request, "good") and b"bad.png is not shown" in request.raw
    roles = [message["role"] for message in server.requests[-2].body["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "tool", "user"]


async def test_a_model_in_text_mode_sees_images(connect):
    server = ModelServer(says('<tool_call>{"name": "draw", "arguments": {"name": "a"}}</tool_call>'), says("Done."))
    process = (await connect(server, text_mode=True))()
    await process.finish(await process.task())
    assert shows(server.requests[1], "a")


@pytest.mark.parametrize(("window", "most"), [(8000, 4), (200_000, 20)])
@pytest.mark.parametrize("at_once", [False, True])
async def test_images_count_against_the_window_and_the_newest_stay(start, window, most, at_once):
    draws = [call("draw", name=str(number)) for number in range(22)]
    model = ScriptedModel(*([draws] if at_once else draws), "Done.", prompt_window=window)
    process = start(model, skills=[draw])
    await process.finish(await process.task())
    shown = [[image for message in prompt.messages for image in message.images] for prompt in model.prompts]
    assert max(map(len, shown)) <= most
    assert shown[-1][-1].data == picture("21")
