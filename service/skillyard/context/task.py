"""The task that a call is part of."""

from skillyard.context.port import (
    CancelTask,
    EndTask,
    GetSteering,
    GetTask,
    History,
    Port,
    ReadEvents,
    ReadHistory,
    TaskInfo,
)
from skillyard.core.errors import SkillError
from skillyard.core.events import Event
from skillyard.core.values import Json
from skillyard.schema import normalise

MAX_PAGE = 1000


class CurrentTask:
    def __init__(self, port: Port) -> None:
        self._port = port

    @property
    def prompt(self) -> str:
        """The text that the task was created with."""
        return self.record.input

    @property
    def record(self) -> TaskInfo:
        return self._port.query(GetTask())

    @property
    def steering(self) -> list[str]:
        """What the user has sent that the model has yet to see."""
        return self._port.query(GetSteering())

    async def history(self, query: str = "", *, before: str | None = None, limit: int = 50) -> History:
        """The conversation's messages, newest first. With a query, those that hold all its words."""
        return await self._port.request(ReadHistory(query, before, _page(limit)))

    async def events(self, *, after: int = 0, limit: int = 100) -> list[Event[Json]]:
        """The next events of the task's log. Large ones come fewer at a time, and none means that is all so far."""
        return await self._port.request(ReadEvents(max(after, 0), _page(limit)))

    def end(self, text: str = "") -> None:
        """Make this step the task's last, once its calls have finished. `text` opens the step's output."""
        self._port.tell(EndTask(normalise(str(text))))

    def cancel(self) -> None:
        """Stop every call of the task now, this one included. Nothing reopens the task."""
        self._port.tell(CancelTask())


def _page(limit: int) -> int:
    if not 1 <= limit <= MAX_PAGE:
        raise SkillError(f"A page holds from 1 to {MAX_PAGE} items, not {limit}.", "invalid_arguments")
    return limit
