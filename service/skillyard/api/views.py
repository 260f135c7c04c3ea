"""The bodies of requests and replies that only HTTP has."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from skillyard.core.interactions import Interaction
from skillyard.core.models import Usage
from skillyard.core.store import Store
from skillyard.core.tasks import Artifact, TaskStatus
from skillyard.core.tasks import Task as StoredTask
from skillyard.core.values import JsonObject
from skillyard.core.waits import WaitInfo, shown_waits
from skillyard.engine import BatchInput, TaskInput


class TaskRequest(Struct):
    """Creating a task runs nothing. With `calls` or `model_output`, its first step runs them and is its last."""

    input: str | None = None
    additional_input: TaskInput | None = None


class StepRequest(Struct):
    """With neither `calls` nor `model_output`, the service's model takes a turn, and `input` is feedback for it."""

    input: str | None = None
    additional_input: BatchInput | None = None


class Task(Struct):
    """Agent Protocol's task, with where it stands."""

    task_id: str
    input: str
    additional_input: JsonObject
    artifacts: list[Artifact]
    created_at: datetime
    status: TaskStatus
    usage: Usage
    interactions: list[Interaction]
    waits: list[WaitInfo]
    call_counts: dict[str, int]


async def task_views(store: Store, tasks: Sequence[StoredTask]) -> list[Task]:
    artifacts = await store.artifacts([task.task_id for task in tasks if task.progress.artifacts])
    stepped = [task.task_id for task in tasks if task.progress.steps]
    call_counts = await store.index.call_counts(stepped) if stepped else {}
    return [
        Task(
            task.task_id,
            task.input,
            task.additional_input,
            artifacts.get(task.task_id, []),
            task.created_at,
            task.status,
            task.progress.usage,
            task.progress.interactions,
            shown_waits(task.progress.waits),
            call_counts.get(task.task_id, {}),
        )
        for task in tasks
    ]


async def task_view(store: Store, task: StoredTask) -> Task:
    return (await task_views(store, [task]))[0]
