import pytest
from anthropic.types import RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from pydantic import TypeAdapter

from skillyard.core.calls import Call
from skillyard.core.errors import ModelError
from skillyard.core.models import Message, Tool, Usage
from tests.support.model_server import conforms, plain, refusal, stream
from tests.support.providers import MESSAGE, events, text, thinking, use

SPEC = "anthropic:claude"


async def test_a_turn_and_its_signed_thinking_go_back_in_the_official_shapes(serve, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key\n")
    thought = [
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Hm."},
        {"type": "signature_delta", "signature": "sig"},
    ]
    redacted = {"type": "redacted_thinking", "data": "xyz"}
    reply = list(events(thought, [redacted], text("On ", "it."), use("a", "add", '{"a"', ": 1}"), use("b", "ping", "")))
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(reply)
    chat = await serve(stream({"type": "ping"}, {"type": "novel"}, *reply), stream(*events(text("1"))), spec=SPEC)

    tools = [Tool("add", "Add.", {"type": "object", "properties": {}})]
    first = await chat.ask(Message("user", "Go"), tools=tools)
    assert first.message.calls == [Call("a", "add", {"a": 1}), Call("b", "ping", {})]
    assert (first.message.text, chat.heard.text, first.usage) == ("On it.", "On it.", Usage(25, 9))

    results = [Message("tool", "1", call_id="a"), Message("tool", "down", call_id="b", is_error=True)]
    await chat.ask(Message("user", "Go"), first.message, *results, Message("user", "And?"), tools=tools)
    request = chat.requests[1]
    assert conforms(request.body, MessageCreateParamsStreaming)
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", "test-key")
    _, said, answered = request.body["messages"]
    assert said["content"][:2] == [{"type": "thinking", "thinking": "Hm.", "signature": "sig"}, redacted]
    assert [block.get("is_error") for block in answered["content"]] == [False, True, None]


@pytest.mark.parametrize(
    ("arguments", "stop"), [("{}", "max_tokens"), ("", "max_tokens"), ("{}", "refusal"), ('{"a": "ha', "tool_use")]
)
async def test_nothing_runs_from_a_cut_off_reply(serve, arguments, stop):
    chat = await serve(stream(*events(use("a", "ping", "{}"), use("b", "write", arguments), stop=stop)), spec=SPEC)
    completion = await chat.ask()
    assert (completion.message.calls, completion.error.code) == ([], "unreadable_reply")


async def test_overload_and_an_unfinished_stream_are_retried_but_a_bad_request_is_not(serve):
    begun = list(events(text("Half"), use("a", "ping")))[:-2]
    overloaded, invalid = (
        {"type": "error", "error": {"type": kind, "message": kind}}
        for kind in ("overloaded_error", "invalid_request_error")
    )
    chat = await serve(stream(*begun, overloaded), stream(*begun), stream(*begun, invalid), spec=SPEC)
    with pytest.raises(ModelError, match="invalid_request_error") as caught:
        await chat.ask()
    assert (caught.value.retryable, len(chat.requests), chat.heard.text) == (False, 3, "")


async def test_a_server_that_does_not_stream(serve):
    content = [{"type": "text", "text": "Hi"}, {"type": "tool_use", "id": "a", "name": "add", "input": {"a": 1}}]
    chat = await serve(plain(MESSAGE | {"content": content, "stop_reason": "tool_use"}), spec=SPEC)
    assert (await chat.ask()).message == Message("assistant", "Hi", [Call("a", "add", {"a": 1})])


GO = Message("user", "Go")
RESULT = Message("tool", "1", call_id="a")


def kinds(request):
    return [[block["type"] for block in it["content"]] for it in request.body["messages"] if it["role"] == "assistant"]


async def test_blocks_go_back_in_their_order_even_when_the_text_was_cut(serve):
    reply = events(thinking("s1"), text("One."), use("a", "ping"), thinking("s2"), text("Two."), use("b", "ping"))
    chat = await serve(stream(*reply), *[stream(*events(text("Done.")))] * 2, spec=SPEC)
    said = (await chat.ask(GO)).message
    await chat.ask(GO, said)
    blocks = chat.requests[1].body["messages"][1]["content"]
    assert [it.get("signature") or it.get("text") or it["id"] for it in blocks] == [
        "s1",
        "One.",
        "a",
        "s2",
        "Two.",
        "b",
    ]

    said.text = "Cut."
    await chat.ask(GO, said)
    assert kinds(chat.requests[2]) == [["thinking", "text", "tool_use", "thinking", "tool_use"]]


async def test_thinking_that_was_stored_with_no_prefix_is_left_out(serve):
    chat = await serve(stream(*events(text("Done."))), spec=SPEC)
    stored = {"main": {"spec": SPEC, "thinking": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]}}
    await chat.ask(GO, Message("assistant", "On it.", [Call("a", "ping")], opaque=stored), RESULT)
    assert kinds(chat.requests[0]) == [["text", "tool_use"]]


async def test_thinking_that_is_refused_anyway_is_left_out_from_then_on(serve):
    replies = [stream(*events(thinking(f"s{n}"), use("a", "ping"))) for n in range(3)]
    invalid = refusal(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    chat = await serve(replies[0], invalid, *replies[1:], spec=SPEC)
    history = [GO]
    for _ in replies:
        history += [(await chat.ask(*history)).message, RESULT]
    assert [kinds(it) for it in chat.requests[2:]] == [[["tool_use"]], [["tool_use"], ["thinking", "tool_use"]]]


async def test_a_fault_in_the_thinking_settings_is_reported_and_not_worked_round(serve):
    budget = {"thinking": {"type": "enabled", "budget_tokens": 99_999}}
    chat = await serve(refusal(400, "`max_tokens` must be over `thinking.budget_tokens`"), spec=SPEC, extra_body=budget)
    with pytest.raises(ModelError, match="budget_tokens"):
        await chat.ask()


async def test_caching_is_asked_for_until_a_server_refuses_it(serve):
    extra = refusal(400, "cache_control: Extra inputs are not permitted")
    chat = await serve(extra, *[stream(*events(text("Hi")))] * 2, spec=SPEC)
    await chat.ask()
    await chat.ask()
    assert [it.body.get("cache_control") for it in chat.requests] == [{"type": "ephemeral"}, None, None]
