"""Where one JSON value differs from another."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from msgspec import UNSET

from skillyard.core.pointers import pointer_to
from skillyard.core.values import Json, encode, shorten

SHOWN_CHARACTERS = 300

Place: TypeAlias = tuple[str | int, ...]


class Change(NamedTuple):
    """A side that lacks the place is `UNSET`."""

    place: Place
    old: Json
    new: Json

    @property
    def at(self) -> str:
        return f" at {pointer_to(self.place)}" if self.place else ""


def changes(
    old: Json, new: Json, is_ignored: Callable[[Place, Json], bool] = lambda *_: False, place: Place = ()
) -> Iterator[Change]:
    """As in JSON, 1 is 1.0 but is not true. `is_ignored` is given each place, and what `old` has there."""
    if is_ignored(place, old):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changes(old.get(key, UNSET), new.get(key, UNSET), is_ignored, (*place, key))
    elif isinstance(old, list) and isinstance(new, list):
        for index in range(max(len(old), len(new))):
            one, other = (side[index] if index < len(side) else UNSET for side in (old, new))
            yield from changes(one, other, is_ignored, (*place, index))
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield Change(place, old, new)


def shown(value: Json) -> str:
    return "nothing" if value is UNSET else shorten(encode(value).decode(), SHOWN_CHARACTERS)
