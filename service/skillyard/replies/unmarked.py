"""Read what starts with a bracket and has no call markup: calls, data, or just prose."""

import re
from collections.abc import Callable

from skillyard.replies.cursor import Cursor, holds
from skillyard.replies.faults import CutOff, TooIntricate, Unreadable
from skillyard.replies.fences import starts_line
from skillyard.replies.literals import LiteralReader
from skillyard.replies.markup import with_repairs
from skillyard.replies.parts import Part
from skillyard.replies.pythonic import CALL_START, LIST_START, read_python_calls
from skillyard.replies.shapes import Shapes, resembles_call
from skillyard.replies.tokens import MARKUP

_OBJECT_START = re.compile(r"""(?:\[\s*+)?\{\s*+["']""")


def read_unmarked(cursor: Cursor, is_skill: Callable[[str], bool], *, leading: bool) -> tuple[Part, int]:
    """The part, and how many brackets it leaves open. Raises for what is meant as a call and cannot be one."""
    start = cursor.position
    reader = LiteralReader(cursor)
    python = cursor.sees(LIST_START) or cursor.sees(CALL_START)
    try:
        if python:
            calls = with_repairs(read_python_calls(reader), reader)
        else:
            value = reader.read()
    except TooIntricate:
        raise
    except Unreadable as fault:
        text = cursor.text[start : cursor.position]
        meant = python and (is_skill(python[1]) or ("=" in text and starts_line(cursor.text, start)))
        if meant or resembles_call(text, is_skill) or holds(MARKUP, text):
            raise
        if isinstance(fault, CutOff):
            if leading and _OBJECT_START.match(text):
                raise
            return Part("doubt", text, fault=fault), 0
        return Part("prose", text), reader.depth

    text = cursor.text[start : cursor.position]
    if python:
        if not (starts_line(cursor.text, start) or any(is_skill(call.name) for call in calls)):
            return Part("prose", text), 0
        return Part("calls", calls=calls), 0
    if calls := with_repairs(Shapes(is_skill, leading=leading).calls_in(value), reader):
        return Part("calls", calls=calls), 0
    if reader.flaw and resembles_call(text, is_skill):
        raise reader.flaw
    return Part("data" if "{" in text else "prose", text), 0
