"""Read calls that a model's template marks as such, by the declarations of the families."""

import re
from collections.abc import Iterable
from functools import cache

from skillyard.core.calls import Call
from skillyard.core.values import Json, JsonObject
from skillyard.replies.cursor import Cursor, holds, matches
from skillyard.replies.families import COMMON_FORMS
from skillyard.replies.faults import Unreadable, excerpt
from skillyard.replies.forms import Block, Form, Tags
from skillyard.replies.literals import LiteralReader, TokenQuotedReader
from skillyard.replies.pythonic import CALL_START, LIST_START, read_python_calls
from skillyard.replies.shapes import Shapes, make_call
from skillyard.replies.tokens import BLOCKS, FORMS, MARKER, SILENT

_UNFINISHED_TAG = re.compile(r"<[^<>\n]{0,220}\Z")
_FENCE = re.compile(r"```(?:json\b)?")
_BRACKET = re.compile(r"[{\[]")


def read_marked(cursor: Cursor, marker: str, shapes: Shapes) -> list[Call]:
    """Read from a marker to the end of the calls that it announces."""
    if form := _form_at(cursor, FORMS.get(marker, ())):
        return [read_form(cursor, form)]
    cursor.skip(marker)
    if marker not in BLOCKS:
        raise _unexpected(cursor, f"a skill's name after {marker}")
    block = BLOCKS[marker]
    if not block.closer or block.closing == "optional":
        calls = _body(cursor, block, shapes)
        _close(cursor, block, calls[-1])
        return calls
    calls = []
    while True:
        cursor.take(_FENCE)
        calls += _body(cursor, block, shapes)
        cursor.take(_FENCE)
        if cursor.skip(block.closer):
            return calls
        more = cursor.skip(",") or cursor.skip(";") or _form_at(cursor, (*block.forms, *COMMON_FORMS))
        if not (more or cursor.sees(CALL_START) or (cursor.sees(_BRACKET) and not cursor.sees(SILENT))):
            _close(cursor, block, calls[-1])
            return calls


def read_form(cursor: Cursor, form: Form) -> Call:
    head = cursor.take(form.start)
    if not head:
        raise _unexpected(cursor, "a call")
    if isinstance(form.arguments, Tags):
        reader = LiteralReader(cursor)
        arguments: Json = _tagged(reader, form.arguments, form.closer)
    elif form.arguments.quote:
        reader = TokenQuotedReader(cursor, form.arguments.quote)
        arguments = reader.value()
    else:
        reader = LiteralReader(cursor)
        arguments = None if form.closer and cursor.sees_text(form.closer) else _object(reader)
    call = make_call(head["name"], arguments, head.groupdict().get("id"))
    _close(cursor, form, call)
    return with_repairs([call], reader)[0]


def with_repairs(calls: list[Call], reader: LiteralReader) -> list[Call]:
    if calls and reader.flaw:
        raise reader.flaw
    for call in calls:
        call.repairs[:0] = reader.repairs
    return calls


def _form_at(cursor: Cursor, forms: Iterable[Form]) -> Form | None:
    start = cursor.after_space()
    return next((form for form in forms if form.start.match(cursor.text, start)), None)


def _unexpected(cursor: Cursor, wanted: str) -> Unreadable:
    return cursor.cut_off() if cursor.sees(_UNFINISHED_TAG) else cursor.unexpected(wanted)


def _close(cursor: Cursor, opened: Block | Form, call: Call) -> None:
    if not opened.closer or cursor.skip(opened.closer) or opened.closing == "optional":
        return
    if opened.closing == "required" or (cursor.peek() and not (cursor.sees(MARKER) or cursor.sees(SILENT))):
        raise _unexpected(cursor, opened.closer)
    call.repairs.append(f"Accepted a complete call with no {opened.closer}.")


def _body(cursor: Cursor, block: Block, shapes: Shapes) -> list[Call]:
    cursor.step()
    if form := _form_at(cursor, (*block.forms, *COMMON_FORMS)):
        return [read_form(cursor, form)]
    reader = LiteralReader(cursor)
    if cursor.sees(LIST_START) or cursor.sees(CALL_START):
        return with_repairs(read_python_calls(reader), reader)
    if cursor.sees(_BRACKET):
        return with_repairs(shapes.calls_in(reader.read()), reader)
    raise _unexpected(cursor, "a call")


def _object(reader: LiteralReader) -> Json:
    cursor = reader.cursor
    fenced = cursor.take(_FENCE)
    if cursor.peek() not in ("{", '"'):
        raise cursor.unexpected("a JSON object of arguments", "```json")
    value = reader.read()
    if fenced and not cursor.skip("```"):
        raise cursor.unexpected("```", "```")
    return value


def _tagged(reader: LiteralReader, tags: Tags, call_closer: str) -> JsonObject:
    cursor = reader.cursor
    arguments: JsonObject = {}
    while tag := cursor.take(tags.start):
        cursor.step()
        key, flags = tag["key"].strip(), tag.groupdict()
        if flags.get("json"):
            value = reader.read()
            if not cursor.skip(tags.closer):
                raise _unexpected(cursor, tags.closer)
        else:
            value, is_clear = _plain_text(cursor, tags, call_closer, flags.get("newline") or "")
            if not is_clear:
                reader.refuse(Unreadable(f"it is unclear where the parameter {excerpt(key)} ends"))
        reader.put(arguments, key, value)
    return arguments


def _plain_text(cursor: Cursor, tags: Tags, call_closer: str, newline: str) -> tuple[str, bool]:
    """A value, and whether it is free of what would begin another argument."""
    ending, beginning = _limits(tags, call_closer, bool(newline))
    end = next(matches(ending, cursor.text, cursor.position - bool(newline)), None)
    if not end:
        raise cursor.cut_off()
    value = cursor.text[cursor.position : end.start()]
    cursor.position = end.end()
    is_clear = tags.opener not in value or not holds(beginning, value)
    return value.removesuffix("\r") if newline == "\r\n" else value, is_clear


@cache
def _limits(tags: Tags, call_closer: str, framed: bool) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A closing tag ends a value only before another tag, and ends one with lines of its own only on a new line."""
    opener, closer = re.escape(tags.opener), re.escape(tags.closer)
    ending = rf"{closer}(?=\s*+(?:{opener}|{re.escape(call_closer)}))"
    if not framed:
        return re.compile(ending), tags.start
    beginning = rf"(?:^[ \t]*+|{closer}\s*+){opener}|{opener}[^<>\n]{{1,200}}>\r?$"
    return re.compile(rf"\n[ \t]*+{ending}"), re.compile(beginning, re.MULTILINE)
