"""A real `Context` for unit tests, on a store in memory."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import msgspec

from skillyard.catalog.registry import Catalog, Origin, Rank
from skillyard.core.calls import CallResult
from skillyard.core.credentials import Credential, CredentialNeed
from skillyard.core.errors import DefinitionError, SkillError
from skillyard.core.events import Event
from skillyard.core.interactions import Interaction
from skillyard.core.models import Model
from skillyard.core.permissions import Caller
from skillyard.core.skills import Loaded, Skill
from skillyard.core.tasks import Step, Task
from skillyard.core.values import Json, JsonObject
from skillyard.engine.call.active import Waiting
from skillyard.engine.call.children import error_of
from skillyard.engine.call.outcome import whole_result
from skillyard.engine.call.threads import Threads
from skillyard.engine.context import Context, active_call
from skillyard.engine.context.state import KEY_PREFIX, StateScope, state_space
from skillyard.engine.engine import Engine
from skillyard.engine.log.reading import read_log
from skillyard.engine.log.replay import Question
from skillyard.engine.services import Services
from skillyard.engine.step.plan import Request
from skillyard.engine.task.files import one_chunk, read_bytes
from skillyard.engine.wait.interactions import ask, checked_answer, close_question
from skillyard.schema import normalise
from skillyard.sources.functions import skill as make_skill
from skillyard.store.blobs import MemoryBlobs
from skillyard.store.entries import SqlEntries
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import MemoryDatabase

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
    questions in order: True approves, `DENY` refuses, and any other value answers a choice or a form.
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
            self._answer_at_once(ctx)
            entered.set_result(ctx)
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
        self._publish(Rank.PROGRAM, [skill])
        task = self._task = self._task or await self._new_task()
        await self._put_state(task, skill.name)
        calls = [{"name": skill.name, "arguments": {"$literal": normalise(arguments)}}]
        ticket = self._engine.step(TESTER, task.task_id, Request(None, {"calls": calls}))
        try:
            while True:
                output = msgspec.json.decode(await ticket.reply(), type=Step).additional_output
                if not (output.interactions and may_resume):
                    return await whole_result(self._services, task.task_id, output.results[0])
                asked = output.interactions[0]
                ticket = await self._engine.answer(TESTER, task.task_id, asked.interaction_id, *self._answer(asked))
        finally:
            await self._look(task, skill.name)

    def _answer(self, asked: Interaction) -> tuple[str, Json]:
        if not self._answers:
            raise AssertionError(f"{asked.name} asks {asked.title!r}, and `answers` has none left.")
        answer = self._answers.popleft()
        if answer is DENY or (asked.schema is None and answer is False):
            return "deny", None
        return ("approve", None) if asked.schema is None and answer is True else ("submit", normalise(answer))

    def _answer_at_once(self, ctx: Context) -> None:
        call, real_ask = active_call(ctx), ctx.ask

        async def answered(title: str, **options: Any) -> Json:
            try:
                return await real_ask(title, **options)
            except Waiting:
                call.is_waiting, asked = False, call.step.task.progress.interactions[-1]
            answer = checked_answer(asked, TESTER, *self._answer(asked))
            close_question(call.step.writer, answer)
            call.step.replay.questions[asked.call_id, asked.number] = Question(asked, answer)
            return ask(call, asked.number, asked.kind, asked.title, asked.schema)

        vars(ctx)["ask"] = answered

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
                place = task.tenant, state_space(task, skill_name, scope), KEY_PREFIX + key
                await self._services.entries.put(*place, msgspec.json.encode(normalise(value)))

    async def _look(self, task: Task, skill_name: str) -> None:
        services, task_id = self._services, task.task_id
        async for event in read_log(services.store, task_id, len(self.events)):
            self.events.append(msgspec.structs.replace(event, data=msgspec.json.decode(event.data)))
        for artifact in (await services.store.artifacts([task_id]))[task_id]:
            self.files[artifact.path] = await read_bytes(services, task_id, artifact.artifact_id)
        for scope in SCOPES:
            stored = await services.entries.list(task.tenant, state_space(task, skill_name, scope), KEY_PREFIX)
            self.state[scope] = {it.key.removeprefix(KEY_PREFIX): msgspec.json.decode(it.value) for it in stored}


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
