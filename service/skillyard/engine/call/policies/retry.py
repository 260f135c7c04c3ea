"""Trying a call again after a failure that is known to be safe to repeat."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

from skillyard.core.errors import Error
from skillyard.core.events import CallRetrying
from skillyard.core.policies import Retry
from skillyard.core.values import new_id, now
from skillyard.core.waits import Wait
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.call.outcome import Outcome, waiting
from skillyard.engine.wait.waits import after

JITTER = 0.25


async def retrying(call: ActiveCall, retry: Retry, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
    step = call.step
    while True:
        pause = step.replay.waits.get((call.id, "retry", 0))
        if pause and pause.ending is None and _may_go_on(call) and not call.stopped:
            return waiting(call)
        before = call.record.attempts if call.record else 0
        was_open = call.record is not None and call.record.is_open
        outcome = await run()
        error = outcome.entry.error
        if error is None or not _is_safe(call, outcome) or not _may_go_on(call):
            return outcome
        # A try that was refused before it started counts too.
        attempt = max(call.record.attempts if call.record else 0, before + (not was_open))
        seconds = _pause(retry, attempt, error)
        fits = call.caller_may_wait or (call.parent and time.monotonic() + seconds < call.parent.deadline)
        if attempt >= retry.attempts or seconds > retry.max_delay or not fits:
            outcome.entry.attempts = attempt
            return outcome
        until = after(seconds)
        step.record(
            "call.retrying",
            CallRetrying(call.id, call.name, call.parent_id, attempt, error, until, call.request_digest),
        )
        if meter := step.services.meter:
            meter.call_retried(call.name)
        call.reset()
        if call.may_wait:
            step.open_wait(Wait(call.id, "retry", until, new_id()))
        else:
            await call.unless_stopped(asyncio.sleep(seconds))


def _may_go_on(call: ActiveCall) -> bool:
    parent = call.parent
    is_given_up = call.stopped is not None and call.stopped.code != "timeout"
    return not (is_given_up or (parent and (parent.stopped or parent.halted_by)))


def _is_safe(call: ActiveCall, outcome: Outcome) -> bool:
    error, descendants = outcome.entry.error, list(call.step.replay.descendants(call.id))
    if outcome.status != "failed" or not (outcome.may_replay or (error and error.retryable)):
        return False
    if descendants and not (call.skill and call.skill.repeatable):
        return False
    return not any(it.entry and (it.entry.status in {"unknown", "undone"} or it.entry.undo_error) for it in descendants)


def _pause(retry: Retry, attempt: int, error: Error) -> float:
    try:
        backoff = retry.delay * retry.factor ** (attempt - 1)
    except OverflowError:
        backoff = retry.max_delay if retry.delay else 0
    return max(min(backoff * random.uniform(1, 1 + JITTER), retry.max_delay), _retry_after(error))


def _retry_after(error: Error) -> float:
    """In seconds, or as an HTTP date."""
    value = error.details.get("retry_after") if isinstance(error.details, dict) else None
    with suppress(TypeError, ValueError, OverflowError):
        return float(value or 0)
    with suppress(TypeError, ValueError, OverflowError):
        moment = parsedate_to_datetime(str(value))
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - now()).total_seconds()
    return 0
