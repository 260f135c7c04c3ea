import pytest

from skillyard.core.errors import ContextOverflow
from skillyard.core.models import Message
from tests.support.agents import AgentProcess
from tests.support.model_server import DONE, chunk, plain, stream

LONG = "word " * 4000


def ollama(running):
    def reply(request):
        if request.path == "/api/ps":
            return plain({"models": running}) if running else plain(b"Not found", 404)
        text = "Whole." if len(request.raw) < 4096 * 4 else "From a cut prompt."
        return stream(chunk("stop", content=text) | {"system_fingerprint": "fp_ollama"}, DONE)

    return [reply] * 10


def loaded(window):
    return [{"name": "other:latest", "context_length": 512}, {"name": "qwen3:latest", "context_length": window}]


@pytest.mark.parametrize(("running", "window"), [(loaded(4096), None), (loaded(4096), 32_768), (None, None)])
async def test_a_reply_to_a_prompt_that_was_cut_is_not_used(serve, running, window):
    chat = await serve(*ollama(running), spec="openai:qwen3", window=window)
    with pytest.raises(ContextOverflow, match=r"4096 tokens.*OLLAMA_CONTEXT_LENGTH"):
        await chat.ask(Message("user", LONG))
    assert (chat.heard.text, chat.model.prompt_window) == ("", 3072)


@pytest.mark.parametrize(
    ("running", "settings"),
    [
        (loaded(65_536), {"spec": "openai:qwen3"}),
        (None, {"spec": "openai:qwen3", "window": 32_768}),
        (loaded(4096), {"spec": "openai:qwen3:480b-cloud"}),
    ],
)
async def test_a_window_that_is_large_enough_changes_nothing(serve, running, settings):
    chat = await serve(*ollama(running), **settings)
    assert (await chat.ask(Message("user", LONG))).error is None
    assert chat.model.prompt_window == 32_768 - 4096


async def test_the_agent_keeps_to_the_real_window(serve, tmp_path, caplog):
    chat = await serve(*ollama(loaded(4096)), spec="openai:qwen3")
    process = AgentProcess(tmp_path, chat.model)
    steps = [await process.finish(await process.task(LONG * 3)) for _ in range(2)]
    await process.aclose()
    assert [step.output for step in steps] == ["Whole."] * 2
    assert [request.path for request in chat.requests].count("/v1/chat/completions") == 3
    assert caplog.text.count("OLLAMA_CONTEXT_LENGTH") == 1
