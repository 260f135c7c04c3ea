"""Which calls of a batch wait for which."""

from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from msgspec import Struct

from skillyard.catalog.snapshot import Snapshot
from skillyard.core.calls import Call
from skillyard.engine.call.references import may_have_references, referenced_ids


class Awaited(Struct, frozen=True):
    """A call is skipped unless its `needs` succeed. Those it `follows` only have to end."""

    needs: Sequence[str] = ()
    follows: Sequence[str] = ()

    @property
    def ids(self) -> list[str]:
        return [*self.needs, *self.follows]


class Placement(Struct, frozen=True):
    is_sequential: bool = False
    lane: str | None = None
    read_only: bool = False


def sequential_test(catalog: Snapshot, all_sequential: bool) -> Callable[[Call], Placement]:
    def placement(call: Call) -> Placement:
        if found := catalog.find_for_code(call.name):
            return Placement(all_sequential or found.skill.sequential, found.skill.lane, found.skill.read_only)
        return Placement(all_sequential)

    return placement


class Order:
    """A sequential call follows all before it, and all after it follow it. So it is in a lane, with one that writes."""

    def __init__(self) -> None:
        self._barrier: list[str] = []
        self._since_barrier: list[str] = []
        self._lanes: dict[str, Order] = {}

    def place(self, call_id: str, sequential: bool) -> list[str]:
        if not sequential:
            self._since_barrier.append(call_id)
            return self._barrier
        follows = self._barrier + self._since_barrier
        self._barrier, self._since_barrier = [call_id], []
        return follows

    def place_in_lane(self, call_id: str, lane: str, read_only: bool) -> list[str]:
        return self._lanes.setdefault(lane, Order()).place(call_id, not read_only)


def may_be_linked(calls: Sequence[Call]) -> bool:
    """Whether any call may need another. Most batches have none that does, and one look at them all is quick."""
    arguments = [call.arguments for call in calls if not call.error]
    return any(call.after for call in calls) or may_have_references(arguments)


def arrange(
    calls: Sequence[Call], placement: Callable[[Call], Placement], order: Order | None = None
) -> tuple[dict[str, Awaited], dict[str, str]]:
    """What each call waits for, and the fault of each that could never start. A faulty call waits for nothing."""
    order = order or Order()
    awaited, faults, in_lane, is_linked = {}, {}, {}, may_be_linked(calls)
    for call in calls:
        needs = list(dict.fromkeys(call.after + referenced_ids(call.arguments))) if is_linked and not call.error else []
        placed = placement(call)
        awaited[call.id] = Awaited(needs, order.place(call.id, placed.is_sequential))
        if placed.lane:
            in_lane[call.id] = placed.lane, placed.read_only
    ids = list(awaited)
    if is_linked:
        faults = _break_faulty(awaited)
        # A call that refers to a later one comes after it in their lane too, so a lane never makes a circle.
        ids = _in_running_order(awaited) if in_lane else ids
    for call_id in ids if in_lane else ():
        if call_id in in_lane:
            follows = [*awaited[call_id].follows, *order.place_in_lane(call_id, *in_lane[call_id])]
            awaited[call_id] = Awaited(awaited[call_id].needs, follows)
    return awaited, faults


def _break_faulty(awaited: dict[str, Awaited]) -> dict[str, str]:
    faults = {}
    for call_id, its in awaited.items():
        if unknown := [need for need in its.needs if need not in awaited]:
            faults[call_id] = f"The call {call_id!r} refers to {unknown[0]!r}, which is no call's id in this batch."
            awaited[call_id] = Awaited((), its.follows)
    while cycle := _cycle(awaited):
        fault = f"These calls wait for each other, by reference or by order, so none can start: {' -> '.join(cycle)}."
        for call_id, other in pairwise(cycle):
            if other in awaited[call_id].needs:
                faults[call_id] = fault
                awaited[call_id] = Awaited((), awaited[call_id].follows)
    return faults


def _in_running_order(awaited: dict[str, Awaited]) -> list[str]:
    """As they are written, except that each comes after those that it waits for."""
    placed: dict[str, None] = {}
    pending = list(reversed(awaited))
    while pending:
        if before := [other for other in awaited[pending[-1]].ids if other in awaited and other not in placed]:
            pending += reversed(before)
        else:
            placed[pending.pop()] = None
    return list(placed)


def _cycle(awaited: dict[str, Awaited]) -> list[str]:
    try:
        TopologicalSorter({call_id: its.ids for call_id, its in awaited.items()}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []
