"""The shapes of types that have no members."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from types import NoneType
from typing import Any
from uuid import UUID

import msgspec

from skillyard.core.values import Json, JsonObject
from skillyard.schema.normaliser import ADDRESSES, NON_FINITE, normalise
from skillyard.schema.shape import Convert, Shape, Unconvertible
from skillyard.schema.wording import listing

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", NoneType: "null"}
_FORMATS: dict[type, tuple[JsonObject, str]] = {
    datetime: ({"format": "date-time"}, "a date and time such as 2024-05-17T09:30:00Z"),
    date: ({"format": "date"}, "a date such as 2024-05-17"),
    time: ({"format": "time"}, "a time such as 09:30:00"),
    timedelta: ({"format": "duration"}, "an ISO 8601 duration such as PT1H30M"),
    UUID: ({"format": "uuid"}, "a UUID"),
    bytes: ({"contentEncoding": "base64"}, "base64 text"),
    bytearray: ({"contentEncoding": "base64"}, "base64 text"),
}
_IN_QUOTES = f"a decimal number in quotes, since one of over {sys.float_info.dig} digits is rounded without them"


def scalar(kind: type, as_result: bool) -> Shape | None:
    if issubclass(kind, Flag):
        return Shape({"type": "integer"}, _checked(lambda value: kind(_integer(value)), f"{kind.__name__} flags"))
    if issubclass(kind, Enum):
        return choice(list(kind))
    if as_result and kind is float:
        return Shape({"anyOf": [{"type": "number"}, {"enum": list(NON_FINITE.values())}]})
    if kind in (int, float):
        return Shape({"type": _JSON_TYPES[kind]}, _integer if kind is int else _float)
    if kind in _JSON_TYPES:
        return Shape({"type": _JSON_TYPES[kind]})
    if kind in _FORMATS:
        keywords, expected = _FORMATS[kind]
        read = kind.fromisoformat if issubclass(kind, date | time) else partial(msgspec.convert, type=kind)
        return Shape({"type": "string", **keywords}, _checked(read, expected))
    if kind is Decimal:
        return Shape({"type": "string" if as_result else ["string", "number"]}, _decimal)
    if issubclass(kind, (PurePath, *ADDRESSES)):
        return Shape({"type": "string"}, _checked(kind, f"a valid {kind.__name__}"))
    return Shape({"type": "string"}) if as_result and kind is Fraction else None


def choice(options: Sequence[Any]) -> Shape:
    values = [normalise(option) for option in options]
    types = {_JSON_TYPES.get(type(value)) for value in values}

    def convert(value: Json) -> Any:
        for plain, option in zip(values, options, strict=True):
            if plain == value and isinstance(plain, bool) == isinstance(value, bool):
                return option
        raise Unconvertible(f"one of {listing(values)}", value)

    typed = {"type": types.pop()} if len(types) == 1 and None not in types else {}
    return Shape({**typed, "enum": values}, convert)


def _integer(value: Json) -> int:
    if type(value) is int:
        return value
    if abs(value) >= 2**53:  # Digits may have been lost when the JSON was read.
        raise Unconvertible("an integer written out in full, with no point or exponent", value)
    return int(value)


def _float(value: Json) -> Any:
    """An integer that a float would round is passed as it is, which Python allows for `float`."""
    return float(value) if abs(value) <= 2**53 else value


def _decimal(value: Json) -> Any:
    if _may_be_rounded(value):
        raise Unconvertible(_IN_QUOTES, value)
    return _checked(_finite_decimal, "a decimal number")(value)


def refusing_rounded_decimals(shape: Shape) -> Shape:
    """For a shape that builds its own decimals, as pydantic's do. In what it built, each shows as its text."""

    def convert(value: Json) -> Any:
        built = shape.convert(value)
        if doubtful := {str(Decimal(repr(leaf))): leaf for leaf in _leaves(value) if _may_be_rounded(leaf)}:
            with suppress(ValueError):
                if rounded := doubtful.keys() & _leaves(normalise(built)):
                    raise Unconvertible(_IN_QUOTES, doubtful[min(rounded)])
        return built

    return shape._replace(convert=convert)


def _leaves(value: Json) -> Iterator[Json]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _leaves(member)
    else:
        yield value


def _may_be_rounded(value: Json) -> bool:
    """JSON's numbers are read as floats, which keep only so many digits for certain."""
    return type(value) is float and float(f"{value:.{sys.float_info.dig}g}") != value


def _finite_decimal(value: Json) -> Decimal:
    if not (number := Decimal(str(value))).is_finite():
        raise ValueError("not finite")
    return number


def _checked(read: Callable[[Any], Any], expected: str) -> Convert:
    def convert(value: Json) -> Any:
        try:
            return read(value)
        except (ValueError, TypeError, ArithmeticError):
            raise Unconvertible(expected, value) from None

    return convert
