"""Noticing that a small model has named a file after its content, or has passed over the name that it was given."""

import re
from pathlib import PurePosixPath

from msgspec.structs import replace

from skillyard.core.calls import Call
from skillyard.core.models import Message, Prompt
from skillyard.models.local.second_try import Retry, arguments_of, newest_request, with_quotes, with_request

_FILE_NAME = re.compile(r"(?<![\w./@-])\w[\w./-]*\.[a-zA-Z]\w{1,4}(?![\w/@-]|\.\w)")
_BARE_EXTENSION = re.compile(r"(?<![\w./*])\.[a-zA-Z]\w{0,4}(?!\w|\.\w)")
_NO_EXTENSION = "The path has no extension. Call it again with a file name that has one."


def renaming(prompt: Prompt, call: Call) -> Retry | None:
    path, request = _path(call), newest_request(prompt)
    names = list(_FILE_NAME.finditer(request))
    if not path or path in (name[0] for name in names):
        return None
    # A file that exists or has been used is never the better choice: writing to it would lose what it holds.
    elsewhere = [prompt.system, *(it.text for it in prompt.messages if it.text != request)]
    elsewhere += [_path(made) for message in prompt.messages for made in message.calls]

    def is_unused(name: str) -> bool:
        return not any(name in text for text in elsewhere)

    if unused := {name[0] for name in names if is_unused(name[0])}:
        for name in reversed(names):
            request = with_quotes(request, *name.span())
        return Retry(with_request(prompt, request), lambda again: _path(again) in unused)
    if _extension(call) or path.casefold() not in (str(value).casefold() for value in _others(call)):
        return None
    return Retry(
        _asking_for_extension(prompt, call),
        lambda again: bool(_extension(again)) and is_unused(_path(again)) and _others(again) == _others(call),
    )


def _asking_for_extension(prompt: Prompt, call: Call) -> Prompt:
    """It copies a name more surely than it heeds an error, on which it may also skip to the request's next file."""
    request, path = newest_request(prompt), _path(call)
    if len(given := list(_BARE_EXTENSION.finditer(request))) == 1:
        start, end = given[0].span()
        return with_request(prompt, with_quotes(request[:start] + path + request[start:], start, end + len(path)))
    refusal = [Message("assistant", calls=[call]), Message("tool", _NO_EXTENSION, call_id=call.id, is_error=True)]
    return replace(prompt, messages=prompt.messages + refusal)


def _path(call: Call) -> str:
    path = arguments_of(call).get("path")
    return path if isinstance(path, str) else ""


def _extension(call: Call) -> str:
    return PurePosixPath(_path(call)).suffix


def _others(call: Call) -> list[object]:
    return [value for name, value in arguments_of(call).items() if name != "path"]
