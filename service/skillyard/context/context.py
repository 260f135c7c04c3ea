"""The `Context` that a skill is handed."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from skillyard.catalog.listing import SkillInfo
from skillyard.context import port as messages
from skillyard.context.files import Files
from skillyard.context.models import Knowledge, Models
from skillyard.context.port import Port, StateScope, is_running_in
from skillyard.context.state import State, Storage
from skillyard.context.task import CurrentTask
from skillyard.core import telemetry
from skillyard.core.calls import CallResult, error_of
from skillyard.core.credentials import Credential
from skillyard.core.errors import DefinitionError, SkillError
from skillyard.core.events import LogLevel
from skillyard.core.images import Image
from skillyard.core.values import Json, JsonObject
from skillyard.schema import normalise

if TYPE_CHECKING:
    import httpx

Value = TypeVar("Value")


class Reply:
    """A message to the user that can grow, or be rewritten in place."""

    def __init__(self, port: Port, number: int) -> None:
        self._port = port
        self._number = number

    def append(self, text: str) -> None:
        self._port.tell(messages.Say(self._number, str(text), replace=False))

    def replace(self, text: str) -> None:
        self._port.tell(messages.Say(self._number, str(text), replace=True))


class Callback:
    """An address that another system posts its result to. It needs no key, so share it as you would a secret."""

    def __init__(self, port: Port, number: int, url: str) -> None:
        self._port = port
        self._number = number
        self.url = url

    async def result(self) -> Json:
        """The JSON that was posted. The call waits for it, and raises `expired` if none comes in time."""
        return await self._port.request(messages.AwaitCallback(self._number))


class Skills:
    def __init__(self, port: Port) -> None:
        self._port = port

    def list(self) -> list[SkillInfo]:
        return self._port.query(messages.ListSkills())

    def get(self, name: str) -> SkillInfo:
        return self._port.query(messages.GetSkill(name))


class Undeclared(SkillError, KeyError):
    """A `KeyError` too, so that `in` and `get` work as on any mapping."""

    code = "missing_credential"


class Credentials(Mapping[str, Credential]):
    def __init__(self, port: Port) -> None:
        self._port = port

    def __getitem__(self, provider: str) -> Credential:
        name, credentials = self._port.query(messages.GetCredentials())
        if provider not in credentials:
            raise Undeclared(f"{name} did not declare {provider!r}. Add it to the skill's option `credentials`.")
        return credentials[provider]

    def __iter__(self) -> Iterator[str]:
        return iter(self._port.query(messages.GetCredentials())[1])

    def __len__(self) -> int:
        return len(list(iter(self)))


class Context:
    """A call's view of the service, valid until the call ends. A sync skill passes awaitables to `wait`."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self._replies = 0
        self._handed_out: list[Coroutine[Any, Any, Any]] = []
        self.call_id = port.call_id
        self.task_id = port.task_id

    @property
    def idempotency_key(self) -> str:
        """The same each time this call is entered, and no other call's. Pass it to services that take one."""
        return self._port.query(messages.GetKey())

    @property
    def remaining(self) -> float:
        """Seconds until this call, or one above it, times out."""
        return self._port.query(messages.GetRemaining())

    @property
    def files(self) -> Files:
        return Files(self._port)

    @property
    def skills(self) -> Skills:
        return Skills(self._port)

    @cached_property
    def model(self) -> Models:
        return Models(self._port, self.reply)

    @property
    def knowledge(self) -> Knowledge:
        return Knowledge(self._port)

    @property
    def task(self) -> CurrentTask:
        return CurrentTask(self._port)

    def state(self, scope: StateScope = "task") -> State:
        """JSON values by key. The task's `additional_input` names its conversation, actor and subject."""
        return State(self._port, scope)

    @property
    def storage(self) -> Storage:
        return Storage(self._port)

    @property
    def credentials(self) -> Credentials:
        return Credentials(self._port)

    @cached_property
    def http(self) -> "httpx.AsyncClient":
        """A client that keeps to the operator's address policy and to this call's `hosts`. It ends with the call."""
        return self._port.http_client()

    def trace_headers(self) -> dict[str, str]:
        return telemetry.trace_headers()

    def log(self, message: str, level: LogLevel = "info") -> None:
        self._port.tell(messages.Log(normalise(str(message)), level))

    def note(self, text: str) -> None:
        """Add a line to the call's `repairs`, to say that the skill guessed or changed something."""
        self._port.tell(messages.Note(normalise(str(text))))

    def progress(self, message: str | None = None, *, done: float | None = None, total: float | None = None) -> None:
        self._port.tell(messages.Progress(*normalise([message, done, total])))

    async def output(self, value: object) -> Json:
        """Stream one value as a `call.output` event, as a generator's yield does. Returns it as JSON."""
        images: list[tuple[Image, JsonObject]] = []
        try:
            output = normalise(value, images)
        except ValueError as error:
            raise SkillError(f"The call ran, but an output cannot be made JSON: {error}", "invalid_result") from None
        for image, place in images:
            place |= await self._port.request(messages.StoreImage(bytes(image.data), image.media_type, image.path))
        await self._port.request(messages.Output(output))
        return output

    def reply(self, text: str = "") -> Reply:
        """Say something to the user. A call that is entered again rewrites its replies and does not repeat them."""
        self._replies += 1
        reply = Reply(self._port, self._replies)
        reply.append(text)
        return reply

    def call(self, name: str, arguments: JsonObject | None = None) -> Coroutine[Any, Any, Json]:
        """Start a child call at once. Awaiting it gives its result, or raises its `SkillError`."""
        ids = self._port.query(messages.StartCalls([_request(name, arguments)]))
        return self._hand_out(self._result(ids))

    def batch(self, calls: Sequence[Mapping[str, Json]]) -> Coroutine[Any, Any, list[CallResult]]:
        """Start `{"name", "arguments"}` calls together. Awaiting it gives an entry for each, and raises no failure."""
        requests = []
        for call in calls:
            if not isinstance(call, Mapping) or not {"name"} <= call.keys() <= {"name", "arguments"}:
                raise SkillError(
                    'Each call of ctx.batch has a "name", may have "arguments", and has nothing else. None ran.',
                    "invalid_arguments",
                )
            requests.append(_request(call["name"], call.get("arguments")))
        ids = self._port.query(messages.StartCalls(requests))
        return self._hand_out(self._port.request(messages.AwaitCalls(ids)))

    async def ask(
        self,
        title: str,
        *,
        choices: Sequence[Json] | None = None,
        schema: JsonObject | None = None,
        expires_in: float | None = None,
    ) -> Json:
        """Ask a person to confirm, to pick one of `choices`, or to fill in a form that fits `schema`.

        The call stops here, and is entered again from the top when the answer has come; `ask` then returns it.
        A refusal raises `SkillError` with the code `denied`, and no answer in time with `expired`.
        """
        if choices is not None and (schema is not None or not choices):
            raise DefinitionError("Ask with either a schema or at least one choice.")
        title, options, schema = normalise([str(title), choices, schema])
        return await self._port.request(messages.Ask(title, options, schema, expires_in))

    async def sleep(self, seconds: float) -> None:
        """Wait as stored data. The call is entered again from the top when the time is up, and this then returns."""
        await self._port.request(messages.Sleep(seconds))

    async def callback(self, *, expires_in: float | None = None) -> Callback:
        """A new address to wait on. A call that is entered again gets the same one."""
        return Callback(self._port, *await self._port.request(messages.OpenCallback(expires_in)))

    def wait(self, awaitable: Awaitable[Value]) -> Value:
        """What `await` is to an async skill: `ctx.wait(ctx.call("add", {"a": 1, "b": 2}))`."""
        if is_running_in(self._port.loop):
            raise DefinitionError("ctx.wait is for sync skills. An async skill uses await.")

        async def awaited() -> Value:
            return await awaitable

        return asyncio.run_coroutine_threadsafe(awaited(), self._port.loop).result()

    async def run_blocking(self, function: Callable[[], Value]) -> Value:
        """Run the whole of a sync skill in the bounded pool."""
        return await self._port.in_thread(function)

    def _hand_out(self, result: Coroutine[Any, Any, Value]) -> Coroutine[Any, Any, Value]:
        self._handed_out.append(result)
        return result

    async def _result(self, ids: list[str]) -> Json:
        (entry,) = await self._port.request(messages.AwaitCalls(ids))
        if error := error_of(entry):
            raise error
        return entry.result


def close_context(context: Context) -> None:
    """A skill need not await its children, so Python is not let warn of those that it did not."""
    for result in context._handed_out:
        if inspect.getcoroutinestate(result) == inspect.CORO_CREATED:
            result.close()


def port_of(context: Context) -> Port:
    return context._port


def _request(name: str, arguments: Json) -> tuple[str, Json]:
    if not isinstance(name, str):
        raise SkillError(f"A child call takes its skill's name, not a {type(name).__name__}.", "invalid_arguments")
    try:
        return normalise(name), normalise({} if arguments is None else arguments)
    except ValueError as error:
        raise SkillError(f"The arguments for {name} cannot be made JSON: {error}", "invalid_arguments") from None
