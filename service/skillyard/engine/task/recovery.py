"""Work that no request is waiting for: runs, answers to take up, and what a crash left behind."""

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
from skillyard.engine.step.run import perform
from skillyard.engine.step.start import admit, settle
from skillyard.engine.task.jobs import Jobs
from skillyard.engine.task.writer import HeldElsewhere, Writers

SWEEP_SECONDS = 1
SWEEP_TASKS = 50_000

logger = logging.getLogger("skillyard.engine")


class Recovery:
    def __init__(self, services: Services, writers: Writers, jobs: Jobs) -> None:
        self._services = services
        self._writers = writers
        self._jobs = jobs
        self._driven: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(services.limits.steps_in_flight)

    async def hand_over(self, task: Task) -> None:
        """See that a task with work to do gets it done, here or by whichever process takes it from the queue."""
        if task.progress.queued and self._services.queue:
            try:
                await self._services.queue.enqueue(task.tenant, task.task_id)
                return
            except Unavailable as error:
                logger.warning("A run could not be queued, and is done here: %s", error.message)
        if task.status == "running":
            self.drive(task.tenant, task.task_id)

    def drive(self, tenant: str, task_id: str) -> asyncio.Task[None] | None:
        """Carry the task on until it needs a caller or a person."""
        if task_id not in self._driven and not self._jobs.closed:
            self._driven[task_id] = self._jobs.spawn(self._drive(tenant, task_id))
        return self._driven.get(task_id)

    async def sweep_forever(self) -> None:
        while True:
            try:
                await self._sweep()
            except Unavailable as error:
                logger.warning("Unfinished tasks cannot be looked for: %s", error.message)
            await asyncio.sleep(SWEEP_SECONDS)

    async def _sweep(self) -> None:
        store, queue = self._services.store, self._services.queue
        waiting = await queue.waiting() if queue else ()
        due = await store.due_tasks(time.time(), SWEEP_TASKS)
        busy = {owner for owner in {owner for _, _, owner, _ in due} if await self._writers.is_held_elsewhere(owner)}
        for tenant, task_id, owner, _ in due:
            if len(self._driven) >= self._services.limits.steps_in_flight:
                return
            is_in_hand = owner == store.process_id and self._writers.is_open(tenant, task_id)
            is_in_line = owner is None and task_id in waiting
            if not (is_in_hand or is_in_line or owner in busy):
                self.drive(tenant, task_id)

    async def _drive(self, tenant: str, task_id: str) -> None:
        # Whoever holds the task, or takes it first, carries it on.
        with suppress(HeldElsewhere, LeaseLost, NotFound):
            try:
                async with self._slots, self._writers.open(tenant, task_id, wait=False) as writer:
                    while not self._jobs.closed:
                        async with writer.turn:
                            await settle(writer)
                            if writer.task.status != "running":
                                return
                            step = await admit(writer, Caller(tenant), Request(), None)
                            assert step is not None
                            await writer.commit()
                            await perform(step)
            finally:
                del self._driven[task_id]
