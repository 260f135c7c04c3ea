"""A whole task as one line of JSON, and its state as it stands."""

import base64
from collections.abc import AsyncIterable, AsyncIterator
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Raw, Struct

from skillyard.core.events import Event
from skillyard.core.models import Usage
from skillyard.core.permissions import Caller
from skillyard.core.store import task_space
from skillyard.core.tasks import Task, TaskStatus
from skillyard.core.values import JsonObject, encode
from skillyard.engine import STATE_PREFIX, Services, read_chunks
from skillyard.trajectories.messages import read_trajectory

EVENTS_PER_READ = 256


class ExportedTask(Struct):
    """A task with its whole log, and the bytes of each version of its files by artifact id."""

    task_id: str
    tenant: str
    user: str | None
    input: str
    additional_input: JsonObject
    created_at: datetime
    status: TaskStatus
    usage: Usage
    messages: Annotated[list[JsonObject], Meta(description="Its trajectory, in OpenAI's format.")]
    tools: Annotated[list[JsonObject], Meta(description="Those that the service's model was offered.")]
    events: list[Event]  # type: ignore[type-arg]  # The document makes it a union by type.
    files: dict[str, bytes]


async def export_task(services: Services, caller: Caller, task: Task) -> AsyncIterator[bytes]:
    """An `ExportedTask` and a line break, in pieces, so that neither the log nor a file is in memory whole."""
    trajectory = await read_trajectory(services, caller, task, "openai")
    heading = {name: getattr(task, name) for name in ExportedTask.__struct_fields__ if hasattr(task, name)}
    tools = trajectory.tools if trajectory.system else []
    yield encode(heading | {"usage": task.progress.usage, "messages": trajectory.messages, "tools": tools})[:-1]
    yield b',"events":['
    after = 0
    while lines := await services.store.events(task.task_id, after, min(EVENTS_PER_READ, task.last_event - after)):
        yield b"," * bool(after) + b",".join(lines)
        after += len(lines)
    yield b'],"files":{'
    for number, artifact in enumerate((await services.store.artifacts([task.task_id])).get(task.task_id, ())):
        yield b"," * bool(number) + encode(artifact.artifact_id) + b':"'
        async for piece in _base64(read_chunks(services, task.task_id, artifact.artifact_id)):
            yield piece
        yield b'"'
    yield b"}}\n"


async def read_state(services: Services, task: Task) -> dict[str, Raw]:
    entries = await services.entries.list(task.tenant, task_space(task.task_id), STATE_PREFIX)
    return {entry.key.removeprefix(STATE_PREFIX): Raw(entry.value) for entry in entries}


async def _base64(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        content = rest + chunk
        end = len(content) - len(content) % 3
        yield base64.b64encode(content[:end])
        rest = content[end:]
    yield base64.b64encode(rest)
