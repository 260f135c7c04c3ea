"""Rewording a request so that a small model can try a call again."""

import re
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from skillyard.core.calls import Call
from skillyard.core.models import Prompt
from skillyard.core.values import JsonObject

_QUOTED = re.compile(r"\"[^\"]*\"|“[^“”]*”|`[^`]*`|(?<!\w)'[^']*'(?!\w)")


class Retry(NamedTuple):
    prompt: Prompt
    is_better: Callable[[Call], bool]


def arguments_of(call: Call) -> JsonObject:
    return call.arguments if isinstance(call.arguments, dict) else {}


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
