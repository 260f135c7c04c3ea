"""Changes that make a failing value fit its schema with nothing lost and nothing guessed."""

import ast
import json
import re
from contextlib import suppress
from decimal import Decimal

from skillyard.core.values import Json, JsonObject
from skillyard.schema.node import Node, members
from skillyard.schema.wording import Place, show_typed, spell

_MAX_VISITS = 50_000
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
# Brackets, numbers, words and strings with ordinary escapes: Python's parser gives no warning for these.
_PYTHON_TOKEN = re.compile(
    r"""\s*+([\[\]{}:,]|-?\d[\d.e+-]*+(?!\w)|True|False|None|(['"])(?:(?!\2)[^\\]|\\[\\'"nrtxuU])*+\2)\s*+"""
)


class TooMuchToRepair(ValueError):
    """Repair runs on the event loop, so its work is bounded."""


class Repair:
    """One attempt. Containers on the way to a change are copied, so the value as sent is never altered."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._visits = 0

    def fit(self, value: Json, node: Node, place: Place = ()) -> Json:
        """The value with all that can be mended mended. It may still be invalid."""
        self._visits += 1
        if self._visits > _MAX_VISITS:
            raise TooMuchToRepair
        if node.holds(value):
            return value
        # A value of an allowed type keeps it: "123" must not slip past a maxLength by becoming a number.
        if not node.admits(value):
            readings = [reading for reading in _readings(value) or self._as_python(value) if node.admits(reading)]
            if not readings:
                return value
            self.notes.append(f"Changed {spell(place)} from {show_typed(value)} to {show_typed(readings[0])}.")
            value = readings[0]
        if not isinstance(value, dict | list):
            return value
        value = self._fit_members(value, node, place)
        for branches in node.unions:
            value = self._fit_union(value, branches, place)
        for consequence in list(node.consequences(value)):
            value = self.fit(value, consequence, place)
        return value

    def _as_python(self, value: Json) -> list[Json]:
        """Some templates write a list or an object as Python does. It counts if it would be written back the same."""
        if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
            return []
        self._visits += len(value) // 2
        if self._visits <= _MAX_VISITS and (tokens := _python_tokens(value)):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                parsed = ast.literal_eval(value.strip())
                if _python_tokens(repr(parsed)) == tokens and json.loads(json.dumps(parsed)) == parsed:
                    return [parsed]
        return []

    def _fit_members(self, value: Json, node: Node, place: Place) -> Json:
        fitted = value.copy()
        for key, member in members(value):
            for child in node.children(key):
                if member is None and node.declares(key) and not node.requires(key) and not child.holds(None):
                    self.notes.append(f"Dropped {spell((*place, key))}, which is optional and cannot be null.")
                    del fitted[key]
                    break
                fitted[key] = self.fit(fitted[key], child, (*place, key))
        return fitted

    def _fit_union(self, value: Json, branches: list[Node], place: Place) -> Json:
        if any(branch.holds(value) for branch in branches):
            return value
        notes, attempts = self.notes, []
        for branch in branches:
            if _could_be(value, branch):
                self.notes = []
                attempts.append((branch, self.fit(value, branch, place), self.notes))
        self.notes = notes
        if len(attempts) > 1:
            attempts = [attempt for attempt in attempts if attempt[0].holds(attempt[1])]
        if len({json.dumps(fitted, sort_keys=True) for _, fitted, _ in attempts}) != 1:
            return value
        self.notes += attempts[0][2]
        return attempts[0][1]


def _could_be(value: Json, branch: Node) -> bool:
    return branch.admits(value) and all(
        value[name] is None or any(tag.admits(reading) for reading in (value[name], *_readings(value[name])))
        for name, tag in branch.tags
        if isinstance(value, dict) and name in value
    )


def _readings(value: Json) -> list[Json]:
    """What else the value could stand for. A float never becomes text: 1.10 has already been read as 1.1."""
    if type(value) is int:
        return [str(value)]
    if type(value) is float:
        return [int(value)] if value.is_integer() and abs(value) < 2**53 else []
    if not isinstance(value, str):
        return []
    if value in _PYTHON_WORDS:
        return [_PYTHON_WORDS[value]]
    with suppress(ValueError, ArithmeticError, RecursionError):
        parsed = _DECODER.decode(value)
        if isinstance(parsed, float) and parsed.is_integer():
            return [int(Decimal(value))]
        return [] if isinstance(parsed, str) else [parsed]
    return []


def _python_tokens(text: str) -> list[str]:
    """With one quote for each string, since those lose nothing. Empty if the text holds anything else."""
    tokens, position = [], 0
    while token := _PYTHON_TOKEN.match(text, position):
        tokens.append("'" if token[2] else token[1])
        position = token.end()
    return tokens if position == len(text) else []


def _exact_float(text: str) -> float:
    number = float(text)
    if not Decimal(text).is_finite() or Decimal(text) != Decimal(repr(number)):
        raise ValueError(f"{text} is not a number that a float can hold")
    return number


def _without_repeats(pairs: list[tuple[str, Json]]) -> JsonObject:
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return found


_DECODER = json.JSONDecoder(parse_float=_exact_float, parse_constant=_exact_float, object_pairs_hook=_without_repeats)
