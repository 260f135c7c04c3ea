"""The ports for running at scale: a queue that spreads runs over processes, and a meter."""

from collections.abc import Container
from typing import Protocol

from skillyard.core.calls import CallResult
from skillyard.core.models import Usage


class RunQueue(Protocol):
    async def enqueue(self, tenant: str, task_id: str) -> None:
        """Have some process call `Engine.carry_on`. The record is the truth, so a repeat does no harm."""

    async def waiting(self) -> Container[str]:
        """The tasks whose jobs will be taken in their turn. Empty if the queue is out or has stalled."""


class Meter(Protocol):
    def call_finished(self, skill: str | None, entry: CallResult) -> None:
        """`skill` is None for a name that is no skill's."""

    def call_retried(self, skill: str) -> None:
        """A try failed, and another will be made."""

    def call_queued(self, limit: str, seconds: float) -> None:
        """A call left the queue of the limit with this name, with a slot or without."""

    def undo_failed(self, skill: str) -> None:
        """`skill` is the one whose call still stands."""

    def tokens_spent(self, model: str, usage: Usage) -> None: ...
