"""One step in progress: what all of its calls share."""

import asyncio
from collections.abc import AsyncIterable, Callable
from functools import cached_property

import msgspec

from skillyard.catalog.snapshot import Registered
from skillyard.core.images import EXTENSIONS, Image, StoredImage
from skillyard.core.models import Usage
from skillyard.core.names import alias
from skillyard.core.paths import clean_path
from skillyard.core.permissions import Grants
from skillyard.core.redaction import Redactor, redactor_for
from skillyard.core.store import StepRow
from skillyard.core.tasks import Artifact, Step
from skillyard.core.values import Json, JsonObject, encode, new_id
from skillyard.core.waits import AnyWait, Ending
from skillyard.engine.log.replay import Replay
from skillyard.engine.step.plan import Plan
from skillyard.engine.task.client_skills import client_skills
from skillyard.engine.task.files import add_artifact, find_file, new_artifact, one_chunk, read_bytes, store_bytes
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.waits import open_wait
from skillyard.schema import normalise


class ActiveStep:
    def __init__(self, writer: TaskWriter, body: Step, plan: Plan, first_event: int) -> None:
        self.writer = writer
        self.task = writer.task
        self.services = writer.services
        self.catalog = writer.services.catalog.snapshot
        self.client_skills = client_skills(self.task)
        self.takes_repairs = self.task.takes_repairs
        self.body = body
        self.plan = plan
        self.first_event = first_event
        self.replay = Replay()
        self.child_ids: set[str] = set()
        self.redactor = redactor_for(writer.task.account)
        self.grants = Grants()
        for globs in *self.task.progress.allows, self.task.additional_input.get("skills"), plan.skills:
            self.grants = self.grants.only_skills(globs)
        # How to run each waiting call again, by its id, for as long as the call above it has not ended.
        self.parked: dict[str, Callable[[], None]] = {}
        # How to stop each undo and reconciler. No timeout or cancel of another call reaches those.
        self.asides: set[Callable[[str], None]] = set()
        self._listeners: dict[str, asyncio.Event] = {}

    @property
    def max_turns(self) -> int:
        return self.task.additional_input.get("max_steps") or self.services.limits.max_steps

    def find(self, name: str, chosen_by_model: bool) -> Registered | None:
        """A caller or a model can reach the task's client skills, and code can reach internal ones."""
        found = self._find_for_model(name) if chosen_by_model else self.catalog.find_for_code(name)
        return None if found and not self.task.takes_repairs and found.name_repairs(name) else found

    def _find_for_model(self, name: str) -> Registered | None:
        for own_name, registered in self.client_skills.items():
            if name.removeprefix("functions.") in (own_name, alias(own_name)):
                return registered
        return self.catalog.find(name)

    def emit(self, type: str, data: object) -> int:
        return self.writer.emit(type, data, self.body.step_id)

    def record(self, type: str, data: object) -> None:
        """Emit an event that a replay reads."""
        self.replay.note(data)
        self.emit(type, data)

    def open_wait(self, wait: AnyWait) -> None:
        self.replay.note(wait)
        open_wait(self.writer, wait, self.body.step_id)

    def hear(self, ending: Ending) -> None:
        self.replay.note(ending)
        waiters = self.replay.waiters(ending.wait_id)
        self.replay.woken.update(waiters)
        for call_id in waiters:
            if run_again := self.parked.get(call_id):
                run_again()
        for call_id in *waiters, "":
            self.notify(call_id)

    async def activity(self, call_id: str) -> None:
        """Returns when a child of that call ends, or a wait in or below it does. The step itself has the id ""."""
        await self._listeners.setdefault(call_id, asyncio.Event()).wait()

    def notify(self, call_id: str) -> None:
        if listeners := self._listeners.pop(call_id, None):
            listeners.set()

    def clean(self, value: object) -> Json:
        """What a skill made, as JSON with no secret in it. Raises `ValueError` if it cannot be made JSON."""
        return self.redactor.json(normalise(value))

    def save(self, last_event: int | None = None) -> None:
        """Put the plan, as it is now, in the next commit."""
        # A skill's stray task may outlive the step, and must not make its row look unfinished again.
        if self.body.status == "completed" and last_event is None:
            return
        number, first = self.task.progress.steps, self.first_event
        row = StepRow(number, self.body.step_id, first, last_event or first, encode(self.plan))
        self.writer.change.steps[number] = row

    def spend(self, usage: Usage) -> None:
        progress = self.task.progress
        progress.usage += usage
        progress.tokens += usage.input_tokens + usage.output_tokens
        self.plan.usage = (self.plan.usage or Usage()) + usage
        self.save()

    def file_redactor(self) -> Redactor:
        """Text that the step's own calls spell out is no secret from its caller, and may be meant for a file."""
        return self.redactor.without(self._requested) if self.redactor else self.redactor

    @cached_property
    def _requested(self) -> str:
        return encode([call.arguments for call in self.plan.calls]).decode()

    async def write_file(self, path: str, chunks: AsyncIterable[bytes]) -> Artifact:
        path = clean_path(path)
        artifact_id, size = await store_bytes(self.services, self.task.task_id, chunks)
        artifact = new_artifact(artifact_id, path, size, agent_created=True)
        await add_artifact(self.writer, artifact, self.body.step_id)
        self.body.artifacts.append(artifact)
        if self.task.workspace:
            # The other tasks must find it as soon as the write returns.
            await self.writer.commit()
        return artifact

    async def write_own_file(self, folder: str, extension: str, content: bytes) -> Artifact:
        """For the service's own files, which must be kept even if a user's file has that folder's name."""
        separator = "-" if await find_file(self.writer, folder) else "/"
        return await self.write_file(f"{folder}{separator}{new_id()}.{extension}", one_chunk(content))

    async def store_image(self, image: Image) -> JsonObject:
        data = self.redactor.content(bytes(image.data))
        if image.path is None:
            artifact = await self.write_own_file("images", EXTENSIONS.get(image.media_type, "img"), data)
        else:
            path = clean_path(self.redactor.text(image.path))
            found = await find_file(self.writer, path)
            is_stored = found and await read_bytes(self.services, self.task.task_id, found.artifact_id) == data
            artifact = found if found and is_stored else await self.write_file(path, one_chunk(data))
        stored: JsonObject = msgspec.to_builtins(StoredImage(artifact.artifact_id, artifact.path, image.media_type))
        return stored
