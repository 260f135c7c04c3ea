import json

import msgspec
import pytest

from skillyard.replies import Reply
from tests.support.replies import outcome, qwen, read

ADD_JSON = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
PING_JSON = '{"name": "ping", "arguments": {}}'
ADD_TAG, PING_TAG = (f"<tool_call>{call}</tool_call>" for call in (ADD_JSON, PING_JSON))
ADD, PING = ("add", {"a": 1, "b": 2}), ("ping", {})


def echo(source):
    return f'{{"name": "echo", "arguments": {{"text": {source}}}}}'


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{ADD_JSON}",
        f"Sure, adding now: {ADD_JSON}",
        f"Sure. {ADD_JSON} Back soon.",
        f"Let me add those\n\n{ADD_JSON}\n\nI'll report back.",
        f"See [1], [the docs](x) and {{this}}.\n{ADD_JSON}",
        f"It lies in [0, 1) :-[\n{ADD_TAG}",
        f"I'll use <tool_call> tags for it.\n{ADD_TAG}",
        f"Let me check{ADD_TAG}",
        f"Checking example.com now:\n{ADD_TAG}",
        f"Here: ```json\r\n{ADD_JSON}\r\n```\r\nDone.",
        f"```{ADD_JSON}```",
        f"~~~json\n{ADD_JSON}\n~~~",
        f"```xml\n{ADD_TAG}\n```",
        f"```python\nprint({PING_JSON})\n```\n{ADD_TAG}",
        f'The record:\n```json\n{{"name": "Ada"}}\n```\n{ADD_TAG}',
        f"Not `{PING_JSON}` but this.\n{ADD_TAG}",
        f"<tool_call>\n```json\n{ADD_JSON}\n```\n</tool_call>",
        f"<tool_call>\n{ADD_JSON}\n",
        f"{ADD_JSON}\n</tool_call>",
        f"{ADD_TAG}<|im_end|>",
        f"<|tool_call|>[{ADD_JSON}]",
        f"<think>{PING_TAG}</think>{ADD_TAG}",
        f"[THINK]{PING_JSON}[/THINK][TOOL_CALLS][{ADD_JSON}]</s>",
        f"Hm. <thinking>{PING_TAG}</thinking>\n{ADD_TAG}",
        f"{ADD_TAG}\n<think>{PING_TAG}</think>",
        f"<think><reasoning>x</reasoning>\n{PING_TAG}\n</think>{ADD_TAG}",
        f'<think>maybe {{"name": "echo", "arguments": {{"text": "no</think>\n{ADD_TAG}',
        f'<think>in [0, 1) {{"x": "</think> <function=ping></function>"}}</think>{ADD_TAG}',
        f"{PING_TAG}\nNo, wait.\n</think>\n\n{ADD_JSON}",
        '{"arguments": {"a": 1, "b": 2, "a": 1}, "name": "add"}',
        '{name: "add", arguments: {a: 1, b: 2}}',
        '{"tool": "add", "args": {"a": 1, "b": 2}}',
        '{"type": "tool_use", "id": "t", "name": "add", "input": {"a": 1, "b": 2}}',
        f'{{"type": "function", "function": {ADD_JSON}}}',
        f'{{"tool_calls": [{ADD_JSON}]}}',
        f'{{"function_call": {ADD_JSON}}}',
        '[TOOL_CALLS]add[CALL_ID]abc123XYZ[ARGS]{"a": 1, "b": 2}',
        '<function=add>{"a": 1, "b": 2}',
        "Adding.\n[add(a=1, b=2,),]",
        "<|python_tag|>add(a=1, b=2)",
        "```tool_code\nadd(a=1, b=2)\n```",
    ],
)
def test_one_call_is_found(text):
    assert outcome(text) == [ADD]


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (f"{ADD_JSON},\n{PING_JSON}", [ADD, PING]),
        (f"<tool_call>{ADD_JSON}\n{PING_JSON}</tool_call>", [ADD, PING]),
        (f"<tool_call>{ADD_JSON}\n<tool_call>{PING_JSON}", [ADD, PING]),
        (f"First:\n```json\n{ADD_JSON}\n```\nThen:\n```json\n{PING_JSON}\n```", [ADD, PING]),
        ("[TOOL_CALLS]ping{}[TOOL_CALLS]fs.read{}", [PING, ("fs.read", {})]),
        ('{"name": "ping"}', [PING]),
        ("<function=ping>\n</function>", [PING]),
        ('Looking: {"name": "serach", "arguments": {}}', [("serach", {})]),
        ('{"name": "serach", "parameters": {}}', [("serach", {})]),
        ("[serach(query='x')]", [("serach", {"query": "x"})]),
        ("[search(tags=('a',), limit=(3), filter=())]", [("search", {"tags": ["a"], "limit": 3, "filter": []})]),
        ("[echo(text='''a\n'b' ''')]", [("echo", {"text": "a\n'b' "})]),
        (echo(PING_JSON), [("echo", {"text": {"name": "ping", "arguments": {}}})]),
        (echo('"</think>"'), [("echo", {"text": "</think>"})]),
        (echo(r'"\d+\.\w"'), [("echo", {"text": r"\d+\.\w"})]),
        (echo(r'"\ud83d\ude00",'), [("echo", {"text": "😀"})]),
        (echo("123456789012345678901234567890"), [("echo", {"text": 123456789012345678901234567890})]),
        (echo("3.14159265358979323846"), [("echo", {"text": 3.141592653589793})]),
        (echo("[" * 127 + "]" * 127), [("echo", {"text": json.loads("[" * 127 + "]" * 127)})]),
        ("<function=echo><parameter=text> a </parameter></function>", [("echo", {"text": " a "})]),
        ("<function=echo><parameter=text>\n</parameter></function>", [("echo", {"text": ""})]),
        (qwen([("echo", {"text": "a\nb"})]).replace("\n", "\r\n"), [("echo", {"text": "a\r\nb"})]),
    ],
)
def test_calls_are_read_exactly(text, calls):
    assert outcome(text) == calls


@pytest.mark.parametrize(
    "value",
    [
        "\n  indented\n\n",
        "a </parameter> b",
        "a\n</function>\n</tool_call>\nb",
        "</think>",
        PING_TAG,
        "use <function=add><parameter=a>1</parameter></function> here",
        "```\nx &amp; \\n\n```",
    ],
)
def test_markup_in_a_qwen_value_stays(value):
    assert outcome(qwen([("echo", {"text": value})])) == [("echo", {"text": value})]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "The answer is [3], or {x | x > 2}, or [f(x)] :-[",
        '{"name": "Alice"}',
        '{"name": "search", "kind": "page"}',
        'The tab is {"name": "search"}',
        'The model: {"name": "resnet", "parameters": {"depth": 50}}',
        '{"name": "Smith v Jones", "arguments": "weak"}',
        '{"name": "add", "description": "Add.", "parameters": {"a": "integer"}}',
        '{"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}',
        f'{{"log": [{ADD_JSON}]}}',
        f"[[{ADD_JSON}]]",
        json.dumps({"note": f"\n{ADD_TAG}\n"}),
        '{"thoughts": "All done.", "command": null}',
        f"Send `{ADD_JSON}` to add.",
        f"Send ``{ADD_TAG}``",
        "Wrap calls in <tool_call> tags, and reason in <think> tags.",
        f"```python\ncall = '''\n{ADD_TAG}\n'''\n```",
        "```python\n[add(a=1, b=2)]\n```",
        f"```\npayload =\n{ADD_JSON}\n```",
        f"````markdown\n```json\n{ADD_JSON}\n```\n````",
        f"```markdown\n```json\n{ADD_JSON}\n```\n```json\n{ADD_JSON}\n```\n```",
        "Call add(a=1, b=2) yourself.",
        "Risk: low\nAction: none\nObservation: all is well\nFinal Answer: yes",
        "Action: search the archive first.",
        '{"action": "search", "filter": {"lang": "nl"}}',
        "<p>It is\nsqrt(4)</p>",
        '{"eos": "<|eos|>"}',
        "Use functools.partial, or a <|> b in Haskell.",
        "Claude once wrote <tool_use> blocks, and <s>this</s> is struck out.",
    ],
)
def test_an_answer_stays_an_answer(text):
    assert outcome(text) == "none"
    assert read(text).text == text


@pytest.mark.parametrize(
    "text",
    [
        f"You could send {ADD_JSON} to add them.",
        f"I won't use {ADD_TAG}",
        f'He wrote "{ADD_TAG}".',
        f"Note: {ADD_JSON} adds numbers.",
        f"Sending\n{ADD_JSON}\nwould add them.",
        f"> {ADD_JSON}",
        f"For example:\n```json\n{ADD_JSON}\n```",
        f"A call looks like this:\n{ADD_TAG}",
        f"Do not run this:\n{ADD_JSON}",
        f"Hermes has tags.\n```\n{ADD_TAG}\n```",
        f"<tool_response>\n{ADD_JSON}\n</tool_response>",
        f"```json\n// adds\n{ADD_JSON}\n```",
        f"```json\n{ADD_JSON}\n...\n```",
        f'{{"log": [oops,\n{ADD_JSON}\n]}}',
        f'{{"note": "say "hi"\n{ADD_TAG}\n"}}',
        f'[{ADD_JSON}, {{"name": "Alice"}}]',
        f'{ADD_JSON}{{"name": "ping", "b": 1}}',
        f'{ADD_TAG}\n{{ // next\n"name": "ping", "arguments": {{}}}}',
        '{"name": "search", "arguments": {"query": "x"}, "limit": 3}',
        '{"name": "add", "arguments": {"a": 1}, "parameters": {"a": 2}}',
        '{"name": "add", "name": "ping", "arguments": {}}',
        '{"name": "add", "arguments": [1, 2]}',
        '{"name": "add", "arguments": "one and two"}',
        '{"name": "add", "arguments": "{\\"a\\": 1}{\\"a\\": 2}"}',
        '{"name": "add", "arguments": {"a": 1, "a": true}}',
        '{"name": "add", "arguments": {"a": 1}}, "b": 2}}',
        '<tool_call>{"name": "add", "a": 1}</tool_call>',
        "<tool_call>\nadd one and two\n</tool_call>",
        '{"choices": [{"finish_reason": "length", "message": {"tool_calls": [{"function": {"name": "ping"}}]}}]}',
        *map(echo, ["NaN", "-Infinity", "1e999", "1e-999", "12345678901234567890.5", "9" * 5000, "007", "1,000"]),
        *map(echo, [r'"\ud83d"', '"\udc00"', r'"C:\Users\bob"', '"say "hi""', r"'C:\apps'", '"a" "b"']),
        echo("[" * 128 + "]" * 128),
        "[add(1, 2)]",
        "[add(a=1+1, b=2)]",
        "[add(a=1, a=2)]",
        "[add(**values)]",
        "[search(filter={lang: 'fi'})]",
        "[echo(text=f'{x}')]",
        "[echo(text=ping())]",
        "[serach(query='x'), add(a=x)]",
        "[add(a=1, b=2) for _ in range(3)]",
        "<|python_tag|>import os",
        f"<think>{ADD_TAG}",
        f"Hm.\n<think>\n{ADD_TAG}",
        f"<think>I close with </think>\n{ADD_TAG}\nNo.</think>\n{PING_TAG}",
        f"{ADD_TAG}\nA ` is odd</think>Use `x`.",
        '{"name": "echo", "arguments": {"text": "</think>\n<function=ping></function>',
        *(f"{ADD_TAG}\n{rest}" for rest in ("<", "<tool_c", "<tool_call>", "{", '{"na', "[pi", "[TOOL_", "```json\n")),
        f"<tool_call>{ADD_JSON}</tool_",
        f"[{ADD_JSON}",
        f"{ADD_JSON},",
        "[TOOL_CALLS]ping",
        "<function=ping>",
        "<function=add>\n<parameter=a>\n1\n</parameter>\n",
        "<function=add>\n<parameter=a>\n1\n<parameter=b>\n2\n</parameter>\n</function>",
        "<function=add><parameter=a>1</parameter><parameter=a>2</parameter></function>",
        qwen([("echo", {"text": qwen([ADD])})]),
        qwen([("echo", {"text": "a\n</parameter>\n</function>\n</tool_call>\nB"})]),
    ],
    ids=lambda text: ascii(text[:90]),
)
def test_cut_off_or_ambiguous_text_is_refused(text):
    assert outcome(text) == "refuse"
    reply = read(text)
    assert reply.calls == []
    assert msgspec.json.decode(msgspec.json.encode(reply), type=Reply) == reply


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("[add(1, 2)]", "an argument of 'add' has no name"),
        ('{"name": "add", "arguments": {"a": 1, "a": 2}}', "the key 'a' is given twice"),
        ('{"name": "add", "arguments": {"a": 1 "b": 2}}', "',' or '}' was expected at '\"b\""),
        ('{"name": "add", "arguments": {"a": 1', "cut off"),
    ],
)
def test_a_refusal_names_its_cause(text, hint):
    assert hint in read(text).error.message


@pytest.mark.parametrize(
    ("text", "repair"),
    [
        (echo("1,"), "trailing comma"),
        (echo("True"), "Python literals"),
        (echo('"a\nb"'), "raw line break"),
        (echo(r'"D:\Maps"'), "backslashes"),
        ('{"name": "ping", "arguments": "{}"}', "JSON string"),
        ('{"name": "ping", "arguments": null}', "empty arguments"),
        (f"<tool_call>{ADD_JSON}", "no </tool_call>"),
        (f"```json\n{ADD_JSON}", "not closed"),
    ],
)
def test_each_repair_is_reported(text, repair):
    [reported] = read(text).calls[0].repairs
    assert repair in reported


def test_text_is_the_prose_alone():
    reply = read(f"<think>Hm.</think>\nAdding.\n{ADD_TAG}\n{PING_TAG}\nBack soon.<|im_end|>")
    assert reply.text == "Adding.\nBack soon."
    assert [call.repairs for call in reply.calls] == [[], []]


def test_ids_and_order_written_in_text_are_kept():
    first, second = read(
        '[{"id": "x", "name": "ping", "args": {}}, {"name": "ping", "args": {}, "after": ["x"]}]'
    ).calls
    assert (first.id, second.after) == ("x", ["x"])


@pytest.mark.parametrize("unit", ["[", '{"a":', "[a(", "<think>", "<tool_call>", '{"name":"add","arguments":'])
def test_deep_nesting_runs_nothing(unit):
    assert outcome(unit * 5000) in ("none", "refuse")


@pytest.mark.parametrize(
    ("opener", "closer"),
    [
        ("◁think▷", "◁/think▷"),
        ("<scratchpad>", "</scratchpad>"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|channel>thought", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|>"),
    ],
)
def test_a_draft_never_runs_from_any_familys_reasoning(opener, closer):
    draft = f"{opener}\n{PING_JSON}\n"
    assert outcome(f"{draft}{closer}Four.") == "none"
    assert outcome(f"{draft}{closer}\n{ADD_TAG}") == [ADD]
    assert outcome(draft) == "refuse"


@pytest.mark.parametrize(
    "text",
    [
        f"I will call:\n{ADD_JSON}\n\n{ADD_TAG}",
        f"{ADD_JSON}\nHere is the final JSON:\n```json\n{ADD_JSON}\n```",
        f"{ADD_JSON}\nWait, that's wrong. This is it:\n{PING_JSON}",
        f"{ADD_TAG}\nOops, wrong numbers.",
        f"{ADD_TAG}\nActually, there is no need. It is 3.",
    ],
)
def test_a_call_that_is_restated_or_taken_back_runs_nothing(text):
    assert outcome(text) == "refuse"


@pytest.mark.parametrize(
    "text",
    [f"{ADD_JSON}\n{ADD_JSON}", f"{ADD_TAG}\nOnce more:\n{ADD_TAG}<|end|>", f"{ADD_TAG}{ADD_TAG}\nWait a moment."],
)
def test_a_call_that_is_plainly_made_twice_runs_twice(text):
    assert outcome(text) == [ADD, ADD]


@pytest.mark.parametrize(
    "text",
    [
        "<\uff5ctool▁calls▁begin\uff5c><\uff5ctool▁call▁begin\uff5c>ping<\uff5ctool▁sep\uff5c>{}",
        "<|tool_call_begin|>functions.ping:0<|tool_call_argument_begin|>{}<|tool_call_end|>",
        "<|channel|>commentary to=browser.search <|constrain|>json<|message|>{}<|call|>",
        "analysisA sum.assistantcommentary to=functions.ping json{}",
        '<x:function_calls><x:invoke name="ping"></x:invoke></x:function_calls>',
        '<|tools_prefix|>[{"ping": {}}]<|tools_suffix|>',
        f"<TOOLCALL>[{PING_JSON}]</TOOLCALL>",
        f"Checking. <longcat_tool_call>{PING_JSON}</longcat_tool_call>",
        f"[TOOL_REQUEST]{PING_JSON}[END_TOOL_REQUEST]",
        f"<|inner_prefix|>{PING_TAG}<|inner_suffix|>Four.",
        f"<|call_start|>echo(text=</think>{PING_TAG}",
        "<use_mcp_tool><tool_name>ping</tool_name></use_mcp_tool>",
        '<tool name="ping"></tool>',
        "add<arg_key>a</arg_key><arg_value>1</arg_value>",
        "call:add{a:1,b:2}",
        "<add><a>1</a></add>",
        "<ping />",
        "<call:ping>{}</call>",
        "add(a=1, b=2)",
        '{"function_name": "add", "params": {"a": 1}}',
        '{"tool": "add", "tool_input": {"a": 1}}',
        "<|start|>assistant to=python<|channel|>analysis<|message|>print(1)",
        "functions.ping:0{}",
        "✿FUNCTION✿: ping",
        "Four.<|im_start|>user",
        f"{PING_TAG}<|observation|>pong",
        "Action: search[ferry times]",
        "**Action:** ping **Action Input:** {}",
    ],
)
def test_call_markup_that_is_not_read_is_no_answer(text):
    assert outcome(text) == "refuse"
    assert outcome(f"It writes `{text}` for that.") == "none"
    assert outcome(f"It writes:\n```text\n{text}\n```") == "none"


@pytest.mark.parametrize(
    "prose",
    [
        "Let me search for an example:",
        "I'll search for example sentences:",
        "I will look for an example of how to use asyncio:",
        "Let me look up some birds, e.g. owls:",
        "I'll call search for some facts (e.g. the opening hours):",
        "I need data, for example the ferry times, so I will search:",
        "Let me run the example:",
        "I'll open the example file:",
        "Example.com is the host, so:",
        "For example, Oslo is large. Let me check the rest:",
        "The README gives an example. I'll read it.",
        "Let me see what the file looks like:",
        "Let me work out what the sum would be:",
    ],
)
def test_the_word_example_does_not_block_a_marked_call(prose):
    assert outcome(f"{prose}\n{ADD_TAG}") == [ADD]


@pytest.mark.parametrize(
    "prose",
    [
        "For example:",
        "For example, to add two numbers:",
        "It adds. For instance, with one and two:",
        "Example:",
        "**Example 2**",
        "### Example usage",
        "Here is an example:",
        "Here's a short example of how to add:",
        "This is just an example.",
        "Let me show you an example:",
        "An example would be:",
        "An example of a call:",
        "As an example, take this:",
        "Use the add skill, e.g.",
        "Use the add skill (e.g.:",
        "See the following example:",
        "I have written an example call:",
        "A call to add looks like:",
        "The call would be:",
        "You could call it so:",
    ],
)
def test_a_call_that_is_presented_as_an_example_is_refused(prose):
    assert outcome(f"{prose}\n{ADD_TAG}") == "refuse"


@pytest.mark.parametrize("quote", [json.dumps, repr])
@pytest.mark.parametrize("offset", range(3))
def test_a_long_string_is_read_exactly(quote, offset):
    value = "x" * offset + "é😀\\\n\x00\"'" * 3000
    assert outcome(echo(f"{quote(value)},")) == [("echo", {"text": value})]


def test_a_marker_is_found_at_any_distance():
    for length in range(16_360, 16_390):
        assert outcome(f"{'.' * length}\n{ADD_TAG}") == [ADD]
    for length in range(17_390, 17_410):
        assert read(f"{'.' * length}</s> on").text.endswith("</s> on")
