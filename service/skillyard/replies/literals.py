"""Read one value, in JSON or as a Python literal. Nothing open is ever closed, and nothing is evaluated."""

import json
import re
from collections.abc import Iterator

from skillyard.core.values import Json, JsonObject
from skillyard.replies.cursor import Cursor
from skillyard.replies.faults import Unreadable, excerpt
from skillyard.replies.safety import MAX_DEPTH, TOO_DEEP
from skillyard.replies.scalars import exact_float, exact_integer, string_pieces, unescape

# Arguments may have their full depth inside the wrappers of a call.
_MAX_DEPTH = MAX_DEPTH + 8
_QUOTES = ('"', "'")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)((?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?)(?![\w.])")
_WORD = re.compile(r"(?:true|false|null|True|False|None|NaN|nan|-?Infinity|-?inf)\b")
_WORDS = {"true": True, "false": False, "null": None}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
_BARE_KEY = re.compile(r"[A-Za-z_$][\w$]{0,300}+(?=\s*+:)")
_ANY_KEY = re.compile(r"""[^\s:,{}<"'][^\n:,{}<]{0,300}+(?=:)""")
_CONTROL = re.compile(r"[\x00-\x1f]")
_LIKELY_JSON = re.compile(r'(?:\[\s*+)?\{\s*+"')


def _unique(pairs: list[tuple[str, Json]]) -> JsonObject:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise Unreadable("a key is repeated")
    return members


_STRICT = json.JSONDecoder(object_pairs_hook=_unique, parse_float=exact_float)


class LiteralReader:
    """Raises when it cannot find a value's end. A value with an end but no sure meaning sets `flaw` instead."""

    def __init__(self, cursor: Cursor, *, python: bool = False) -> None:
        self.cursor = cursor
        self.python = python
        self.repairs: list[str] = []
        self.flaw: Unreadable | None = None
        self.depth = 0

    def read(self) -> Json:
        cursor = self.cursor
        cursor.peek()
        if cursor.fast_failures_left and cursor.sees(_LIKELY_JSON):
            try:
                value, cursor.position = _STRICT.raw_decode(cursor.text, cursor.position)
            except (ValueError, RecursionError, Unreadable):
                cursor.fast_failures_left -= 1
            else:
                return value
        return self.value()

    def value(self) -> Json:
        self.cursor.step()
        first = self.cursor.peek()
        if first == "{":
            return self._object()
        if first == "[":
            return [self.value() for _ in self.items("]")]
        if first == "(":
            return self._tuple()
        if first in _QUOTES:
            return self._string(first)
        if number := self.cursor.take(_NUMBER):
            try:
                return exact_float(number[0]) if number[1] else exact_integer(number[0])
            except Unreadable as flaw:
                self.refuse(flaw)
                return None
        if word := self.cursor.take(_WORD):
            return self._word(word[0])
        raise self.cursor.unexpected("a literal value")

    def items(self, closer: str) -> Iterator[None]:
        """From an opening bracket to `closer`, stop at each item for the caller to read it."""
        cursor = self.cursor
        if self.depth >= _MAX_DEPTH:
            # The C decoder goes deeper, and would read the rest again from each level.
            cursor.fast_failures_left = 0
            raise Unreadable(TOO_DEEP)
        self.depth += 1
        cursor.position += 1
        while not cursor.skip(closer):
            yield
            if cursor.skip(","):
                if cursor.peek() == closer and not self.python:
                    self._note("Removed a trailing comma.")
            elif cursor.peek() != closer:
                raise cursor.unexpected(f"',' or '{closer}'")
        self.depth -= 1

    def put(self, members: JsonObject, key: str, value: Json) -> None:
        if key in members:
            # Compared as text, because 1, 1.0 and True are equal in Python.
            if self.flaw is None and repr(members[key]) != repr(value):
                self.refuse(Unreadable(f"the key {excerpt(key)} is given twice with different values"))
            self._note("Dropped a key that was repeated with the same value.")
        members[key] = value

    def refuse(self, flaw: Unreadable) -> None:
        self.flaw = self.flaw or flaw

    def _note(self, repair: str) -> None:
        if repair not in self.repairs:
            self.repairs.append(repair)

    def _note_python(self) -> None:
        if not self.python:
            self._note("Read Python literals as JSON.")

    def _object(self) -> JsonObject:
        members: JsonObject = {}
        for _ in self.items("}"):
            key = self._key()
            if not self.cursor.skip(":"):
                raise self.cursor.unexpected("':'")
            self.put(members, key, self.value())
        return members

    def _key(self) -> str:
        first = self.cursor.peek()
        if first in _QUOTES:
            return self._string(first)
        # In Python a bare key is a variable.
        if not self.python and (bare := self.cursor.take(_BARE_KEY)):
            self._note("Put quotes around a key.")
            return bare[0]
        raise self.cursor.unexpected("a key in double quotes")

    def _tuple(self) -> Json:
        self._note_python()
        values, has_comma = [], False
        for _ in self.items(")"):
            values.append(self.value())
            has_comma = has_comma or self.cursor.peek() == ","
        return values[0] if values and not has_comma else values

    def _word(self, word: str) -> Json:
        if word in _PYTHON_WORDS:
            self._note_python()
            return _PYTHON_WORDS[word]
        if word not in _WORDS:
            self.refuse(Unreadable("NaN and Infinity are not JSON numbers"))
        return _WORDS.get(word)

    def _string(self, quote: str) -> str:
        cursor = self.cursor
        if quote == "'":
            self._note_python()
            self.python = True
        if self.python and cursor.text.startswith(quote * 3, cursor.position):
            quote *= 3
        pieces = list(string_pieces(cursor, quote))
        body = "".join(pieces)
        if len(quote) == 1 and any(_CONTROL.search(piece) for piece in pieces):
            self._note("Kept a raw line break or control character inside a string.")
        if "\\" not in body:
            return body
        try:
            decoded = unescape(pieces, python=self.python)
        except Unreadable as flaw:
            self.refuse(flaw)
            return body
        if decoded is None:
            self._note("Kept backslashes as typed, since none began an escape.")
            return body
        return decoded


class TokenQuotedReader(LiteralReader):
    """Gemma's values: keys are bare, and a string stands between two of one token, with no escapes."""

    def __init__(self, cursor: Cursor, quote: str) -> None:
        super().__init__(cursor)
        self.quote = quote

    def value(self) -> Json:
        if self.cursor.sees_text(self.quote):
            return self._quoted()
        if self.cursor.ends_within(self.quote):
            raise self.cursor.cut_off()
        return super().value()

    def _key(self) -> str:
        if self.cursor.sees_text(self.quote):
            return self._quoted()
        bare = self.cursor.take(_ANY_KEY)
        return bare[0].rstrip() if bare else super()._key()

    def _quoted(self) -> str:
        cursor = self.cursor
        cursor.step()
        cursor.skip(self.quote)
        start, end = cursor.position, cursor.text.find(self.quote, cursor.position)
        if end < 0:
            raise cursor.cut_off()
        cursor.position = end + len(self.quote)
        return cursor.text[start:end]
