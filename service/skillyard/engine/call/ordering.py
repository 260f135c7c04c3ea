"""Which calls of a batch wait for which."""

from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from skillyard.core.calls import Call
from skillyard.engine.call.references import referenced_ids


class Waits(NamedTuple):
    """A call is skipped unless its `needs` succeed. Those it `follows` only have to end."""

    needs: Sequence[str] = ()
    follows: Sequence[str] = ()


class Order:
    """A sequential call follows all before it, and all after it follow it."""

    def __init__(self) -> None:
        self._barrier: list[str] = []
        self._since_barrier: list[str] = []

    def place(self, call_id: str, sequential: bool) -> list[str]:
        if not sequential:
            self._since_barrier.append(call_id)
            return self._barrier
        follows = self._barrier + self._since_barrier
        self._barrier, self._since_barrier = [call_id], []
        return follows


def arrange(
    calls: Sequence[Call], is_sequential: Callable[[Call], bool], order: Order | None = None
) -> tuple[dict[str, Waits], dict[str, str]]:
    """What each call waits for, and the fault of each that could never start. A faulty call waits for nothing."""
    order = order or Order()
    waits, faults = {}, {}
    for call in calls:
        needs = [] if call.error else list(dict.fromkeys(call.after + referenced_ids(call.arguments)))
        waits[call.id] = Waits(needs, order.place(call.id, is_sequential(call)))
    if not any(wait.needs for wait in waits.values()):
        return waits, {}
    for call_id, wait in waits.items():
        if unknown := [need for need in wait.needs if need not in waits]:
            faults[call_id] = f"The call {call_id!r} refers to {unknown[0]!r}, which is no call's id in this batch."
            waits[call_id] = Waits((), wait.follows)
    while cycle := _cycle(waits):
        fault = f"These calls wait for each other, by reference or by order, so none can start: {' -> '.join(cycle)}."
        for call_id, awaited in pairwise(cycle):
            if awaited in waits[call_id].needs:
                faults[call_id] = fault
                waits[call_id] = Waits((), waits[call_id].follows)
    return waits, faults


def _cycle(waits: dict[str, Waits]) -> list[str]:
    try:
        TopologicalSorter({call_id: [*wait.needs, *wait.follows] for call_id, wait in waits.items()}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []
