"""The `Context` that a skill is handed."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from skillyard.core import telemetry
from skillyard.core.calls import CallResult
from skillyard.core.errors import DefinitionError, SkillError
from skillyard.core.events import CallOutput, CallProgress, LogLevel, LogLine
from skillyard.core.interactions import InteractionKind
from skillyard.core.skills import Skill
from skillyard.core.values import Json, JsonObject, shorten
from skillyard.engine.call.active import ActiveCall, Waiting
from skillyard.engine.call.children import Children
from skillyard.engine.context.credentials import Credentials
from skillyard.engine.context.files import Files
from skillyard.engine.context.knowledge import Knowledge
from skillyard.engine.context.model import Models
from skillyard.engine.context.reply import Reply
from skillyard.engine.context.scope import Scope
from skillyard.engine.context.skills import Skills
from skillyard.engine.context.state import State, StateScope
from skillyard.engine.context.storage import Storage
from skillyard.engine.context.task import CurrentTask
from skillyard.engine.step.model import ReplyStream
from skillyard.engine.wait.interactions import ask
from skillyard.schema import Validator, normalise

if TYPE_CHECKING:
    import httpx

Value = TypeVar("Value")
LOG_CHARACTERS = 10_000


class Context:
    """A call's view of the service, valid until the call ends. A sync skill passes awaitables to `wait`."""

    def __init__(self, call: ActiveCall) -> None:
        self._scope = Scope(call)
        self._children: Children | None = None
        self._streams: list[ReplyStream] = []
        self._questions = 0
        self.call_id = call.request.id
        self.task_id = call.step.task.task_id

    @property
    def idempotency_key(self) -> str:
        """The same each time this call is entered, and no other call's. Pass it to services that take one."""
        return self._scope.key

    @property
    def remaining(self) -> float:
        """Seconds until this call, or one above it, times out."""
        return max(0.0, self._scope.call.deadline - time.monotonic())

    @cached_property
    def files(self) -> Files:
        return Files(self._scope)

    @property
    def skills(self) -> Skills:
        return Skills(self._scope)

    @cached_property
    def model(self) -> Models:
        return Models(self._scope, self.reply)

    @property
    def knowledge(self) -> Knowledge:
        return Knowledge(self._scope)

    @property
    def task(self) -> CurrentTask:
        return CurrentTask(self._scope)

    def state(self, scope: StateScope = "task") -> State:
        """JSON values by key. The task's `additional_input` names its conversation, actor and subject."""
        return State(self._scope, scope)

    @property
    def storage(self) -> Storage:
        return Storage(self._scope)

    @property
    def credentials(self) -> Credentials:
        return Credentials(self._scope)

    @cached_property
    def http(self) -> "httpx.AsyncClient":
        """A client that keeps to the operator's address policy and to this call's `hosts`. It ends with the call."""
        egress = self._scope.call.step.services.egress
        if egress is None:
            raise SkillError("This provider makes no outbound requests, so it has no ctx.http.", "no_egress")
        return egress.client(lambda host: self._scope.call.grants.allows("hosts", host))

    def trace_headers(self) -> dict[str, str]:
        return telemetry.trace_headers()

    def log(self, message: str, level: LogLevel = "info") -> None:
        text = str(message)

        def emit(call: ActiveCall) -> None:
            call.step.emit("log", LogLine(self.call_id, level, shorten(call.step.clean(text), LOG_CHARACTERS)))

        self._scope.notify(emit)

    def progress(self, message: str | None = None, *, done: float | None = None, total: float | None = None) -> None:
        fields = normalise([message, done, total])
        self._scope.notify(
            lambda call: call.step.emit(
                "call.progress", CallProgress(self.call_id, call.name, call.parent_id, *call.step.clean(fields))
            )
        )

    async def output(self, value: object) -> Json:
        """Stream one value as a `call.output` event, as a generator's yield does. Returns it as JSON."""
        call = self._scope.call
        try:
            output = call.step.clean(value)
        except ValueError as error:
            raise SkillError(f"The call ran, but an output cannot be made JSON: {error}", "invalid_result") from None
        call.step.emit("call.output", CallOutput(self.call_id, call.name, call.parent_id, output))
        await call.step.writer.pace()
        return output

    def reply(self, text: str = "") -> Reply:
        """Say something to the user. A call that is entered again rewrites its replies and does not repeat them."""
        call = self._scope.call
        reply_id = f"{self.idempotency_key}-{len(self._streams) + 1}"
        self._streams.append(stream := ReplyStream(call.step, reply_id, replace=call.was_entered))
        reply = Reply(self._scope, stream)
        reply.append(text)
        return reply

    def call(self, name: str, arguments: JsonObject | None = None) -> Coroutine[Any, Any, Json]:
        """Start a child call at once. Awaiting it gives its result, or raises its `SkillError`."""
        request = _request(name, arguments)
        return self._on_loop(lambda: self.children.call(*request))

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
        return self._on_loop(lambda: self.children.batch(requests))

    @property
    def children(self) -> Children:
        """The scheduler under this call, for sources that run whole batches."""
        call = self._scope.call
        self._children = self._children or Children(call, invoke)
        return self._children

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
        call = self._scope.call
        if choices is not None and (schema is not None or not choices):
            raise DefinitionError("Ask with either a schema or at least one choice.")
        kind: InteractionKind = "choice" if choices else "confirmation" if schema is None else "form"
        schema = call.step.clean({"enum": choices} if choices else schema)
        if schema is not None:
            Validator(schema)
        self._questions += 1
        try:
            return ask(call, self._questions, kind, call.step.clean(str(title)), schema, expires_in)
        except Waiting:
            call.is_waiting = True
            raise

    def wait(self, awaitable: Awaitable[Value]) -> Value:
        """What `await` is to an async skill: `ctx.wait(ctx.call("add", {"a": 1, "b": 2}))`."""
        if self._scope.in_loop:
            raise DefinitionError("ctx.wait is for sync skills. An async skill uses await.")

        async def awaited() -> Value:
            return await awaitable

        return asyncio.run_coroutine_threadsafe(awaited(), self._scope.loop).result()

    async def run_blocking(self, function: Callable[[], Value]) -> Value:
        """Run the whole of a sync skill in the bounded pool."""
        return await self._scope.call.in_thread(function)

    def _on_loop(self, action: Callable[[], Value]) -> Value:
        async def act() -> Value:
            return action()

        return action() if self._scope.in_loop else self.wait(act())


def _request(name: str, arguments: Json) -> tuple[str, Json]:
    if not isinstance(name, str):
        raise SkillError(f"A child call takes its skill's name, not a {type(name).__name__}.", "invalid_arguments")
    try:
        return normalise(name), normalise({} if arguments is None else arguments)
    except ValueError as error:
        raise SkillError(f"The arguments for {name} cannot be made JSON: {error}", "invalid_arguments") from None


async def invoke(call: ActiveCall, skill: Skill, arguments: JsonObject) -> object:
    """Run a skill's code, and then wait for every child that it started."""
    context = Context(call)
    try:
        try:
            returned = await skill.run(arguments, context)
        finally:
            unseen_error = await context._children.join() if context._children else None
    except (Exception, BaseExceptionGroup):
        if not call.is_waiting:
            raise
    finally:
        for stream in context._streams:
            stream.close()
    # Checked here as well as raised, since a skill may have caught the `Waiting`.
    if call.is_waiting:
        raise Waiting
    if unseen_error:
        raise unseen_error
    return returned


def active_call(context: Context) -> ActiveCall:
    """For the service's own skills, which need more than a user's do."""
    return context._scope.call
