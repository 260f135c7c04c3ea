import json
import re
from typing import get_args

import botocore.session
import ollama
import pytest
from anthropic.types import StopReason
from anthropic.types.beta import BetaStopReason
from google.genai import types as gemini
from openai.types.chat.chat_completion import Choice
from openai.types.responses import ResponseStatus

from skillyard.core.errors import InvalidRequest
from skillyard.replies import structured_calls
from tests.support.data import shared_data
from tests.support.replies import (
    anthropic_blocks,
    bedrock_reply,
    chat_message,
    gemini_reply,
    ollama_reply,
    outcome,
    read,
    responses_items,
)

ADD = ("add", {"a": 1})
CHAT = chat_message([("add", '{"a": 1}')])
ITEMS = responses_items([("add", '{"a": 1}')])
BLOCKS = anthropic_blocks([ADD])
GEMINI, BEDROCK, OLLAMA = gemini_reply([ADD]), bedrock_reply([ADD]), ollama_reply([ADD])
CANDIDATE = GEMINI["candidates"][0]
QUOTED = '<tool_call>{"name": "ping", "arguments": {}}</tool_call>'


@pytest.mark.parametrize(
    ("output", "format"),
    [
        (CHAT, "openai"),
        ({"message": CHAT, "finish_reason": "stop"}, "openai"),
        ({"choices": [{"message": {**CHAT, "content": QUOTED}}]}, "openai"),
        (chat_message([ADD]), "openai"),
        ({"role": "assistant", "function_call": {"name": "add", "arguments": '{"a": 1}'}}, "openai"),
        ({"status": "completed", "output": ITEMS}, "responses"),
        ([{"type": "mcp_call", "name": "ping", "arguments": "{}", "status": "failed"}, *ITEMS], "responses"),
        (ITEMS[0], "responses"),
        ({"type": "message", "role": "assistant", "content": BLOCKS, "stop_reason": "end_turn"}, "anthropic"),
        ([{"type": "server_tool_use", "id": "s", "name": "search", "input": {}}, *BLOCKS], "anthropic"),
        (GEMINI, "gemini"),
        (gemini.GenerateContentResponse.model_validate(GEMINI).model_dump(mode="json"), "gemini"),
        (CANDIDATE, "gemini"),
        (CANDIDATE["content"], "gemini"),
        (CANDIDATE["content"]["parts"], "gemini"),
        (BEDROCK, "bedrock"),
        (BEDROCK["output"], "bedrock"),
        (BEDROCK["output"]["message"], "bedrock"),
        (
            [{"toolUse": {"type": "server_tool_use", "name": "ping"}}, *BEDROCK["output"]["message"]["content"]],
            "bedrock",
        ),
        (OLLAMA, "ollama"),
        (ollama.ChatResponse(**OLLAMA).model_dump(), "ollama"),
        (OLLAMA["message"], "ollama"),
    ],
)
def test_every_envelope_gives_its_call(output, format):
    reply = read(output)
    assert (reply.format, outcome(output), reply.calls[0].repairs) == (format, [ADD], [])


@pytest.mark.parametrize(
    "output",
    [
        {"role": "assistant", "content": QUOTED, "tool_calls": []},
        {"role": "assistant", "content": f"<think>Hm.</think>\n{QUOTED}"},
        {"role": "assistant", "content": None, "refusal": QUOTED},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": QUOTED}]},
        [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": QUOTED}],
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": QUOTED}]},
        {"role": "assistant", "content": [{"reasoningContent": {"reasoningText": {"text": "Hm."}}}, {"text": QUOTED}]},
        {"role": "assistant", "content": [{"citationsContent": {"content": [{"text": QUOTED}]}}]},
        {"message": {"role": "assistant", "thinking": "Hm.", "content": QUOTED}, "done": True},
    ],
)
def test_the_text_of_a_message_is_not_searched(output):
    assert (outcome(output), read(output).text) == ("none", QUOTED)


@pytest.mark.parametrize(
    "output",
    [
        {"choices": [{"message": CHAT, "finish_reason": "length"}]},
        {"message": CHAT, "finish_reason": "content_filter"},
        {"message": CHAT, "done_reason": "length"},
        {**OLLAMA, "done": False},
        [{"functionCall": {"name": "add", "willContinue": True}}],
        {"status": "incomplete", "output": ITEMS},
        [{**ITEMS[0], "status": "incomplete"}],
        {"role": "assistant", "content": BLOCKS, "stop_reason": "max_tokens"},
        chat_message([("add", '{"a": 1}'), ("add", '{"a": 1')]),
        chat_message([("add", '{"a": 1}{"a"')]),
        chat_message([("add", json.dumps('{"a": 1'))]),
    ],
)
def test_a_cut_off_message_keeps_its_calls_and_runs_none(output):
    assert outcome(output) == "refuse"
    assert read(output).calls


@pytest.mark.parametrize(
    "arguments",
    ["hello", "[1]", "7", '{"a": x}', '{"a": 1}{"a": 2}', '{"a": 1} ok', '{"a": 1, "a": 2}', '{"a": NaN}', 7, False, []]
    + [{"a": value} for value in (float("inf"), "\ud800", {1: 2}, b"x", json.loads("[" * 128 + "]" * 128))],
    ids=lambda arguments: ascii(arguments)[:30],
)
def test_unreadable_arguments_fail_alone(arguments):
    (bad, good), error = structured_calls([("a", "add", arguments), ("b", "ping", "")], cut_off=False)
    assert (error, bad.error.code, good.error, good.arguments) == (None, "invalid_arguments", None, {})


def test_a_call_without_a_name_fails_alone():
    (bad, good), _ = structured_calls([("a", None, "{}"), ("b", "ping", "{}")], cut_off=False)
    assert (bad.error.code, good.error) == ("unknown_skill", None)


def test_unusable_ids_are_replaced():
    calls, _ = structured_calls([(given, "ping", "{}") for given in ("x", None, "", "x", 7, ["x"], "x/1")], False)
    assert calls[0].id == "x"
    assert len({call.id for call in calls}) == len(calls)
    assert all(re.fullmatch("[A-Za-z0-9]{9}", call.id) for call in calls[1:])
    assert [len(call.repairs) for call in calls] == [0, 0, 0, 1, 1, 1, 1]


def test_a_reference_to_a_repeated_id_is_not_guessed():
    reference = {"$result": "x"}
    raw = [("x", "ping", {}), ("x", "ping", {}), ("y", "echo", {"a": [reference]})]
    calls, _ = structured_calls([*raw, ("z", "echo", {"a": {"$literal": reference}})], False)
    assert [bool(call.error) for call in calls] == [False, False, True, False]


@pytest.mark.parametrize(
    "output",
    [
        None,
        7,
        {},
        [],
        ["text"],
        {"name": "add", "arguments": {}},
        {"role": "user", "content": BLOCKS},
        {"role": "assistant", "content": 7},
        {"choices": []},
        {"choices": [{"message": CHAT}, {"message": CHAT}]},
        {"choices": [{"delta": CHAT}]},
        {"error": {"message": "overloaded"}},
        {"tool_calls": "add"},
        {"tool_calls": [None]},
        {"tool_calls": [{"function": {"name": "add", "parameters": {"a": 1}}}]},
        {"type": "function_call", "name": "add", "parameters": {"a": 1}},
        [{"type": "tool_use", "name": "add", "arguments": {"a": 1}}],
        {**CHAT, "content": BLOCKS},
        [*ITEMS, *BLOCKS],
        {"candidates": [CANDIDATE, CANDIDATE]},
        {"candidates": [{"name": "Ada"}]},
        {"promptFeedback": {"blockReason": "SAFETY"}},
        {**CANDIDATE["content"], "role": "user"},
        {"role": "assistant", "content": {"name": "add"}},
        {"role": "assistant", "content": [{"name": "add", "arguments": {}}]},
        {"role": "assistant", "content": CANDIDATE["content"]["parts"]},
        [{"functionCall": {"name": "add", "arguments": {"a": 1}}}],
    ],
)
def test_other_shapes_are_told_what_is_accepted(output):
    with pytest.raises(InvalidRequest, match="Send a model's raw text"):
        read(output)


def test_calls_run_only_under_the_finish_reasons_that_mean_a_whole_reply():
    def running(reasons, write):
        return {reason for reason in reasons if outcome(write(reason)) == [ADD]}

    chat = get_args(Choice.model_fields["finish_reason"].annotation)
    assert running(chat, lambda it: {"message": CHAT, "finish_reason": it}) == {"stop", "tool_calls", "function_call"}
    assert running(get_args(ResponseStatus), lambda it: {"output": ITEMS, "status": it}) == {"completed"}
    whole = {"end_turn", "tool_use", "stop_sequence"}
    anthropic = get_args(StopReason) + get_args(BetaStopReason)
    assert running(anthropic, lambda it: {"content": BLOCKS, "stop_reason": it}) == whole | {"pause_turn", "compaction"}
    bedrock = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("StopReason").enum
    assert running(bedrock, lambda it: {**BEDROCK, "stopReason": it}) == whole
    reasons = [reason.value for reason in gemini.FinishReason]
    assert running(reasons, lambda it: {**CANDIDATE, "finishReason": it}) == {"STOP", "FINISH_REASON_UNSPECIFIED"}


@pytest.mark.parametrize("reason", ["MALFORMED_FUNCTION_CALL", "SAFETY"])
def test_a_reply_that_the_provider_emptied_is_no_answer(reason):
    assert reason in read({"candidates": [{"finishReason": reason}]}).error.message


def test_recorded_llama_cpp_replies():
    def recorded(case):
        return outcome(json.loads((shared_data("llama-cpp") / f"{case}.200.json").read_text()))

    assert recorded("parallel_unset") == [("get_weather", {"city": "Paris"}), ("get_weather", {"city": "Tokyo"})]
    assert (recorded("truncated"), recorded("choice_none")) == ("refuse", "none")
