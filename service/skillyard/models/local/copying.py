"""Noticing the words that a small model has miscopied from a request into a call.

In a sentence a word is one token with the space before it. In a call it must be spelt without that space, and so
`meadow` comes out as `Meadow` or `méadow`. In quotes it is already spelt that way.
"""

import json
import re
from difflib import get_close_matches

from msgspec.structs import replace

from skillyard.core.calls import Call
from skillyard.core.models import Prompt
from skillyard.core.names import alias

_WORD = re.compile(r"\w+(?:[.\-/@']\w+)*")
_QUOTED = re.compile(r"\"[^\"]*\"|“[^“”]*”|`[^`]*`|(?<!\w)'[^']*'(?!\w)")
# A longer text is the model's own writing, and a longer request is too slow to compare with.
_LONGEST_COPY = 60
_LONGEST_REQUEST = 2000


def new_texts(prompt: Prompt, call: Call) -> list[str]:
    """The arguments that hold a word which is in neither the conversation nor the skill's schema."""
    schemas = [json.dumps(tool.parameters, ensure_ascii=False) for tool in prompt.tools if _names(call, tool.name)]
    seen = set(_WORD.findall(" ".join([*schemas, *(message.text for message in prompt.messages)])))
    values = call.arguments.values() if isinstance(call.arguments, dict) else ()
    return [
        value
        for value in values
        if isinstance(value, str) and any(word[0].isalpha() and word not in seen for word in _WORD.findall(value))
    ]


def with_sources_quoted(prompt: Prompt, call: Call) -> Prompt | None:
    """The prompt with quotes around what the call nearly copied from the newest request, if there is any such."""
    messages = list(prompt.messages)
    newest = max(position for position, message in enumerate(messages) if message.role == "user")
    request = messages[newest].text
    for text in new_texts(prompt, call):
        if len(text) <= _LONGEST_COPY and len(request) <= _LONGEST_REQUEST:
            request = _quote_nearest(request, text)
    if request == messages[newest].text:
        return None
    messages[newest] = replace(messages[newest], text=request)
    return replace(prompt, messages=messages)


def _names(call: Call, skill: str) -> bool:
    return alias(call.name) == alias(skill)


def _quote_nearest(request: str, text: str) -> str:
    words, length = list(_WORD.finditer(request)), len(_WORD.findall(text))
    stretches = {
        request[first.start() : last.end()].casefold(): (first.start(), last.end())
        for position, first in enumerate(words)
        for last in words[position : position + length]
    }
    for nearest in get_close_matches(text.casefold(), stretches, n=1):
        start, end = stretches[nearest]
        if not any(start < quoted.end() and quoted.start() < end for quoted in _QUOTED.finditer(request)):
            return f'{request[:start]}"{request[start:end]}"{request[end:]}'
    return request
