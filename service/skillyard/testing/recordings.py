"""An exported task as a replay reads it, and its copy in a scratch store."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import UNSET, Struct

from skillyard.core.errors import InvalidRequest, SkillError
from skillyard.core.events import Event, StateChanged
from skillyard.core.permissions import Caller
from skillyard.core.store import Change, task_space
from skillyard.core.tasks import FORMAT, Artifact, Progress, Task
from skillyard.core.values import Json, JsonObject, encode
from skillyard.engine import STATE_PREFIX, Engine, one_chunk, referenced_ids, state_after, substitute
from skillyard.testing.lines import bad_line, read_lines
from skillyard.trajectories.calls import RecordedCall, recorded_calls

# Keys of a task's input that would start something, or reach for what a replay does not have.
_LEFT_OUT = ("calls", "model_output", "webhook", "shared_workspace", "client_skills", "model")


class Recording(Struct, dict=True):
    task_id: str
    tenant: str
    input: str
    additional_input: JsonObject
    created_at: datetime
    events: list[Event[msgspec.Raw]]
    files: dict[str, bytes] = {}
    user: str | None = None

    @cached_property
    def calls(self) -> list[RecordedCall]:
        return recorded_calls(self.events)

    def result_of(self, call: RecordedCall) -> Json:
        entry = call.entry
        if entry and entry.artifact_id is not UNSET:
            return msgspec.json.decode(self.files[entry.artifact_id])
        return entry and entry.result

    def fill_in_references(self, inline_bytes: int) -> None:
        """In place of arguments larger than that, the log has the references that brought them in."""
        top_level = {(call.batch, call.id): call for call in self.calls if call.parent is None}
        for call in top_level.values():
            with suppress(SkillError, KeyError):
                results = {need: self.result_of(top_level[call.batch, need]) for need in referenced_ids(call.arguments)}
                if call.started and len(encode(whole := substitute(call.arguments, results))) > inline_bytes:
                    call.arguments = whole


def read_recordings(path: Path, inline_bytes: int) -> list[Recording]:
    recordings = []
    for number, recording in read_lines(path, Recording, "a task from `skillyard export`"):
        try:
            recording.fill_in_references(inline_bytes)
            missing = [it.path for _, it in _writes(recording) if isinstance(it, Artifact) and not _has(recording, it)]
        except msgspec.ValidationError as error:
            raise bad_line(path, number, f"An event is not as `skillyard export` writes it: {error}") from None
        if missing:
            raise bad_line(path, number, f"The task lacks the bytes of its file {missing[0]!r}")
        recordings.append(recording)
    if not recordings:
        raise InvalidRequest(f"{path} holds no task. Write some to it with `skillyard export`.")
    return recordings


class _Write(NamedTuple):
    event: Event[msgspec.Raw]
    data: Artifact | StateChanged


def _writes(recording: Recording) -> Iterator[_Write]:
    for event in recording.events:
        if event.type == "artifact.created":
            yield _Write(event, msgspec.json.decode(event.data, type=Artifact))
        elif event.type == "state.changed":
            yield _Write(event, msgspec.json.decode(event.data, type=StateChanged))


def _has(recording: Recording, artifact: Artifact) -> bool:
    return artifact.artifact_id in recording.files


class ScratchTask:
    """It has the recorded task's id, from which a skill may make the key that keeps an effect from repeating."""

    def __init__(self, engine: Engine, recording: Recording, is_live: bool) -> None:
        given = {key: value for key, value in recording.additional_input.items() if key not in _LEFT_OUT}
        self.task = Task(recording.task_id, recording.tenant, recording.input, given, recording.created_at, lease=1)
        self.task.progress, self.task.user = Progress(FORMAT), recording.user
        self.engine = engine
        self.caller = Caller(recording.tenant)
        self._files = recording.files
        own = (recording.task_id,) if is_live else ()
        # Live calls make their own changes.
        self._writes = deque(it for it in _writes(recording) if not (it.event.step_id and it.event.task_id in own))
        self._state = state_after(self.task.seed, [])

    async def create(self) -> None:
        entries = {STATE_PREFIX + key: value for key, value in self._state.items()}
        await self.engine.services.store.commit(self.task, Change(entries=dict(entries)))

    async def advance(self, event_id: int) -> None:
        """Give it the state and the files that the recorded task had just before that event."""
        engine, task = self.engine, self.task
        while self._writes and self._writes[0].event.id < event_id:
            data = self._writes.popleft().data
            if isinstance(data, Artifact):
                stored = await engine.store_upload(task, one_chunk(self._files[data.artifact_id]))
                await engine.add_upload(self.caller, task.task_id, stored, data.path)
                continue
            before = {data.key: msgspec.Raw(self._state.pop(data.key))} if data.key in self._state else {}
            self._state |= state_after(before, [data])
            place = task.tenant, task_space(task.task_id), STATE_PREFIX + data.key
            if data.key in self._state:
                await engine.services.entries.put(*place, self._state[data.key])
            else:
                await engine.services.entries.delete(*place)
