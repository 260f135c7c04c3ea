"""What the text of a string or a number means, when it can mean only one thing."""

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal

from skillyard.replies.cursor import Cursor, pause
from skillyard.replies.faults import Unreadable, excerpt
from skillyard.replies.safety import MAX_DIGITS

_HEX = "[0-9a-fA-F]"
_JSON_ESCAPE = rf'["\\/bfnrt]|u{_HEX}{{4}}'
_PYTHON_ESCAPE = rf"""['"\\bfnrt]|x{_HEX}{{2}}|u{_HEX}{{4}}|U00(?:0{_HEX}|10){_HEX}{{4}}"""
# Python gives these a meaning, but a model that writes 'C:\apps\2024' does not intend it.
_RARE_PYTHON_ESCAPE = r"[av0-7\n]|N\{"
_ESCAPED = {
    python: re.compile(rf"(?:[^\\]++|\\(?:{escape}))*+")
    for python, escape in ((False, _JSON_ESCAPE), (True, _PYTHON_ESCAPE))
}
_AS_TYPED = {
    python: re.compile(rf"(?:[^\\]++|\\(?!{escape}))*+")
    for python, escape in ((False, _JSON_ESCAPE), (True, f"{_PYTHON_ESCAPE}|{_RARE_PYTHON_ESCAPE}"))
}
_UNIT = rf"\\(?:u[dD][89abAB]{_HEX}{{2}}\\u{_HEX}{{4}}|{_PYTHON_ESCAPE}|N\{{|.)"
_PIECES = {
    quote: re.compile(rf"(?:[^\\{quote[0]}]{{1,64}}+|{_UNIT}|(?!{quote}){quote[0]}){{1,2048}}+", re.DOTALL)
    for quote in ('"', "'", '"""', "'''")
}
_LENIENT = json.JSONDecoder(strict=False)


def string_pieces(cursor: Cursor, quote: str) -> Iterator[str]:
    """Move past a string. Its text comes in pieces that are quick to work on, and that split no escape."""
    cursor.position += len(quote)
    while piece := _PIECES[quote].match(cursor.text, cursor.position):
        cursor.position = piece.end()
        yield piece[0]
        if len(piece[0]) >= 2048:
            pause()
    if not cursor.text.startswith(quote, cursor.position):
        raise cursor.cut_off()
    cursor.position += len(quote)


def unescape(pieces: list[str], *, python: bool) -> str | None:
    """The string between the quotes, or None if none of its backslashes begins an escape."""
    if all(_ESCAPED[python].fullmatch(piece) for piece in pieces):
        return "".join(_decode(piece, python) if "\\" in piece else piece for piece in pieces)
    if all(_AS_TYPED[python].fullmatch(piece) for piece in pieces):
        return None
    raise Unreadable(f"the string {excerpt(pieces[0])} mixes escapes with bare backslashes (write a backslash as \\\\)")


def _decode(piece: str, python: bool) -> str:
    if not python:
        return str(_LENIENT.decode(f'"{piece}"'))
    decoded = piece.encode("latin-1", "backslashreplace").decode("unicode_escape")
    return decoded.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def exact_integer(text: str) -> int:
    if len(text.lstrip("-")) > MAX_DIGITS:
        raise Unreadable(f"a number has more than {MAX_DIGITS} digits")
    return int(text)


def exact_float(text: str) -> float:
    """A long fraction is rounded, as JSON readers do. A whole part is never changed, and nothing becomes zero."""
    value = float(text)
    if value == 0:
        lost = bool(text.lower().partition("e")[0].strip("-.0"))
    elif abs(value) < 2**53:
        lost = False
    else:
        lost = math.isinf(value) or Decimal(text) not in (Decimal(repr(value)), Decimal(value))
    if lost:
        raise Unreadable(f"the number {excerpt(text)} cannot be held without changing it")
    return value
