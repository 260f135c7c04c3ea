"""Everything that changes a task. Each door of the service comes here."""

import asyncio
import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import nullcontext
from typing import TypeVar

import msgspec

from skillyard.core.errors import Forbidden, InvalidRequest, NotFound, SkillError, Unavailable
from skillyard.core.events import Event
from skillyard.core.permissions import Caller
from skillyard.core.store import SERVICE_TENANT, KeyUse, LeaseLost, RequestKey
from skillyard.core.tasks import FORMAT, Artifact, Progress, Task
from skillyard.core.values import Json, JsonObject, is_id, new_id, now
from skillyard.engine.call.values import check_seed, seed_entries
from skillyard.engine.log.reading import follow
from skillyard.engine.services import Services
from skillyard.engine.step.plan import BatchInput, Plan, Request, TaskInput, read_as, read_plan
from skillyard.engine.step.run import Agent
from skillyard.engine.step.start import catch_up
from skillyard.engine.task import recovery
from skillyard.engine.task.client_skills import ClientSkill, check_client_skills, client_skills
from skillyard.engine.task.commands import (
    AddFile,
    Cancel,
    Command,
    Decide,
    Declare,
    Post,
    Resolve,
    SkipPauses,
    StartRun,
    Steer,
    Tell,
)
from skillyard.engine.task.files import new_artifact, store_bytes
from skillyard.engine.task.forking import fork_of
from skillyard.engine.task.jobs import Jobs, Submission
from skillyard.engine.task.mailbox import Letter, Mailbox
from skillyard.engine.task.recovery import Recovery
from skillyard.engine.task.resolving import Resolution, find_unknown
from skillyard.engine.task.submissions import Submissions
from skillyard.engine.task.writer import HeldElsewhere, TaskWriter, Writers, find_task
from skillyard.engine.wait.questions import Decision

Value = TypeVar("Value")


class Engine:
    def __init__(self, services: Services, agent: Agent | None = None) -> None:
        self.services = services
        self.agent = agent
        self._writers = Writers(services, lambda tenant, task_id: self._recovery.poke(tenant, task_id))
        self._jobs = Jobs(services)
        self._mailbox = Mailbox(services)
        self._recovery: Recovery = Recovery(services, self._writers, self._jobs, agent)
        self._submissions = Submissions(services, self._writers, self._jobs, self._recovery, agent)

    def start(self, recover: bool, skills_loaded: Awaitable[None] | None = None) -> None:
        """Begin to hear other processes. With `recover`, also finish what stopped ones left, and end due waits."""

        async def sweep() -> None:
            if skills_loaded:
                await skills_loaded
            await self._recovery.sweep()

        self.services.loops.start("Taking changes from other processes", lambda: self._mailbox.collect(self._command))
        self._recovery.has_sweep = recover
        if recover:
            self.services.loops.start("Looking for unfinished tasks", sweep, recovery.SWEEP_SECONDS)

    async def aclose(self) -> None:
        """Let running steps end, for a bounded time. The rest are left for the next process to finish."""
        self._jobs.closed = True
        for writer in self._writers.all_open():
            writer.is_closing = True
            if writer.step:
                writer.step.end_hold()
        if jobs := self._jobs.jobs:
            await asyncio.wait(jobs, timeout=self.services.limits.drain_seconds)
        self.services.loops.stop()
        self._mailbox.close()
        for writer in self._writers.all_open():
            writer.fail(Unavailable("The service shut down."))
        if jobs:
            await asyncio.wait(jobs, timeout=1)
        await self.services.limiter.aclose()

    @property
    def has_sweep(self) -> bool:
        return self._recovery.has_sweep

    @property
    def steps_in_flight(self) -> int:
        return len(self._jobs.jobs)

    async def check_ready(self) -> None:
        if self._jobs.closed:
            raise Unavailable("The service is shutting down.", retryable=True)
        self.services.loops.check()
        await self.services.entries.put(SERVICE_TENANT, "health", "probe", b"{}")

    async def task(self, caller: Caller, task_id: str) -> Task:
        """A key finds all of its tenant's tasks, and a user only their own."""
        return await find_task(self.services.store, caller.tenant, task_id, caller.user)

    def follow(self, task_id: str, after: int, step_id: str | None = None) -> AsyncIterator[list[Event[msgspec.Raw]]]:
        """Pages of events, until the step finishes or, with no step, until the task has."""
        return follow(self.services.store, self.services.wakeups, task_id, after, step_id)

    async def create_task(
        self, caller: Caller, request: Request, key: RequestKey | None = None, run: bool = False
    ) -> Task:
        """With `run`, the commit that stores the task also starts its run."""

        async def create() -> Task:
            if use := await self._jobs.earlier_use(caller.account, key):
                return await self.task(caller, use.task_id)
            task, _ = await self._new_task(caller, request)
            async with self._writers.open(caller.tenant, task.task_id, task) as writer:
                writer.change.entries |= seed_entries(task)
                writer.change.keys += [KeyUse(caller.account, key, task.task_id, None)] if key else []
                if run:
                    await StartRun().apply(writer, caller)
                await writer.commit()
            await self._recovery.hand_over(task)
            return task

        return await _retried(create)

    async def fork(
        self, caller: Caller, task_id: str, step_id: str | None = None, key: RequestKey | None = None
    ) -> Task:
        """A new task that stands where this one stood at the end of that step, or else of its latest."""

        async def fork() -> Task:
            if use := await self._jobs.earlier_use(caller.account, key):
                return await self.task(caller, use.task_id)
            task, change = await fork_of(self.services, await self.task(caller, task_id), step_id, caller)
            change.keys += [KeyUse(caller.account, key, task.task_id, None)] if key else []
            async with self._writers.open(caller.tenant, task.task_id, task) as writer:
                writer.change = change
                await writer.commit()
            return task

        return await _retried(fork)

    def call(self, caller: Caller, additional_input: JsonObject, key: RequestKey | None = None) -> Submission:
        """Make a task of one batch, and run it."""

        async def attempt(submission: Submission) -> bytes:
            task, plan = await self._new_task(caller, Request("", additional_input))
            if plan is None:
                raise InvalidRequest('Give "calls", such as [{"name": "current_time"}], or a model\'s "model_output".')
            plan.last = True
            if not task.seed:
                return await self._submissions.first_step(caller, submission, task, plan)
            async with self._writers.open(caller.tenant, task.task_id, task) as writer:
                writer.change.entries |= seed_entries(task)
                return await self._submissions.first_step(caller, submission, task, plan)

        return self._issue(caller, key, attempt)

    def step(self, caller: Caller, task_id: str, request: Request, key: RequestKey | None = None) -> Submission:
        batch = read_as(request.additional_input or {}, BatchInput, "additional_input")

        async def attempt(submission: Submission) -> bytes:
            await self._check_user(caller, task_id)
            return await self._submissions.next_step(caller, submission, task_id, request, batch)

        return self._issue(caller, key, attempt)

    async def run(self, caller: Caller, task_id: str, key: RequestKey | None = None) -> Task:
        """Let the task step by itself until it ends."""
        return await self._command(caller, task_id, StartRun(key=key))

    async def carry_on(self, tenant: str, task_id: str) -> None:
        """What a queued run's job does. It returns when the run ends, waits, or turns out to be another's."""
        if driving := self._recovery.drive(tenant, task_id):
            await asyncio.wait([driving])

    async def steer(self, caller: Caller, task_id: str, text: str, key: RequestKey | None = None) -> Task:
        return await self._command(caller, task_id, Steer(text, key=key))

    async def tell(self, caller: Caller, task_id: str, text: str, revives: bool, key: RequestKey | None = None) -> Task:
        return await self._command(caller, task_id, Tell(text, revives, key=key))

    async def declare(self, caller: Caller, task_id: str, skills: Json) -> None:
        """Replace the task's client skills."""
        await self._command(caller, task_id, Declare(read_as(skills, list[ClientSkill], "client_skills")))

    async def cancel(self, caller: Caller, task_id: str) -> Task:
        """Returns once the task is cancelled, or an undo waits. A finished task stays as it is."""

        async def settled() -> Task:
            async with self._writers.open(caller.tenant, task_id) as writer, writer.turn:
                await catch_up(writer, self.agent)
                return writer.task

        await self._command(caller, task_id, Cancel())
        return await _retried(settled)

    async def leave_cancel(self, caller: Caller, task_id: str) -> None:
        """Store a cancel for a serving process to carry out, since this one lacks the skills that an undo may need."""
        await self._command(caller, task_id, Cancel(), hand_over=False)

    async def answer(
        self, caller: Caller, task_id: str, interaction_id: str, decision: Decision, key: RequestKey | None = None
    ) -> Submission:
        """Decide a question. What is returned gives the resume step that this starts."""
        self._jobs.check_room()
        await self._command(caller, task_id, Decide(interaction_id, decision, at_once=False, key=key))
        return self._jobs.start(
            caller.account,
            None,
            lambda submission: _retried(
                lambda: self._submissions.taken_step(caller, submission, task_id, interaction_id)
            ),
        )

    async def answer_at_once(
        self, caller: Caller, task_id: str, interaction_id: str, decision: Decision, key: RequestKey | None = None
    ) -> Task:
        """Returns as soon as the answer is stored. A step that is still running releases the call itself."""
        self._jobs.check_room()
        return await self._command(caller, task_id, Decide(interaction_id, decision, at_once=True, key=key))

    async def post_callback(self, task_id: str, token: str, body: Json) -> None:
        tenant = await self.services.store.tenant_of(task_id) if is_id(task_id) else None
        if tenant is None or not re.fullmatch(r"[\w-]{1,64}", token, re.ASCII):
            raise NotFound("There is no such callback.")
        self._jobs.check_room()
        await self._command(Caller(tenant), task_id, Post(token, body))

    async def skip_pauses(self, caller: Caller, task_id: str) -> None:
        await self._command(caller, task_id, SkipPauses())

    async def resolve(
        self, caller: Caller, task_id: str, resolution: Resolution, key: RequestKey | None = None
    ) -> Submission | None:
        """Settle an unknown call. With `resume`, what is returned gives the resume step."""
        await self.task(caller, task_id)
        if not caller.may_approve:
            raise Forbidden(f"{caller.noun} may drive a task, but not approve or resolve its calls.")
        if not resolution.resume:
            await self._command(caller, task_id, Resolve(resolution, key=key))
            return None
        if not await self._jobs.earlier_use(caller.account, key):
            # The resume step has to wait for its turn, and a refusal should not.
            await find_unknown(self.services, task_id, resolution)
        return self._issue(
            caller,
            key,
            lambda submission: self._submissions.resolve_and_resume(caller, submission, task_id, resolution),
        )

    async def store_upload(self, task: Task, chunks: AsyncIterable[bytes]) -> tuple[str, int]:
        """The id and size of bytes that `add_upload` can then name: a form may give the path after the file."""
        return await store_bytes(self.services, task.task_id, chunks)

    async def add_upload(self, caller: Caller, task_id: str, stored: tuple[str, int], path: str) -> Artifact:
        artifact = new_artifact(stored[0], path, stored[1], agent_created=False)
        await self._command(caller, task_id, AddFile(artifact))
        return artifact

    def check_task(self, caller: Caller, request: Request) -> tuple[Task, TaskInput]:
        """Raises what `create_task` would of anything but the task's calls, and stores nothing."""
        services, additional_input = self.services, request.additional_input or {}
        if caller.user:
            additional_input = additional_input | {"actor": caller.name}
        given = read_as(additional_input, TaskInput, "additional_input")
        if given.model is not None and services.models and given.model not in services.models:
            raise InvalidRequest(f"There is no model named {given.model!r}. There are: {', '.join(services.models)}.")
        if given.webhook and services.egress:
            try:
                services.egress.check_url(given.webhook)
            except SkillError as error:
                raise InvalidRequest(f"The webhook cannot be used. {error.message}") from None
        task = Task(new_id(), caller.tenant, request.input or "", additional_input, now(), progress=Progress(FORMAT))
        task.user = caller.user
        task.progress.limit_to(caller)
        check_client_skills(task, services.catalog.snapshot)
        check_seed(task)
        return task, given

    async def _new_task(self, caller: Caller, request: Request) -> tuple[Task, Plan | None]:
        task, given = self.check_task(caller, request)
        return task, await read_plan(given, self.services.catalog.snapshot, self.services.limits, client_skills(task))

    def _issue(
        self, caller: Caller, key: RequestKey | None, attempt: Callable[[Submission], Awaitable[bytes]]
    ) -> Submission:
        return self._jobs.issue(
            caller.account,
            key,
            lambda submission: self._submissions.once(caller, submission, lambda: attempt(submission)),
        )

    async def _check_user(self, caller: Caller, task_id: str) -> None:
        """A writer is opened by tenant, which is all that a key needs."""
        if caller.user:
            await self.task(caller, task_id)

    async def _command(self, caller: Caller, task_id: str, command: Command, hand_over: bool = True) -> Task:
        await self._check_user(caller, task_id)
        while True:
            try:
                async with self._writers.open(caller.tenant, task_id, wait=False) as writer:
                    await self._apply(command, writer, caller)
                if hand_over:
                    await self._recovery.hand_over(writer.task)
                return writer.task
            except HeldElsewhere as held:
                if task := await self._mailbox.send(held.owner, Letter(caller, task_id, command)):
                    return task
            except LeaseLost:
                continue

    async def _apply(self, command: Command, writer: TaskWriter, caller: Caller) -> None:
        # A repeat must find the first one's key on disk, or its own would fail a commit that a running step shares.
        async with writer.deciding if command.key or isinstance(command, Resolve) else nullcontext():
            if not await self._jobs.earlier_use(caller.account, command.key):
                await command.apply(writer, caller)
                if command.key:
                    writer.change.keys.append(KeyUse(caller.account, command.key, writer.task.task_id, None))
                await writer.commit()


async def _retried(attempt: Callable[[], Awaitable[Value]]) -> Value:
    while True:
        try:
            return await attempt()
        except LeaseLost:
            continue
