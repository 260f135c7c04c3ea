"""Work that no request is waiting for: runs, waits that have ended, and what a crash left behind."""

import asyncio
import logging
import time
from contextlib import suppress

from skillyard.core.errors import NotFound, Unavailable
from skillyard.core.permissions import Caller
from skillyard.core.store import LeaseLost
from skillyard.core.tasks import Task
from skillyard.engine.services import Services
from skillyard.engine.step.plan import Request
from skillyard.engine.step.run import Agent, perform
from skillyard.engine.step.start import catch_up, next_step
from skillyard.engine.task.jobs import Jobs
from skillyard.engine.task.writer import HeldElsewhere, TaskWriter, Writers
from skillyard.engine.wait.waits import end_due_waits

SWEEP_SECONDS = 1
SWEEP_TASKS = 50_000
# A task that is due this soon gets a timer, so that it does not have to wait for a sweep.
SOON_SECONDS = 1.5

logger = logging.getLogger("skillyard.engine")


class Recovery:
    def __init__(self, services: Services, writers: Writers, jobs: Jobs, agent: Agent | None) -> None:
        self._services = services
        self._writers = writers
        self._jobs = jobs
        self._agent = agent
        self._driven: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._slots = asyncio.Semaphore(services.limits.steps_in_flight)
        # Only a process that serves has a sweep. Any other looks after just the tasks that it waits for.
        self.has_sweep = False

    async def hand_over(self, task: Task) -> None:
        """See that a task with work to do gets it done, here or by whichever process takes it from the queue."""
        if task.progress.queued and self._services.queue:
            try:
                await self._services.queue.enqueue(task.tenant, task.task_id)
                return
            except Unavailable as error:
                logger.warning("A run could not be queued, and is done here: %s", error.message)
        self.follow_up(task)

    def follow_up(self, task: Task) -> None:
        if task.status == "running":
            self.drive(task.tenant, task.task_id)
        elif task.status == "waiting" and (due := task.due(time.time())):
            self._drive_at(task.tenant, task.task_id, due)

    def poke(self, tenant: str, task_id: str) -> None:
        writer = self._writers.get(tenant, task_id)
        if writer and writer.step:
            end_due_waits(writer)
        else:
            self.drive(tenant, task_id)

    def drive(self, tenant: str, task_id: str, takes_queued: bool = True) -> asyncio.Task[None] | None:
        """Carry the task on until it needs a caller, or waits."""
        if task_id not in self._driven and not self._jobs.closed:
            self._driven[task_id] = self._jobs.spawn(self._drive(tenant, task_id, takes_queued))
        return self._driven.get(task_id)

    async def sweep(self) -> None:
        store, queue = self._services.store, self._services.queue
        waiting = await queue.waiting() if queue else ()
        due = await store.due_tasks(time.time() + SOON_SECONDS, SWEEP_TASKS)
        busy = {owner for owner in {owner for _, _, owner, _ in due} if await self._writers.is_held_elsewhere(owner)}
        for tenant, task_id, owner, due_at in due:
            if len(self._driven) + len(self._timers) >= self._services.limits.steps_in_flight:
                return
            is_in_hand = owner == store.process_id and self._writers.get(tenant, task_id) is not None
            is_in_line = owner is None and task_id in waiting
            if not (is_in_hand or is_in_line or owner in busy):
                self._drive_at(tenant, task_id, due_at)

    def _drive_at(self, tenant: str, task_id: str, due: float) -> None:
        def ring() -> None:
            del self._timers[task_id]
            if time.time() < due:
                self._drive_at(tenant, task_id, due)
            else:
                self.drive(tenant, task_id, takes_queued=False)

        if earlier := self._timers.pop(task_id, None):
            earlier.cancel()
        if (seconds := due - time.time()) <= 0:
            self.drive(tenant, task_id)
        elif seconds <= SOON_SECONDS:
            self._timers[task_id] = asyncio.get_running_loop().call_later(seconds, ring)

    async def _drive(self, tenant: str, task_id: str, takes_queued: bool) -> None:
        # Whoever holds the task, or takes it first, carries it on.
        with suppress(LeaseLost, NotFound):
            try:
                async with self._slots, self._writers.open(tenant, task_id, wait=False) as writer:
                    # Only a sweep knows whether its job is still in the queue.
                    if writer.task.progress.queued and not takes_queued:
                        return
                    if any(wait.kind == "limit" for wait in writer.task.progress.waits):
                        # This moves on the time at which the task is next due.
                        await writer.commit()
                    while not self._jobs.closed and await self._take_step(writer):
                        pass
            except HeldElsewhere:
                if not self.has_sweep:
                    # Its holder may yet stop, or may have died too lately for that to show.
                    self._drive_at(tenant, task_id, time.time() + SWEEP_SECONDS)
                return
            finally:
                del self._driven[task_id]
            self.follow_up(writer.task)

    async def _take_step(self, writer: TaskWriter) -> bool:
        async with writer.turn:
            await catch_up(writer, self._agent)
            if writer.task.status != "running":
                # A callback that nobody awaits may have expired.
                await writer.flush()
                return False
            step = await next_step(writer, Caller(writer.task.tenant), Request(), None)
            assert step is not None
            await writer.commit()
            await perform(step, self._agent)
            return True
