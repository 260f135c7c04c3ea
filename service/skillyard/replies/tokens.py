"""All that the scanner stops at in a model's text, gathered from the families."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from skillyard.replies.cursor import matches
from skillyard.replies.families import FAMILIES
from skillyard.replies.forms import Block, Form, Tags

_CALLS = [call for family in FAMILIES.values() for call in family.calls]
BLOCKS = {call.opener: call for call in _CALLS if isinstance(call, Block)}
_FORMS = [call for call in _CALLS if isinstance(call, Form)]
FORMS = {first.opener: [form for form in _FORMS if form.opener == first.opener] for first in _FORMS}
REASONING = dict(pair for family in FAMILIES.values() for pair in family.reasoning)

_FRAMING = [token for family in FAMILIES.values() for token in family.framing]
_STOPS = [token for family in FAMILIES.values() for token in family.stops]
_ALL_FORMS = [*_FORMS, *(form for block in BLOCKS.values() for form in block.forms)]
_TAGS = [form.arguments for form in _ALL_FORMS if isinstance(form.arguments, Tags)]


def _escaped(literals: Iterable[str]) -> list[str]:
    return [re.escape(literal) for literal in dict.fromkeys(literals)]


# Nothing follows but other special tokens.
_AT_END = r"(?=(?:\s*+<(?:eos|\w*+[|\uff5c:][^<>\s]{0,30}+)>){0,3}\s*+\Z)"
# Each pattern starts with a fixed character, and the first that matches counts.
_PATTERNS = {
    "reasoning": _escaped(REASONING),
    # A closer that also ends other models' replies shows no reasoning by itself.
    "reasoning_end": _escaped(closer for closer in REASONING.values() if closer not in _FRAMING),
    "marker": [re.escape(call.opener) + f"(?={call.only_before})" * bool(call.only_before) for call in _CALLS],
    "silent": [*_escaped(_FRAMING), *(stop + _AT_END for stop in _escaped(_STOPS))],
    # Taken for an answer, a call that is not understood would end its task with nothing done.
    "control": [
        r"""<\|[\w/"][^\s<>]{0,60}>""",
        r"<[\w/]{1,60}+\|>",
        r"</?\uff5c[^\s<>\uff5c]{1,60}+\uff5c",
        r"<(?:start|end)_(?:of_turn|function_\w{1,20})>",
        r"<seed:[be]os>",
        r"\]~b\]",
        r"◁[\w/]{1,60}+▷",
        r"✿[A-Z]{1,20}+✿",
        r"\[/?(?:TOOL_[A-Z_]{1,30}+|CALL_ID|INST)\]",
        r"\[ARGS\](?=\{)",
        # What is left of Gemma's and Kimi's calls by a server that strips special tokens.
        r"call:(?<!\wcall:)[\w.-]{1,200}+\{",
        r"functions\.[\w.-]{1,200}+:\d{1,9}\s?\{",
        r">>>[\w.-]{1,200}+\n\{",
    ],
    "unknown": [
        r"<(?i:/?(?=[\w:.-]{4})[\w:.-]{0,24}?(?:(?:tool|func|function)[_-]?(?:call|use|code|request)|use_(?:mcp_)?tool)"
        r"[\w:.-]{0,24}+)(?:>|\s\w{1,20}=)",
        r"<(?:\w{1,24}+:)?(?:invoke|tool|function) name=",
        r"<(?:tool_name|arg_key)>",
        r"""<(?:tool|function|invoke|call)(?:[:=][\w.-]{1,200}+)?>(?=\s*+(?:\{|<name>|[\w.-]{1,200}+[(<]))""",
    ],
    "label": _escaped(("Thought:", "Action:", "Action Input:", "Observation:", "Final Answer:")),
    "code": ["``*+", "~~~++"],
    "open": [r"\{", r"\["],
    "close": [r"\}", r"\]"],
    "stray": [
        *_escaped(literal for tags in _TAGS for literal in (tags.opener, tags.closer)),
        *_escaped(form.closer for form in _ALL_FORMS),
        "<escape>",
        *(rf"""{quote}(?:arguments|parameters)["']\s*+:""" for quote in "\"'"),
    ],
}


def _any_of(*kinds: str) -> re.Pattern[str]:
    """Grouped by first character, which lets the regex engine pass over other text ten times as fast."""

    def first(pattern: str) -> str:
        return pattern[: 2 if pattern[0] == "\\" else 1]

    groups = groupby(sorted((pattern for kind in kinds for pattern in _PATTERNS[kind]), key=first), first)
    return re.compile("|".join(f"{key}(?:{'|'.join(each[len(key) :] for each in group)})" for key, group in groups))


MARKER = _any_of("marker")
SILENT = _any_of("silent")
REASONING_END = _any_of("reasoning_end")
MARKUP = _any_of("marker", "control", "unknown")
_ANY = _any_of(*_PATTERNS)
_KINDS = re.compile("|".join(f"(?P<{kind}>{'|'.join(patterns)})" for kind, patterns in _PATTERNS.items()))
_BRACKETED = [
    token for token in (*(call.opener for call in _CALLS), *REASONING, *REASONING.values()) if token[0] in "<[◁"
]
_BEGINNINGS = {token[:size] for token in _BRACKETED for size in range(1, len(token))} - {*_FRAMING}
_CUT_CONTROL = re.compile(r"<[|\uff5c][\w▁]++[|\uff5c]?\Z")


def next_token(text: str, start: int) -> re.Match[str] | None:
    """Its `lastgroup` is its kind."""
    found = next(matches(_ANY, text, start), None)
    return found and _KINDS.match(text, found.start())


def unfinished_tokens(text: str) -> Iterator[str]:
    """Each ending of the text that is the beginning of a token."""
    ending = text[-64:].rstrip()
    if ending.endswith(tuple(_STOPS)):
        return
    for start in range(len(ending)):
        if ending[start:] in _BEGINNINGS or _CUT_CONTROL.match(ending, start):
            yield ending[start:]
