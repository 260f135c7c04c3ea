"""Giving a task input, and following it until it is at rest: finished, or waiting for its caller.

A sleep, a retry, a limit or a callback is not rest, since the task goes on from those without its caller.
"""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from skillyard.core.errors import Conflict, InvalidRequest
from skillyard.core.events import Event
from skillyard.core.permissions import Caller
from skillyard.core.store import RequestKey, task_space
from skillyard.core.tasks import Artifact, Step, Task
from skillyard.core.values import JsonObject, digest, encode, new_id, now
from skillyard.engine.engine import Engine
from skillyard.engine.log.history import decode_step
from skillyard.engine.log.reading import PAGE_EVENTS, POLL_SECONDS, decode_event, read_log
from skillyard.engine.step.plan import Request, decode_plan, has_batch
from skillyard.engine.task.client_skills import declared_skills
from skillyard.engine.wait.questions import Decision
from skillyard.engine.wait.text import read_answer

RECEIPT_KEY = "receipt/"
REUSED = "idempotency_key_reused"
LEAST_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class Input:
    """`additional_input` is a new task's. A task that exists takes only its batch and its `client_skills`.

    Text alone is read as the answer to an open question, unless `otherwise` answers each that `answers` leaves out.
    """

    text: str = ""
    additional_input: JsonObject = field(default_factory=dict)
    files: Sequence[tuple[str, AsyncIterable[bytes]]] = ()
    answers: Mapping[str, Decision] = field(default_factory=dict)
    otherwise: Decision | None = None
    # Whether text opens the task again even after a cancel, as in a chat, where that only stops one reply.
    revives: bool = False


class Following:
    """A task's events after the one numbered `after`, up to its first rest at or after the one numbered `taken`."""

    def __init__(self, engine: Engine, caller: Caller, task_id: str, after: int, taken: int) -> None:
        self.task_id = task_id
        self.after = after
        self.taken = taken
        # The latest finished step. At rest, its `interactions` are what the task waits for.
        self.step: Step | None = None
        self._engine = engine
        self._caller = caller
        self._driving: asyncio.Task[None] | None = None

    async def __aiter__(self) -> AsyncIterator[Event[msgspec.Raw]]:
        services, after = self._engine.services, self.after
        with services.wakeups.watch(self.task_id) as wakeup:
            while True:
                for line in await services.store.events(self.task_id, after, PAGE_EVENTS):
                    event = decode_event(line)
                    after, is_rest = event.id, await self._is_rest(event)
                    yield event
                    if is_rest and after >= self.taken:
                        return
                task = await self._engine.task(self._caller, self.task_id)
                if task.last_event <= after:
                    if is_at_rest(task):
                        if self.step is None and (steps := task.progress.steps):
                            self.step = decode_step((await services.store.steps(self.task_id, steps - 1, 1))[0].body)
                        return
                    await wakeup.wait(POLL_SECONDS if self._engine.has_sweep else self._keep_going(task))

    async def _is_rest(self, event: Event[msgspec.Raw]) -> bool:
        """It is read from the log, so that a repeat stops where the first request did."""
        if event.type != "step.finished":
            return event.type == "task.finished"
        step = self.step = decode_step(event.data)
        if step.additional_output.interactions:
            return True
        if step.is_last or step.name == "model":
            return False
        stored = await self._engine.services.store.step(self.task_id, step.step_id)
        plan = decode_plan(stored.row.plan) if stored else None
        # After a batch that the caller chose, the next move is the caller's too.
        return plan is not None and not plan.paused and plan.message is None

    def _keep_going(self, task: Task) -> float:
        """Does what a sweep would: ends due waits, and takes over from a dead process. Returns when to look again."""
        is_elsewhere = task.owner not in {None, self._engine.services.store.process_id}
        due = task.due(time.time()) if task.status == "waiting" else None
        is_due = due is not None and due <= time.time()
        if (is_due or is_elsewhere) and (self._driving is None or self._driving.done()):
            self._driving = asyncio.create_task(self._engine.carry_on(task.tenant, task.task_id))
        return POLL_SECONDS if due is None else min(max(due - time.time(), LEAST_PAUSE_SECONDS), POLL_SECONDS)


def is_at_rest(task: Task) -> bool:
    if task.status == "waiting":
        return any(asked.expires_at > now() for asked in task.progress.interactions)
    return task.status != "running"


def task_name(door: str, outside_id: str) -> RequestKey:
    """Names the one task of a chat, a thread or the like."""
    return RequestKey(f"{door}#task", digest(outside_id), "")


async def named_task(engine: Engine, caller: Caller, name: RequestKey) -> Task | None:
    use = await engine.services.store.key_use(caller.account, name)
    return await engine.task(caller, use.task_id) if use else None


async def rejoin(engine: Engine, caller: Caller, task_id: str, after: int = 0) -> Following:
    """Follow a task with no new input. Rests that it has since gone on from are passed."""
    return Following(engine, caller, task_id, after, (await engine.task(caller, task_id)).last_event)


async def submit(
    engine: Engine, caller: Caller, given: Input, to: str | RequestKey | None = None, key: RequestKey | None = None
) -> Following:
    """Give input to a new task, to the one with the id `to`, or to the one that `to` names, made if need be.

    A refusal is raised here, before any event. A repeat with the same `key` runs nothing, and has the same events.
    """
    if isinstance(to, str):
        return await _add(engine, caller, to, given, key)
    # A name is stored with the mark of the request that made its task, by which a repeat of that one is known.
    mark = digest(key) if key else new_id()
    use = to and await engine.services.store.key_use(caller.account, to)
    if use and use.key.digest != mark:
        return await _add(engine, caller, use.task_id, given, key)
    if given.answers and not use:
        raise InvalidRequest("There is no task yet, so there is no question to answer.")
    try:
        return await _begin(engine, caller, given, msgspec.structs.replace(to, digest=mark) if to else key)
    except InvalidRequest as error:
        if to is None or error.code != REUSED:
            raise
        return await submit(engine, caller, given, to, key)


async def _begin(engine: Engine, caller: Caller, given: Input, key: RequestKey | None) -> Following:
    task = await engine.create_task(caller, Request(given.text, given.additional_input), key, run=not given.files)
    if task.status == "idle" and not task.progress.steps:
        await _upload(engine, caller, task, given, 0)
        await engine.run(caller, task.task_id)
    return Following(engine, caller, task.task_id, 0, 0)


class _Receipt(Struct):
    """Where an input lies in its task's log. `taken` is set once all of it is in."""

    digest: str
    after: int
    taken: int | None = None


# Inputs to one task are taken one at a time, so that a repeat finds the first one's receipt complete.
_taking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def _add(engine: Engine, caller: Caller, task_id: str, given: Input, key: RequestKey | None) -> Following:
    async with _taking.setdefault(task_id, asyncio.Lock()):
        return await _add_once(engine, caller, await engine.task(caller, task_id), given, key)


async def _add_once(engine: Engine, caller: Caller, task: Task, given: Input, key: RequestKey | None) -> Following:
    entries, receipt = engine.services.entries, _Receipt(key.digest if key else "", task.last_event)
    place = key and (task.tenant, task_space(task.task_id), RECEIPT_KEY + digest([caller.user, key.path, key.key]))
    if key and place and not await entries.swap(*place, encode(receipt), None):
        first = await entries.get(*place)
        receipt = msgspec.json.decode(first.value, type=_Receipt) if first else receipt
        if receipt.digest != key.digest:
            raise InvalidRequest(f"The id {key.key!r} was already used for other input. Nothing ran.", REUSED)
    if receipt.taken is None:
        if (skills := given.additional_input.get("client_skills")) not in (None, declared_skills(task) or []):
            await engine.declare(caller, task.task_id, skills)
        await _upload(engine, caller, task, given, receipt.after)
        receipt.taken = await _give(engine, caller, task, given, key)
        if place:
            await entries.put(*place, encode(receipt))
    return Following(engine, caller, task.task_id, receipt.after, receipt.taken)


async def _upload(engine: Engine, caller: Caller, task: Task, given: Input, after: int) -> None:
    """Files that an earlier try of the same request added are not added again."""
    added: set[str] = set()
    if given.files:
        async for event in read_log(engine.services.store, task.task_id, after):
            if event.type == "artifact.created" and event.step_id is None:
                added.add(msgspec.json.decode(event.data, type=Artifact).path)
    for path, chunks in given.files:
        if path not in added:
            await engine.add_upload(caller, task.task_id, await engine.store_upload(task, chunks), path)


async def _give(engine: Engine, caller: Caller, task: Task, given: Input, key: RequestKey | None) -> int:
    """Returns the event by which all was taken. Each part has a key, so a repeat completes what a crash broke off."""

    def key_of(part: str) -> RequestKey | None:
        return key and RequestKey(f"{key.path}#{task.task_id}#{part}", key.key, key.digest)

    task_id, text, answers, taken = task.task_id, given.text, given.answers, task.last_event
    if has_batch(given.additional_input):
        step = engine.step(caller, task_id, Request(text, given.additional_input), key_of("batch"))
        return (await step.stored_place()).first_event
    if given.otherwise:
        answers = {asked.interaction_id: given.otherwise for asked in task.progress.interactions} | dict(answers)
    if text and not answers and task.progress.interactions:
        asked, *others = task.progress.interactions
        if others or asked.kind == "client":
            raise Conflict("The task waits for answers that text cannot give. Answer each interaction by its id.")
        decision = Decision(*read_answer(asked, text))
        return (await engine.answer_at_once(caller, task_id, asked.interaction_id, decision, key_of("text"))).last_event
    if text:
        # Before the answers, so that the turn which they release hears it.
        taken = (await engine.tell(caller, task_id, text, given.revives, key_of("text"))).last_event
    for asked_id, decision in answers.items():
        taken = (await engine.answer_at_once(caller, task_id, asked_id, decision, key_of(digest(asked_id)))).last_event
    return taken
