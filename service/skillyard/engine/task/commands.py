"""Changes to a task that do not wait for its running step. They are data, so that another process can apply them."""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from skillyard.core.errors import Conflict, NotFound
from skillyard.core.events import TaskFinished, TaskSteered
from skillyard.core.permissions import Caller
from skillyard.core.store import RequestKey
from skillyard.core.tasks import FINISHED, Artifact
from skillyard.core.values import Json
from skillyard.engine.log.reading import read_log
from skillyard.engine.task.files import add_artifact
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.interactions import checked_answer, expire_questions, record_answer


class _Command(Struct, tag=True, kw_only=True):
    key: RequestKey | None = None


class StartRun(_Command):
    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        task, progress = writer.task, writer.task.progress
        progress.limit_to(caller)
        if progress.in_run or (task.status in FINISHED and not progress.retryable):
            return
        progress.in_run = True
        if task.status not in {"waiting", "running"}:
            task.status = "running"
            progress.queued = writer.services.queue is not None


class Steer(_Command):
    text: str

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        if writer.task.status in FINISHED:
            raise Conflict(f"The task is {writer.task.status}, so no turn is coming. Send the text as a step.")
        writer.task.progress.limit_to(caller)
        writer.task.progress.steering.append(self.text)
        writer.emit("task.steered", TaskSteered(self.text), None)


class Cancel(_Command):
    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        writer.cancel()


class Decide(_Command):
    interaction_id: str
    action: str
    values: Json

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        expire_questions(writer)
        progress = writer.task.progress
        for asked in () if progress.cancelling else progress.interactions:
            if asked.interaction_id == self.interaction_id:
                return record_answer(writer, checked_answer(asked, caller, self.action, self.values))
        # The answer that won must be on disk before another is told that it lost.
        if writer.is_dirty:
            await writer.commit()
        async for event in read_log(writer.services.store, writer.task.task_id, 0):
            is_question = event.type == "interaction.requested"
            if is_question and msgspec.json.decode(event.data)["interaction_id"] == self.interaction_id:
                raise Conflict("This question is closed: it was already answered, or it expired or was cancelled.")
        raise NotFound(f"The task has no interaction {self.interaction_id!r}.")


class AddFile(_Command):
    artifact: Artifact

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        await add_artifact(writer, self.artifact, None)
        # A stream closes only on a `task.finished` that is the log's last event.
        if writer.task.status in FINISHED:
            writer.emit("task.finished", TaskFinished(writer.task.status), None)


Command: TypeAlias = StartRun | Steer | Cancel | Decide | AddFile
