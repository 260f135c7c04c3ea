"""The engine's end of the `Context` port, and the running of a skill's code behind it."""

import asyncio
import time
from collections.abc import AsyncIterable, Callable, Coroutine
from copy import deepcopy
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from skillyard.catalog.listing import SkillInfo, skill_info
from skillyard.context import Context, close_context, port_of
from skillyard.context import port as messages
from skillyard.context.port import Notice, Query, Request, TaskInfo, is_running_in
from skillyard.core.calls import error_of
from skillyard.core.errors import PartFailed, SkillError
from skillyard.core.events import CallOutput, CallProgress, Event, LogLine
from skillyard.core.images import Image
from skillyard.core.interactions import InteractionKind
from skillyard.core.knowledge import Passage
from skillyard.core.models import Completion, Prompt, Usage
from skillyard.core.paths import clean_path
from skillyard.core.skills import Skill
from skillyard.core.tasks import Artifact
from skillyard.core.values import Json, JsonObject, shorten
from skillyard.engine.call.active import ActiveCall, Stopped, Waiting
from skillyard.engine.call.children import Children
from skillyard.engine.call.model import prompt_digest, recorded_reply
from skillyard.engine.call.outcome import bounded
from skillyard.engine.call.suspects import run_code_of
from skillyard.engine.call.values import values_of
from skillyard.engine.log.history import read_history
from skillyard.engine.step.model import ReplyStream, choose_model, complete
from skillyard.engine.task.files import current_files, file_chunks, find_file, one_chunk, read_bytes, read_chunks
from skillyard.engine.wait.questions import Question, ask
from skillyard.engine.wait.waiting import await_callback, open_callback, sleep
from skillyard.schema import Validator, normalise

if TYPE_CHECKING:
    import httpx

Value = TypeVar("Value")

LOG_CHARACTERS = 10_000
RERANKER = "reranker"

_decode_event = msgspec.json.Decoder(Event[Json]).decode


async def invoke(call: ActiveCall, skill: Skill, arguments: JsonObject) -> object:
    """Run a skill's code, and then wait for every child that it started."""
    port = CallPort(call)
    context = Context(port)
    try:
        try:
            returned = await run_code_of(call, skill, arguments, context)
        finally:
            unseen_error = await port.children.join() if port.has_children else None
    except (Exception, BaseExceptionGroup, Waiting) as raised:
        if not (call.is_waiting or isinstance(raised, Waiting)):
            raise
        call.is_waiting = True
    finally:
        port.close()
        close_context(context)
    # These are checked here because a skill may have caught what was raised for them.
    if call.halted_by and (error := error_of(call.halted_by)):
        raise error
    if call.is_waiting:
        raise Waiting
    if unseen_error:
        raise unseen_error
    return returned


def engine_port(context: Context) -> "CallPort":
    """For the service's own skills, which run in its process and need more than a user's do."""
    port = port_of(context)
    assert isinstance(port, CallPort)
    return port


def active_call(context: Context) -> ActiveCall:
    return engine_port(context).call


class CallPort:
    """It serves one entry into a call's code."""

    def __init__(self, call: ActiveCall) -> None:
        assert call.ended is not None
        self.call_id = call.id
        self.task_id = call.step.task.task_id
        self.loop = call.ended.get_loop()
        self.has_children = False
        self._call = call
        self._step = call.step
        self._ended = call.ended
        self._replies: dict[int, ReplyStream] = {}
        self._counts: dict[str, int] = {}

    @property
    def call(self) -> ActiveCall:
        if self._ended.done():
            raise self._closed()
        return self._call

    @cached_property
    def children(self) -> Children:
        self.has_children = True
        return Children(self.call, invoke)

    def close(self) -> None:
        for reply in self._replies.values():
            reply.close()

    def http_client(self) -> "httpx.AsyncClient":
        if (egress := self.call.step.services.egress) is None:
            raise SkillError("This provider makes no outbound requests, so it has no ctx.http.", "no_egress")
        return egress.client(lambda host: self.call.grants.allows("hosts", host))

    async def in_thread(self, function: Callable[[], Value]) -> Value:
        return await self.call.in_thread(function)

    def tell(self, notice: Notice) -> None:
        if self._ended.done():
            if not isinstance(self._ended.result()[1], Stopped):
                raise self._closed()
        elif is_running_in(self.loop):
            self._hear(notice)
        else:
            self.loop.call_soon_threadsafe(self._hear, notice)

    def query(self, query: Query[Value]) -> Value:
        async def on_loop() -> Value:
            return self.query(query)

        if isinstance(query, messages.StartCalls) and not is_running_in(self.loop):
            return asyncio.run_coroutine_threadsafe(on_loop(), self.loop).result()
        reply: Value = self._answer(self.call, query)
        return reply

    async def request(self, request: Request[Value], callback: Callable[..., Any] | None = None) -> Value:
        # A task that a skill left running may still collect a child's outcome, which is over by then.
        call = self._call if isinstance(request, messages.AwaitCalls) else self.call
        reply: Value = await self._serve(call, request, callback)
        return reply

    def _hear(self, notice: Notice) -> None:
        call, step = self._call, self._step
        if self._ended.done():
            return
        match notice:
            case messages.Log(message, level):
                step.emit("log", LogLine(call.id, level, shorten(step.clean(message), LOG_CHARACTERS)))
            case messages.Note(text):
                call.note(shorten(step.clean(text), LOG_CHARACTERS))
            case messages.Progress(message, done, total):
                fields = step.clean([message, done, total])
                step.emit("call.progress", CallProgress(call.id, call.name, call.parent_id, *fields))
            case messages.Say(number, text, replace):
                if number not in self._replies:
                    reply_id = f"{call.idempotency_key}-{number}"
                    self._replies[number] = ReplyStream(step, reply_id, replace=call.was_entered)
                self._replies[number](text, replace=replace)
            case messages.EndTask(text):
                step.plan.last, step.plan.text = True, step.clean(text) or step.plan.text
                step.save()
            case messages.CancelTask():
                step.writer.cancel()

    def _answer(self, call: ActiveCall, query: Query[Any]) -> Any:
        step, task = self._step, self._step.task
        match query:
            case messages.StartCalls(calls, chosen_by_model):
                return self.children.request(calls, chosen_by_model)
            case messages.GetKey():
                return call.idempotency_key
            case messages.GetRemaining():
                return max(0.0, call.deadline - time.monotonic())
            case messages.GetCredentials():
                return call.name, call.credentials
            case messages.CheckSpace(space):
                values_of(call, space)
                return None
            case messages.ListSkills():
                return [deepcopy(skill_info(skill)) for skill in step.catalog.visible(call.grants)]
            case messages.GetSkill(name, chosen_by_model):
                return _describe(call, name, chosen_by_model)
            case messages.ListModels():
                return [name for name in step.services.models if call.grants.allows("models", name)]
            case messages.ListKnowledge():
                return _knowledge_bases(call)
            case messages.GetTask():
                call.grants.require("history")
                given, progress = normalise(task.additional_input), task.progress
                return TaskInfo(
                    task.task_id, task.input, given, task.created_at, task.status, progress.steps, progress.usage
                )
            case messages.GetSteering():
                call.grants.require("history")
                return list(task.progress.steering)
        raise TypeError(query)

    async def _serve(self, call: ActiveCall, request: Request[Any], callback: Any) -> Any:
        step, services = self._step, self._step.services
        match request:
            case messages.AwaitCalls(ids):
                return await self.children.results(ids)
            case messages.Output(value):
                shown = bounded(step.clean(value), services.limits.inline_result_bytes)
                step.emit("call.output", CallOutput(call.id, call.name, call.parent_id, shown))
                return await step.writer.pace()
            case messages.Ask():
                return await _ask(call, self._count("question"), request)
            case messages.AskClient():
                return (await ask(call, self._count("question"), Question("client", f"Run {call.name}."))).values
            case messages.GetStartTime():
                return await _start_time(call)
            case messages.Sleep(seconds):
                return await sleep(call, self._count("timer"), seconds)
            case messages.OpenCallback(expires_in):
                number = self._count("callback")
                return number, await open_callback(call, number, expires_in)
            case messages.AwaitCallback(number):
                return await await_callback(call, number)
            case messages.AskModel():
                return await self._until_ended(self._ask_model(call, request, callback))
            case messages.Rerank(query, texts):
                return await _rerank(call, query, texts)
            case messages.Retrieve():
                return await _retrieve(call, request)
            case messages.ReadHistory(query, before, limit):
                call.grants.require("history")
                await step.writer.commit()
                return await read_history(services.store, step.task, query, before, limit)
            case messages.ReadEvents(after, limit):
                call.grants.require("history")
                await step.writer.commit()
                return list(map(_decode_event, await services.store.events(self.task_id, after, limit)))
            case messages.ListFiles():
                return [artifact for _, artifact in sorted((await current_files(step.writer)).items())]
            case messages.ReadFile(path):
                return await _read_file(call, path)
            case messages.WriteFile(path, content):
                return await _write_file(call, path, one_chunk(content))
            case messages.CopyIn(path, local_path):
                return await _write_file(call, path, file_chunks(Path(local_path)))
            case messages.CopyOut(artifact_id, local_path):
                with Path(local_path).open("wb") as file:
                    async for chunk in read_chunks(services, self.task_id, artifact_id):
                        await asyncio.to_thread(file.write, chunk)
                return None
            case messages.StoreImage(data, media_type, path):
                return await step.store_image(Image(data, media_type, path))
            case messages.GetValue(space, key):
                return await values_of(call, space).get(key)
            case messages.SetValue(space, key, value):
                return await values_of(call, space).set(key, value)
            case messages.DeleteValue(space, key):
                return await values_of(call, space).delete(key)
            case messages.ListValues(space, prefix, after, limit):
                return await values_of(call, space).list(prefix, after, limit)
            case messages.UpdateValue(space, key):
                return await values_of(call, space).update(key, callback)
        raise TypeError(request)

    async def _ask_model(self, call: ActiveCall, request: messages.AskModel, callback: Any) -> tuple[str, Usage]:
        step, spent = self._step, None
        model = choose_model(step, call.grants, request.model)

        def on_text(text: str, *, replace: bool = False) -> None:
            if callback:
                callback(text, replace)

        async def ask_model() -> Completion:
            nonlocal spent
            completion = await complete(step, model, Prompt(request.system, request.messages), on_text)
            if error := completion.error:
                raise PartFailed(f"The model's reply cannot be used. {error.message}", "model_error", error.retryable)
            completion.message.text, spent = normalise(completion.message.text), completion.usage
            return completion

        prompt = prompt_digest(model.name, request.system, request.messages)
        text = (await recorded_reply(call, f"model/{prompt}/{self._count(prompt)}", ask_model)).message.text
        if spent is None:
            on_text(text)
        return text, spent or Usage()

    async def _until_ended(self, work: Coroutine[Any, Any, Value]) -> Value:
        """Stop the work when the call ends, even if a thread or a stray task awaits it, which no cancel reaches."""
        task = asyncio.create_task(work)
        try:
            either: list[asyncio.Future[Any]] = [task, self._ended]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise self._closed()
            return task.result()
        finally:
            task.cancel()

    def _count(self, what: str) -> int:
        """What a call asks for is told apart by the order of asking, which is the same on each entry."""
        self._counts[what] = self._counts.get(what, 0) + 1
        return self._counts[what]

    def _closed(self) -> SkillError:
        return SkillError(f"The call {self.call_id!r} has ended, so its context is closed.", "context_closed")


def _describe(call: ActiveCall, name: str, chosen_by_model: bool) -> SkillInfo:
    found = call.step.find(name, True) if chosen_by_model else call.step.catalog.find(name)
    if found is None:
        raise call.step.catalog.unknown(name, call.grants)
    call.grants.require("skills", found.skill.name)
    return deepcopy(skill_info(found.skill))


async def _start_time(call: ActiveCall) -> float:
    """It is stored by the next commit, so with the intent of any child that it went into."""
    writer, key = call.step.writer, f"began/{call.idempotency_key}"
    if call.was_entered and (earlier := await writer.entry(key)):
        return float(earlier)
    writer.change.entries[key] = str(began := time.time()).encode()
    return began


async def _ask(call: ActiveCall, number: int, asked: messages.Ask) -> Json:
    kind: InteractionKind = "choice" if asked.choices else "confirmation" if asked.schema is None else "form"
    schema = {"enum": asked.choices} if asked.choices else asked.schema
    if schema is not None:
        Validator(schema)
    answer = await ask(call, number, Question(kind, asked.title, schema, asked.expires_in), asked.in_place)
    return True if kind == "confirmation" else deepcopy(answer.values)


async def _rerank(call: ActiveCall, query: str, texts: list[str]) -> list[float]:
    call.grants.require("models", RERANKER)
    if (reranker := call.step.services.reranker) is None:
        raise SkillError("The service has no reranker.", "no_model")
    return await reranker.rerank(call.step.clean(query), call.step.clean(texts)) if texts else []


def _knowledge_bases(call: ActiveCall) -> dict[str, str]:
    bases = call.step.services.knowledge.names if call.step.services.knowledge else {}
    return {name: description for name, description in bases.items() if call.grants.allows("knowledge", name)}


async def _retrieve(call: ActiveCall, asked: messages.Retrieve) -> list[Passage]:
    retriever, permitted = call.step.services.knowledge, _knowledge_bases(call)
    if retriever is None or not retriever.names:
        raise SkillError("The service has no knowledge base. Add one under [knowledge.NAME].", "no_knowledge")
    if not permitted:
        raise SkillError("This call is not permitted to use any knowledge base.", "permission_denied")
    chosen = list(permitted) if asked.bases is None else asked.bases
    for name in chosen:
        call.grants.require("knowledge", name)
        if name not in permitted:
            message = f"There is no knowledge base named {name!r}. There are: {', '.join(permitted)}."
            raise SkillError(message, "invalid_arguments")
    return await retriever.retrieve(call.step.clean(asked.query), bases=chosen, source=asked.source, limit=asked.limit)


async def _read_file(call: ActiveCall, path: str) -> bytes:
    step = call.step
    artifact = await find_file(step.writer, clean_path(path))
    if artifact is None:
        near = get_close_matches(path, await current_files(step.writer), 5, cutoff=0)
        hint = f"It has {', '.join(map(repr, near))}." if near else "It is empty."
        raise SkillError(f"There is no file {path!r} in the workspace. {hint}", "not_found")
    return await read_bytes(step.services, step.task.task_id, artifact.artifact_id)


async def _write_file(call: ActiveCall, path: str, chunks: AsyncIterable[bytes]) -> Artifact:
    redactor = call.step.file_redactor()
    shown_path = redactor.text(path)

    def note() -> None:
        call.note(f"A secret was redacted from the file {shown_path!r}.")

    if shown_path != path:
        note()
    return await call.step.write_file(shown_path, redactor.chunks(chunks, note) if redactor else chunks)
