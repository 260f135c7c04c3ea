"""`$result` and `$literal` in a batch's arguments."""

import math
from collections.abc import Callable, Mapping

import msgspec

from skillyard.core.errors import SkillError
from skillyard.core.pointers import follow_pointer
from skillyard.core.values import Json, JsonObject


def referenced_ids(arguments: Json) -> list[str]:
    ids: list[str] = []
    if may_have_references(arguments):
        _replace(arguments, lambda reference: ids.append(str(reference["$result"])))
    return ids


def may_have_references(arguments: Json) -> bool:
    return b'"$result"' in msgspec.json.encode(arguments)


def has_markers(arguments: Json) -> bool:
    return bool(_replace(arguments, lambda _: None) != arguments)


def substitute(arguments: Json, results: Mapping[str, Json], most_bytes: float = math.inf) -> Json:
    """One pass: what a reference brings in is not searched again."""
    brought_bytes = 0

    def look_up(reference: JsonObject) -> Json:
        nonlocal brought_bytes
        call_id = str(reference["$result"])
        value = follow_pointer(results[call_id], reference.get("pointer", ""), f"the result of {call_id!r}")
        brought_bytes += len(msgspec.json.encode(value))
        if brought_bytes > most_bytes:
            raise SkillError(f"The references in one call may bring in {most_bytes} bytes.", "invalid_arguments")
        return value

    return _replace(arguments, look_up) if _may_have_markers(arguments) else arguments


def rename_references(arguments: Json, ids: Mapping[str, str]) -> Json:
    """For a batch whose calls have been given other ids. Literals stay marked, as they are yet to be substituted."""
    if isinstance(arguments, list):
        return [rename_references(item, ids) for item in arguments]
    if not isinstance(arguments, dict) or arguments.keys() == {"$literal"}:
        return arguments
    if _is_reference(arguments):
        return arguments | {"$result": ids.get(str(arguments["$result"]), arguments["$result"])}
    return {key: rename_references(item, ids) for key, item in arguments.items()}


def _may_have_markers(arguments: Json) -> bool:
    """Encoding is many times quicker than a walk, and most arguments have none."""
    return b'"$' in msgspec.json.encode(arguments)


def _is_reference(value: JsonObject) -> bool:
    return "$result" in value and value.keys() <= {"$result", "pointer"}


def _replace(value: Json, resolve: Callable[[JsonObject], Json]) -> Json:
    if isinstance(value, list):
        return [_replace(item, resolve) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_reference(value):
        return resolve(value)
    if "$literal" in value and len(value) == 1:
        return value["$literal"]
    return {key: _replace(item, resolve) for key, item in value.items()}
