"""Queueing for a limit. A queued call has not started, so neither a crash nor a cancel leaves it in doubt."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from skillyard.core.errors import SkillError
from skillyard.core.policies import Limit
from skillyard.core.values import new_id
from skillyard.core.waits import Wait
from skillyard.engine.call.active import ActiveCall, Waiting
from skillyard.engine.call.outcome import Outcome
from skillyard.engine.wait.limiter import Ticket
from skillyard.engine.wait.waits import after, ticket_for, ticket_key


async def take_turn(call: ActiveCall, own: Limit) -> None:
    step, limit = call.step, call.step.catalog.limits[own.name]
    if call.ticket:  # It is entered again because its worker died, and has kept its slot.
        call.slots |= {limit.name}
        return
    earlier = step.replay.waits.get((call.id, "limit", 0))
    if earlier and earlier.ending is None:
        raise Waiting
    if earlier and earlier.ending and earlier.ending.action == "expire":
        raise _busy(own)
    needs_slot = limit.name not in call.slots
    ticket = ticket_for(step.writer, limit, call.id, needs_slot)
    ticket.is_start = not _is_back_for_descendant(call, limit)
    if not ticket.granted.is_set():
        await call.unless_stopped(ticket.considered.wait())
    if not ticket.granted.is_set() and own.wait and not call.stopped:
        if call.may_wait:
            until = earlier.wait.until if earlier else after(own.wait)
            step.open_wait(Wait(call.id, "limit", until, new_id(), limit=limit, needs_slot=needs_slot))
            ticket.on_turn = step.writer.poke
            raise Waiting
        await call.unless_stopped(_granted(ticket, own.wait))
    if not ticket.granted.is_set():
        ticket.leave()
        call.check_may_start()
        raise _busy(own)
    ticket.claim()
    call.ticket, call.slots = ticket, call.slots | {limit.name}
    if meter := step.services.meter:
        meter.call_queued(limit.name, time.time() - ticket.queued_at)


def _is_back_for_descendant(call: ActiveCall, limit: Limit) -> bool:
    """If that counted towards the rate, the call would use up each turn that it was entered again to pass on."""
    return call.was_entered and any(
        isinstance(it.wait, Wait) and it.wait.limit and it.wait.limit.name == limit.name
        for (call_id, _, _), it in call.step.replay.waits.items()
        if it.ending and it.ending.action == "release" and call_id.startswith(f"{call.id}/")
    )


async def giving_up_turn(call: ActiveCall, run: Callable[[], Awaitable[Outcome]]) -> Outcome:
    """A thread that has timed out is still at work, so it keeps the slot until it ends."""
    step = call.step
    try:
        outcome = await run()
    finally:
        ticket, call.ticket = call.ticket, None
        if ticket:
            bodies = step.services.threads.still_running(step.task.task_id, call.id)
            asyncio.gather(*bodies, return_exceptions=True).add_done_callback(lambda _: ticket.leave())
    if outcome.status != "waiting":
        step.services.limiter.leave(ticket_key(step.writer, call.id))
    return outcome


async def _granted(ticket: Ticket, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(ticket.granted.wait(), seconds)


def _busy(limit: Limit) -> SkillError:
    message = f"The limit {limit.name!r} had no room for the call within {limit.wait:g} s."
    return SkillError(message, "busy", retryable=True)
