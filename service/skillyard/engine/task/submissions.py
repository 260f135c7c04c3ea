"""Answers step requests: with a new step, or with the one that a repeat or a "continue" stands for."""

import time
from collections.abc import Awaitable, Callable

from skillyard.core.errors import Unavailable
from skillyard.core.permissions import Caller
from skillyard.core.store import KeyUse, LeaseLost, StoredStep
from skillyard.core.tasks import Task
from skillyard.engine.log.reading import follow
from skillyard.engine.services import Services
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.step.plan import BatchInput, Plan, Request, decode_plan, read_plan
from skillyard.engine.step.run import Agent, perform
from skillyard.engine.step.start import catch_up, latest_step, new_text, next_step, resume, start_step
from skillyard.engine.task.client_skills import client_skills
from skillyard.engine.task.jobs import Jobs, Place, Submission
from skillyard.engine.task.recovery import Recovery
from skillyard.engine.task.resolving import Resolution, resolve
from skillyard.engine.task.writer import TaskWriter, Writers, find_task
from skillyard.engine.wait.waits import how_it_ended


class Submissions:
    def __init__(
        self, services: Services, writers: Writers, jobs: Jobs, recovery: Recovery, agent: Agent | None
    ) -> None:
        self._services = services
        self._writers = writers
        self._jobs = jobs
        self._recovery = recovery
        self._agent = agent

    async def once(self, caller: Caller, submission: Submission, attempt: Callable[[], Awaitable[bytes]]) -> bytes:
        """Make the attempt, unless the request's key shows that it was made before."""
        while True:
            if submission.key and (use := await self._jobs.earlier_use(caller.account, submission.key)):
                return await self._join(caller, use, submission)
            try:
                return await attempt()
            except LeaseLost:
                # Once the step is stored, whoever took the task over finishes that same step.
                if submission.place:
                    return await self._await_step(submission.place)

    async def first_step(self, caller: Caller, submission: Submission, task: Task, plan: Plan) -> bytes:
        async with self._writers.open(caller.tenant, task.task_id, task) as writer, writer.turn:
            # Nobody else can know a new task, so only a key needs to be claimed before work begins.
            return await self._perform(
                start_step(writer, caller, Request(), plan), submission, claim=bool(submission.key)
            )

    async def next_step(
        self, caller: Caller, submission: Submission, task_id: str, request: Request, batch: BatchInput
    ) -> bytes:
        arrived_at = time.time()
        async with self._writers.open(caller.tenant, task_id) as writer:
            plan = await read_plan(
                batch, self._services.catalog.snapshot, self._services.limits, client_skills(writer.task)
            )
            async with writer.turn:
                await catch_up(writer, self._agent)
                if step := await next_step(writer, caller, request, plan, arrived_at):
                    return await self._perform(step, submission, claim=True)
                await writer.flush()
        if new_text(writer.task, request) is None:
            await self._await_resume(writer.task)
        return await self.taken_step(caller, submission, task_id)

    async def taken_step(
        self, caller: Caller, submission: Submission, task_id: str, answered: str | None = None
    ) -> bytes:
        """Return the resume step for that answer, or the latest step if there is none."""
        async with self._writers.open(caller.tenant, task_id) as writer, writer.turn:
            await catch_up(writer, self._agent)
            stored = (answered and await self._resume_step(writer, answered)) or await latest_step(writer)
            if submission.key:
                writer.change.keys.append(KeyUse(submission.account, submission.key, task_id, stored.row.step_id))
                await writer.commit()
        await self._recovery.hand_over(writer.task)
        submission.set_place(Place(task_id, stored.row.step_id, stored.row.first_event))
        return stored.body

    async def resolve_and_resume(
        self, caller: Caller, submission: Submission, task_id: str, resolution: Resolution
    ) -> bytes:
        async with self._writers.open(caller.tenant, task_id) as writer, writer.turn:
            await catch_up(writer, self._agent)
            async with writer.deciding:
                plan = await resolve(writer, caller, resolution)
                assert plan is not None
                writer.task.progress.limit_to(caller)
                step = resume(writer, plan, Request())
            return await self._perform(step, submission, claim=True)

    async def _resume_step(self, writer: TaskWriter, interaction_id: str) -> StoredStep | None:
        ended = await how_it_ended(writer, interaction_id)
        later = await self._services.store.steps(writer.task.task_id, ended.steps, 1) if ended else []
        return later[0] if later and decode_plan(later[0].row.plan).since < later[0].row.first_event else None

    async def _perform(self, step: ActiveStep, submission: Submission, claim: bool) -> bytes:
        writer, task, step_id = step.writer, step.task, step.body.step_id
        if submission.key:
            writer.change.keys.append(KeyUse(submission.account, submission.key, task.task_id, step_id))
        try:
            if claim:
                await writer.commit()
            submission.set_place(Place(task.task_id, step_id, step.first_event), writer)
            body = await perform(step, self._agent)
        except Unavailable as error:
            if isinstance(error, LeaseLost) or (error.retryable and not writer.has_stored_step):
                raise
            raise Unavailable(
                f"{error.message} The step may have begun, and if so it is finished once the store is back. Read the "
                "task, or repeat the request with the same Idempotency-Key; without one, its calls could run twice.",
                retryable=submission.key is not None,
                details={"task_id": task.task_id, "step_id": step_id},
            ) from error
        self._recovery.follow_up(task)
        return body

    async def _join(self, caller: Caller, use: KeyUse, submission: Submission) -> bytes:
        stored = await self._services.store.step(use.task_id, use.step_id or "")
        assert stored is not None
        place = Place(use.task_id, stored.row.step_id, stored.row.first_event)
        submission.set_place(place)
        if stored.row.last_event != stored.row.first_event:
            return stored.body
        self._recovery.drive(caller.tenant, use.task_id)
        return await self._await_step(place)

    async def _await_step(self, place: Place) -> bytes:
        try:
            async for events in follow(
                self._services.store, self._services.wakeups, place.task_id, place.first_event, place.step_id
            ):
                last = events[-1]
        except Unavailable as error:
            message = f"{error.message} The step has begun, and will be finished."
            raise Unavailable(message, details={"task_id": place.task_id, "step_id": place.step_id}) from error
        return bytes(last.data)

    async def _await_resume(self, task: Task) -> None:
        """Harnesses loop with no delay, so "continue" on a waiting task is held for a while."""
        steps, deadline = task.progress.steps, time.monotonic() + self._services.limits.continue_seconds
        with self._services.wakeups.watch(task.task_id) as wakeup:
            while task.progress.paused and not self._jobs.closed and (left := deadline - time.monotonic()) > 0:
                if (await find_task(self._services.store, task.tenant, task.task_id)).progress.steps != steps:
                    return
                await wakeup.wait(min(left, 1))
