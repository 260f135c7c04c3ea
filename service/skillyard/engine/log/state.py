"""A task's state in its log. A change to a large value is stored as a difference from the value before."""

import asyncio
import sys
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import UNSET

from skillyard.core.events import StateChanged
from skillyard.core.values import JsonObject, encode

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

WHOLE_BYTES = 16 * 1024
LARGEST_WINDOW_LOG = 30


async def state_change(call_id: str, key: str, before: bytes | None, after: bytes | None) -> StateChanged:
    """The values are JSON, or None where there is no such key."""
    if after is None:
        return StateChanged(call_id, key)
    if before is None or min(len(before), len(after)) <= WHOLE_BYTES:
        return StateChanged(call_id, key, msgspec.Raw(after))
    return StateChanged(call_id, key, delta=await asyncio.to_thread(_delta, before, after))


def state_after(seed: JsonObject, changes: Iterable[StateChanged]) -> dict[str, bytes]:
    """Each key's value as JSON. With large values this takes a while, so call it in a thread."""
    state = {key: encode(value) for key, value in seed.items()}
    for change in changes:
        if change.delta is not UNSET:
            options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: LARGEST_WINDOW_LOG}
            state[change.key] = zstd.decompress(change.delta, _as_base(state[change.key]), options)
        elif change.value is not UNSET:
            state[change.key] = encode(change.value)
        else:
            state.pop(change.key, None)
    return state


def _delta(before: bytes, after: bytes) -> bytes:
    """Unlike a JSON Patch, it stays small when a list shifts or a long text grows, and gives back the very bytes."""
    options: dict[int, int] = {
        zstd.CompressionParameter.window_log: min((len(before) + len(after)).bit_length(), LARGEST_WINDOW_LOG),
        zstd.CompressionParameter.enable_long_distance_matching: True,
        zstd.CompressionParameter.checksum_flag: True,
    }
    return zstd.compress(after, options=options, zstd_dict=_as_base(before))


def _as_base(value: bytes) -> Any:
    return zstd.ZstdDict(value, is_raw=True).as_prefix
