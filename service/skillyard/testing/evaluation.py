"""Scores the service's model on a file of tasks.

Each attempt is an ordinary task, made under a key that names the run, the line and the attempt. So a run that was
stopped is carried on by asking for the same tasks again, and a score is only ever read from a task's record.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec import Struct

from skillyard.core.errors import InvalidRequest, SkillyardError
from skillyard.core.interactions import Interaction
from skillyard.core.models import Usage
from skillyard.core.paths import clean_path
from skillyard.core.permissions import Caller
from skillyard.core.store import SERVICE_TENANT, RequestKey
from skillyard.core.tasks import FINISHED, Task
from skillyard.core.values import JsonObject, digest, new_id
from skillyard.engine import (
    Decision,
    Engine,
    Input,
    Request,
    decode_step,
    has_batch,
    one_chunk,
    read_answer,
    read_bytes,
    read_log,
    rejoin,
    submit,
)
from skillyard.testing.expectations import Ending, EvalTask
from skillyard.testing.lines import bad_line, read_lines
from skillyard.trajectories.calls import recorded_calls
from skillyard.trajectories.export import read_state

RUNS = "evaluations"
CALLER = Caller(name="eval")


class Attempt(Struct):
    id: str
    attempt: int
    task_id: str
    passed: bool
    faults: list[str]
    turns: int
    usage: Usage
    repairs: int
    refused_calls: int


class Score(Struct):
    """`pass_k` has, for each k, the chance that k attempts at one task all pass. Counts are over all attempts."""

    tasks: int
    k: int
    passed: int
    pass_rate: float
    pass_k: dict[int, float]
    turns: int
    usage: Usage
    repairs: int
    refused_calls: int
    failed: list[str]
    attempts: list[Attempt]


def read_tasks(path: Path, engine: Engine) -> dict[str, EvalTask]:
    """By id. A task with none goes by its line."""
    tasks: dict[str, EvalTask] = {}
    for number, task in read_lines(path, EvalTask, "a task"):
        name = f"line {number}" if task.id is None else str(task.id)
        try:
            if name in tasks:
                raise InvalidRequest(f"An earlier task has the id {name!r}.")
            _check(task, engine)
        except SkillyardError as error:
            raise bad_line(path, number, error.message) from None
        tasks[name] = task
    if not tasks:
        raise InvalidRequest(f"{path} holds no task.")
    return tasks


def _check(task: EvalTask, engine: Engine) -> None:
    if has_batch(task.additional_input):
        raise InvalidRequest("The model chooses the calls, so `additional_input` cannot have any.")
    engine.check_task(CALLER, Request(task.input, _additional_input(task)))
    task.files = {clean_path(path): text for path, text in task.files.items()}
    if clash := next((path for path in task.files for inner in task.files if inner.startswith(f"{path}/")), None):
        raise InvalidRequest(f"{clash!r} cannot be both a file and a folder.")
    if task.expect.files:
        task.expect.files = {clean_path(path): wanted for path, wanted in task.expect.files.items()}
    catalog = engine.services.catalog.snapshot
    for name in (call if isinstance(call, str) else call.name for call in task.expect.calls or ()):
        if name not in catalog.all_skills:
            raise catalog.unknown_to_author(name)


def _additional_input(task: EvalTask) -> JsonObject:
    return task.additional_input if task.seed is None else task.additional_input | {"state": task.seed}


class Evaluation:
    def __init__(self, engine: Engine, path: Path, k: int, at_once: int, seconds: float) -> None:
        self.tasks = read_tasks(path, engine)
        self._engine, self._k, self._seconds = engine, k, seconds
        self._slots = asyncio.Semaphore(min(at_once, engine.services.limits.steps_in_flight))
        # Another model's run of the same file is another run.
        self._place = SERVICE_TENANT, RUNS, digest([str(path.resolve()), list(engine.services.models)])
        self._run_id = new_id()

    async def begin(self, afresh: bool) -> bool:
        """Returns whether it carries on a run that was stopped."""
        entries = self._engine.services.entries
        if earlier := None if afresh else await entries.get(*self._place):
            self._run_id = earlier.value.decode()
        await entries.put(*self._place, self._run_id.encode())
        return earlier is not None

    async def run(self, on_attempt: Callable[[Attempt], None]) -> Score:
        async def one(name: str, number: int) -> Attempt:
            async with self._slots:
                attempt = await self._attempt(name, number)
            on_attempt(attempt)
            return attempt

        running = [asyncio.create_task(one(name, number + 1)) for number in range(self._k) for name in self.tasks]
        try:
            attempts = await asyncio.gather(*running)
        finally:
            for attempt in running:
                attempt.cancel()
        await self._engine.services.entries.delete(*self._place)
        return _score(attempts, self._k)

    async def _attempt(self, name: str, number: int) -> Attempt:
        engine, task = self._engine, self.tasks[name]
        files = [(path, one_chunk(text.encode())) for path, text in task.files.items()]
        given = digest([task.id or name, task.input, _additional_input(task), task.files, task.answers])
        key = RequestKey(RUNS, f"{self._run_id}/{given}/{number}", "")
        task_id = (await submit(engine, CALLER, Input(task.input, _additional_input(task), files), key=key)).task_id
        try:
            async with asyncio.timeout(self._seconds):
                await self._finish(task_id, task.answers)
        except TimeoutError:
            await engine.cancel(CALLER, task_id)
        return await self._judged(name, number, await engine.task(CALLER, task_id))

    async def _finish(self, task_id: str, answers: Sequence[str]) -> None:
        engine = self._engine
        while (task := await engine.task(CALLER, task_id)).status not in FINISHED:
            if task.status == "waiting" and task.progress.interactions:
                # Counted from the log, so that a run that is carried on gives no answer twice.
                log = read_log(engine.services.store, task_id, 0)
                given = sum([event.type == "interaction.submitted" async for event in log])
                await self._answer(task_id, task.progress.interactions[0], [*answers[given:], "deny"][0])
            await engine.carry_on(task.tenant, task_id)
            async for _ in await rejoin(engine, CALLER, task_id, task.last_event):
                pass

    async def _answer(self, task_id: str, asked: Interaction, text: str) -> None:
        answer = self._engine.answer_at_once
        try:
            await answer(CALLER, task_id, asked.interaction_id, Decision(*read_answer(asked, text)))
        except InvalidRequest:
            await answer(CALLER, task_id, asked.interaction_id, Decision("deny"))

    async def _judged(self, name: str, number: int, task: Task) -> Attempt:
        services, expected = self._engine.services, self.tasks[name].expect
        events = [event async for event in read_log(services.store, task.task_id, 0)]
        steps = [decode_step(event.data) for event in events if event.type == "step.finished"]
        calls = recorded_calls(events)
        artifacts = (await services.store.artifacts([task.task_id])).get(task.task_id, [])
        files = {
            path: (await read_bytes(services, task.task_id, artifact.artifact_id)).decode(errors="replace")
            for path, artifact in {artifact.path: artifact for artifact in artifacts}.items()
            if path in (expected.files or ())
        }
        ending = Ending(
            steps[-1].output or "",
            [call for call in calls if call.entry and call.entry.status == "succeeded"],
            files,
            sorted({artifact.path for artifact in artifacts if artifact.agent_created}),
            {key: msgspec.json.decode(value) for key, value in (await read_state(services, task)).items()},
        )
        if task.status == "completed":
            faults = list(expected.faults(ending))
        elif (error := steps[-1].additional_output.error) and task.status == "failed":
            faults = [f"The task failed with {error.code}: {error.message}"]
        else:
            faults = [f"The task was cancelled. An attempt may take {self._seconds:g} s."]
        return Attempt(
            *(name, number, task.task_id, not faults, faults),
            turns=sum(step.name == "model" for step in steps),
            usage=task.progress.usage,
            repairs=sum(len(call.entry.repairs) for call in calls if call.entry),
            refused_calls=sum(call.was_refused for call in calls),
        )


def _score(attempts: list[Attempt], k: int) -> Score:
    passes = dict.fromkeys((attempt.id for attempt in attempts), 0)
    for attempt in attempts:
        passes[attempt.id] += attempt.passed
    return Score(
        tasks=len(passes),
        k=k,
        passed=sum(passes.values()),
        pass_rate=sum(passes.values()) / len(attempts),
        pass_k={n: fmean(math.comb(count, n) / math.comb(k, n) for count in passes.values()) for n in range(1, k + 1)},
        turns=sum(attempt.turns for attempt in attempts),
        usage=sum((attempt.usage for attempt in attempts), Usage()),
        repairs=sum(attempt.repairs for attempt in attempts),
        refused_calls=sum(attempt.refused_calls for attempt in attempts),
        failed=[name for name, count in passes.items() if count < k],
        attempts=attempts,
    )
