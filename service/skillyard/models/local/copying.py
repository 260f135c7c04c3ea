"""Noticing the words that a small model has miscopied from a request into a call.

In a sentence a word is one token with the space before it. In a call it must be spelt without that space, and so
`meadow` comes out as `Meadow` or `méadow`. In quotes it is already spelt that way.
"""

import json
import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import NamedTuple

from msgspec.structs import replace

from skillyard.core.calls import Call
from skillyard.core.models import Prompt
from skillyard.core.names import alias

_WORD = re.compile(r"\w+(?:[.\-/@']\w+)*")
_QUOTED = re.compile(r"\"[^\"]*\"|“[^“”]*”|`[^`]*`|(?<!\w)'[^']*'(?!\w)")
# A longer text is the model's own writing, and a longer request is too slow to compare with.
_LONGEST_COPY = 60
_LONGEST_REQUEST = 2000


class Retry(NamedTuple):
    prompt: Prompt
    is_better: Callable[[Call], bool]


def recopying(prompt: Prompt, call: Call) -> Retry | None:
    """Quotes what the call nearly copied. The second try must use nothing but words that were given."""
    request = newest_request(prompt)
    for text in _new_texts(prompt, call):
        if len(text) <= _LONGEST_COPY and len(request) <= _LONGEST_REQUEST:
            request = _quote_nearest(request, text)
    if request == newest_request(prompt):
        return None
    return Retry(with_request(prompt, request), lambda again: not _new_texts(prompt, again))


def newest_request(prompt: Prompt) -> str:
    return prompt.messages[_newest(prompt)].text


def with_request(prompt: Prompt, request: str) -> Prompt:
    messages, newest = list(prompt.messages), _newest(prompt)
    messages[newest] = replace(messages[newest], text=request)
    return replace(prompt, messages=messages)


def with_quotes(request: str, start: int, end: int) -> str:
    if any(start < quoted.end() and quoted.start() < end for quoted in _QUOTED.finditer(request)):
        return request
    return f'{request[:start]}"{request[start:end]}"{request[end:]}'


def _newest(prompt: Prompt) -> int:
    """The agent's notes follow the request as a user's message of their own."""
    asked = {position for position, message in enumerate(prompt.messages) if message.role == "user"}
    return max(position for position in asked if position - 1 not in asked)


def _new_texts(prompt: Prompt, call: Call) -> list[str]:
    """The arguments that hold a word which is in neither the conversation nor the skill's schema."""
    schemas = [json.dumps(tool.parameters, ensure_ascii=False) for tool in prompt.tools if _names(call, tool.name)]
    seen = set(_WORD.findall(" ".join([*schemas, *(message.text for message in prompt.messages)])))
    values = call.arguments.values() if isinstance(call.arguments, dict) else ()

    def is_new(word: str) -> bool:
        # A given word with an extension is a file name that the model has chosen.
        return word[0].isalpha() and word not in seen and word.rpartition(".")[0] not in seen

    return [value for value in values if isinstance(value, str) and any(map(is_new, _WORD.findall(value)))]


def _names(call: Call, skill: str) -> bool:
    return alias(call.name) == alias(skill)


def _quote_nearest(request: str, text: str) -> str:
    words, length = list(_WORD.finditer(request)), len(_WORD.findall(text))
    stretches = {
        request[first.start() : last.end()].casefold(): (first.start(), last.end())
        for position, first in enumerate(words)
        for last in words[position : position + length]
    }
    nearest = get_close_matches(text.casefold(), stretches, n=1)
    return with_quotes(request, *stretches[nearest[0]]) if nearest else request
