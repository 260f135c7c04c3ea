"""JSON Pointers."""

import re

from skillyard.core.errors import SkillError
from skillyard.core.values import Json, shorten

_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")
_POINTER = re.compile(r"(/([^/~]|~[01])*)*")


def is_pointer(pointer: Json) -> bool:
    return isinstance(pointer, str) and _POINTER.fullmatch(pointer) is not None


def follow_pointer(value: Json, pointer: Json, subject: str) -> Json:
    if not is_pointer(pointer):
        raise SkillError(
            f"The pointer {pointer!r} into {subject} is not a JSON Pointer, such as '/items/0'.", "invalid_arguments"
        )
    for token in pointer.split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and _INDEX.fullmatch(key) and int(key) < len(value):
            value = value[int(key)]
        else:
            raise SkillError(
                f"The pointer {pointer!r} finds nothing in {subject}: {key!r} is not in {_outline(value)}.",
                "invalid_arguments",
            )
    return value


def _outline(value: Json) -> str:
    if isinstance(value, dict):
        return f"an object with the keys {shorten(repr(list(value)), 200)}"
    return f"an array of {len(value)} items" if isinstance(value, list) else "a single value"
