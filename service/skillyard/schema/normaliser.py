"""Any result as plain JSON values."""

import base64
import dataclasses
import inspect
import ipaddress
import math
import numbers
import sys
from collections import UserString
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from skillyard.core.images import Image
from skillyard.core.values import Json, JsonObject
from skillyard.schema.wording import Place, show, spell

NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
ADDRESSES = (ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network)
_AS_TEXT = (Decimal, Fraction, complex, UUID, PurePath, tzinfo, UserString, *ADDRESSES)
_MAX_NESTING = 128
_MAX_DIGITS = 4_299  # With its sign, the longest integer that Python's JSON readers take.
_INTEGER_BOUND = 10**_MAX_DIGITS
_MAX_RANGE = 10_000_000


class _Unencodable(Exception):
    def __init__(self, what: str) -> None:
        self.what = what
        self.place: Place = ()


class _Walk(NamedTuple):
    ancestors: list[int]
    images: list[tuple[Image, JsonObject]] | None


def normalise(value: object, images: list[tuple[Image, JsonObject]] | None = None) -> Json:
    """A fresh copy made of JSON's own types. Raises `ValueError`, naming the place, for what has no such form.

    Each `Image` is added to `images`, with the empty object that holds its place until it is stored.
    """
    if type(value) in (dict, list):
        # The round trip is several times faster than a walk, and equality shows that it changed nothing.
        with suppress(Exception):
            encoded = msgspec.json.encode(value)
            copy = msgspec.json.decode(encoded)
            if copy == value and (encoded.count(b"[") + encoded.count(b"{") <= _MAX_NESTING or _is_shallow(copy)):
                return copy
    try:
        return _plain(value, _Walk([], images))
    except _Unencodable as error:
        where = f"the value at {spell(error.place)}" if error.place else "the value"
        raise ValueError(f"JSON cannot hold {where}: it is {error.what}.") from error.__cause__


def _is_shallow(value: Json) -> bool:
    level = [value]
    for _ in range(_MAX_NESTING):
        level = [
            member
            for container in level
            for member in (container.values() if type(container) is dict else container)
            if type(member) is dict or type(member) is list
        ]
        if not level:
            return True
    return False


def _plain(value: Any, walk: _Walk) -> Json:
    kind = type(value)
    if kind is str:
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if kind is int:
        if abs(value) >= _INTEGER_BOUND:
            raise _Unencodable(f"an int of over {_MAX_DIGITS} digits; return it as text")
        return value
    if kind is float:
        return value if math.isfinite(value) else NON_FINITE[repr(value)]
    if value is None or kind is bool:
        return value
    if isinstance(value, Image):
        if walk.images is None:
            raise _Unencodable("an Image, which only a result can hold")
        walk.images.append((value, {}))
        return walk.images[-1][1]
    if id(value) in walk.ancestors:
        raise _Unencodable(f"a {kind.__name__} that contains itself")
    try:
        simpler = value if kind is dict or kind is list else _simpler(value)
    except _Unencodable:
        raise
    except Exception as error:
        raise _Unencodable(f"a {kind.__name__} that raised {type(error).__name__} when it was read") from error
    if type(simpler) not in (dict, list):
        return _plain(simpler, walk)
    if len(walk.ancestors) == _MAX_NESTING:
        raise _Unencodable(f"a {kind.__name__} nested over {_MAX_NESTING} deep")
    walk.ancestors.append(id(value))
    plain = _members(simpler, walk)
    walk.ancestors.pop()
    return plain


def _members(container: dict[Any, Any] | list[Any], walk: _Walk) -> Json:
    step: str | int = 0
    try:
        if isinstance(container, list):
            items = []
            for step, item in enumerate(container):  # noqa: B007 (the handler reads it)
                items.append(_plain(item, walk))
            return items
        fields: JsonObject = {}
        for key, item in list(container.items()):
            step = "<key>"
            name = _plain(key, walk)
            step = name if isinstance(name, str) else msgspec.json.encode(name).decode()
            if step in fields:
                raise _Unencodable(f"under one of two dict keys that both become {show(step)}")
            fields[step] = _plain(item, walk)
        return fields
    except _Unencodable as error:
        error.place = (step, *error.place)
        raise


def _simpler(value: Any) -> Any:
    """One step towards JSON. The members of what it returns may need steps of their own."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int.__int__(value) if isinstance(value, int) else float.__float__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(bytes(value)).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds))
    if isinstance(value, _AS_TEXT):
        return str(value)
    if isinstance(value, msgspec.Struct):
        return _struct(value)
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _set_fields({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if (pydantic := sys.modules.get("pydantic")) and isinstance(value, pydantic.BaseModel):
        return _model(value)
    if type(value).__module__ in ("pydantic.networks", "pydantic.types"):
        return str(value)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        if isinstance(value, numpy.inexact):  # A long double's tolist() is itself.
            return complex(value) if value.dtype.kind == "c" else float(value)
        return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    return _number(value) if isinstance(value, numbers.Number) else _container(value)


def _number(value: Any) -> int | float | str:
    """A number that a float would round becomes its text, as a Decimal does."""
    if isinstance(value, numbers.Integral):
        return int(value)
    has_text = str(value) != object.__repr__(value)
    with suppress(TypeError, OverflowError):
        if (nearest := float(value)) == value or math.isnan(nearest) or not has_text:
            return nearest
    return str(value) if has_text else str(complex(value))


def _container(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, set | frozenset):
        try:
            return sorted(value)
        except TypeError:
            return sorted(value, key=repr)
    if isinstance(value, range) and len(value) > _MAX_RANGE:
        raise _Unencodable(f"a range of over {_MAX_RANGE} numbers")
    # Not just any collection: iterating a data frame gives only the names of its columns.
    if isinstance(value, Sequence | Set | ValuesView):
        return list(value)
    hint = "; await it first" if inspect.isawaitable(value) else "; make a list of it" * isinstance(value, Iterator)
    raise _Unencodable(f"of type {type(value).__name__}{hint}")


def _struct(value: msgspec.Struct) -> Any:
    config = value.__struct_config__
    fields = {} if config.tag_field is None else {config.tag_field: config.tag}
    fields |= zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
    return list(fields.values()) if config.array_like else _set_fields(fields)


def _set_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: item for name, item in fields.items() if item is not msgspec.UNSET}


def _model(value: Any) -> Any:
    if not hasattr(value, "model_dump"):  # It is of pydantic 1.
        return msgspec.json.decode(value.json(by_alias=True))
    try:
        return value.model_dump(mode="json", by_alias=True)
    except ValueError:  # Bytes that are not UTF-8, say, which only we can write.
        return value.model_dump(by_alias=True)
