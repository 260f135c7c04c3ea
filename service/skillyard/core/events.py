"""The entries of a task's log."""

from datetime import datetime
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import astuple

from skillyard.core.calls import CallResult
from skillyard.core.errors import Error
from skillyard.core.interactions import Answer, Interaction
from skillyard.core.models import Completion
from skillyard.core.tasks import Artifact, Step, TaskStatus
from skillyard.core.values import Json, JsonObject
from skillyard.core.waits import Wait, WaitEnded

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

    A child has a `request_digest`, which tells it from a different child when its parent is replayed. `batch` is
    the event at which the call's batch began, and `version` tells one edition of the skill from another.
    """

    arguments: JsonObject
    repeatable: bool
    request_digest: str | UnsetType = UNSET
    attempt: int = 1
    batch: int | UnsetType = UNSET
    version: str | UnsetType = UNSET
    redacted: bool | UnsetType = UNSET
    undo: str | UnsetType = UNSET


class CallRetrying(CallEvent):
    """The try numbered `attempt` failed, and the next one begins at `until`."""

    attempt: int
    error: Error
    until: datetime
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
    """A call's outcome. It comes again after `waiting` and after an undo. A call that never started has `arguments`."""

    parent_id: str | None = None
    request_digest: str | UnsetType = UNSET
    batch: int | UnsetType = UNSET
    arguments: Json | UnsetType = UNSET

    @classmethod
    def of(cls, entry: CallResult, **more: Any) -> Self:
        return cls(*astuple(entry), **more)

    @property
    def entry(self) -> CallResult:
        return CallResult(*astuple(self)[: len(CallResult.__struct_fields__)])


class CallSettling(CallFinished):
    """A call's own code is over, with this outcome. It finishes once it has been reconciled or its children undone."""


class CallResolved(CallFinished, kw_only=True):
    """Someone settled a call that was `unknown`. With `resume`, the calls that were skipped for it run."""

    previous: CallResult
    resolved_by: str | None
    reason: str | None
    resume: bool


class ModelReplied(Struct):
    """A model answered a skill. If the call is entered again, it gets this reply for the same `key`."""

    call_id: str
    key: str
    completion: Completion
    redacted: bool


class StateChanged(Struct):
    """A skill set a key of the task's state or, with no `value` and no `delta`, deleted it.

    A large value has `delta`: its JSON, compressed by Zstandard with the JSON of the value before as the prefix.
    """

    call_id: str
    key: str
    value: Json | UnsetType = UNSET
    delta: bytes | UnsetType = UNSET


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

    # The task's account. A user's has no secret, so nothing that a user sends is signed in the tenant's name.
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
    "call.retrying": CallRetrying,
    "call.settling": CallSettling,
    "call.resolved": CallResolved,
    "model.replied": ModelReplied,
    "state.changed": StateChanged,
    "reply.delta": ReplyDelta,
    "log": LogLine,
    "artifact.created": Artifact,
    "interaction.requested": Interaction,
    "interaction.submitted": Answer,
    "wait.started": Wait,
    "wait.ended": WaitEnded,
    "task.steered": TaskSteered,
    "task.finished": TaskFinished,
}
