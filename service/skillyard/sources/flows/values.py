"""Works out a flow's references and conditions. Only the file's own values are searched, never what they bring in."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from skillyard.core.errors import SkillError
from skillyard.core.pointers import follow_pointer
from skillyard.core.values import Json, JsonObject, json_equal, shorten

MARKERS = ("$param", "$result", "$item", "$literal", "$first")
ORDERINGS = {"less": operator.lt, "greater": operator.gt, "at_most": operator.le, "at_least": operator.ge}
COMPARISONS = ("equals", "in", *ORDERINGS)
OPERATORS = (*COMPARISONS, "not", "all", "any")

_ABSENT = object()


def marker_of(value: Json) -> str | None:
    return next((marker for marker in MARKERS if marker in value), None) if isinstance(value, dict) else None


@dataclass(frozen=True)
class Known:
    """What references can stand for. `results` lacks the calls that were skipped."""

    parameters: JsonObject
    results: Mapping[str, Json]
    item: Json = None

    def fill(self, template: Json) -> Json:
        """A parameter that was not given is left out of an object, and is null anywhere else."""
        value = self._fill(template)
        return None if value is _ABSENT else value

    def holds(self, condition: Json) -> bool:
        if not isinstance(condition, dict) or marker_of(condition):
            value = self.fill(condition)
            if value is not None and not isinstance(value, bool):
                raise _invalid(f"A condition must be true or false, and {_shown(condition)} is {_shown(value)}.")
            return bool(value)
        ((name, operand),) = condition.items()
        if name == "not":
            return not self.holds(operand)
        if name in ("all", "any"):
            return (all if name == "all" else any)(map(self.holds, operand))
        return _compare(name, *map(self.fill, operand))

    def _fill(self, template: Json) -> Json:
        if isinstance(template, list):
            return [self.fill(item) for item in template]
        if not isinstance(template, dict):
            return template
        marker = marker_of(template)
        if marker is None:
            return {key: value for key, inner in template.items() if (value := self._fill(inner)) is not _ABSENT}
        operand = template[marker]
        if marker == "$literal":
            return operand
        if marker == "$first":
            return next((value for value in map(self.fill, operand) if value is not None), _ABSENT)
        if marker == "$item":
            return follow_pointer(self.item, operand or "", "the item")
        if marker == "$param":
            value, subject = self.parameters.get(operand, _ABSENT), f"the parameter {operand!r}"
        elif operand in self.results:
            value, subject = self.results[operand], f"the result of {operand!r}"
        else:
            return None
        return value if value is _ABSENT else follow_pointer(value, template.get("pointer", ""), subject)


def _compare(name: str, left: Json, right: Json) -> bool:
    if name == "equals":
        return json_equal(left, right)
    if name == "in":
        if not isinstance(right, list):
            raise _invalid(f"`in` looks in a list, and was given {_shown(right)}.")
        return any(json_equal(left, item) for item in right)
    if {type(left), type(right)} <= {int, float} or {type(left), type(right)} == {str}:
        return bool(ORDERINGS[name](left, right))
    raise _invalid(f"`{name}` compares two numbers or two texts, and was given {_shown(left)} and {_shown(right)}.")


def _shown(value: Json) -> str:
    return shorten(msgspec.json.encode(value).decode(), 100)


def _invalid(message: str) -> SkillError:
    return SkillError(message, "invalid_arguments")
