"""The pool of workers, and the running of a call in one."""

import asyncio
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from skillyard.context import Context, port_of
from skillyard.core import telemetry
from skillyard.core.errors import SkillError, WorkerDied
from skillyard.core.skills import Code, Skill
from skillyard.core.values import JsonObject
from skillyard.egress.settings import EgressSettings
from skillyard.engine import ActiveCall, active_call
from skillyard.sources.environments import Environments
from skillyard.sources.functions import FunctionSkill
from skillyard.sources.python_modules import requirements_of
from skillyard.workers.loading import locate
from skillyard.workers.messages import Description, Done, Judge, Run, Setup, Target
from skillyard.workers.process import Died, Worker
from skillyard.workers.settings import IsolationSettings

Value = TypeVar("Value")

QUEUE_SECONDS = 300
IMPORT_SECONDS = 120
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 4
# For the service's own questions, which a call that holds a worker may be waiting on.
OWN_LEVEL = -1

logger = logging.getLogger("skillyard.workers")


class Workers:
    """It starts no process until a call needs one."""

    def __init__(
        self,
        settings: IsolationSettings,
        egress: EgressSettings,
        environments: Environments | None = None,
        start_tracing: Callable[[], None] | None = None,
    ) -> None:
        """`start_tracing` is run in each worker, if the service traces."""
        self._settings = settings
        self._egress = egress
        self._environments = environments
        self._start_tracing = start_tracing
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}

    async def run(self, skill: Skill, arguments: JsonObject, context: Context) -> object:
        if (found := locate(skill)) is None:
            if isinstance(skill, FunctionSkill):
                raise SkillError(
                    f"{skill.name} is isolated, and a worker cannot import it, so nothing ran. Define its function at "
                    "the top of a module or in a skill file. A program's main file needs the guard "
                    '`if __name__ == "__main__":`.',
                    "invalid_skill",
                )
            # A policy's glob may take in skills that are not written in Python.
            return await skill.run(arguments, context)
        (code, target), call, pool = found, active_call(context), self._pool()
        job = Run(target, arguments, call.id, context.task_id, call.grants, telemetry.trace_headers())
        level = pool.level_of(call)
        pool.calls.add(call)
        try:
            return (await self._do(code, job, skill.name, level, context)).reply.result()
        except Died as died:
            logger.error("The worker of %s %s, in the call %s of task %s", skill.name, died, call.id, context.task_id)
            raise WorkerDied(f"The worker process of {skill.name} {died} while this call was running.") from None
        finally:
            pool.calls.discard(call)

    async def judge(self, code: Code, name: str, arguments: JsonObject) -> bool:
        """Whether the condition of a skill's approval holds, for a skill that the service does not import."""
        async with asyncio.timeout(IMPORT_SECONDS):
            return bool((await self._do(code, Judge(Target(name), arguments), name, OWN_LEVEL)).reply.result())

    async def describe(self, code: Code) -> Description:
        pool = self._pool()
        # An installation may take long, so it holds no slot.
        await self._packages(code)
        async with pool.slots[OWN_LEVEL].held(code.path):
            worker, description = await self._start(code)
            pool.keep(worker)
        return description

    def retire(self, is_stale: Callable[[Code], bool]) -> None:
        """Those that are running a call close when it has ended."""
        pool = self._pool()
        for worker in pool.workers:
            if is_stale(worker.code):
                worker.is_usable = False
        for worker in [worker for worker in pool.idle if not worker.is_usable]:
            pool.close(worker)

    async def aclose(self) -> None:
        self.retire(lambda _: True)
        if ending := [worker.ended for worker in self._pool().workers if worker.is_ending]:
            await asyncio.wait(ending)

    async def _do(self, code: Code, job: Run | Judge, name: str, level: int, context: Context | None = None) -> Done:
        pool, call = self._pool(), active_call(context) if context else None

        async def before_start(wait: Awaitable[Value]) -> Value:
            try:
                return await (call.before_start(wait) if call else wait)
            except SkillError as error:
                # An earlier entry may have had effects, which calling it anew would repeat.
                error.retryable = error.retryable and not (call and call.was_entered)
                raise

        async def start() -> Worker:
            await pool.backoff.wait(name)
            return (await self._start(code))[0]

        async with pool.slots[level].held(name, before_start):
            while True:
                worker = (reused := pool.take(code)) or await before_start(start())
                worker.redactor = call.step.redactor if call else worker.redactor
                try:
                    done = await worker.do(job, port_of(context) if context else None)
                except Died as died:
                    if died.had_begun or not reused:
                        pool.backoff.lengthen(name)
                        raise
                    continue
                except BaseException:
                    worker.kill()
                    # The call's code counts as running for as long as this does.
                    await asyncio.wait([worker.ended])
                    raise
                pool.backoff.reset(name)
                if done.is_full:
                    logger.warning("A worker is replaced, since %s left it near [isolation] memory_bytes", name)
                    worker.is_usable = False
                pool.keep(worker)
                return done

    async def _packages(self, code: Code) -> str | None:
        if not (code.is_isolated and self._environments):
            return None
        requirements = requirements_of(code)
        return str(await self._environments.get(requirements)) if requirements else None

    async def _start(self, code: Code) -> tuple[Worker, Description]:
        packages = await self._packages(code)
        levels = {name: logging.getLogger(name).level for name in ("", "skillyard")}
        tracing = self._start_tracing if telemetry.is_tracing() else None
        try:
            worker = await self._pool().start(code)
        except OSError as error:
            raise SkillError(f"No worker could be started, so nothing ran: {error}.", "unavailable", True) from None
        try:
            worker.send(Setup(code, packages, self._settings.memory_bytes, self._egress, levels, tracing))
            async with asyncio.timeout(IMPORT_SECONDS):
                description: Description = await worker.receive()
        except BaseException as error:
            worker.kill()
            if not isinstance(error, Died | TimeoutError):
                raise
            cause = str(error) or f"took over {IMPORT_SECONDS} s"
            message = f"A worker {cause} while it imported {Path(code.path).name}, so nothing ran."
            raise SkillError(message, "unavailable", True) from None
        # What a failed import lacked may have come by the next call.
        worker.is_usable &= description.is_imported
        return worker, description

    def _pool(self) -> "_Pool":
        """A process's pipes belong to one event loop, which a provider may outlive."""
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools = {other: pool for other, pool in self._pools.items() if not other.is_closed()}
            self._pools[loop] = _Pool(self._settings.processes)
        return self._pools[loop]


class _Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self.workers: set[Worker] = set()
        # The one that was used last is at the end.
        self.idle: list[Worker] = []
        self.calls: set[ActiveCall] = set()
        self.backoff = _Backoff()
        # A call only waits for calls of the next level, so full slots cannot deadlock.
        self.slots: defaultdict[int, _Slots] = defaultdict(lambda: _Slots(size))

    def level_of(self, call: ActiveCall) -> int:
        """How many calls above it hold a worker."""
        return (call.parent in self.calls) + self.level_of(call.parent) if call.parent else 0

    def take(self, code: Code) -> Worker | None:
        for worker in reversed(self.idle):
            if worker.code == code and worker.is_usable:
                self.idle.remove(worker)
                return worker
        return None

    async def start(self, code: Code) -> Worker:
        worker = await Worker.start(code)
        self.workers.add(worker)
        worker.ended.add_done_callback(lambda _: self._forget(worker))
        return worker

    def keep(self, worker: Worker) -> None:
        self.idle.append(worker)
        if not worker.is_usable or len(self.idle) > self._size:
            self.close(self.idle[0] if worker.is_usable else worker)

    def close(self, worker: Worker) -> None:
        self.idle.remove(worker)
        worker.close()

    def _forget(self, worker: Worker) -> None:
        self.workers.discard(worker)
        with suppress(ValueError):
            self.idle.remove(worker)


class _Backoff:
    """Starting a worker costs far more than a call, so a skill that keeps killing its own would take a whole core."""

    def __init__(self) -> None:
        # By skill: the pause, and when it ends.
        self._pauses: dict[str, tuple[float, float]] = {}

    def lengthen(self, name: str) -> None:
        pause = min(self._pauses[name][0] * 2, LONGEST_PAUSE_SECONDS) if name in self._pauses else FIRST_PAUSE_SECONDS
        self._pauses[name] = pause, time.monotonic() + pause

    def reset(self, name: str) -> None:
        self._pauses.pop(name, None)

    async def wait(self, name: str) -> None:
        if name in self._pauses:
            await asyncio.sleep(self._pauses[name][1] - time.monotonic())


class _Slots:
    """A free slot goes to the skill that holds the fewest, so one skill's backlog keeps no other waiting behind it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: Counter[str] = Counter()
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def held(
        self, name: str, waiting: Callable[[Awaitable[Any]], Awaitable[Any]] = lambda wait: wait
    ) -> AsyncIterator[None]:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(name, deque()).append(turn)
        self._hand_out()
        try:
            if not turn.done():
                await waiting(self._await(turn))
            yield
        finally:
            if not (turn.cancel() or turn.cancelled()):
                self._held -= Counter([name])
                self._hand_out()

    async def _await(self, turn: asyncio.Future[None]) -> None:
        await asyncio.wait([turn], timeout=QUEUE_SECONDS)
        if not turn.done():
            raise SkillError(f"No worker came free in {QUEUE_SECONDS} s, so nothing ran.", "busy", True)

    def _hand_out(self) -> None:
        while self._queues and self._held.total() < self._size:
            name = min(self._queues, key=self._held.__getitem__)
            # It goes to the back, so that skills which hold as many take turns.
            queue = self._queues.pop(name)
            if not (turn := queue.popleft()).done():
                turn.set_result(None)
                self._held[name] += 1
            if queue:
                self._queues[name] = queue
