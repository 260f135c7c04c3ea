"""Checks the references and conditions in a flow file, and notes what they refer to."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

from skillyard.core.pointers import is_pointer
from skillyard.core.values import Json
from skillyard.sources.flows.flow import FlowFault, Place
from skillyard.sources.flows.values import COMPARISONS, MARKERS, OPERATORS, marker_of


def suggestion(word: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    near = get_close_matches(str(word), list(known), 1, cutoff)
    return f" Did you mean {near[0]!r}?" if near else ""


@dataclass
class Links:
    """The references of one call, or of the output. `above` and `below` hold the ids of the other calls.

    Without `parameters`, a $param may have any name.
    """

    parameters: Collection[str] | None
    above: Collection[str]
    below: Collection[str] = ()
    has_item: bool = False
    needs: dict[str, bool] = field(default_factory=dict)
    reads: list[str] = field(default_factory=list)
    uses_item: bool = False
    _alternatives: int = 0

    def need(self, call_id: Json, place: Place) -> None:
        if not isinstance(call_id, str):
            raise FlowFault(f"A call is referred to by its id, which is text, and not by {call_id!r}.", place)
        if call_id in self.below:
            raise FlowFault(
                f"The call {call_id!r} is not above this one. A call may only use those above it, so that none can "
                "wait for each other in a cycle.",
                place,
            )
        if call_id not in self.above:
            raise FlowFault(f"No call has the id {call_id!r}.{suggestion(call_id, self.above)}", place)
        self.needs[call_id] = self.needs.get(call_id) or not self._alternatives

    def check_value(self, value: Json, place: Place) -> None:
        if marker := marker_of(value):
            self._check_reference(value, marker, place)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self.check_value(item, (*place, index))
        elif isinstance(value, dict):
            for key, item in value.items():
                if key.startswith("$") and (hint := suggestion(key.lower(), MARKERS, 0.8)):
                    raise FlowFault(f"{key} is no reference.{hint} If it is data, use $literal.", (*place, key))
                self.check_value(item, (*place, key))
        elif isinstance(value, str) and value.partition(":")[0] in MARKERS:
            raise FlowFault(f"{value!r} is text. A reference is a mapping, such as {{$param: name}}.", place)

    def check_condition(self, condition: Json, place: Place) -> None:
        if isinstance(condition, bool) or marker_of(condition):
            self.check_value(condition, place)
            return
        if not isinstance(condition, dict) or len(condition) != 1:
            raise FlowFault(
                f"A condition is true, false, a reference, or a mapping with one of {', '.join(OPERATORS)}, such as "
                "{greater: [{$param: total}, 100]}. Text is never evaluated.",
                place,
            )
        ((name, operand),) = condition.items()
        place = (*place, name)
        if name == "not":
            self.check_condition(operand, place)
        elif name in COMPARISONS:
            if not isinstance(operand, list) or len(operand) != 2:
                raise FlowFault(f"`{name}` takes a list of two values.", place)
            self.check_value(operand, place)
        elif name not in OPERATORS:
            hint = suggestion(name, (*OPERATORS, *MARKERS))
            raise FlowFault(f"{name!r} is not one of {', '.join(OPERATORS)}.{hint}", place)
        elif not isinstance(operand, list) or not operand:
            raise FlowFault(f"`{name}` takes a list of conditions.", place)
        else:
            for index, inner in enumerate(operand):
                self.check_condition(inner, (*place, index))

    def _check_reference(self, reference: Json, marker: str, place: Place) -> None:
        allowed = [marker, "pointer"] if marker in ("$param", "$result") else [marker]
        for key in reference:
            if key not in allowed:
                raise FlowFault(f"{key!r} cannot stand beside {marker}.{suggestion(key, allowed)}", (*place, key))
        operand, here = reference[marker], (*place, marker)
        pointer = reference.get("pointer", "")
        if marker == "$result":
            self.need(operand, here)
        elif marker == "$param":
            if not isinstance(operand, str):
                raise FlowFault(f"$param takes a parameter's name, which is text, and not {operand!r}.", here)
            if self.parameters is not None and operand not in self.parameters:
                raise FlowFault(f"The flow has no parameter {operand!r}.{suggestion(operand, self.parameters)}", here)
            self.reads.append(operand)
        elif marker == "$item":
            if not self.has_item:
                raise FlowFault("$item stands only in the `arguments` or `if` of a call with `for_each`.", here)
            self.uses_item, pointer = True, "" if operand is None else operand
        elif marker == "$first":
            if not isinstance(operand, list):
                raise FlowFault("$first takes a list of values.", here)
            self._alternatives += 1
            self.check_value(operand, here)
            self._alternatives -= 1
        if not is_pointer(pointer):
            raise FlowFault(f"{pointer!r} is not a JSON Pointer, such as '/items/0'.", (*place, "pointer"))
