"""The entries of a task's log."""

from datetime import datetime
from typing import Generic, Literal, TypeAlias, TypeVar

from msgspec import UNSET, Struct, UnsetType

from skillyard.core.calls import CallResult
from skillyard.core.interactions import Answer, Interaction
from skillyard.core.tasks import Artifact, Step, TaskStatus
from skillyard.core.values import Json, JsonObject

Data = TypeVar("Data")
LogLevel: TypeAlias = Literal["debug", "info", "warning", "error"]


class Event(Struct, Generic[Data]):
    id: int
    type: str
    task_id: str
    step_id: str | None
    time: datetime
    data: Data


class CallEvent(Struct):
    id: str
    name: str
    parent_id: str | None


class CallStarted(CallEvent):
    """A call is about to run. `repeatable` says whether it may be entered again after a crash.

    A child has a `request_digest`, which tells it from a different child when its parent is replayed.
    """

    arguments: JsonObject
    repeatable: bool
    request_digest: str | UnsetType = UNSET


class CallProgress(CallEvent):
    """How far a call has come."""

    message: str | None
    done: float | None
    total: float | None


class CallOutput(CallEvent):
    """One value that a generator yielded."""

    output: Json


class CallFinished(CallResult):
    """A call's outcome. After `waiting`, a later step finishes the call again."""

    parent_id: str | None = None
    request_digest: str | UnsetType = UNSET


class ReplyDelta(Struct):
    """More text of a reply. With `replace`, it stands for all the text so far."""

    reply_id: str
    text: str
    replace: bool


class LogLine(Struct):
    """A line that a skill logged."""

    call_id: str
    level: LogLevel
    message: str


class TaskSteered(Struct):
    """Text was queued for the model's next turn."""

    input: str


class TaskFinished(Struct):
    """The task ended. New text or calls may reopen it, unless it was cancelled."""

    status: TaskStatus


class Notice(Struct):
    """Word for a task's webhook that it finished or waits. It is put in the outbox with the event that it tells of."""

    tenant: str
    task_id: str
    url: str
    status: TaskStatus
    step_id: str
    event_id: int


# The events from which an interrupted or paused batch is carried on.
REPLAYED = frozenset(
    {
        *("step.started", "artifact.created", "model.replied"),
        *("call.started", "call.finished", "call.retrying", "call.settling", "call.resolved"),
        *("interaction.requested", "interaction.submitted", "wait.started", "wait.ended"),
    }
)

EVENT_DATA: dict[str, type] = {
    "step.started": Step,
    "step.finished": Step,
    "call.started": CallStarted,
    "call.progress": CallProgress,
    "call.output": CallOutput,
    "call.finished": CallFinished,
    "reply.delta": ReplyDelta,
    "log": LogLine,
    "artifact.created": Artifact,
    "interaction.requested": Interaction,
    "interaction.submitted": Answer,
    "task.steered": TaskSteered,
    "task.finished": TaskFinished,
}
