"""The task that a call is part of."""

from copy import deepcopy
from datetime import datetime

import msgspec
from msgspec import Struct

from skillyard.core.errors import SkillError
from skillyard.core.events import Event
from skillyard.core.models import Usage
from skillyard.core.tasks import TaskStatus
from skillyard.core.values import Json, JsonObject
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.context.history import History, read_history
from skillyard.engine.context.scope import Scope
from skillyard.engine.step.active import ActiveStep

MAX_PAGE = 1000

_decode_event = msgspec.json.Decoder(Event[Json]).decode


class TaskInfo(Struct, frozen=True):
    task_id: str
    input: str
    additional_input: JsonObject
    created_at: datetime
    status: TaskStatus
    steps: int
    usage: Usage


class CurrentTask:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def prompt(self) -> str:
        """The text that the task was created with."""
        return self._readable().task.input

    @property
    def record(self) -> TaskInfo:
        task = self._readable().task
        given, progress = deepcopy(task.additional_input), task.progress
        return TaskInfo(task.task_id, task.input, given, task.created_at, task.status, progress.steps, progress.usage)

    @property
    def steering(self) -> list[str]:
        """What the user has sent that the model has yet to see."""
        return list(self._readable().task.progress.steering)

    async def history(self, query: str = "", *, before: str | None = None, limit: int = 50) -> History:
        """The conversation's messages, newest first. With a query, those that hold all its words."""
        step = self._readable()
        _check_page(limit)
        await step.writer.commit()
        return await read_history(step.services.store, step.task, query, before, limit)

    async def events(self, *, after: int = 0, limit: int = 100) -> list[Event[Json]]:
        """The next events of the task's log. Large ones come fewer at a time, and none means that is all so far."""
        step = self._readable()
        _check_page(limit)
        await step.writer.commit()
        return list(map(_decode_event, await step.services.store.events(step.task.task_id, max(after, 0), limit)))

    def end(self, text: str = "") -> None:
        """Make this step the task's last, once its calls have finished. `text` opens the step's output."""

        def mark(call: ActiveCall) -> None:
            plan = call.step.plan
            plan.last, plan.text = True, call.step.clean(str(text)) or plan.text
            call.step.save()

        self._scope.notify(mark)

    def cancel(self) -> None:
        """Stop every call of the task now, this one included. Nothing reopens the task."""
        self._scope.notify(lambda call: call.step.writer.cancel())

    def _readable(self) -> ActiveStep:
        call = self._scope.call
        call.grants.require("history")
        return call.step


def _check_page(limit: int) -> None:
    if not 1 <= limit <= MAX_PAGE:
        raise SkillError(f"A page holds from 1 to {MAX_PAGE} items, not {limit}.", "invalid_arguments")
