"""The ports for what is kept: task records, keyed entries and bytes."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from datetime import datetime
from typing import Protocol

from msgspec import Raw, Struct

from skillyard.core.errors import Unavailable
from skillyard.core.events import Notice
from skillyard.core.permissions import Account
from skillyard.core.tasks import Artifact, Task

# Owns the entries that belong to the service itself. No key can name it.
SERVICE_TENANT = ""
OUTBOX = "outbox"


def task_space(task_id: str) -> str:
    """Where the entries lie that go when the task does."""
    return f"task/{task_id}"


def workspace_space(workspace: str) -> str:
    """Where the entries lie that go when the files of a shared workspace do."""
    return f"workspace/{workspace}"


class LeaseLost(Unavailable):
    """Another process wrote first, so this write was not made."""


class StepRow(Struct):
    """Where a step lies in the log. Its body is the data of `last_event`, so it is stored once."""

    number: int
    step_id: str
    first_event: int
    last_event: int
    plan: bytes


class StoredStep(Struct):
    row: StepRow
    body: bytes


class RequestKey(Struct, frozen=True):
    """An Idempotency-Key, with the path it was sent to and a digest of the body."""

    path: str
    key: str
    digest: str


class KeyUse(Struct, frozen=True):
    account: Account
    key: RequestKey
    task_id: str
    step_id: str | None


class Inheritance(Struct):
    """The artifacts whose bytes a fork needs, by id: of its source, and of others in the source's workspace.

    The commit raises `LeaseLost` if the source or one of those is gone.
    """

    source: Task
    own: list[str]
    shared: list[str]


class Change(Struct):
    """What one transaction adds to a task. The events end at the task's `last_event`."""

    events: list[bytes] = []
    steps: dict[int, StepRow] = {}
    artifacts: dict[int, Artifact] = {}
    keys: list[KeyUse] = []
    notices: list[Notice] = []
    # The task's own entries, by key. None deletes one.
    entries: dict[str, bytes | None] = {}
    inheritance: Inheritance | None = None


class CallPlace(Struct, frozen=True):
    """One of a task's calls. `batch` is the event at which its batch began, and `step_id` the last step that had it."""

    batch: int
    step_id: str
    status: str
    # As a search gives it, in JSON.
    entry: bytes


class CallQuery(Struct, frozen=True):
    """`skill` and `allow` hold globs, and `q` words. `since` is part of the span, and `until` is not.

    A time with no zone is in UTC.
    """

    limit: int
    skill: str | None = None
    status: str | None = None
    code: str | None = None
    task: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    q: str | None = None
    before: str | None = None
    allow: tuple[str, ...] | None = None


class CallPage(Struct):
    calls: list[Raw]
    has_more: bool
    cursor: str | None


class Index(Protocol):
    """Finds calls in the log. An answer covers all that was committed before it was asked for."""

    async def keep_up(self) -> None:
        """Wait for a quiet moment, and then take in what is new, so that a query has little to catch up on."""

    async def find_calls(self, account: Account, query: CallQuery) -> CallPage: ...

    async def call_counts(self, task_ids: Sequence[str]) -> dict[str, dict[str, int]]:
        """How many calls of each status each task has."""

    async def count_calls(self, status: str) -> int:
        """In all tenants, and only as far as the index has come. It costs in proportion to the count."""


class Holds(Protocol):
    """The files that forks and shared workspaces hold. A commit puts its artifacts in the task's workspace."""

    async def home(self, task_id: str, artifact_id: str) -> str:
        """The task under which the bytes are stored. It is this one, unless it inherited or shares the artifact."""

    async def current_files(self, workspace: str) -> list[Artifact]:
        """Oldest first."""

    async def current_file(self, workspace: str, path: str) -> Artifact | None: ...

    async def versions(self, workspace: str) -> list[Artifact]:
        """All that are still kept. Those of one path are in the order of writing."""


class Store(Protocol):
    """Methods that take a task id alone trust it: look the task up under its tenant first."""

    @property
    def process_id(self) -> str: ...

    @property
    def index(self) -> Index: ...

    @property
    def holds(self) -> Holds: ...

    def commit(self, task: Task, change: Change, patience: float = 0) -> asyncio.Future[None]:
        """Write the task as it is now, if the stored lease is the one before `task.lease`. Done means on disk."""

    async def is_alive(self, process_id: str) -> bool: ...

    async def task(self, tenant: str, task_id: str) -> Task | None: ...

    async def tenant_of(self, task_id: str) -> str | None: ...

    async def oldest_tasks(self, account: Account, offset: int, limit: int) -> list[Task]: ...

    async def newest_tasks(
        self,
        account: Account,
        limit: int,
        status: str | None,
        conversation: str | None,
        before: str | None,
        q: str | None = None,
    ) -> list[Task]:
        """`q` holds words of the input. A tenant's tasks include its users', but its conversations do not."""

    async def count_tasks(self, account: Account) -> int: ...

    async def due_tasks(self, time: float, limit: int) -> list[tuple[str, str, str | None, float]]:
        """The tenant, id, owner and due time of each task that needs looking at by then, the earliest first."""

    async def delete_task(self, task: Task) -> None:
        """Remove its whole record. Raises `LeaseLost` if it has changed since it was read."""

    async def step(self, task_id: str, step_id: str) -> StoredStep | None: ...

    async def steps(self, task_id: str, after: int, limit: int) -> list[StoredStep]: ...

    async def events(self, task_id: str, after: int, limit: int) -> list[bytes]:
        """The next events, as JSON. Large ones may come fewer than `limit` at a time."""

    async def replayed_events(self, task_id: str, after: int) -> tuple[list[bytes], int | None]:
        """The next events, less some that are not in `REPLAYED`, and the `after` of the next page if there is one."""

    async def calls_named(self, task_id: str, call_id: str) -> list[CallPlace]:
        """One for each batch that has a call with this id, oldest first, as of all that has been committed."""

    async def artifacts(self, task_ids: Sequence[str]) -> dict[str, list[Artifact]]: ...

    async def key_use(self, account: Account, key: RequestKey) -> KeyUse | None: ...


class Entry(Struct, frozen=True):
    key: str
    value: bytes
    version: str


class Entries(Protocol):
    """Values by tenant or account, space and key: state, memories, registered skills and the like."""

    async def get(self, tenant: str, space: str, key: str) -> Entry | None: ...

    async def list(
        self, tenant: str, space: str, prefix: str = "", after: str = "", limit: int = 1_000_000
    ) -> Sequence[Entry]:
        """In the order of their keys."""

    async def put(self, tenant: str, space: str, key: str, value: bytes, topic: str | None = None) -> None:
        """Other processes that watch `topic` are woken."""

    async def swap(self, tenant: str, space: str, key: str, value: bytes, version: str | None) -> bool:
        """Write only if the entry still has `version`, or with None only if there is no entry."""

    async def delete(self, tenant: str, space: str, key: str) -> bool: ...


class Blobs(Protocol):
    """The bytes of artifacts, under the task that wrote them. `Holds.home` says which that is."""

    async def write(self, task_id: str, artifact_id: str, chunks: AsyncIterable[bytes]) -> int:
        """Store all of it durably and return its size, or store nothing."""

    def read(self, task_id: str, artifact_id: str) -> AsyncIterator[bytes]: ...

    async def artifact_ids(self, task_id: str) -> list[str]: ...

    async def delete(self, task_id: str, artifact_id: str | None = None) -> None:
        """Remove one artifact's bytes, or all of a task's."""
