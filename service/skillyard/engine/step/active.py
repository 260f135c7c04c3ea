"""One step in progress: what all of its calls share."""

from collections.abc import AsyncIterable

from skillyard.core.models import Usage
from skillyard.core.paths import clean_path
from skillyard.core.permissions import Grants
from skillyard.core.redaction import redactor_for
from skillyard.core.store import StepRow
from skillyard.core.tasks import Artifact, Step
from skillyard.core.values import Json, encode
from skillyard.engine.log.replay import Replay
from skillyard.engine.step.plan import Plan
from skillyard.engine.task.files import add_artifact, new_artifact, store_bytes
from skillyard.engine.task.writer import TaskWriter
from skillyard.schema import normalise


class ActiveStep:
    def __init__(self, writer: TaskWriter, body: Step, plan: Plan, first_event: int) -> None:
        self.writer = writer
        self.task = writer.task
        self.services = writer.services
        self.catalog = writer.services.catalog.snapshot
        self.body = body
        self.plan = plan
        self.first_event = first_event
        self.replay = Replay()
        self.child_calls = 0
        self.redactor = redactor_for(writer.task.tenant)
        self.grants = Grants()
        for globs in *self.task.progress.allows, self.task.additional_input.get("skills"), plan.skills:
            self.grants = self.grants.only_skills(globs)

    @property
    def max_turns(self) -> int:
        return self.task.additional_input.get("max_steps") or self.services.limits.max_steps

    def emit(self, type: str, data: object) -> int:
        return self.writer.emit(type, data, self.body.step_id)

    def clean(self, value: object) -> Json:
        """What a skill made, as JSON with no secret in it. Raises `ValueError` if it cannot be made JSON."""
        return self.redactor.json(normalise(value))

    def redact(self, content: bytes) -> bytes:
        return self.redactor.content(content)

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

    async def write_file(self, path: str, chunks: AsyncIterable[bytes]) -> Artifact:
        path = clean_path(self.redactor.text(path))
        artifact_id, size = await store_bytes(self.services, self.task.task_id, self.redactor.chunks(chunks))
        artifact = new_artifact(artifact_id, path, size, agent_created=True)
        await add_artifact(self.writer, artifact, self.body.step_id)
        self.body.artifacts.append(artifact)
        return artifact
