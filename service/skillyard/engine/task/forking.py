"""A new task from the log of another, up to the end of one of its steps.

The inherited events keep the id of the task that they happened in. So their calls stay that task's, and the index, by
which a call is found or resolved, does not take them for the fork's.
"""

import asyncio
import re
from collections.abc import AsyncIterator

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from skillyard.core.errors import Conflict, NotFound, TooLarge
from skillyard.core.events import Event, StateChanged, TaskSteered
from skillyard.core.limits import MIB
from skillyard.core.permissions import Caller
from skillyard.core.store import Change, Inheritance, LeaseLost, StepRow, Store, task_space
from skillyard.core.tasks import Artifact, Progress, Task
from skillyard.core.values import encode, is_id, new_id, now
from skillyard.engine.call.values import STATE_PREFIX
from skillyard.engine.log.history import decode_step
from skillyard.engine.log.reading import read_log
from skillyard.engine.log.state import state_after
from skillyard.engine.services import Services
from skillyard.engine.step.plan import decode_plan
from skillyard.engine.task.files import FILE_KEY

DROPPED_KEYS = "shared_workspace", "webhook"
# The copy is one transaction, which other tasks' commits wait behind.
LOG_BYTES = 64 * MIB
STEPS_PER_READ = 20

_ARTIFACT_ID = re.compile(rb'"artifact_id":"([0-9a-f-]{36})"')


async def fork_of(services: Services, source: Task, step_id: str | None, caller: Caller) -> tuple[Task, Change]:
    """The fork, and its first commit. The source may go on meanwhile; `LeaseLost` says to read it again."""
    store, stood = services.store, source.progress
    last = await _step_to_fork_at(store, source, step_id)
    progress = Progress(stood.format, files_indexed=True, allows=list(stood.allows), keys=list(stood.keys))
    progress.limit_to(caller)
    given = {key: value for key, value in source.additional_input.items() if key not in DROPPED_KEYS}
    task = replace(
        source,
        task_id=new_id(),
        additional_input=given,
        created_at=now(),
        status="idle",
        lease=0,
        owner=None,
        last_event=0,
        progress=progress,
    )
    copy = _Copy(task)
    async for event in _events_through(store, source, last.last_event if last else source.last_event):
        copy.add(event)
    change = copy.change
    progress.steps = last.number if last else 0
    for after in range(0, progress.steps, STEPS_PER_READ):
        steps = await store.steps(source.task_id, after, min(STEPS_PER_READ, progress.steps - after))
        change.steps |= {step.row.number: step.row for step in steps}
    change.inheritance = Inheritance(source, [file.artifact_id for file in change.artifacts.values()], [])
    if source.workspace:
        versions = await store.holds.versions(source.workspace)
        copy.add_shared([file for file in versions if last is None or file.created_at <= copy.ended_at])
    change.entries |= await _state(services, source, copy.state_changes)
    return task, change


async def _step_to_fork_at(store: Store, source: Task, step_id: str | None) -> StepRow | None:
    """None if the task has taken no step."""
    if step_id is not None:
        step = await store.step(source.task_id, step_id) if is_id(step_id) else None
    elif source.progress.steps:
        step = next(iter(await store.steps(source.task_id, source.progress.steps - 1, 1)), None)
    else:
        return None
    if step is None:
        raise NotFound(f"The task has no step {step_id!r}." if step_id is not None else "The task was deleted.")
    if step.row.last_event == step.row.first_event:
        raise Conflict("That step is still running. Wait for its end, or give the step_id of an earlier one.")
    results = decode_step(step.body).additional_output.results
    if decode_plan(step.row.plan).paused or any(entry.status == "waiting" for entry in results):
        raise Conflict("That step left a call waiting. Fork at an earlier step, or at the one that resumed it.")
    if source.progress.format == 1 and step.row.number != source.progress.steps:
        raise Conflict("This task is from before state was logged, so it can be forked only at its latest step.")
    return step.row


async def _events_through(store: Store, source: Task, last_event: int) -> AsyncIterator[Event[Raw]]:
    if last_event:
        async for event in read_log(store, source.task_id, 0):
            yield event
            if event.id == last_event:
                return
        raise NotFound("The task was deleted.")


async def _state(services: Services, source: Task, changes: list[StateChanged]) -> dict[str, bytes]:
    if source.progress.format > 1:
        state = await asyncio.to_thread(state_after, source.seed, changes)
        return {STATE_PREFIX + key: value for key, value in state.items()}
    entries = await services.entries.list(source.tenant, task_space(source.task_id), STATE_PREFIX)
    present = await services.store.task(source.tenant, source.task_id)
    if present is None or present.progress.steps != source.progress.steps:
        raise LeaseLost("The task went on while its state was read.")
    return {entry.key: entry.value for entry in entries}


class _Copy:
    """Puts events in the fork's first commit, with all that follows from them."""

    def __init__(self, task: Task) -> None:
        self.change = Change()
        self.state_changes: list[StateChanged] = []
        self.ended_at = task.created_at
        self._task = task
        self._size = 0

    def add(self, event: Event[Raw]) -> None:
        task, data = self._task, event.data
        match event.type:
            case "step.started" | "step.finished":
                # A client reaches a step's files by its task_id, and the source may be gone.
                step = msgspec.json.decode(data, type=dict[str, Raw])
                event.data = Raw(encode(step | {"task_id": task.task_id}))
                if event.type == "step.started" and step["name"] == Raw(b'"model"'):
                    task.progress.steering = []
            case "task.steered":
                task.progress.steering.append(msgspec.json.decode(data, type=TaskSteered).input)
            case "state.changed":
                self.state_changes.append(msgspec.json.decode(data, type=StateChanged))
            case "artifact.created":
                file = self.change.artifacts[event.id] = msgspec.json.decode(data, type=Artifact)
                self.change.entries[FILE_KEY + file.path] = encode(file)
                task.progress.artifacts += 1
        self.change.events.append(line := encode(event))
        task.last_event, self.ended_at = event.id, event.time
        self._size += len(line)
        if self._size > LOG_BYTES:
            raise TooLarge(f"The log up to that step has over {LOG_BYTES} bytes. Fork at an earlier step.")

    def add_shared(self, versions: list[Artifact]) -> None:
        """Take the files that others had written, and the older versions that the history shows, as of an image."""
        task, inheritance = self._task, self.change.inheritance
        assert inheritance is not None
        own = set(inheritance.own)
        needed = {found.decode() for line in self.change.events for found in _ARTIFACT_ID.findall(line)}
        for file in {file.path: file for file in versions}.values():
            if file.artifact_id not in own:
                needed.add(file.artifact_id)
                self.add(Event(task.last_event + 1, "artifact.created", task.task_id, None, now(), Raw(encode(file))))
        inheritance.shared += (needed - own) & {file.artifact_id for file in versions}
