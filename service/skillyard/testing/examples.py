"""Runs a skill's examples down the one call path, each on a store of its own that is then thrown away."""

import dataclasses
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import msgspec
from msgspec import UNSET, Struct

from skillyard.catalog.snapshot import Registered, Snapshot
from skillyard.core.calls import CallResult
from skillyard.core.errors import SkillError, SkillyardError
from skillyard.core.interactions import Interaction
from skillyard.core.permissions import Caller
from skillyard.core.skills import Problem, Skill
from skillyard.core.values import Json, encode, new_id, shorten
from skillyard.egress import Egress
from skillyard.engine import Decision, Engine, Request, one_chunk, whole_result
from skillyard.runtime import Runtime
from skillyard.schema import Validator
from skillyard.settings import Settings
from skillyard.testing.differences import changes
from skillyard.testing.example_format import Example, label, listed_examples, mocked_outcome, read_example
from skillyard.testing.offline import MockNetwork
from skillyard.testing.playing import play_to_end
from skillyard.testing.scratch import FixedCatalog, scratch_engine, within_reach
from skillyard.testing.scripted import ScriptedModel
from skillyard.vault.static import StaticVault

SHOWN_CHARACTERS = 2000


class Case(NamedTuple):
    skill: Skill
    name: str
    given: object


class Verdict(Struct):
    skill: str
    example: str
    passed: bool
    faults: list[str]
    duration_ms: float


def example_runtime(settings: Settings) -> Runtime:
    """It has the skills that `settings` give, but loads no model and writes no file."""
    policy = {glob: msgspec.structs.replace(table, approval=None) for glob, table in settings.policy.items()}
    chosen = msgspec.structs.replace(settings, model="none", embeddings=None, reload=False, policy=policy)
    return Runtime(chosen, "inspect")


def cases_of(skill: Skill) -> list[Case]:
    return [Case(skill, label(given, number), given) for number, given in enumerate(listed_examples(skill), 1)]


def broken_files(snapshot: Snapshot) -> list[Problem]:
    """Their examples are missing, which must not pass for success."""
    return [fault for fault in snapshot.problems if fault.severity == "error" and Path(fault.source).is_absolute()]


async def run_example(runtime: Runtime, case: Case) -> Verdict:
    began = time.monotonic()
    try:
        faults = await _Trial(runtime, case.skill, read_example(case.given)).faults()
    except SkillyardError as error:
        faults = [error.message]
    return Verdict(case.skill.name, case.name, not faults, faults, round((time.monotonic() - began) * 1000, 1))


class _Trial:
    def __init__(self, runtime: Runtime, skill: Skill, example: Example) -> None:
        self._runtime, self._skill, self._example = runtime, skill, example
        self._network = MockNetwork(example.mocks.http)
        self._model = ScriptedModel(*example.mocks.model)
        self._answers = list(example.mocks.answers)
        self._called: set[str] = set()

    async def faults(self) -> list[str]:
        runtime, settings = self._runtime, self._runtime.settings
        async with scratch_engine(
            runtime,
            FixedCatalog(self._mocked(runtime.catalog.snapshot)),
            models=dict.fromkeys([self._model.name, *settings.models], self._model),
            vault=StaticVault(self._example.credentials),
            egress=Egress(settings.egress, httpx.MockTransport(self._network.answer)),
        ) as engine:
            with self._network.installed():
                entry = await self._call(engine)
        unmocked = [f"No mock answers {request}." for request in dict.fromkeys(self._network.refused)]
        return [*unmocked, *self._mismatch(entry)] or [f"This mock was never used: {mock}." for mock in self._unused()]

    def _mocked(self, snapshot: Snapshot) -> Snapshot:
        mocks = self._example.mocks.calls
        if self._skill.name in mocks:
            raise SkillError(f"{self._skill.name} is the skill under test, so it cannot be mocked.")
        # A tool's effects happen in another process, where nothing could hold them back.
        remote = [name for name, skill in snapshot.all_skills.items() if skill.source.startswith("mcp.")]
        registered, internal = dict(snapshot.registered), dict(snapshot.internal)
        for name in {*mocks, *remote}:
            run = partial(self._stand_in, name)
            known = snapshot.all_skills.get(name) or Skill(name=name, description="", parameters={}, run=run)
            mocked = Registered(dataclasses.replace(known, run=run, credentials=()))
            (internal if known.internal else registered)[name] = mocked
        return within_reach(dataclasses.replace(snapshot, registered=registered, internal=internal), self._skill.name)

    async def _stand_in(self, name: str, *_: object) -> Json:
        self._called.add(name)
        if name not in self._example.mocks.calls:
            self._network.refused.append(f"the call to the MCP tool {name}")
            raise SkillError(f"The example has no mock for {name}.", "unavailable")
        result, error = mocked_outcome(self._example.mocks.calls[name])
        if error:
            raise SkillError(error.message, error.code, error.retryable, error.details)
        return result

    async def _call(self, engine: Engine) -> CallResult:
        # A tenant of its own, or its made-up secrets would be blanked out of every later example's result.
        caller, call = Caller(new_id()), {"name": self._skill.name, "arguments": {"$literal": self._example.arguments}}
        task = await engine.create_task(caller, Request("", {"calls": [call]}))
        for path, content in self._example.files.items():
            stored = await engine.store_upload(
                task, one_chunk(content.encode() if isinstance(content, str) else content)
            )
            await engine.add_upload(caller, task.task_id, stored, path)
        submission = engine.step(caller, task.task_id, Request())
        step = await play_to_end(engine, caller, submission, lambda asked: Decision(*self._answer(asked)), self._posted)
        return await whole_result(engine.services, task.task_id, step.additional_output.results[0])

    def _answer(self, asked: Interaction) -> tuple[str, Json]:
        if not self._answers:
            such_as = ', such as ["approve"]' if asked.schema is None else ""
            raise SkillError(f"{asked.name} asks {asked.title!r}. Give an answer in `mocks.answers`{such_as}.")
        answer = self._answers.pop(0)
        if asked.schema is None:
            return "approve" if answer is True else "deny" if answer is False else str(answer), None
        return ("deny", None) if answer == "deny" and answer not in asked.schema.get("enum", ()) else ("submit", answer)

    def _posted(self) -> Json:
        if not self._answers:
            raise SkillError("A call waits for its callback. Give the body to post in `mocks.answers`.")
        return self._answers.pop(0)

    def _mismatch(self, entry: CallResult) -> Iterator[str]:
        example, error = self._example, entry.error
        got = f"it failed with {error.code}: {error.message}" if error else f"got {_shown(entry.result)}."
        if example.error is not UNSET:
            if error is None or error.code != example.error:
                yield f"Expected the error {example.error}, but {got}"
        elif example.type is not UNSET:
            schema = {"type": example.type} if isinstance(example.type, str) else example.type
            if error or Validator(schema).explain(entry.result):
                yield f"Expected the type {_shown(example.type)}, but {got}"
        elif error or any(changes(example.result, entry.result)):
            yield f"Expected {_shown(example.result)}, but {got}"

    def _unused(self) -> Iterator[str]:
        mocks = self._example.mocks
        yield from (f"the call to {name}" for name in mocks.calls if name not in self._called)
        yield from self._network.unused
        yield from (f"the model's turn {_shown(turn)}" for turn in mocks.model[len(self._model.prompts) :])
        yield from (f"the answer {_shown(answer)}" for answer in self._answers)


def _shown(value: Json) -> str:
    return shorten(encode(value).decode(), SHOWN_CHARACTERS)
