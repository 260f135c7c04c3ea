"""An approval as a flow file or a policy table writes it: its `when` is a flow's condition."""

from collections.abc import Collection
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from skillyard.core.policies import Approval, Condition
from skillyard.core.values import Json, JsonObject
from skillyard.sources.flows.flow import FlowFault, Place
from skillyard.sources.flows.links import Links
from skillyard.sources.flows.values import COMPARISONS, Known


class WrittenApproval(Struct, frozen=True, forbid_unknown_fields=True):
    """When a call waits for a person, and what they may change. `approval = true` asks at every call."""

    when: Annotated[Json, Meta(description="A flow's condition on the arguments.")] = True
    editable: Annotated[tuple[str, ...], Meta(description="The arguments that whoever approves may change.")] = ()


def read_approval(written: WrittenApproval, parameters: Collection[str] | None, defaults: JsonObject) -> Approval:
    """Raises `FlowFault`. Without `parameters`, the condition may read any."""
    if written.when is True:
        return Approval(None, written.editable)
    links = _ArgumentLinks(parameters, above=())
    links.check_condition(written.when, ("approval", "when"))
    when = Condition(written.when, frozenset(links.reads), partial(_holds, written.when), defaults)
    return Approval(when, written.editable)


def _holds(condition: Json, arguments: JsonObject) -> bool:
    return Known(arguments, {}).holds(condition)


class _ArgumentLinks(Links):
    def need(self, call_id: Json, place: Place) -> None:
        raise FlowFault("An approval is asked before anything runs, so its condition cannot use $result.", place)

    def check_condition(self, condition: Json, place: Place) -> None:
        """A comparison of two constants is a reference that was written wrongly, and would never ask."""
        before = len(self.reads)
        super().check_condition(condition, place)
        if len(self.reads) == before and isinstance(condition, dict) and condition.keys() & COMPARISONS:
            raise FlowFault("The comparison reads no argument. Name one with $param.", place)
