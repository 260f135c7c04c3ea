"""An approval as a flow file or a policy table writes it: its `when` is a flow's condition."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from skillyard.core.policies import Approval, Condition
from skillyard.core.values import Json, JsonObject
from skillyard.sources.flows.flow import FlowFault, Place
from skillyard.sources.flows.links import Links
from skillyard.sources.flows.values import COMPARISONS, Known, marker_of


class WrittenApproval(Struct, frozen=True, forbid_unknown_fields=True):
    """When a call waits for a person, and what they may change. `approval = true` asks at every call."""

    when: Annotated[Json, Meta(description="A flow's condition on the arguments.")] = True
    editable: Annotated[tuple[str, ...], Meta(description="The arguments that whoever approves may change.")] = ()


def read_approval(written: WrittenApproval, parameters: Collection[str] | None = None) -> Approval:
    """Raises `FlowFault`. The catalogue fits the condition to each skill's parameters."""
    if written.when is True:
        return Approval(None, written.editable)
    links = _ArgumentLinks(parameters, above=())
    links.check_condition(written.when, ("approval", "when"))
    reads = {name: links.sought.get(name, []) for name in links.reads}
    when = Condition(written.when, reads, partial(_holds, written.when), defaults={})
    return Approval(when, written.editable)


def _holds(condition: Json, arguments: JsonObject) -> bool:
    return Known(arguments, {}).holds(condition)


@dataclass
class _ArgumentLinks(Links):
    sought: dict[str, list[Json]] = field(default_factory=dict)

    def need(self, call_id: Json, place: Place) -> None:
        raise FlowFault("An approval is asked before anything runs, so its condition cannot use $result.", place)

    def check_condition(self, condition: Json, place: Place) -> None:
        before = len(self.reads)
        super().check_condition(condition, place)
        # Two constants are a reference that was written wrongly, and would never ask.
        if len(self.reads) == before and isinstance(condition, dict) and condition.keys() & COMPARISONS:
            raise FlowFault("The comparison reads no argument. Name one with $param.", place)
        match condition:
            case {"equals": [left, right]}:
                self._note_sought(left, [right])
                self._note_sought(right, [left])
            case {"in": [left, list(values)]}:
                self._note_sought(left, values)

    def _note_sought(self, reference: Json, values: list[Json]) -> None:
        if marker_of(reference) == "$param" and not reference.get("pointer"):
            constants = [value for value in values if isinstance(value, str | int | float)]
            self.sought.setdefault(reference["$param"], []).extend(constants)
