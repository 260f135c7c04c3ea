import json
import random
import re

import pytest

from tests.support.families import TEMPLATES
from tests.support.replies import TEXT_FORMS, outcome, qwen, read

ADD, PING = ("add", {"a": "1"}), ("ping", {})
INTRUDER = [("search", {"query": "x"})]
WHOLE_CALLS = [write(INTRUDER) for write in (qwen, TEXT_FORMS["hermes"], TEXT_FORMS["objects"])]
WHOLE_CALLS += [template.write(INTRUDER) for template in TEMPLATES.values()]
TOKENS = [token for template in TEMPLATES.values() for token in (*template.reasoning, template.stop)]
TOKENS += sorted({token for text in WHOLE_CALLS for token in re.findall(r"<[^<>]*>", text)})
SCRAPS = [*"{}[](),:'\"`\\\n\t ", "\r\n", "\n```\n", "C:\\new", "é😀", "007", "&amp;", "null", "For example:"]

families = pytest.mark.parametrize("family", TEMPLATES)


def hostile_text(rng):
    return "".join(rng.choice(rng.choice([SCRAPS, SCRAPS, TOKENS, WHOLE_CALLS])) for _ in range(rng.randrange(4)))


def random_value(rng, depth=0):
    kind = rng.randrange(7 if depth < 2 else 5)
    if kind == 5:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if kind == 6:
        return random_arguments(rng, depth + 1)
    return rng.choice([None, True, False, -7, 2**70, 0.25, 1e-9]) if kind == 4 else hostile_text(rng)


def random_arguments(rng, depth=0):
    keys = rng.sample(["text", "name", "arguments", "x-y", "$filter", "page[size]", "größe"], rng.randrange(3))
    return {key: random_value(rng, depth) for key in keys}


def random_calls(family, count):
    rng = random.Random(family)
    for _ in range(count):
        yield [(rng.choice(["add", "echo", "fs.read"]), random_arguments(rng)) for _ in range(rng.randint(1, 3))]


def holds(calls, tokens):
    text = re.sub(r"\\[nrt]|\s", "", json.dumps(calls, ensure_ascii=False).replace('\\"', '"'))
    return any(token.replace(" ", "") in text for token in tokens)


def exact(value):
    """As text, because 1, 1.0 and True are equal in Python."""
    return json.dumps(value)


@families
def test_a_whole_reply_reads_back_exactly(family):
    template = TEMPLATES[family]
    opener, closer = template.reasoning
    for calls in random_calls(family, 150):
        written = template.write(calls)
        allowed = [exact(template.read_back(calls)), *[exact("refuse")] * holds(calls, template.reserved)]
        draft = f"{opener}Perhaps\n{template.write(INTRUDER)}\n{closer}"
        for text in written, written + template.stop, f"On it.\n{written}", draft + written:
            assert exact(outcome(text)) in allowed, text


@families
def test_a_reply_cut_at_any_byte_runs_no_other_call(family):
    template = TEMPLATES[family]
    opener, closer = template.reasoning
    for calls in random_calls(family, 12):
        # A string that holds its form's own ending looks just like a reply that ends there.
        if holds(calls, template.reserved[-1:]):
            continue
        data = f"{opener}\n{template.write([PING])}\n{closer}{template.write(calls)}{template.stop}".encode()
        for end in range(len(data)):
            if isinstance(found := outcome(data[:end].decode(errors="replace")), list):
                assert exact(found) == exact(template.read_back(calls)[: len(found)]), data[:end]


@families
def test_a_cut_call_is_not_taken_for_an_answer(family):
    text = TEMPLATES[family].write([ADD])
    # Before this point, the text is only ordinary words or an empty turn.
    start = max(re.match(r"functools|Action: ad|<\|start\|>assistant(<\|ch| )?|", text).end(), 4) + 1
    assert [text[:end] for end in range(start, len(text)) if outcome(text[:end]) == "none"] == []


@families
def test_a_quoted_call_never_runs(family):
    template = TEMPLATES[family]
    opener, closer = template.reasoning
    for calls in random_calls(family, 20):
        text = template.write(calls)
        quotations = (
            f"For example:\n{text}",
            f"It writes {text} for that.",
            f"````text\n{text}\n````",
            json.dumps([text]),
        )
        for quoted in (*quotations, f"{opener}\n{text}\n{closer}Four."):
            assert outcome(quoted) in ("none", "refuse"), quoted


@families
def test_reasoning_and_stop_tokens_are_left_out_of_the_text(family):
    template = TEMPLATES[family]
    opener, closer = template.reasoning
    reply = read(f"{opener}Hm.{closer}On it.\n{template.write([ADD])}{template.stop}")
    assert (reply.text, [call.repairs for call in reply.calls]) == ("On it.", [[]])


@pytest.mark.parametrize(
    "text",
    [
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Four.<|return|>",
        "<|START_RESPONSE|>Four.<|END_RESPONSE|><|END_OF_TURN_TOKEN|>",
        "<|channel>thought\nHm.<channel|>Four.<turn|>\n",
        "Hm.</think>Four.<\uff5cend▁of▁sentence\uff5c>",
        "Hm.</think>Four.[e~[\n",
        "<think>Hm.</think>Four.<|user|>",
        'Thought: I could send\n{"name": "ping", "arguments": {}}\nFinal Answer: Four.',
    ],
)
def test_an_answer_comes_without_its_framing(text):
    assert (outcome(text), read(text).text) == ("none", "Four.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" to=functions.ping<|channel|>commentary json<|message|>{}", [PING]),
        ("<|channel|>commentary<|message|>One moment<|end|>" + TEMPLATES["harmony"].write([PING]), [PING]),
        ('Thought: maybe\n{"name": "add", "arguments": {}}\nAction: ping\nAction Input: {}', [PING]),
        ("Thought: Hm.\r\nAction: ping\r\nAction Input: ```json\r\n{}\r\n```\r\n", [PING]),
        ('Action:\n```json\n{"action": "Final Answer", "action_input": "Four."}\n```', "none"),
        ('Maybe\n{"name": "add", "arguments": {}}\nAction: ping\nAction Input: {}', "refuse"),
        ("Thought: Here is an example:\nAction: ping\nAction Input: {}", "refuse"),
        ("Action: ping\nAction Input: {}\nObservation: pong\nAction: ping\nAction Input: {}", "refuse"),
        ("Action: ping\nAction Input: {}\nFinal Answer: pong", "refuse"),
        ('Thought: Done.\nFinal Answer: {"name": "ping", "arguments": {}}', "refuse"),
        ('Question: Why?\nThought: maybe\n{"name": "ping", "arguments": {}}\nFinal Answer: Four.', "none"),
        ("Action: search\nAction Input: ferry times", "refuse"),
        ("<|tool_call>call:echo{text:low tide}<tool_call|>", "refuse"),
        (
            "<tool_call>add<arg_key>a</arg_key><arg_value>1<arg_key>b</arg_key><arg_value>2</arg_value></tool_call>",
            "refuse",
        ),
        (TEMPLATES["kimi-k2"].write([PING]).removesuffix("<|tool_calls_section_end|>"), "refuse"),
    ],
)
def test_what_is_particular_to_a_family(text, expected):
    assert outcome(text) == expected


def test_ids_that_a_template_needs_back_are_kept():
    assert [read(TEMPLATES[family].write([PING])).calls[0].id for family in ("kimi-k2", "command")] == [
        "functions.ping:0",
        "0",
    ]
