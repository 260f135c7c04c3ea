import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from skillyard.core.calls import Call
from skillyard.core.errors import ContextOverflow, ModelError
from skillyard.core.models import Message, Tool, Usage
from skillyard.models import ModelSettings, open_model
from skillyard.models.responses import ResponsesModel
from tests.support.model_server import DONE, conforms, plain, refusal, stream
from tests.support.providers import call_item, message_item, reasoning_item, response, response_events

SPEC = "responses:gpt"
GO, RESULT = Message("user", "Go"), Message("tool", "1", call_id="a")
ITEMS = [reasoning_item("rs_1"), message_item("msg_1", "On it.", phase="commentary"), call_item("a", "add", '{"a": 1}')]
DONE_REPLY = stream(*response_events(message_item("msg_2", "Done.")))


@pytest.mark.parametrize(
    "reply",
    [stream(*response_events(*ITEMS)), stream(*response_events(*ITEMS, output=[])), plain(response(*ITEMS))],
    ids=["streamed", "items only in the stream", "not streamed"],
)
async def test_a_reply_is_read_and_its_items_go_back_as_they_came(serve, reply):
    chat, tools = await serve(reply, DONE_REPLY, spec=SPEC), [Tool("add", "Add.", {"type": "object"})]
    first = await chat.ask(GO, tools=tools)
    assert (first.message.calls, first.usage, first.model) == ([Call("a", "add", {"a": 1})], Usage(7, 3), "gpt-dated")
    assert first.message.text == chat.heard.text == "On it."

    await chat.ask(GO, first.message, RESULT, tools=tools)
    body = chat.requests[1].body
    assert conforms(body, ResponseCreateParamsStreaming)
    assert body["input"][1:] == [*ITEMS, {"type": "function_call_output", "call_id": "a", "output": "1"}]
    assert (body["store"], body["tools"][0]["strict"], body["instructions"]) == (False, False, "Be brief.")


async def test_reasoning_that_only_has_an_id_is_left_out_with_the_ids_that_lead_to_it(serve):
    bare = {"type": "reasoning", "id": "rs_1", "summary": []}
    chat = await serve(stream(*response_events(bare, *ITEMS[1:])), DONE_REPLY, spec=SPEC)
    await chat.ask(GO, (await chat.ask(GO)).message, RESULT)
    sent = chat.requests[1].body["input"]
    assert [item.get("id") for item in sent] == [None] * 4
    assert sent[1] == {"role": "assistant", "content": "On it.", "phase": "commentary"}


async def test_reasoning_that_cannot_be_decrypted_and_a_refused_include_are_left_out(serve):
    refusals = [
        refusal(400, "Encrypted content is not supported with this model."),
        refusal(400, "The encrypted content for item rs_1 could not be verified."),
    ]
    chat = await serve(stream(*response_events(*ITEMS)), *refusals, DONE_REPLY, spec=SPEC)
    assert (await chat.ask(GO, (await chat.ask(GO)).message, RESULT)).message.text == "Done."
    assert b"encrypted" not in chat.requests[-1].raw


@pytest.mark.parametrize(
    ("reason", "retryable"),
    [("max_output_tokens", True), ("max_messages", True), (None, True), ("content_filter", False)],
)
async def test_nothing_runs_from_an_incomplete_response(serve, reason, retryable):
    reply = response_events(*ITEMS, status="incomplete", incomplete_details={"reason": reason})
    completion = await (await serve(stream(*reply), spec=SPEC)).ask()
    assert (completion.message.calls, completion.error.retryable) == ([], retryable)


async def test_nothing_runs_if_a_call_was_begun_and_never_finished(serve):
    *begun, _, end = response_events(*ITEMS, call_item("b", "add"), output=[])
    completion = await (await serve(stream(*begun, end), spec=SPEC)).ask()
    assert (completion.message.calls, completion.error.code) == ([], "unreadable_reply")


def failed(code):
    return [{"type": "response.failed", "response": response(status="failed", error={"code": code, "message": "No"})}]


@pytest.mark.parametrize(
    "ending", [[], [DONE], failed("server_error"), [{"type": "error", "code": "rate_limit_exceeded", "message": "No"}]]
)
async def test_a_stream_that_fails_or_has_no_end_is_tried_again(serve, ending):
    chat = await serve(stream(*list(response_events(*ITEMS))[:-1], *ending), DONE_REPLY, spec=SPEC)
    assert ((await chat.ask()).message, chat.heard.text) == (Message("assistant", "Done."), "Done.")


@pytest.mark.parametrize("code", ["invalid_prompt", "bio_policy", "insufficient_quota", "context_length_exceeded"])
async def test_a_failure_that_would_only_recur_is_not_retried(serve, code):
    chat = await serve(stream(*failed(code)), DONE_REPLY, spec=SPEC)
    with pytest.raises(ContextOverflow if "context" in code else ModelError) as caught:
        await chat.ask()
    assert not caught.value.retryable


def uses_responses(spec="openai:gpt", **settings):
    return isinstance(open_model("main", ModelSettings(spec, **settings)), ResponsesModel)


def test_openais_own_address_gets_responses_unless_the_request_needs_chat(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    assert uses_responses() and uses_responses(url="https://eu.api.openai.com/v1/", extra_body={"temperature": 0})
    assert not uses_responses(url="https://api.openai.com.example/v1")
    assert not uses_responses("openai:gpt-4o-search-preview")
    assert not uses_responses(extra_body={"tool_choice": {"type": "function", "function": {"name": "add"}}})
    for field in CompletionCreateParamsStreaming.__annotations__:
        assert uses_responses(extra_body={field: 1}) == (field in ResponseCreateParamsStreaming.__annotations__)
