"""JSON Pointers."""

import re
from collections.abc import Iterable

from skillyard.core.errors import SkillError
from skillyard.core.values import Json, shorten

_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")
_POINTER = re.compile(r"(/([^/~]|~[01])*)*")


def is_pointer(pointer: Json) -> bool:
    return isinstance(pointer, str) and _POINTER.fullmatch(pointer) is not None


def pointer_to(steps: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def locate(value: Json, pointer: str) -> tuple[tuple[str | int, ...], Json]:
    """The keys and indexes that the pointer takes, and what it finds there. Raises `LookupError`."""
    steps: list[str | int] = []
    for token in pointer.split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        if isinstance(value, dict) and key in value:
            steps.append(key)
        elif isinstance(value, list) and _INDEX.fullmatch(key) and int(key) < len(value):
            steps.append(int(key))
        else:
            raise LookupError(f"{key!r} is not in {_outline(value)}")
        value = value[steps[-1]]
    return tuple(steps), value


def follow_pointer(value: Json, pointer: Json, subject: str) -> Json:
    """For a pointer that a caller wrote, so a fault is an error in the arguments."""
    if not is_pointer(pointer):
        raise SkillError(
            f"The pointer {pointer!r} into {subject} is not a JSON Pointer, such as '/items/0'.", "invalid_arguments"
        )
    try:
        return locate(value, pointer)[1]
    except LookupError as error:
        raise SkillError(f"The pointer {pointer!r} finds nothing in {subject}: {error}.", "invalid_arguments") from None


def _outline(value: Json) -> str:
    if isinstance(value, dict):
        return f"an object with the keys {shorten(repr(list(value)), 200)}"
    return f"an array of {len(value)} items" if isinstance(value, list) else "a single value"
