"""What state and storage share: one space of the store's entries, with checked keys and bounded values."""

from collections.abc import AsyncIterator

from skillyard.core.errors import SkillError
from skillyard.core.store import Entries, Entry
from skillyard.core.values import shorten
from skillyard.engine.context.scope import Scope

KEY_BYTES = 512


class Shelf:
    """`prefix` keeps a skill's keys apart from the service's own in the same space."""

    def __init__(self, scope: Scope, space: str, prefix: str, value_bytes: int) -> None:
        self._scope = scope
        self._space = space
        self._prefix = prefix
        self._value_bytes = value_bytes

    @property
    def entries(self) -> Entries:
        return self._scope.call.step.services.entries

    def place(self, key: str) -> tuple[str, str, str]:
        if key == "":
            raise SkillError("A key must not be empty.", "invalid_key")
        return self._scope.call.step.task.tenant, self._space, self._stored_key(key)

    def bounded(self, key: str, value: bytes) -> bytes:
        if len(value) > self._value_bytes:
            message = f"The value for {key!r} has {len(value)} bytes and the limit is {self._value_bytes}."
            raise SkillError(message, "limit_exceeded")
        return value

    async def scan(self, prefix: str, after: str, per_read: int) -> AsyncIterator[tuple[str, Entry]]:
        tenant = self._scope.call.step.task.tenant
        prefix, after = self._stored_key(prefix), self._stored_key(after)
        while True:
            page = await self.entries.list(tenant, self._space, prefix, after, per_read)
            for entry in page:
                yield entry.key.removeprefix(self._prefix), entry
            if len(page) < per_read:
                return
            after = page[-1].key

    def _stored_key(self, key: str) -> str:
        if not isinstance(key, str):
            fault = "is not a string"
        elif "\x00" in key:
            fault = "holds a NUL character"
        elif self._scope.call.step.clean(key) != key:
            # Cleaning it instead would make two different keys one.
            fault = "holds a secret or a lone surrogate"
        elif len(key.encode()) > KEY_BYTES:
            fault = f"is longer than {KEY_BYTES} bytes"
        else:
            return self._prefix + key
        raise SkillError(f"The key {shorten(repr(key), KEY_BYTES * 2)} {fault}.", "invalid_key")
