"""A real `Context` for unit tests, on a store in memory."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import msgspec

from skillyard.catalog.registry import Catalog, Origin, Rank
from skillyard.context import Context, port_of
from skillyard.context.port import Ask, AwaitCallback, Notice, Port, Query, Sleep, StateScope
from skillyard.context.port import Request as PortRequest
from skillyard.core.calls import CallResult, error_of
from skillyard.core.credentials import Credential, CredentialNeed
from skillyard.core.errors import DefinitionError, SkillError
from skillyard.core.events import Event
from skillyard.core.interactions import Interaction
from skillyard.core.limits import Limits
from skillyard.core.models import Model
from skillyard.core.permissions import Caller
from skillyard.core.skills import Loaded, Skill
from skillyard.core.tasks import Task
from skillyard.core.values import Json, JsonObject
from skillyard.engine import (
    STATE_PREFIX,
    Decision,
    Engine,
    Request,
    Services,
    Threads,
    Waiting,
    decode_step,
    one_chunk,
    read_bytes,
    read_log,
    space_name,
    whole_result,
)
from skillyard.schema import normalise
from skillyard.sources.functions import skill as make_skill
from skillyard.store.blobs import MemoryBlobs
from skillyard.store.entries import SqlEntries
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import MemoryDatabase
from skillyard.testing.playing import play_to_end

if TYPE_CHECKING:
    import httpx

Value = TypeVar("Value")
Children: TypeAlias = Sequence[Skill] | Mapping[str, Callable[..., object] | Json]

DENY = object()
TESTER = Caller()
SCOPE_NAMES = {"conversation": "test", "actor": "test", "subject": "test"}
SCOPES: tuple[StateScope, ...] = ("task", "conversation", "actor", "subject", "skill")
UNDER_TEST = "under_test"
THREADS = 8


class Harness:
    """One task to try skills in. After each `run` or `context`, its attributes show what has happened so far.

    `skills` are the children on offer: skills, or names mapped to a function or a fixed result. `answers` go to the
    questions in order: True approves, `DENY` refuses, and any other value answers a choice or a form, or is
    posted to a callback. Sleeps and the pauses between tries take no time.
    """

    def __init__(
        self,
        skills: Children = (),
        *,
        model: Model | None = None,
        files: Mapping[str, str | bytes] | None = None,
        state: Mapping[StateScope, JsonObject] | None = None,
        answers: Sequence[Json] = (),
        credentials: Mapping[str, str] | None = None,
        prompt: str = "",
    ) -> None:
        self.events: list[Event[Json]] = []
        self.files: dict[str, bytes] = {}
        self.state: dict[StateScope, JsonObject] = {}
        self._given_files, self._given_state, self._prompt = files or {}, dict(state or {}), prompt
        self._answers = deque(answers)
        self._vault = _Vault(credentials or {})
        self._task: Task | None = None
        database = MemoryDatabase()
        self._services = Services(
            catalog=Catalog(),
            store=SqlStore(database),
            entries=SqlEntries(database),
            blobs=MemoryBlobs(),
            threads=Threads(THREADS),
            models={model.name: model} if model else {},
            vault=self._vault,
            limits=Limits(hold_seconds=0),
        )
        self._engine = Engine(self._services)
        self._publish(Rank.DIRECTORY, [_fake(*it) for it in skills.items()] if isinstance(skills, Mapping) else skills)

    @property
    def logs(self) -> list[str]:
        return [event.data["message"] for event in self.events if event.type == "log"]

    @property
    def replies(self) -> list[str]:
        """Each reply as it stands now."""
        texts: dict[str, str] = {}
        for delta in (event.data for event in self.events if event.type == "reply.delta"):
            texts[delta["reply_id"]] = ("" if delta["replace"] else texts.get(delta["reply_id"], "")) + delta["text"]
        return list(texts.values())

    @property
    def calls(self) -> list[tuple[str, JsonObject]]:
        """The name and arguments of each child call that began."""
        started = (event.data for event in self.events if event.type == "call.started")
        return [(call["name"], call["arguments"]) for call in started if call["parent_id"]]

    async def run(self, skill: Skill, arguments: JsonObject | None = None) -> Json:
        """Call the skill as the service would, entering it again after each answer. Raises its `SkillError`."""
        entry = await self._call(skill, arguments or {})
        if error := error_of(entry):
            raise error
        return entry.result

    @asynccontextmanager
    async def context(self) -> AsyncIterator[Context]:
        """A call that lasts for the block, to hand to async code. Its own questions are answered on the spot."""
        entered: asyncio.Future[Context] = asyncio.get_running_loop().create_future()
        left = asyncio.Event()

        async def host(_: JsonObject, ctx: Context) -> None:
            entered.set_result(Context(_OnTheSpot(port_of(ctx), self._answer_next_question, self._posted)))
            await left.wait()

        needs = [CredentialNeed(provider) for provider in self._vault.tokens]
        hosting = Skill(name=UNDER_TEST, description="", parameters={}, run=host, replayable=True, credentials=needs)
        call = asyncio.create_task(self._call(hosting, {}, may_resume=False))
        either: list[asyncio.Future[Any]] = [call, entered]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        try:
            if entered.done():
                yield entered.result()
        except Waiting:
            pass
        finally:
            left.set()
            entry = await call
        if entry.status == "waiting":
            raise AssertionError("A child call waits for a person, so its parent must be entered again: use run().")
        if error := error_of(entry):
            raise error

    async def _call(self, skill: Skill, arguments: JsonObject, may_resume: bool = True) -> CallResult:
        self._publish(Rank.PROGRAM, [replace(skill, internal=False) if skill.internal else skill])
        task = self._task = self._task or await self._new_task()
        await self._put_state(task, skill.name)
        calls = [{"name": skill.name, "arguments": {"$literal": normalise(arguments)}}]
        submission = self._engine.step(TESTER, task.task_id, Request(None, {"calls": calls}))
        try:
            if may_resume:
                step = await play_to_end(self._engine, TESTER, submission, self._answer, self._posted)
            else:
                step = decode_step(await submission.reply())
            return await whole_result(self._services, task.task_id, step.additional_output.results[0])
        finally:
            await self._services.limiter.flush()
            await self._look(task, skill.name)

    def _answer(self, asked: Interaction) -> Decision:
        answer = self._next_answer(f"{asked.name} asks {asked.title!r}")
        if answer is DENY or (asked.schema is None and answer is False):
            return Decision("deny")
        if asked.schema is None and answer is True:
            return Decision("approve")
        if asked.editable and isinstance(answer, dict):
            return Decision("approve", arguments=normalise(answer))
        return Decision("submit", normalise(answer))

    def _posted(self) -> Json:
        return normalise(self._next_answer("A call waits for its callback"))

    def _next_answer(self, wanted: str) -> Json:
        if not self._answers:
            raise AssertionError(f"{wanted}, and `answers` has none left.")
        return self._answers.popleft()

    async def _answer_next_question(self, task_id: str, call_id: str) -> None:
        with self._services.wakeups.watch(task_id) as wakeup:
            while True:
                for asked in (await self._engine.task(TESTER, task_id)).progress.interactions:
                    if asked.call_id == call_id:
                        await self._engine.answer_at_once(TESTER, task_id, asked.interaction_id, self._answer(asked))
                        return
                await wakeup.wait(1)

    def _publish(self, rank: Rank, skills: Sequence[Skill]) -> None:
        if refused := self._services.catalog.publish(Origin(rank, ""), Loaded(skills)):
            raise DefinitionError(refused[0].message)

    async def _new_task(self) -> Task:
        task = await self._engine.create_task(TESTER, Request(self._prompt, dict(SCOPE_NAMES)))
        for path, content in self._given_files.items():
            chunks = one_chunk(content.encode() if isinstance(content, str) else content)
            await self._engine.add_upload(TESTER, task.task_id, await self._engine.store_upload(task, chunks), path)
        return task

    async def _put_state(self, task: Task, skill_name: str) -> None:
        while self._given_state:
            scope, values = self._given_state.popitem()
            for key, value in values.items():
                place = task.tenant, space_name(task, skill_name, scope), STATE_PREFIX + key
                await self._services.entries.put(*place, msgspec.json.encode(normalise(value)))

    async def _look(self, task: Task, skill_name: str) -> None:
        services, task_id = self._services, task.task_id
        async for event in read_log(services.store, task_id, len(self.events)):
            self.events.append(msgspec.structs.replace(event, data=msgspec.json.decode(event.data)))
        for artifact in (await services.store.artifacts([task_id]))[task_id]:
            self.files[artifact.path] = await read_bytes(services, task_id, artifact.artifact_id)
        for scope in SCOPES:
            stored = await services.entries.list(task.tenant, space_name(task, skill_name, scope), STATE_PREFIX)
            self.state[scope] = {it.key.removeprefix(STATE_PREFIX): msgspec.json.decode(it.value) for it in stored}


class _OnTheSpot:
    """A port for code that cannot be entered again, such as a test's own block. Its waits end where they are."""

    def __init__(self, port: Port, answer: Callable[[str, str], Awaitable[None]], posted: Callable[[], Json]) -> None:
        self._port = port
        self._answer = answer
        self._posted = posted
        self._asking = asyncio.Lock()
        self.call_id, self.task_id, self.loop = port.call_id, port.task_id, port.loop

    def tell(self, notice: Notice) -> None:
        self._port.tell(notice)

    def query(self, query: Query[Value]) -> Value:
        return self._port.query(query)

    async def request(self, request: PortRequest[Any], callback: Callable[..., Any] | None = None) -> Any:
        match request:
            case Sleep():
                return None
            case AwaitCallback():
                return self._posted()
            case Ask():
                async with self._asking:
                    return await self._ask(msgspec.structs.replace(request, in_place=True))
        return await self._port.request(request, callback)

    def http_client(self) -> "httpx.AsyncClient":
        return self._port.http_client()

    async def in_thread(self, function: Callable[[], Value]) -> Value:
        return await self._port.in_thread(function)

    async def _ask(self, request: Ask) -> Json:
        asking = asyncio.ensure_future(self._port.request(request))
        answering = asyncio.ensure_future(self._answer(self.task_id, self.call_id))
        try:
            await asyncio.wait([asking, answering], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                answering.result()
            return await asking
        finally:
            asking.cancel()
            answering.cancel()


class _Vault:
    def __init__(self, tokens: Mapping[str, str]) -> None:
        self.tokens = tokens

    async def resolve(self, tenant: str, need: CredentialNeed) -> Credential:
        if need.provider not in self.tokens:
            raise SkillError(f"Give the harness credentials={{{need.provider!r}: ...}}.", "missing_credential")
        return Credential(need.provider, "oauth2" if need.kind == "oauth2" else "api_key", self.tokens[need.provider])


def _fake(name: str, behaviour: Json) -> Skill:
    function = behaviour if callable(behaviour) else lambda **_: behaviour
    return make_skill(function, name=name, parameters={"type": "object"})
