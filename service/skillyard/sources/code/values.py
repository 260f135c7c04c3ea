"""What comes out of the sandbox, as JSON."""

import asyncio
from collections.abc import Collection, Mapping, Set

from pydantic_monty import MontyClassProxy

from skillyard.core.values import Json
from skillyard.schema import normalise

# About what one member of a list costs the service.
MEMBER_BYTES = 32


class TooMuch(Exception): ...


class Values:
    """It counts their size, since lists that share members may be small in the sandbox and endless as JSON."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._used = 0

    async def json(self, value: object) -> Json:
        """Raises `TooMuch` once all that it was given passes the limit, and `ValueError` for what JSON cannot hold."""
        try:
            return await asyncio.to_thread(lambda: normalise(self._plain(value)))
        except RecursionError:
            raise ValueError("The value is nested too deep.") from None

    def _plain(self, value: object) -> object:
        if isinstance(value, MontyClassProxy):
            return self._plain(value.attributes)
        if isinstance(value, str | bytes | int):
            self._count(value.bit_length() // 3 if isinstance(value, int) else len(value))
        elif isinstance(value, Collection):
            self._count((len(value) + 1) * MEMBER_BYTES)
            if isinstance(value, Mapping):
                return dict(zip(map(self._key, value), map(self._plain, value.values()), strict=True))
            members = [self._plain(member) for member in value]
            return value if isinstance(value, Set) else members
        return value

    def _key(self, key: object) -> object:
        self._plain(key)
        return key

    def _count(self, size: int) -> None:
        self._used += size
        if self._used > self._most:
            raise TooMuch(f"The code's arguments and value come to over {self._most} bytes. Pass and return less.")
