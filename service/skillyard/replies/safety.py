"""Values that survive being stored as JSON: arguments are refused if they would not, and the rest is mended."""

import math
import re
from base64 import b64encode

from skillyard.core.errors import InvalidRequest
from skillyard.core.values import Json
from skillyard.replies.faults import Unreadable

MAX_DEPTH = 128
MAX_DIGITS = 4000
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_TOO_LARGE = 10**MAX_DIGITS
_SURROGATE = re.compile("[\ud800-\udfff]")


def require_json(value: Json, depth: int = 1) -> None:
    if isinstance(value, str):
        if not _is_unicode(value):
            raise Unreadable("a string holds half of a surrogate pair")
    elif isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise Unreadable(TOO_DEEP)
        if isinstance(value, dict):
            if not all(isinstance(key, str) for key in value):
                raise Unreadable("a key is not a string")
            value = [*value, *value.values()]
        for item in value:
            # The commonest values are passed here, which saves most of the time that a long list takes.
            if not ((type(item) is int and abs(item) < _TOO_LARGE) or (type(item) is str and item.isascii())):
                require_json(item, depth + 1)
    elif isinstance(value, int):
        if abs(value) >= _TOO_LARGE:
            raise Unreadable(f"a number has more than {MAX_DIGITS} digits")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise Unreadable("NaN and Infinity are not JSON numbers")
    elif value is not None:
        raise Unreadable(f"a value of type {type(value).__name__} is not JSON")


def _is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def storable_text(text: str) -> str:
    return text if _is_unicode(text) else _SURROGATE.sub("\ufffd", text)


def storable(value: Json, depth: int = 1) -> Json:
    """A copy of a part of a provider's message that is only kept, never run."""
    if depth > MAX_DEPTH:
        raise InvalidRequest(f"In model_output, {TOO_DEEP}.")
    if isinstance(value, str):
        return storable_text(value)
    # An SDK gives a signature as bytes, where its API has base64.
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, dict):
        return {storable_text(str(key)): storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [storable(item, depth + 1) for item in value]
    try:
        require_json(value)
    except Unreadable:
        return None
    return value
