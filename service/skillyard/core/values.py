"""JSON values, ids and times, in the one form that the record uses."""

import hashlib
import os
import re
import time
from datetime import UTC, datetime
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

_ID = re.compile(r"[0-9a-f-]{36}")
_last_tick = 0
_spare_noise: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare_noise.clear)

encode = msgspec.json.Encoder().encode


def new_id() -> str:
    """A version 7 UUID. Ids sort by creation, which keeps index inserts local and makes an id a cursor."""
    global _last_tick
    _last_tick = max(_last_tick + 1, (time.time_ns() << 12) // 1_000_000)
    tick, noise = f"{_last_tick:015x}", _noise()
    return f"{tick[:8]}-{tick[8:12]}-7{tick[12:]}-8{noise[:3]}-{noise[3:15]}"


def _noise() -> str:
    """Read in bulk, since each read gives up the interpreter's lock."""
    try:
        return _spare_noise.pop()
    except IndexError:
        _spare_noise.extend(os.urandom(2048).hex(" ", 8).split())
        return _noise()


def id_time(made_id: str) -> float:
    return int(made_id[:8] + made_id[9:13] + made_id[15:18], 16) / 4096 / 1000


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def now() -> datetime:
    return datetime.now(UTC)


def digest(value: Json) -> str:
    """Equal for the same JSON value, whatever the order of its keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def json_equal(left: Json, right: Json) -> bool:
    """As in JSON, where true is not 1."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(json_equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(json_equal(value, right[key]) for key, value in left.items())
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [cut: {len(text) - limit} more characters]"
