"""The one interface between a skill's `Context` and the engine.

Every message is plain data, so whatever stands at the other end can be the engine, a pipe to it, or a test.
"""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from skillyard.catalog.listing import SkillInfo
from skillyard.core.calls import Call, CallResult
from skillyard.core.credentials import Credential
from skillyard.core.events import Event, LogLevel
from skillyard.core.knowledge import Passage
from skillyard.core.models import Message, Usage
from skillyard.core.tasks import Artifact, TaskStatus
from skillyard.core.values import Json, JsonObject

if TYPE_CHECKING:
    import httpx

Value = TypeVar("Value")
StateScope: TypeAlias = Literal["task", "conversation", "actor", "subject", "skill"]
Space: TypeAlias = StateScope | Literal["storage"]


class Notice(Struct, tag=True):
    """It has no reply. After a timeout or a cancel it is dropped, so that a skill can finish quietly."""


class Query(Struct, Generic[Value], tag=True):
    """It is answered at once."""


class Request(Struct, Generic[Value], tag=True):
    """Its reply is awaited."""


class Port(Protocol):
    """Once the call has ended, every message raises `context_closed`. `tell` and `query` work from any thread."""

    call_id: str
    task_id: str
    loop: asyncio.AbstractEventLoop

    def tell(self, notice: Notice) -> None: ...

    def query(self, query: Query[Value]) -> Value: ...

    async def request(self, request: Request[Value], callback: Callable[..., Any] | None = None) -> Value:
        """`callback` is for the two requests that ask the skill for something midway."""

    def http_client(self) -> "httpx.AsyncClient":
        """This and `in_thread` belong to the process in which the skill runs."""

    async def in_thread(self, function: Callable[[], Value]) -> Value: ...


def is_running_in(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


class TaskInfo(Struct, frozen=True):
    task_id: str
    input: str
    additional_input: JsonObject
    created_at: datetime
    status: TaskStatus
    steps: int
    usage: Usage


class PastMessage(Struct, frozen=True):
    """Cursors sort as the messages do."""

    cursor: str
    task_id: str
    role: Literal["user", "assistant", "tool"]
    text: str
    calls: list[Call]


class History(Struct, frozen=True):
    """Newest first. `cursor` is the `before` of the next page, and None when there is no more."""

    messages: list[PastMessage]
    cursor: str | None


# The call itself


class GetKey(Query[str]): ...


class GetRemaining(Query[float]): ...


class GetStartTime(Request[float]):
    """When the call first asked for this, in seconds since the epoch. Ask once on each entry."""


class GetCredentials(Query[tuple[str, dict[str, Credential]]]):
    """The skill's name, and its credentials by provider."""


class Log(Notice):
    message: str
    level: LogLevel


class Note(Notice):
    text: str


class Progress(Notice):
    message: Json
    done: Json
    total: Json


class Say(Notice):
    reply: int
    text: str
    replace: bool


class Output(Request[None]):
    value: Json


# Other skills


class ListSkills(Query[list[SkillInfo]]): ...


class GetSkill(Query[SkillInfo]):
    """With `chosen_by_model`, the task's client skills are found too."""

    name: str
    chosen_by_model: bool = False


class StartCalls(Query[list[str]]):
    """Gives the children's ids. Calls that a model chose cannot reach an internal skill."""

    calls: list[tuple[str, Json]]
    chosen_by_model: bool = False


class AwaitCalls(Request[list[CallResult]]):
    ids: list[str]


# Waits


class Ask(Request[Json]):
    """With `in_place`, the call is not unwound: it stays where it is until the answer comes."""

    title: str
    choices: list[Json] | None
    schema: JsonObject | None
    expires_in: float | None
    in_place: bool = False


class AskClient(Request[Json]):
    """Have the task's caller run this call, and give its result."""


class Sleep(Request[None]):
    seconds: float


class OpenCallback(Request[tuple[int, str]]):
    """Gives the callback's number and its URL."""

    expires_in: float | None


class AwaitCallback(Request[Json]):
    number: int


# Models and knowledge


class ListModels(Query[list[str]]): ...


class AskModel(Request[tuple[str, Usage]]):
    """The callback takes each piece of the reply, and whether it replaces all so far."""

    messages: list[Message]
    system: str
    model: str | None


class Rerank(Request[list[float]]):
    query: str
    texts: list[str]


class ListKnowledge(Query[dict[str, str]]): ...


class Retrieve(Request[list[Passage]]):
    query: str
    bases: list[str] | None
    source: str | None
    limit: int


# The task


class GetTask(Query[TaskInfo]): ...


class GetSteering(Query[list[str]]): ...


class ReadHistory(Request[History]):
    query: str
    before: str | None
    limit: int


class ReadEvents(Request[list[Event[Json]]]):
    after: int
    limit: int


class EndTask(Notice):
    text: str


class CancelTask(Notice): ...


# Files


class ListFiles(Request[list[Artifact]]): ...


class ReadFile(Request[bytes]):
    path: str


class WriteFile(Request[Artifact]):
    path: str
    content: bytes


class CopyOut(Request[None]):
    """This and `CopyIn` name a local file, so that a large one never passes through memory."""

    artifact_id: str
    local_path: str


class CopyIn(Request[Artifact]):
    path: str
    local_path: str


class StoreImage(Request[JsonObject]):
    data: bytes
    media_type: str
    path: str | None


# State and storage


class CheckSpace(Query[None]):
    space: Space


class GetValue(Request[bytes | None]):
    space: Space
    key: str


class SetValue(Request[None]):
    space: Space
    key: str
    value: bytes


class DeleteValue(Request[bool]):
    space: Space
    key: str


class ListValues(Request[list[tuple[str, bytes]]]):
    space: Space
    prefix: str
    after: str
    limit: int


class UpdateValue(Request[bytes]):
    """The callback takes the present value or None, and gives the new one, or an awaitable of it."""

    space: Space
    key: str
