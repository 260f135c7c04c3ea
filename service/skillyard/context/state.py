"""Values that outlive a call: JSON in state, and bytes in a skill's own storage."""

import builtins
from collections.abc import AsyncIterator, Callable
from typing import get_args

import msgspec

from skillyard.context.port import (
    CheckSpace,
    DeleteValue,
    GetValue,
    ListValues,
    Port,
    SetValue,
    Space,
    StateScope,
    UpdateValue,
)
from skillyard.core.errors import DefinitionError, SkillError
from skillyard.core.values import Json, encode
from skillyard.schema import normalise


class _Values:
    def __init__(self, port: Port, space: Space, keys_per_read: int) -> None:
        port.query(CheckSpace(space))
        self._port = port
        self._space = space
        self._keys_per_read = keys_per_read

    async def delete(self, key: str) -> bool:
        """Whether there was such a key."""
        return await self._port.request(DeleteValue(self._space, key))

    async def _scan(self, prefix: str, after: str) -> AsyncIterator[tuple[str, bytes]]:
        while True:
            page = await self._port.request(ListValues(self._space, prefix, after, self._keys_per_read))
            for item in page:
                yield item
            if len(page) < self._keys_per_read:
                return
            after = page[-1][0]


class State(_Values):
    def __init__(self, port: Port, scope: StateScope) -> None:
        if scope not in get_args(StateScope):
            raise DefinitionError(f"State has the scopes {', '.join(get_args(StateScope))}, and not {scope!r}.")
        super().__init__(port, scope, keys_per_read=200)

    async def get(self, key: str, default: Json = None) -> Json:
        value = await self._port.request(GetValue(self._space, key))
        return default if value is None else msgspec.json.decode(value)

    async def set(self, key: str, value: object) -> None:
        await self._port.request(SetValue(self._space, key, _encoded(key, value)))

    async def list(self, prefix: str = "", *, after: str = "", limit: int | None = None) -> dict[str, Json]:
        """The keys that start with `prefix`, in order, with their values."""
        found: dict[str, Json] = {}
        async for key, value in self._scan(prefix, after):
            if len(found) == limit:
                break
            found[key] = msgspec.json.decode(value)
        return found

    async def update(self, key: str, change: Callable[[Json], object], default: Json = None) -> Json:
        """Store `change(value)` atomically, and return it. `change` may run more than once; if it raises, no write."""
        absent = _encoded(key, default)

        def changed(value: bytes | None) -> bytes:
            return _encoded(key, change(msgspec.json.decode(absent if value is None else value)))

        return msgspec.json.decode(await self._port.request(UpdateValue(self._space, key), changed))


class Storage(_Values):
    def __init__(self, port: Port) -> None:
        # The store reads a key together with its value, which may be large.
        super().__init__(port, "storage", keys_per_read=8)

    async def get(self, key: str) -> bytes | None:
        return await self._port.request(GetValue(self._space, key))

    async def set(self, key: str, content: bytes) -> None:
        if not isinstance(content, bytes | bytearray | memoryview):
            raise SkillError(f"Storage takes bytes, and {key!r} was given {type(content).__name__}.", "invalid_value")
        await self._port.request(SetValue(self._space, key, bytes(content)))

    async def list(self, prefix: str = "") -> builtins.list[str]:
        """The keys that start with `prefix`, in order."""
        return [key async for key, _ in self._scan(prefix, "")]


def _encoded(key: str, value: object) -> bytes:
    try:
        return encode(normalise(value))
    except ValueError as error:
        raise SkillError(f"The value for {key!r} cannot be made JSON: {error}", "invalid_value") from None
