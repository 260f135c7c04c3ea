"""How a call waits: it finds its wait in the log or opens it, and is unwound unless that wait has ended."""

import secrets
from collections.abc import Callable

import msgspec

from skillyard.core.errors import SkillError
from skillyard.core.values import Json, new_id
from skillyard.core.waits import AnyWait, Ending, Wait
from skillyard.engine.call.active import ActiveCall, Waiting
from skillyard.engine.log.replay import WaitRecord
from skillyard.engine.wait.waits import after

CALLBACK_PATH = "/v1/callbacks/{task_id}/{token}"


def find_wait(call: ActiveCall, kind: str, number: int, make: Callable[[], AnyWait]) -> WaitRecord:
    step, key = call.step, (call.id, kind, number)
    if call.mismatch:
        raise call.mismatch
    if key not in step.replay.waits:
        if number > step.services.limits.child_calls:
            raise SkillError(
                f"A call may wait {step.services.limits.child_calls} times, and no more.", "limit_exceeded"
            )
        step.open_wait(make())
    elif (earlier := step.replay.waits[key]).ending and earlier.ending.action == "withdraw":
        # It was closed with the call, which its parent's next try runs again. A callback keeps its address.
        step.open_wait(earlier.wait if isinstance(earlier.wait, Wait) else make())
    return step.replay.waits[key]


async def ending_of(call: ActiveCall, record: WaitRecord, in_place: bool = False) -> Ending:
    """While its children run the call cannot be left anyway, so it stays where it is, and goes on at once if it can."""
    while record.ending is None and (call.running or in_place):
        await call.step.activity(call.id)
    if record.ending is None:
        call.is_waiting = True
        raise Waiting
    return record.ending


def check_may_wait(call: ActiveCall, what_for: str, needs_outsider: bool = True) -> None:
    if not call.may_wait or (needs_outsider and not call.step.services.is_served):
        raise SkillError(
            f"{call.name} needs {what_for}, and cannot wait here. Waiting needs a served task, in which each "
            "skill that would be entered again is declared idempotent or replayable.",
            "wait_refused",
        )


async def sleep(call: ActiveCall, number: int, seconds: float) -> None:
    def make() -> Wait:
        check_may_wait(call, "to sleep", needs_outsider=False)
        return Wait(call.id, "timer", after(seconds), new_id(), number)

    await ending_of(call, find_wait(call, "timer", number, make))


async def open_callback(call: ActiveCall, number: int, seconds: float | None) -> str:
    step = call.step

    def make() -> Wait:
        check_may_wait(call, "a callback")
        token, until = (
            secrets.token_urlsafe(24),
            after(step.services.limits.interaction_seconds if seconds is None else seconds),
        )
        url = step.services.address().rstrip("/") + CALLBACK_PATH.format(task_id=step.task.task_id, token=token)
        return Wait(call.id, "callback", until, token, number, url, is_awaited=False)

    wait = find_wait(call, "callback", number, make).wait
    assert isinstance(wait, Wait) and wait.url
    # Whoever is given the address may use it at once, on any replica.
    await step.writer.flush()
    return wait.url


async def await_callback(call: ActiveCall, number: int) -> Json:
    record, progress = call.step.replay.waits[call.id, "callback", number], call.step.task.progress
    progress.waits = [
        msgspec.structs.replace(wait, is_awaited=True) if wait.wait_id == record.wait.wait_id else wait
        for wait in progress.waits
    ]
    ending = await ending_of(call, record)
    if ending.action != "release":
        raise SkillError("Nothing was posted to the callback in time.", "expired")
    return ending.values
