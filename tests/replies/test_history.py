import json
from base64 import b64encode
from collections.abc import Iterator

import botocore.session
import msgspec
import ollama
import pytest
from anthropic.types import Message, MessageParam
from botocore.validate import validate_parameters
from google.genai import types as gemini
from openai.types.chat import ChatCompletionMessage, ChatCompletionMessageParam
from openai.types.responses import ResponseFunctionToolCall, ResponseInputItemParam, ResponseReasoningItem
from pydantic import TypeAdapter

from skillyard.core.calls import CallResult
from skillyard.core.errors import Error
from skillyard.core.images import StoredImage
from skillyard.core.names import alias
from skillyard.replies import Reply, history_messages, result_text
from tests.support.replies import (
    anthropic_blocks,
    bedrock_reply,
    chat_message,
    gemini_reply,
    ollama_reply,
    read,
    responses_items,
)

CORRECTED = '{"a":1}'


def history(output, images=msgspec.UNSET):
    """The messages once the reply has been stored, and each call corrected and run."""
    reply = msgspec.json.decode(msgspec.json.encode(read(output)), type=Reply)
    calls = [call if call.error else msgspec.structs.replace(call, arguments={"a": 1}) for call in reply.calls]
    results = [CallResult(call.id, call.name, "failed" if call.error else "succeeded", 5, call.error) for call in calls]
    if results:
        results[0].images = images
    return history_messages(reply, calls, results)


def assert_accepted(messages, sdk_type):
    """Validation drops unknown keys and checks lists lazily, so its output is read out and compared."""

    def read_out(value):
        if isinstance(value, dict):
            return {key: read_out(item) for key, item in value.items()}
        return [read_out(item) for item in value] if isinstance(value, list | Iterator) else value

    adapter = TypeAdapter(list[sdk_type])
    assert read_out(adapter.validate_python(messages)) == messages


def assert_bedrock_accepts(messages):
    converse = botocore.session.get_session().get_service_model("bedrock-runtime").operation_model("Converse")
    validate_parameters({"modelId": "m", "messages": messages}, converse.input_shape)


def assert_ollama_accepts(messages):
    """Its client wraps each image before it validates a message."""
    for message in messages:
        ollama.Message(**message | {"images": [ollama.Image(value=data) for data in message.get("images", ())]})


def test_raw_text_becomes_chat_messages():
    assistant, tool = messages = history('<think>Hm.</think>Reading.\n[fs.read(a="1")]')
    assert_accepted(messages, ChatCompletionMessageParam)
    [call] = assistant["tool_calls"]
    assert (assistant["content"], call["function"]) == ("Reading.", {"name": alias("fs.read"), "arguments": CORRECTED})
    assert tool == {"role": "tool", "tool_call_id": call["id"], "content": "5"}


def test_unreadable_text_is_followed_by_the_error():
    assert history("[add(1)]") == [
        {"role": "assistant", "content": "[add(1)]"},
        {"role": "user", "content": read("[add(1)]").error.message},
    ]


@pytest.mark.parametrize("output", ["Five.", {"role": "assistant", "content": "Five.", "tool_calls": []}])
def test_an_answer_is_one_message(output):
    assert history(output) == [{"role": "assistant", "content": "Five."}]


def test_a_cut_off_chat_message_stays_valid():
    message = ChatCompletionMessage(**chat_message([("ping", "{}"), ("add", '{"a": 1')]), annotations=[]).model_dump()
    assistant, *tools = messages = history(message)
    assert_accepted(messages, ChatCompletionMessageParam)
    assert [call["function"]["arguments"] for call in assistant["tool_calls"]] == ["{}", "{}"]
    assert [tool["tool_call_id"] for tool in tools] == ["c0", "c1"]
    assert all("unreadable_reply" in tool["content"] for tool in tools)


def test_opaque_chat_fields_are_kept():
    message = {**chat_message([("add", "{}")]), "reasoning_content": "Hm.", "reasoning_details": [{"data": "x"}]}
    message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "s"}}
    assistant, _ = history(message)
    message["tool_calls"][0]["function"]["arguments"] = CORRECTED
    assert assistant == message


def test_a_legacy_function_call_gets_a_function_message():
    messages = history({"role": "assistant", "content": None, "function_call": {"name": "add", "arguments": "{}"}})
    assert_accepted(messages, ChatCompletionMessageParam)
    assert messages[0]["function_call"] == {"name": "add", "arguments": CORRECTED}
    assert messages[1] == {"role": "function", "name": "add", "content": "5"}


def test_responses_items_are_followed_by_outputs():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
    call = {**responses_items([("add", "{}")])[0], "id": "fc_1"}
    items = history([ResponseReasoningItem(**reasoning).model_dump(), ResponseFunctionToolCall(**call).model_dump()])
    assert_accepted(items, ResponseInputItemParam)
    answer = {"type": "function_call_output", "call_id": "c0", "output": "5"}
    assert items == [reasoning, {**call, "arguments": CORRECTED}, answer]


def test_anthropic_results_share_one_user_message():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    content = [thinking, {"type": "text", "text": ""}, *anthropic_blocks([("fs.read", {}), ("add", {"a": 1e999})])]
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = Message(id="m", type="message", role="assistant", model="m", content=content, usage=usage)
    assistant, user = messages = history(message.model_dump())
    assert_accepted(messages, MessageParam)
    assert assistant["content"] == [thinking, *anthropic_blocks([(alias("fs.read"), {"a": 1}), ("add", {})])]
    assert [(block["tool_use_id"], block["is_error"]) for block in user["content"]] == [("c0", False), ("c1", True)]


def test_gemini_keeps_its_signatures_and_gets_no_id_that_it_did_not_give():
    parts = [
        gemini.Part(text="Hm.", thought=True),
        gemini.Part(function_call=gemini.FunctionCall(name="fs.read"), thought_signature=b"\xfb\xff"),
        gemini.Part(function_call=gemini.FunctionCall(id="x", name="add", args={"a": 1e999})),
    ]
    model, user = map(gemini.Content.model_validate, history(gemini.Content(role="model", parts=parts).model_dump()))
    parts[1].function_call = gemini.FunctionCall(name=alias("fs.read"), args={"a": 1})
    parts[2].function_call.args = {}
    assert model == gemini.Content(role="model", parts=parts)
    first, second = (part.function_response for part in user.parts)
    assert (user.role, first.id, first.name, first.response) == ("user", None, alias("fs.read"), {"output": "5"})
    assert (second.id, list(second.response)) == ("x", ["error"])


def test_bedrock_results_share_one_user_message():
    reasoning = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "s"}}}
    reply = bedrock_reply([("ping", {}), ("add", {"a": 1e999})])
    reply["output"]["message"]["content"][:0] = [reasoning, {"text": "\n"}]
    assistant, user = messages = history(reply)
    assert_bedrock_accepts(messages)
    uses = bedrock_reply([("ping", {"a": 1}), ("add", {})])["output"]["message"]["content"]
    assert assistant["content"] == [reasoning, *uses]
    first, second = (block["toolResult"] for block in user["content"])
    assert (first, second["status"]) == ({"toolUseId": "c0", "content": [{"text": "5"}]}, "error")


def test_ollama_gets_arguments_as_an_object():
    reply = ollama_reply([("add", {"a": "1"})])
    reply["message"]["thinking"] = "Hm."
    messages = history(reply)
    assert [ollama.Message(**message).model_dump(exclude_none=True) for message in messages] == messages
    assert messages == [
        {**ollama_reply([("add", {"a": 1})])["message"], "thinking": "Hm."},
        {"role": "tool", "tool_name": "add", "content": "5"},
    ]


PINGS = [("ping", {}), ("ping", {})]
IMAGE_READERS = {
    "text": ("[ping(), ping()]", lambda messages: assert_accepted(messages, ChatCompletionMessageParam)),
    "chat": (chat_message(PINGS), lambda messages: assert_accepted(messages, ChatCompletionMessageParam)),
    "responses": (responses_items(PINGS), lambda messages: assert_accepted(messages, ResponseInputItemParam)),
    "anthropic": (anthropic_blocks(PINGS), lambda messages: assert_accepted(messages, MessageParam)),
    "gemini": (gemini_reply(PINGS), lambda messages: [gemini.Content(**message) for message in messages]),
    "bedrock": (bedrock_reply(PINGS), assert_bedrock_accepts),
    "ollama": (ollama_reply(PINGS), assert_ollama_accepts),
}


@pytest.mark.parametrize(("output", "validate"), IMAGE_READERS.values(), ids=IMAGE_READERS)
def test_an_image_is_shown_or_its_file_is_named(output, validate):
    shown = StoredImage("a", "a.png", "image/png", b"pixels")
    others = [StoredImage("b", "b.svg", "image/svg+xml", b"vector"), StoredImage("c", "c.png", "image/png")]
    messages = history(output, [shown, *others])
    validate(messages)
    sent = json.dumps(messages)
    assert [sent.count(b64encode(data).decode()) for data in (b"pixels", b"vector")] == [1, 0]
    assert all(f"{image.path} ({image.media_type}) is in the workspace" in sent for image in others)


def test_chat_images_follow_the_last_tool_message():
    messages = history(chat_message(PINGS), [StoredImage("a", "a.png", "image/png", b"pixels")])
    assert [message["role"] for message in messages] == ["assistant", "tool", "tool", "user"]
    assert messages[-1]["content"][-1]["image_url"] == {"url": "data:image/png;base64,cGl4ZWxz"}


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (CallResult("c", "n", "succeeded", 'a "b"'), 'a "b"'),
        (CallResult("c", "n", "succeeded", {"é": [1, None]}), '{"é":[1,null]}'),
        (CallResult("c", "n", "failed", error=Error("timeout", "Too slow.")), "Error (timeout): Too slow."),
        (CallResult("c", "n", "waiting"), "No result: the call's status is waiting."),
    ],
)
def test_result_text(result, text):
    assert result_text(result) == text


def test_an_unknown_outcome_carries_a_warning():
    text = result_text(CallResult("c", "n", "unknown", error=Error("interrupted", "The service stopped.")))
    assert "interrupted" in text
    assert "may or may not have taken effect" in text
