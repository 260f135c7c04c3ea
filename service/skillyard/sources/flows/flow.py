"""A flow once its file has been read and found sound."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from skillyard.core.skills import Problem, Skill
from skillyard.core.values import Json, JsonObject

# The keys and indexes that lead to a value in the file.
Place: TypeAlias = tuple[str | int, ...]


class FlowFault(Exception):
    def __init__(self, message: str, place: Place = (), line: int | None = None) -> None:
        super().__init__(message)
        self.place = place
        self.line = line


@dataclass(frozen=True)
class Node:
    """One entry of `calls`. With `filters`, its condition is tested for each item, and not once.

    `needs` holds the calls that it waits for, and for each whether it is left out if that one is.
    """

    id: str
    name: str
    arguments: JsonObject
    needs: Mapping[str, bool]
    condition: Json
    filters: bool
    for_each: Json
    place: Place


@dataclass(frozen=True)
class Flow:
    path: str
    lines: Mapping[Place, int]
    defaults: JsonObject
    nodes: Sequence[Node]
    sequential: bool
    output: Json


@dataclass(frozen=True, eq=False, kw_only=True)
class FlowSkill(Skill):
    flow: Flow

    def problem(self, option: str, message: str) -> Problem:
        return Problem(self.flow.path, message, line_of(self.flow.lines, (option,)))


def line_of(lines: Mapping[Place, int], place: Place) -> int:
    """What is missing, or came through a YAML alias, has the line of what holds it."""
    while place and place not in lines:
        place = place[:-1]
    return lines.get(place, 1)
