"""Changes to a task that do not wait for its running step. They are data, so that another process can apply them."""

import hmac
from typing import TypeAlias

from msgspec import Struct, to_builtins

from skillyard.core.errors import Conflict, NotFound
from skillyard.core.permissions import Caller
from skillyard.core.store import RequestKey
from skillyard.core.tasks import FINISHED, Artifact
from skillyard.core.values import Json, digest, is_id
from skillyard.core.waits import WaitEnded
from skillyard.engine.step.start import steer
from skillyard.engine.task import state
from skillyard.engine.task.client_skills import ClientSkill, redeclare
from skillyard.engine.task.files import add_artifact
from skillyard.engine.task.resolving import Resolution, resolve
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.questions import Decision, checked_answer
from skillyard.engine.wait.waits import end_due_waits, end_wait, how_it_ended


class _Command(Struct, tag=True, kw_only=True):
    key: RequestKey | None = None


class StartRun(_Command):
    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        writer.task.progress.limit_to(caller)
        state.start_run(writer.task, through_queue=writer.services.queue is not None)


class Steer(_Command):
    text: str

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        if writer.task.status in FINISHED:
            raise Conflict(f"The task is {writer.task.status}, so no turn is coming. Send the text as a step.")
        steer(writer, caller, self.text)


class Tell(_Command):
    """Have the model hear text, whatever it says, and run. With `revives`, even a cancelled task does."""

    text: str
    revives: bool

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        if writer.task.status == "cancelled" and not self.revives:
            raise Conflict("The task was cancelled, so it takes no more input.")
        state.reopen(writer.task)
        steer(writer, caller, self.text)
        await StartRun().apply(writer, caller)


class Declare(_Command):
    skills: list[ClientSkill]

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        redeclare(writer.task, to_builtins(self.skills), writer.services.catalog.snapshot)


class Cancel(_Command):
    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        writer.cancel()


class Decide(_Command):
    interaction_id: str
    decision: Decision
    at_once: bool

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        end_due_waits(writer)
        for asked in writer.task.progress.interactions:
            if asked.interaction_id == self.interaction_id:
                return end_wait(writer, asked, checked_answer(writer, asked, caller, self.decision), self.at_once)
        ended = await how_it_ended(writer, self.interaction_id) if is_id(self.interaction_id) else None
        if ended is None:
            raise NotFound(f"The task has no interaction {self.interaction_id!r}.")
        message = "This question is closed: it was already answered, or it expired or was cancelled."
        raise Conflict(message, details={"answer": ended.ending})


class Post(_Command):
    """Give a callback its result."""

    token: str
    body: Json

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        end_due_waits(writer)
        for wait in writer.task.progress.waits:
            if wait.kind == "callback" and hmac.compare_digest(wait.wait_id.encode(), self.token.encode()):
                end_wait(writer, wait, WaitEnded(wait.wait_id, "release", self.body))
                return
        ended = await how_it_ended(writer, self.token)
        if ended is None or "wait_id" not in ended.ending:
            raise NotFound("There is no such callback.")
        if ended.ending["action"] != "release":
            raise Conflict("This callback is closed: it expired, or its call has ended.")
        if digest(ended.ending["values"]) != digest(self.body):
            raise Conflict("This callback already has another result. The first one counts.")


class SkipPauses(_Command):
    """End every sleep and every pause between tries now, for a test that should not sit them out."""

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        for wait in writer.task.progress.waits:
            if wait.kind in {"timer", "retry"}:
                end_wait(writer, wait, WaitEnded(wait.wait_id, "release"))


class Resolve(_Command):
    resolution: Resolution

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        await resolve(writer, caller, self.resolution)


class AddFile(_Command):
    artifact: Artifact

    async def apply(self, writer: TaskWriter, caller: Caller) -> None:
        await add_artifact(writer, self.artifact, None)
        writer.repeat_finish()


Command: TypeAlias = StartRun | Steer | Tell | Declare | Cancel | Decide | Post | SkipPauses | Resolve | AddFile
