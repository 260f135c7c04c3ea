"""What a task's log says of each of its calls."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec import UNSET

from skillyard.core.calls import CallResult
from skillyard.core.events import (
    EVENT_DATA,
    CallFinished,
    CallResolved,
    CallSettling,
    CallStarted,
    Event,
    ModelReplied,
)
from skillyard.core.interactions import Answer, Interaction
from skillyard.core.tasks import Step
from skillyard.core.values import Json, digest
from skillyard.core.waits import Wait, WaitEnded


@dataclass(eq=False)
class RecordedCall:
    """`began` and `ended` are ids of events. `arguments` are those that it ran with, if it started.

    In a fork, an inherited call has the `task_id` of the task that made it.
    """

    task_id: str
    id: str
    name: str
    batch: int
    step: int
    idempotency_key: str
    parent: "RecordedCall | None"
    began: int
    ended: int = 0
    arguments: Json = None
    started: CallStarted | None = None
    entry: CallResult | None = None
    was_unknown: bool = False
    children: list["RecordedCall"] = field(default_factory=list)
    questions: dict[int, Interaction] = field(default_factory=dict)
    answers: dict[int, Answer] = field(default_factory=dict)
    replies: list[tuple[int, ModelReplied]] = field(default_factory=list)
    posted: list[Json] = field(default_factory=list)

    @property
    def was_refused(self) -> bool:
        return self.started is None and self.entry is not None and self.entry.status == "failed"

    def with_descendants(self) -> list["RecordedCall"]:
        return [self, *(below for child in self.children for below in child.with_descendants())]


def recorded_calls(events: Iterable[Event[msgspec.Raw]]) -> list[RecordedCall]:
    """In the order in which they started, so a parent comes before its children."""
    calls: dict[tuple[int, str], RecordedCall] = {}
    waiters: dict[str, tuple[RecordedCall, Interaction | Wait]] = {}
    batch = step = 0

    def call_of(event: Event[msgspec.Raw], call_id: str, name: str = "", of_batch: int = 0) -> RecordedCall:
        place = of_batch or batch, call_id
        if place not in calls:
            key = digest([event.task_id, *place])
            calls[place] = RecordedCall(event.task_id, call_id, name, place[0], step, key, None, event.id)
        calls[place].name = name or calls[place].name
        return calls[place]

    for event in events:
        data: object = msgspec.json.decode(event.data, type=EVENT_DATA.get(event.type, msgspec.Raw))
        match data:
            case Step(status="running"):
                step, batch = step + 1, batch if data.name == "resume" else event.id
            case CallStarted() | CallFinished():
                call = call_of(event, data.id, data.name, data.batch or 0)
                if call.parent is None and (parent := calls.get((call.batch, data.parent_id or ""))):
                    call.parent = parent
                    parent.children.append(call)
                _note(call, event.id, data)
            case Interaction() | Wait():
                waiters[data.wait_id] = call_of(event, data.call_id), data
                if isinstance(data, Interaction):
                    call_of(event, data.call_id, data.name).questions[data.number] = data
            case Answer() | WaitEnded() if data.wait_id in waiters:
                call, wait = waiters[data.wait_id]
                if isinstance(data, Answer):
                    call.answers[wait.number] = data
                elif wait.kind == "callback" and data.action == "release":
                    call.posted.append(data.values)
            case ModelReplied():
                call_of(event, data.call_id).replies.append((event.id, data))
    return sorted(calls.values(), key=lambda call: call.began)


def _note(call: RecordedCall, event_id: int, data: CallStarted | CallFinished) -> None:
    if isinstance(data, CallStarted):
        call.began = call.began if call.started else event_id
        call.started, call.arguments, call.entry = data, data.arguments, None
        return
    call.was_unknown |= data.status == "unknown" or isinstance(data, CallResolved)
    if not isinstance(data, CallSettling):
        call.entry = data.entry
        # An undo or a resolution comes long after the call's own work.
        call.ended = event_id if data.status != "waiting" and not call.ended else call.ended
    if call.started is None and data.arguments is not UNSET:
        call.arguments = data.arguments
