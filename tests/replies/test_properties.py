import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillyard.core.calls import CallResult
from skillyard.core.errors import InvalidRequest
from skillyard.replies import Reply, history_messages
from tests.support.replies import (
    TEXT_FORMS,
    anthropic_blocks,
    bedrock_reply,
    chat_message,
    gemini_reply,
    ollama_reply,
    outcome,
    qwen,
    read,
    responses_items,
)

MARKUP = [
    *"{}[](),:'\"`\\\n ",
    *("```", "\n```\n", "```json\n", "<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]"),
    *("<function=ping>", "</function>", "<parameter=a>", "</parameter>", "<|python_tag|>", "\n[ping()]\n", "C:\\new"),
    *('{"name": "ping", "arguments": {}}', "\n<function=ping></function>\n", "<|eom_id|>"),
]
strings = st.lists(st.sampled_from(MARKUP) | st.text(max_size=3), max_size=4).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | strings
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(strings, inner), max_leaves=4)


def calls_of(value):
    arguments = st.dictionaries(st.sampled_from(["a", "text", "name", "arguments", "from"]), value, max_size=3)
    return st.lists(st.tuples(st.sampled_from(["add", "echo", "fs.read"]), arguments), min_size=1, max_size=2)


def seeded(examples):
    return settings(derandomize=True, database=None, deadline=None, max_examples=examples)


def exact(value):
    """As text, because 1, 1.0 and True are equal in Python."""
    return json.dumps(value)


def assert_no_prefix_runs_another_call(text, calls):
    for end in range(len(text)):
        found = outcome(text[:end])
        if isinstance(found, list):
            assert exact(found) == exact(calls[: len(found)]), text[:end]


@seeded(40)
@given(calls_of(values))
def test_valid_arguments_are_unchanged_in_every_form(calls):
    encoded = [(name, json.dumps(arguments)) for name, arguments in calls]
    messages = [chat_message(encoded), responses_items(encoded), anthropic_blocks(calls)]
    messages += [gemini_reply(calls), bedrock_reply(calls), ollama_reply(calls)]
    for output in [*messages, *(write(calls) for write in TEXT_FORMS.values())]:
        assert exact(outcome(output)) == exact(calls), output


@pytest.mark.parametrize("form", TEXT_FORMS)
@seeded(8)
@given(calls_of(values))
def test_no_prefix_runs_another_call(form, calls):
    assert_no_prefix_runs_another_call(TEXT_FORMS[form](calls), calls)


@seeded(40)
@given(calls_of(strings))
def test_qwen_values_are_unchanged_or_refused(calls):
    text = qwen(calls)
    texts = [f"\n{value}" for _, arguments in calls for value in arguments.values()]
    # With no escapes, a value that holds the form's own ending cannot be told from a reply that ends there.
    if not any("</parameter>" in value and "</function>" in value for value in texts):
        assert_no_prefix_runs_another_call(text, calls)
    assert outcome(text) in ([calls, "refuse"] if any("parameter" in value for value in texts) else [calls])


@seeded(50)
@given(calls_of(values), st.sampled_from([json.dumps, repr, lambda value: json.dumps(json.dumps(value))]))
def test_no_prefix_of_a_providers_arguments_runs(calls, encode):
    text = encode(calls[0][1])
    for end in range(1, len(text)):
        assert outcome(chat_message([("ping", "{}"), ("add", text[:end])])) == "refuse", text[:end]


FIELDS = (
    "role content type choices message output tool_calls function function_call name arguments input id text status "
    "candidates parts functionCall args toolUse done"
)
WORDS = ["assistant", "message", "function_call", "tool_use", "text", "add", "{}", "\ud800", float("nan")]
shapes = st.recursive(
    st.sampled_from(WORDS) | scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=4),
    max_leaves=8,
)


@st.composite
def damaged_messages(draw):
    calls = [("add", "{}")]
    whole = [{"choices": [{"message": chat_message(calls)}]}, {"output": responses_items(calls)}]
    whole += [write([("add", {"a": 1})]) for write in (gemini_reply, bedrock_reply, ollama_reply)]
    message = node = draw(st.sampled_from([*whole, {"role": "assistant", "content": anthropic_blocks(calls)}]))
    while True:
        key = draw(st.sampled_from([*node] if isinstance(node, dict) else range(len(node))))
        if not isinstance(node[key], dict | list) or draw(st.integers(0, 3)) == 3:
            node[key] = draw(shapes)
            return message
        node = node[key]


@seeded(300)
@given(damaged_messages() | shapes | damaged_messages().map(json.dumps) | st.lists(strings).map("".join))
def test_any_input_is_refused_or_can_be_stored_and_answered(output):
    try:
        reply = read(output)
    except InvalidRequest:
        assert not isinstance(output, str)
        return
    assert msgspec.json.decode(msgspec.json.encode(reply), type=Reply) == reply
    results = [CallResult(call.id, call.name, "succeeded", "the result") for call in reply.calls]
    assert msgspec.json.encode(history_messages(reply, reply.calls, results)).count(b"the result") == len(results)
