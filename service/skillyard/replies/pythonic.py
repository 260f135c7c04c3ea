"""Calls written as Python: `[add(a=1, b=2), ping()]`."""

import re

from skillyard.core.calls import Call
from skillyard.core.values import JsonObject
from skillyard.replies.faults import Unreadable, excerpt
from skillyard.replies.literals import LiteralReader
from skillyard.replies.shapes import make_call

CALL_START = re.compile(r"([A-Za-z0-9_][A-Za-z0-9_.-]{0,137})(?=\()")
LIST_START = re.compile(rf"\[\s*+{CALL_START.pattern}")
_KEYWORD = re.compile(r"([\w$.-]{1,300}+)\s*+=(?!=)")


def read_python_calls(reader: LiteralReader) -> list[Call]:
    """A list of calls, or one call."""
    reader.python = True
    if reader.cursor.peek() == "[":
        return [_call(reader) for _ in reader.items("]")]
    return [_call(reader)]


def _call(reader: LiteralReader) -> Call:
    cursor = reader.cursor
    cursor.step()
    name = cursor.take(CALL_START)
    if not name:
        raise cursor.unexpected("a call")
    arguments: JsonObject = {}
    for _ in reader.items(")"):
        if keyword := cursor.take(_KEYWORD):
            reader.put(arguments, keyword[1], reader.value())
        else:
            reader.value()
            reader.refuse(Unreadable(f"an argument of {excerpt(name[1])} has no name"))
    return make_call(name[1], arguments)
