import asyncio
import time
from email.utils import formatdate

import pytest

from skillyard.core.errors import ContextOverflow, ModelError
from skillyard.core.models import Message, Prompt
from skillyard.models import ModelSettings, open_model
from tests.support.model_server import BREAK, DONE, HANG, Heard, ModelServer, chunk, piece, plain, refusal, says, stream


async def failure_of(chat):
    with pytest.raises(ModelError) as caught:
        await chat.ask()
    return caught.value


@pytest.mark.parametrize("status", [408, 429, 500, 503, 529])
async def test_passing_faults_are_retried_within_a_bound(serve, status):
    chat = await serve(*[refusal(status)] * 4, says("Hi"), retries=2)
    error = await failure_of(chat)
    assert (error.retryable, error.details["status"], len(chat.requests)) == (True, status, 3)
    assert (await chat.ask()).message.text == "Hi"


@pytest.mark.parametrize("status", [307, 400, 401, 403, 404, 422])
async def test_other_refusals_are_not_retried(serve, status):
    chat = await serve(refusal(status, "The cause", location="/v1/elsewhere"), says("Hi"))
    error = await failure_of(chat)
    assert (type(error), error.retryable, len(chat.requests)) == (ModelError, False, 1)
    assert f"answered {status}: The cause" in error.message


async def test_retry_after_is_honoured_as_seconds_and_as_a_date(serve):
    date = int(time.time() + 1.3)
    waits = ["soon", "0.1", formatdate(date, usegmt=True)]
    chat = await serve(*(refusal(429, retry_after=wait) for wait in waits), says("Hi"))
    await chat.ask()
    assert chat.requests[2].time - chat.requests[1].time >= 0.09
    assert chat.requests[3].time >= date - 0.01


async def test_a_long_retry_after_is_handed_to_the_caller(serve):
    error = await failure_of(await serve(refusal(429, retry_after="3600"), says("Hi")))
    assert (error.retryable, error.details["retry_after"]) == (True, 3600)


@pytest.mark.parametrize(
    "fault",
    [
        [BREAK],
        [],
        [{"error": {"message": "Upstream died", "code": 502}}, DONE],
        [{"error": "Upstream died"}, DONE],
        [b"event: error\ndata: Upstream died\n\n", DONE],
        [chunk("error"), DONE],
        [b'data: {"choices": [{"del\n\n', DONE],
        [{"choices": "none"}, DONE],
    ],
)
async def test_a_fault_in_mid_stream_starts_the_reply_afresh(serve, fault):
    chat = await serve(stream(chunk(content="Wrong"), piece("ping", "{}", id="a"), *fault), says("Right"))
    assert (await chat.ask()).message == Message("assistant", "Right")
    assert chat.heard.pieces == [("Wrong", False), ("", True), ("Right", False)]


@pytest.mark.parametrize(
    "reply",
    [
        plain({"error": {"message": "Too much", "code": "context_length_exceeded"}}, 400),
        plain({"object": "error", "message": "This model's maximum context length is 4096 tokens."}, 400),
        plain([{"error": {"message": "The input token count (9) exceeds the maximum number of tokens"}}], 400),
        refusal(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        plain(b"<html>Too large</html>", 413),
        stream({"error": {"code": 500, "message": "Context size has been exceeded."}}),
    ],
)
async def test_overflow_is_told_apart_and_not_retried(serve, reply):
    chat = await serve(reply, says("Hi"))
    assert isinstance(await failure_of(chat), ContextOverflow)


async def test_a_web_page_is_not_a_reply(serve):
    error = await failure_of(await serve(plain(b"<html>Welcome</html>", content_type="text/html")))
    assert not error.retryable
    assert "Check its url" in error.message


async def test_a_silent_server_times_out(serve):
    error = await failure_of(await serve(stream(b": still here\n\n", HANG), timeout=0.05, retries=0))
    assert (error.retryable, error.details) == (True, {"reason": "timeout"})


async def test_cancelling_closes_the_stream(serve):
    chat = await serve(stream(chunk(content="Once"), HANG))
    async with asyncio.timeout(5):
        asking = asyncio.create_task(chat.ask())
        await chat.heard.started.wait()
        asking.cancel()
        await chat.server.client_left.wait()
    assert (await asyncio.wait([asking])) and asking.cancelled()


async def test_the_key_is_sent_but_never_shown(serve, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-very-secret")
    echoes = [refusal(401, "x" * 590 + "sk-very-secret"), stream({"error": "sk-very-secret"}), plain(b"sk-very-secret")]
    chat = await serve(*echoes, api_key_env="MY_KEY", retries=0)
    for _ in echoes:
        assert "sk-very" not in repr((await failure_of(chat)).error)
    assert chat.requests[0].headers["authorization"] == "Bearer sk-very-secret"


async def test_a_server_that_is_gone_is_named_without_its_secrets():
    async with ModelServer(refusal(400, "Bad key hidden-1")) as server:
        url = server.url.replace("//", "//me:hidden-2@") + "/?key=hidden-1"
        model = open_model("main", ModelSettings("openai:m", url=url, retries=1))
        with pytest.raises(ModelError) as refused:
            await model.complete(Prompt("", []), Heard())
    with pytest.raises(ModelError, match=f"{server.url}/chat/completions could not be reached") as gone:
        await model.complete(Prompt("", []), Heard())
    await model.aclose()
    assert server.requests[0].path == "/v1/chat/completions?key=hidden-1"
    assert gone.value.retryable
    assert "hidden" not in refused.value.message + gone.value.message


QUOTA = {"error": {"message": "Check your plan", "type": "insufficient_quota", "code": "insufficient_quota"}}


@pytest.mark.parametrize("reply", [plain(QUOTA, 429), stream(QUOTA)])
async def test_a_spent_quota_is_not_retried(serve, reply):
    chat = await serve(reply, says("Hi"))
    assert ((await failure_of(chat)).retryable, len(chat.requests)) == (False, 1)


@pytest.mark.parametrize("spec", ["openai:m", "responses:m", "anthropic:m"])
async def test_a_tables_headers_are_sent_win_and_are_never_shown(serve, monkeypatch, spec):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-usual")
    headers = {"Authorization": "Bearer own-secret\n", "X-Team": "blue"}
    chat = await serve(refusal(401, "Unknown: own-secret"), spec=spec, headers=headers)
    assert "own-secret" not in (await failure_of(chat)).message
    assert (chat.requests[0].headers["authorization"], chat.requests[0].headers["x-team"]) == (
        "Bearer own-secret",
        "blue",
    )
