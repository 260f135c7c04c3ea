"""A call's place in the tree of calls, and the running of its code under a deadline."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from msgspec import UNSET

from skillyard.core.calls import Call, CallResult
from skillyard.core.credentials import Credential
from skillyard.core.errors import SkillError
from skillyard.core.permissions import Grants
from skillyard.core.skills import Skill
from skillyard.core.values import Json, digest
from skillyard.engine.call.threads import Job, handed_off
from skillyard.engine.log.replay import CallRecord
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.wait.limiter import Ticket

Value = TypeVar("Value")

# How the name of a task that runs a skill's code begins.
SKILL_TASK = "skill "


class Waiting(BaseException):
    """Unwinds a call that waits. Like a cancellation, it passes through `except Exception`."""


class Stopped(SkillError):
    """A timeout or a cancel reached the call. Its code says which."""


class Skipped(SkillError):
    code = "dependency_failed"


def request_digest(call: Call) -> str:
    return digest([call.name, call.arguments])


class ActiveCall:
    """One with no parent only has calls under it: it stands for the step itself, or for the owner of an undo."""

    # One is made for every call, and with this many attributes a dictionary is slow to fill.
    __slots__ = (
        "_pause", "_thread", "_timer", "arguments", "began_at", "body", "by_model", "credentials", "deadline",
        "depth", "ended", "given", "grants", "halted_by", "id", "is_sequential", "is_suspect", "is_waiting", "limit",
        "may_wait", "mismatch", "name", "parent", "parent_id", "parked", "recorded_key", "refusal", "registered",
        "repairs", "request", "request_digest", "running", "skill", "slots", "step", "stopped", "ticket", "timeout",
        "undoes", "was_cut_short", "was_entered",
    )  # fmt: skip

    def __init__(
        self, step: ActiveStep, request: Call, parent: "ActiveCall | None" = None, by_model: bool = False
    ) -> None:
        """`by_model` says that a caller or a model chose the call, and no code did."""
        self.step = step
        self.request = request
        self.id = request.id
        self.name = request.name
        self.parent = parent
        self.parent_id = (parent.id or None) if parent else None
        self.depth: int = parent.depth + 1 if parent else 0
        self.by_model = by_model
        self.request_digest = UNSET if self.parent_id is None else request_digest(request)
        self.registered = step.find(request.name, by_model) if parent else None
        self.skill: Skill | None = self.registered.skill if self.registered else None
        self.timeout = step.services.limits.call_seconds
        if self.skill:
            self.name, self.timeout = self.skill.name, self.skill.timeout or self.timeout
        # With the results of other calls filled in.
        self.given: Json = request.arguments
        self.refusal: BaseException | None = None
        self.is_sequential = False
        self.undoes = self.skill is not None and self.skill.on_failure == "undo"
        self.limit = self.skill.limit if self.skill else None
        self.ticket: Ticket | None = None
        # `skillyard replay` gives a call the key that it had, so that an outside service knows it for a repeat.
        self.recorded_key: str | None = None
        self.running: dict[ActiveCall, asyncio.Task[Any]] = {}
        self.parked: list[str] = []
        self.reset()

    def reset(self) -> None:
        """Make ready for a try."""
        parent, record = self.parent, self.record
        self.arguments: Json = self.given
        self.repairs = self.request.repairs
        self.grants: Grants = parent.grants if parent else self.step.grants
        self.deadline: float = parent.deadline if parent else math.inf
        self.may_wait: bool = parent.may_wait if parent else True
        # The limits of which this call, or one above it, holds a slot.
        self.slots: frozenset[str] = parent.slots if parent else frozenset()
        # What an earlier try, step or process did with this call.
        self.was_entered = record is not None and record.started is not None
        self.was_cut_short = record is not None and record.was_cut_short
        # An idempotent call may start before its intent is on disk, so the log cannot clear one that it lacks.
        self.is_suspect = self.step.task.progress.recoveries > 0 and (
            self.was_cut_short or (record is None and self.skill is not None and self.skill.idempotent)
        )
        self.began_at: float | None = None
        self.stopped: Stopped | None = None
        self.credentials: dict[str, Credential] = {}
        self.is_waiting = False
        # Once a replay has strayed from the log, the call may start and ask nothing more.
        self.mismatch: SkillError | None = None
        # The child whose failure is to undo the others. No further child starts.
        self.halted_by: CallResult | None = None
        self.ended: asyncio.Future[tuple[Any, BaseException | None]] | None = None
        self.body: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._pause: asyncio.Future[Any] | None = None
        self._thread: Job | None = None

    @property
    def record(self) -> CallRecord | None:
        return self.step.replay.calls.get(self.id)

    @property
    def idempotency_key(self) -> str:
        return self.recorded_key or digest([self.step.task.task_id, self.step.plan.since, self.id])

    @property
    def caller_may_wait(self) -> bool:
        """Whether all above it can be entered again. That is enough for a wait outside its own code."""
        return self.parent is None or self.parent.may_wait

    @property
    def is_over(self) -> bool:
        return self.ended is not None and self.ended.done()

    def is_halted_by(self, child: CallResult) -> bool:
        if child.status == "unknown" and self.skill and self.skill.halts_on_unknown:
            return True
        return self.undoes and child.status in {"failed", "unknown"}

    def note(self, repair: str) -> None:
        if repair not in self.repairs:
            self.repairs = [*self.repairs, repair]

    def check_not_stopped(self) -> None:
        if stopped := self.stopped or (self.parent and self.parent.stopped):
            raise stopped

    def check_may_start(self) -> None:
        self.check_not_stopped()
        # One that a crash cut short was running when the other failed, and is let end.
        if self.parent and (failed := self.parent.halted_by) and not self.was_cut_short:
            if self.record:
                raise Stopped(f"The call {failed.id!r} did not succeed, so the batch was stopped", "cancelled")
            raise Skipped(f"The call {failed.id!r} did not succeed, so no further call was started.")

    def stop(self, code: str, cause: str = "The task was cancelled") -> None:
        """End this call now, and all below it."""
        if self.stopped:
            return
        self.stopped = Stopped(cause, code)
        for child in list(self.running):
            child.stop(code, cause)
        self.interrupt_pause()
        if self.body and self.ended and not self.ended.done():
            if self._thread and self._thread.future.cancel():
                self.began_at = None
            elif self._thread:
                self.step.services.threads.abandon(self._thread)
            self.ended.set_result((None, self.stopped))
            self.body.cancel()

    async def enter(self, code: Callable[[], Awaitable[Value]], seconds: float | None = None) -> Value:
        """Run the code as a task of its own, so that the call ends on time even if the code will not."""
        self.check_not_stopped()
        loop = asyncio.get_running_loop()
        self.began_at = time.monotonic()
        ended = self.ended = loop.create_future()
        body = self.body = loop.create_task(_capture(code, ended), name=SKILL_TASK + self.name)
        if seconds is not None:
            self.deadline = min(self.deadline, self.began_at + seconds)
            # A timer is dear, and a call that never waits is over before this runs.
            loop.call_soon(self._set_timer, ended, self.began_at + seconds)
        try:
            value, failure = await ended
        finally:
            if self._timer:
                self._timer.cancel()
            if not body.done():
                self.step.services.threads.note_overdue(self.step.task.task_id, body, self.id, self.is_sequential)
        if failure is not None:
            raise failure
        result: Value = value
        return result

    async def before_start(self, wait: Awaitable[Value]) -> Value:
        """Inside `enter`, wait for a place to run. Until then the call has not begun, and its own clock stands."""
        assert self.ended is not None
        self.began_at = None
        if self._timer:
            self._timer.cancel()
        value = await wait
        self.began_at = time.monotonic()
        self.deadline = min(self.parent.deadline if self.parent else math.inf, self.began_at + self.timeout)
        self._set_timer(self.ended, self.began_at + self.timeout)
        return value

    def restart_clock(self) -> None:
        """A wait below it is over. Being entered again would give it a whole timeout, so staying must not give less."""
        if self.parent:
            self.parent.restart_clock()
        if self._timer and self.ended:
            self._timer.cancel()
            deadline = time.monotonic() + self.timeout
            self.deadline = min(self.parent.deadline if self.parent else math.inf, deadline)
            self._set_timer(self.ended, deadline)

    async def unless_stopped(self, wait: Awaitable[object]) -> None:
        self._pause = asyncio.ensure_future(wait)
        if self.stopped:
            self._pause.cancel()
        await asyncio.wait([self._pause])

    def interrupt_pause(self) -> None:
        if self._pause:
            self._pause.cancel()

    async def children_ended(self) -> None:
        while pending := [child for child in self.running.values() if not child.done()]:
            await asyncio.wait(pending)

    async def in_thread(self, function: Callable[[], Value]) -> Value:
        thread = self._thread = self.step.services.threads.submit(self.name, self.depth, lambda: _guarded(function))
        done = asyncio.wrap_future(thread.future)
        try:
            await asyncio.wait([done])
        except asyncio.CancelledError:
            # A thread cannot be stopped. Staying alive as long as it does keeps sequential calls away from it.
            await asyncio.wait([done])
            raise
        finally:
            # The job leads back to this call, and such a cycle would keep the step's results in memory.
            self._thread = None
        value, failure = done.result()
        if failure is not None:
            raise failure
        result: Value = value
        return result

    def _set_timer(self, ended: asyncio.Future[Any], deadline: float) -> None:
        if not ended.done() and self.began_at is not None:
            cause = f"{self.name} ran out of its {self.timeout:g} s"
            self._timer = asyncio.get_running_loop().call_later(
                deadline - time.monotonic(), self.stop, "timeout", cause
            )


class Crashed(Exception):
    """Stands for an exception that must not travel further as itself, such as SystemExit."""

    def __init__(self, cause: BaseException) -> None:
        self.__cause__ = self.cause = cause


def _guarded(function: Callable[[], object]) -> tuple[Any, BaseException | None]:
    try:
        return function(), None
    except BaseException as error:
        return None, _contained(error)


async def apart(code: Callable[[], Awaitable[object]], seconds: float) -> BaseException | None:
    """Run other people's code for a bounded time. Returns what it raised, whatever that was."""
    ended: asyncio.Future[tuple[Any, BaseException | None]] = asyncio.get_running_loop().create_future()
    body = asyncio.create_task(_capture(code, ended))
    await asyncio.wait([ended], timeout=seconds)
    body.cancel()
    return ended.result()[1] if ended.done() else TimeoutError()


async def _capture(
    code: Callable[[], Awaitable[object]], ended: asyncio.Future[tuple[Any, BaseException | None]]
) -> None:
    outcome: tuple[Any, BaseException | None]
    threads: set[Future[Any]] = set()
    handed_off.set(threads)
    try:
        outcome = await code(), None
    except BaseException as error:
        outcome = None, _contained(error)
    if not ended.done():
        ended.set_result(outcome)
    elif threads:
        # No cancel reaches them, so the call's code counts as running until they end.
        await asyncio.gather(*map(asyncio.wrap_future, threads.copy()), return_exceptions=True)


def _contained(error: BaseException) -> BaseException:
    # A task group wraps what its tasks raise, and the skill's own error is what the caller should see.
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    passes = isinstance(error, Exception | Waiting) and not isinstance(error, StopIteration)
    return error if passes else Crashed(error)
