"""Tasks, steps and artifacts."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct, field

from skillyard.core.calls import CallResult
from skillyard.core.errors import Error
from skillyard.core.interactions import Interaction
from skillyard.core.models import Usage
from skillyard.core.permissions import Account, Caller, account_of
from skillyard.core.values import Json, JsonObject, digest
from skillyard.core.waits import AnyWait, Wait, WaitInfo

TaskStatus: TypeAlias = Literal["idle", "running", "waiting", "completed", "failed", "cancelled"]
FINISHED: frozenset[TaskStatus] = frozenset({"completed", "failed", "cancelled"})
# A run that no worker has taken from the queue by then is taken by any process, so a lost job strands nothing.
QUEUE_SECONDS = 25
# A limit's queue is in memory. A task that waits in one is looked at this often, in case that process has died.
REQUEUE_SECONDS = 5
FORMAT = 2


class Artifact(Struct, frozen=True):
    """One version of a file in a task's workspace. It never changes."""

    artifact_id: str
    agent_created: bool
    file_name: str
    relative_path: str | None
    created_at: datetime
    size: int

    @property
    def path(self) -> str:
        return f"{self.relative_path}/{self.file_name}" if self.relative_path else self.file_name


class StepOutput(Struct):
    results: list[CallResult] = []
    messages: list[JsonObject] = []
    interactions: list[Interaction] = []
    usage: Usage | None = None
    error: Error | None = None
    waits: list[WaitInfo] = []


class Step(Struct):
    """Agent Protocol's step."""

    task_id: str
    step_id: str
    name: str
    input: str
    additional_input: JsonObject
    created_at: datetime
    status: Literal["running", "completed"] = "running"
    output: str | None = None
    additional_output: StepOutput = field(default_factory=StepOutput)
    artifacts: list[Artifact] = []
    is_last: bool = False


class Progress(Struct, omit_defaults=True):
    """Where a task stands: all that another process needs, beside the log, to carry it on."""

    # The storage format that the task was made under. Keys of its input that came later mean nothing in it.
    format: int = 1
    steps: int = 0
    artifacts: int = 0
    files_indexed: bool = False
    usage: Usage = Usage()
    # What the model has spent since the task was last opened, which the budgets count.
    turns: int = 0
    tokens: int = 0
    # The globs of each limited key that has had a say in the task. Its calls must fit them all.
    allows: list[tuple[str, ...]] = []
    # The names of all the keys that have had a say, for `keys revoke`.
    keys: list[str] = []
    steering: list[str] = []
    interactions: list[Interaction] = []
    waits: list[Wait] = []
    # Declared since the task was made, in place of those in its input.
    client_skills: list[JsonObject] | None = None
    # The rest is changed by engine/task/state.py alone.
    step_unfinished: bool = False
    recoveries: int = 0
    paused: bool = False
    woken: bool = field(default=False, name="answered")
    in_run: bool = False
    queued: bool = False
    cancelling: bool = False
    retryable: bool = False

    @property
    def open_waits(self) -> list[AnyWait]:
        return [*self.interactions, *self.waits]

    def limit_to(self, caller: Caller) -> None:
        if caller.allow is not None and caller.allow not in self.allows:
            self.allows.append(caller.allow)
        if caller.name is not None and not caller.user and caller.name not in self.keys:
            self.keys.append(caller.name)


class Task(Struct):
    """A task as stored. Every write raises `lease`, so a process holding an older one can commit nothing."""

    task_id: str
    tenant: str
    input: str
    additional_input: JsonObject
    created_at: datetime
    status: TaskStatus = "idle"
    lease: int = 0
    owner: str | None = None
    last_event: int = 0
    progress: Progress = field(default_factory=Progress)
    # The user whose task it is. `owner` is the process that runs it.
    user: str | None = None

    @property
    def account(self) -> Account:
        return account_of(self.tenant, self.user)

    @property
    def conversation(self) -> str | None:
        name = self.additional_input.get("conversation")
        return None if name is None else str(name)

    @property
    def seed(self) -> JsonObject:
        """The state that the task began with."""
        seed = self._option("state")
        return seed if isinstance(seed, dict) else {}

    @property
    def takes_repairs(self) -> bool:
        return self._option("repairs") is not False

    @property
    def workspace(self) -> str | None:
        """What its shared workspace is stored under. This alone decides which tasks share one."""
        name = self._option("shared_workspace")
        return digest([self.account, name]) if name and isinstance(name, str) else None

    def _option(self, key: str) -> Json:
        return None if self.progress.format == 1 else self.additional_input.get(key)

    def due(self, now: float) -> float | None:
        """When the task needs a process to look at it, if it does."""
        if self.status == "running":
            return now + QUEUE_SECONDS if self.progress.queued else 0
        waits = self.progress.open_waits
        times = [wait.until.timestamp() for wait in waits]
        return min(times + [now + REQUEUE_SECONDS for wait in waits if wait.kind == "limit"], default=None)
