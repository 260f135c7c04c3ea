"""Bytes that only one skill sees, kept for each tenant."""

import builtins

from skillyard.core.errors import SkillError
from skillyard.core.limits import MIB
from skillyard.engine.context.scope import Scope
from skillyard.engine.context.shelf import Shelf

VALUE_BYTES = 16 * MIB
# The store reads a key together with its value.
KEYS_PER_READ = 8


class Storage:
    def __init__(self, scope: Scope) -> None:
        scope.call.grants.require("state", "storage")
        self._scope = scope
        self._shelf = Shelf(scope, f"storage/{scope.call.name}", "", VALUE_BYTES)

    async def get(self, key: str) -> bytes | None:
        entry = await self._shelf.entries.get(*self._shelf.place(key))
        return None if entry is None else entry.value

    async def set(self, key: str, content: bytes) -> None:
        place = self._shelf.place(key)
        if not isinstance(content, bytes | bytearray | memoryview):
            raise SkillError(f"Storage takes bytes, and {key!r} was given {type(content).__name__}.", "invalid_value")
        await self._shelf.entries.put(*place, self._shelf.bounded(key, self._scope.call.step.redact(bytes(content))))

    async def delete(self, key: str) -> bool:
        """Whether there was such a key."""
        return await self._shelf.entries.delete(*self._shelf.place(key))

    async def list(self, prefix: str = "") -> builtins.list[str]:
        """The keys that start with `prefix`, in order."""
        return [key async for key, _ in self._shelf.scan(prefix, "", KEYS_PER_READ)]
