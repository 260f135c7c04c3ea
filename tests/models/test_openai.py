import json

import pytest
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from skillyard.core.calls import Call
from skillyard.core.errors import ContextOverflow, ModelError
from skillyard.core.models import Message, Tool, Usage
from skillyard.core.names import alias
from tests.support.data import shared_data
from tests.support.model_server import DONE, calls, chunk, conforms, event, piece, plain, refusal, says, stream

ADD = Tool("math.add", "Add.", {"type": "object", "properties": {"a": {"type": "integer"}}})


def made(completion):
    return [(call.name, call.arguments) for call in completion.message.calls]


async def test_requests_and_replies_have_the_official_shapes(serve):
    usage = chunk() | {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}}
    chunks = [chunk(content="On "), chunk(content="it."), piece("add", '{"a":', id="x", index=0, type="function")]
    chunks += [piece(None, "1}", index=0), chunk("tool_calls"), usage]
    chat = await serve(stream(*(ChatCompletionChunk.model_validate(it).model_dump() for it in chunks), DONE), says("1"))

    first = await chat.ask(tools=[ADD])
    await chat.ask(Message("user", "Hi"), first.message, Message("tool", "1", call_id="x"), tools=[ADD])

    assert (first.message.text, made(first), first.usage) == ("On it.", [("add", {"a": 1})], Usage(7, 3))
    assert chat.heard.pieces[:2] == [("On ", False), ("it.", False)]
    assert all(conforms(request.body, CompletionCreateParamsStreaming) for request in chat.requests)
    assert chat.requests[0].path == "/v1/chat/completions"
    assert "authorization" not in chat.requests[0].headers
    assert len(chat.server.connections) == 1


@pytest.mark.parametrize("finish", ["stop", "tool_calls", None])
async def test_calls_are_there_if_they_are_there(serve, finish):
    chat = await serve(
        stream(piece("ping", "{}", id="a"), chunk(finish), DONE), stream(chunk(finish, content="Hi"), DONE)
    )
    assert made(await chat.ask()) == [("ping", {})]
    answer = await chat.ask()
    assert (answer.message, answer.error) == (Message("assistant", "Hi"), None)


@pytest.mark.parametrize(
    "ending",
    [
        [chunk("length")],
        [chunk("length"), chunk("stop")],
        [chunk("content_filter")],
        [chunk("model_length")],
        [chunk("MAX_TOKENS")],
        [piece("write", '{"text": "hal', id="b", index=1), chunk("tool_calls")],
        [piece("write", None, id="b", index=1), piece(None, '{"text": "whole"}', id="c", index=1), chunk("stop")],
    ],
)
async def test_nothing_runs_from_a_cut_off_or_garbled_reply(serve, ending):
    chat = await serve(stream(piece("ping", "{}", id="a", index=0), *ending, DONE))
    completion = await chat.ask()
    assert (made(completion), completion.error.code, len(chat.requests)) == ([], "unreadable_reply", 1)


async def test_a_stream_with_no_end_marker_gives_no_calls(serve):
    chat = await serve(stream(piece("ping", "{}", id="a")), retries=0)
    with pytest.raises(ModelError, match="before the end") as caught:
        await chat.ask()
    assert caught.value.retryable


A, B = '{"a": 1}', '{"a": 2}'
SUMMARY = {"content": "On it.", "tool_calls": [{"function": {"name": "f", "arguments": it}} for it in (A, B)]}
BOTH = [piece("f", A, id="x", index=0), piece("f", B, id="y", index=0)]
TWO_CALLS = {
    "sent again, spaced otherwise": [*BOTH, piece("f", '{"a":2}', id="y", index=0)],
    "sent again under its true index": [*BOTH, piece("f", B, id="y", index=1)],
    "sent again with no id": [*BOTH, piece("f", B, index=0)],
    "opened with an empty object": [BOTH[0], piece("f", "{}", id="y", index=1), piece(None, B, index=1)],
    "no index": [piece("f", A[:3], id="x"), piece(None, A[3:]), piece("f", "", id="y"), piece(None, B)],
    "index always 0": [piece("f", A, id="x", index=0), piece("f", B[:3], id="y", index=0), piece(None, B[3:], index=0)],
    "interleaved": [piece("f", A[:3], id="x", index=0), piece("f", B, id="y", index=1), piece(None, A[3:], index=0)],
    "interleaved by id": [piece("f", A[:3], id="x"), piece("f", B, id="y"), piece(None, A[3:], id="x")],
    "empty ids": [piece("f", A, id="", index=0), piece("f", B, id="", index=0)],
    "one id": [piece("f", A, id="x", index=0), piece("f", B, id="x", index=1)],
    "names repeated": [piece("f", part, id="x", index=0) for part in (A[:3], A[3:], "")] + [piece("f", B, id="y")],
    "sent again": [piece("f", A, id="x", index=0), piece("f", B, id="y", index=1), piece("f", A, id="x", index=0)],
    "objects": [piece("f", {"a": 1}, id="x"), piece("f", {"a": 2}, id="y")],
}


@pytest.mark.parametrize("kind", TWO_CALLS)
async def test_pieces_of_calls_are_put_together(serve, kind):
    chat = await serve(stream(*TWO_CALLS[kind], chunk("tool_calls"), DONE))
    assert made(await chat.ask()) == [("f", {"a": 1}), ("f", {"a": 2})]


@pytest.mark.parametrize("ids", [("x", "y"), ("", "")])
async def test_two_like_calls_stay_two(serve, ids):
    chat = await serve(stream(*(piece("f", A, id=id, index=0) for id in ids), chunk("tool_calls"), DONE))
    assert made(await chat.ask()) == [("f", {"a": 1})] * 2


async def test_a_whole_message_after_its_pieces_adds_nothing(serve):
    summary = chunk() | {"choices": [{"index": 0, "finish_reason": "tool_calls", "message": SUMMARY}]}
    chat = await serve(stream(chunk(content="On it."), *BOTH, summary, DONE))
    completion = await chat.ask()
    assert (made(completion), completion.message.text) == ([("f", {"a": 1}), ("f", {"a": 2})], "On it.")


@pytest.mark.parametrize(("variable", "sent"), [(None, "Bearer sk-usual"), ("", None)])
async def test_the_usual_key_goes_to_a_url_unless_turned_off(serve, monkeypatch, variable, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-usual")
    chat = await serve(says("Hi"), api_key_env=variable)
    await chat.ask()
    assert chat.requests[0].headers.get("authorization") == sent


async def test_sparse_chunks_and_comments_are_passed_over_and_usage_is_estimated(serve):
    sparse = [b": working\n\n", {}, {"choices": None}, {"choices": [{}]}, {"choices": [{"delta": None}]}, b"data:\n\n"]
    chat = await serve(stream(*sparse, chunk(content="word " * 60), {"choices": [{"finish_reason": "stop"}]}))
    completion = await chat.ask(Message("user", "long " * 600))
    assert completion.message.text == "word " * 60
    assert 600 < completion.usage.input_tokens < 1200
    assert 60 < completion.usage.output_tokens < 120


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_only_cr_and_lf_end_a_line(serve, newline):
    text = "a\u2028b\u2029c\x85d 天气"
    raw = (event(chunk(content=text)) + event(chunk("stop")) + DONE).replace(b"\n", newline)
    chat = await serve(stream(*(bytes([byte]) for byte in raw)))
    assert (await chat.ask(Message("user", text + "\ud800"))).message.text == text
    assert len(chat.requests[0].raw.decode().splitlines()) == 1
    assert chat.requests[0].body["messages"][-1]["content"] == text + "?"


async def test_a_character_split_between_chunks_is_joined(serve):
    chat = await serve(says("a\ud83d", "\ude00b"))
    assert (await chat.ask()).message.text == chat.heard.text == "a😀b"


async def test_reasoning_goes_back_only_to_the_model_that_wrote_it(serve):
    signed = {"google": {"thought_signature": "sig"}}
    detail = {"type": "reasoning.text", "index": 0}
    secret = {"type": "reasoning.encrypted", "data": "xyz", "index": 0}
    chat = await serve(
        stream(
            chunk(reasoning_content="Let me ", reasoning_details=[detail | {"text": "Let me "}]),
            chunk(reasoning_content="see.", reasoning_details=[detail | {"text": "see.", "signature": "s"}, secret]),
            piece("ping", "{}", id="a", extra_content=signed),
            DONE,
        ),
        says("ok"),
    )
    history = [Message("user", "Go"), (await chat.ask()).message, Message("tool", "pong", call_id="a")]
    assert chat.heard.text == ""

    await chat.ask(*history)
    sent = chat.requests[1].body["messages"][2]
    assert sent["reasoning_content"] == "Let me see."
    assert sent["reasoning_details"] == [detail | {"text": "Let me see.", "signature": "s"}, secret]
    assert sent["tool_calls"][0]["extra_content"] == signed
    for stranger in (await serve(says("ok"), name="other"), await serve(says("ok"), spec="openai:successor")):
        await stranger.ask(*history)
        assert b"reasoning" not in stranger.requests[0].raw
        assert b"extra_content" not in stranger.requests[0].raw


async def test_names_are_sent_as_aliases(serve):
    chat = await serve(calls((alias("math.add"), {})))
    await chat.ask(Message("assistant", calls=[Call("a", "math.add"), Call("b", "")]), tools=[ADD])
    body = chat.requests[0].body
    assert body["tools"][0]["function"]["name"] == alias("math.add")
    assert [call["function"]["name"] for call in body["messages"][2]["tool_calls"]] == [alias("math.add"), alias("")]


async def test_the_length_field_and_stream_options_follow_what_the_server_accepts(serve):
    newer = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    strict = {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}
    refusals = [plain({"error": {"message": newer}}, 400), plain(strict, 422)]
    chat = await serve(*refusals, says("a"), says("b"), reply_tokens=99, retries=0)
    await chat.ask()
    await chat.ask()
    fields = ("max_tokens", "max_completion_tokens", "stream_options")
    sent = [{name: it.body[name] for name in fields if name in it.body} for it in chat.requests]
    assert sent[0] == {"max_tokens": 99, "stream_options": {"include_usage": True}}
    assert sent[2:] == [{"max_completion_tokens": 99}] * 2


async def test_extra_fields_are_sent_and_a_refused_one_is_not_sent_for_ever(serve):
    chat = await serve(*[refusal(400, "Use max_completion_tokens")] * 5, extra_body={"max_tokens": 5, "seed": 1})
    with pytest.raises(ModelError, match="max_completion_tokens"):
        await chat.ask()
    assert [request.body["seed"] for request in chat.requests] == [1, 1]


CHOSEN = [Message("user", "Go"), Message("assistant", calls=[Call("a", "ping")]), Message("tool", "1", call_id="a")]


def gemini(request):
    made = [it["tool_calls"][0] for it in request.body["messages"] if "tool_calls" in it]
    if all(call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in made):
        return says("Done.")
    return plain([{"error": {"message": "Function call is missing a thought_signature in functionCall parts."}}], 400)


def deepseek(request):
    if all(it.get("reasoning_content") for it in request.body["messages"] if it["role"] == "assistant"):
        return says("Done.")
    return refusal(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")


@pytest.mark.parametrize(
    ("server", "model", "refused"),
    [(gemini, "gemini-3-pro", 0), (gemini, "renamed", 1), (deepseek, "deepseek-v4-pro", 0), (deepseek, "renamed", 1)],
)
async def test_calls_that_the_caller_chose_get_what_the_provider_wants_on_its_own(serve, server, model, refused):
    chat = await serve(*[server] * 3, spec=f"openai:{model}")
    assert [(await chat.ask(*CHOSEN)).message.text for _ in range(2)] == ["Done."] * 2
    assert len(chat.requests) == 2 + refused


async def test_reasoning_that_uses_up_the_reply_names_the_setting(serve):
    chat = await serve(stream(chunk(reasoning_content="Hm."), chunk("length"), DONE), reply_tokens=50)
    assert "reasoning used all of it up (reply_tokens = 50)" in (await chat.ask()).error.message


def recorded(name):
    content = (shared_data("llama-cpp") / name).read_bytes()
    return stream(content) if name.endswith(".sse") else plain(content, int(name.split(".")[1]))


WEATHER = [("get_weather", {"city": "Paris"}), ("get_weather", {"city": "Tokyo"})]


@pytest.mark.parametrize(
    ("name", "expected", "cut_off"),
    [
        ("stream_parallel.200.sse", WEATHER, False),
        ("parallel_unset.200.json", WEATHER, False),
        ("single.200.json", [("write_file", {"path": "output.txt", "content": "Washington"})], False),
        ("stream_text_nousage.200.sse", [], False),
        ("choice_none.200.json", [], False),
        ("stream_truncated.200.sse", [], True),
        ("truncated.200.json", [], True),
    ],
)
async def test_replies_recorded_from_llama_cpp(serve, name, expected, cut_off):
    completion = await (await serve(recorded(name))).ask()
    assert (made(completion), completion.error is not None) == (expected, cut_off)
    assert completion.usage.output_tokens > 0


async def test_llama_cpps_overflow_and_the_request_that_it_was_recorded_with(serve):
    theirs = json.loads((shared_data("llama-cpp") / "stream_parallel.request.json").read_text())
    chat = await serve(recorded("overflow.400.json"), reply_tokens=70, extra_body={"temperature": 0})
    with pytest.raises(ContextOverflow):
        tools = [Tool(**tool["function"]) for tool in theirs["tools"]]
        await chat.ask(Message("user", theirs["messages"][0]["content"]), tools=tools, system="")
    assert chat.requests[0].body | {"parallel_tool_calls": True} == theirs
