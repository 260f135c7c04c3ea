"""Opening a wait and ending one. An open wait is only stored data, so it holds no worker and outlives a restart."""

import asyncio
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from skillyard.core.errors import SkillError
from skillyard.core.interactions import Answer, Interaction
from skillyard.core.policies import YEAR_SECONDS, Limit
from skillyard.core.values import Json, encode, now
from skillyard.core.waits import AnyWait, Ending, Wait, WaitEnded
from skillyard.engine.log.reading import read_replayed
from skillyard.engine.log.replay import is_within
from skillyard.engine.task import state
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.limiter import Shared, Ticket

LONGEST_SECONDS = 100 * YEAR_SECONDS
ENDED_KEY = "ended/"


class Ended(Struct):
    """How a wait that someone else could end did end, and how many steps the task had begun by then."""

    ending: Json
    steps: int


def after(seconds: float) -> datetime:
    if not isinstance(seconds, int | float) or not seconds <= LONGEST_SECONDS:
        raise SkillError(f"A wait lasts a number of seconds, up to 100 years, not {seconds!r}.", "invalid_arguments")
    return now() + timedelta(seconds=max(seconds, 0))


def open_wait(writer: TaskWriter, wait: AnyWait, step_id: str) -> None:
    progress = writer.task.progress
    if isinstance(wait, Interaction):
        progress.interactions.append(wait)
        writer.emit("interaction.requested", wait, step_id)
    else:
        progress.waits.append(wait)
        writer.emit("wait.started", wait, step_id)
    _set_alarm(writer, wait.until)


def end_wait(writer: TaskWriter, wait: AnyWait, ending: Ending, at_once: bool = True) -> None:
    """With `at_once`, a step that is running releases the call. Otherwise a resume step does."""
    _close(writer, wait, ending, None)
    if at_once and writer.step:
        writer.step.hear(ending)
    elif isinstance(wait, Interaction) or wait.is_awaited or writer.task.progress.step_unfinished:
        state.wake(writer.task)
        if writer.step:
            writer.step.end_hold()


def end_due_waits(writer: TaskWriter) -> None:
    """End each wait whose time or whose turn has come. It also gives a queued call its place in this process."""
    clear_alarm(writer)
    moment = now()
    for wait in writer.task.progress.open_waits:
        if isinstance(wait, Wait) and wait.limit and _ticket_of(writer, wait, wait.limit).granted.is_set():
            end_wait(writer, wait, WaitEnded(wait.wait_id, "release"))
        elif wait.until > moment:
            _set_alarm(writer, wait.until)
        elif isinstance(wait, Interaction):
            end_wait(writer, wait, Answer(wait.wait_id, "expire"))
        else:
            end_wait(writer, wait, WaitEnded(wait.wait_id, "release" if wait.kind in {"timer", "retry"} else "expire"))


def withdraw_waits(writer: TaskWriter, call_id: str, step_id: str) -> list[Ending]:
    """Close those of a call that has ended, and of all below it."""
    endings: list[Ending] = []
    for wait in writer.task.progress.open_waits:
        if is_within(wait.call_id, call_id):
            kind = Answer if isinstance(wait, Interaction) else WaitEnded
            endings.append(kind(wait.wait_id, "withdraw"))
            _close(writer, wait, endings[-1], step_id)
    return endings


async def how_it_ended(writer: TaskWriter, wait_id: str) -> Ended | None:
    """For an interaction or a callback. The ending is on disk by the time that anyone is told of it."""
    if entry := await writer.entry(ENDED_KEY + wait_id):
        return msgspec.json.decode(entry, type=Ended)
    steps = 0
    if writer.task.progress.format == 1:
        async for event in read_replayed(writer.services.store, writer.task.task_id, 0):
            steps += event.type == "step.started"
            ending = msgspec.json.decode(event.data) if event.type == "interaction.submitted" else {}
            if ending.get("interaction_id") == wait_id:
                return Ended(ending, steps)
    return None


def ticket_for(writer: TaskWriter, limit: Limit, call_id: str, needs_slot: bool) -> Ticket:
    services = writer.services
    shared = Shared(services.store, services.entries, services.limits.lease_seconds)
    return services.limiter.ticket(shared, limit, writer.task.tenant, ticket_key(writer, call_id), needs_slot)


def _ticket_of(writer: TaskWriter, wait: Wait, limit: Limit) -> Ticket:
    ticket = ticket_for(writer, limit, wait.call_id, wait.needs_slot)
    ticket.on_turn = writer.poke
    return ticket


def ticket_key(writer: TaskWriter, call_id: str) -> str:
    return f"{writer.task.task_id}/{call_id}"


def _close(writer: TaskWriter, wait: AnyWait, ending: Ending, step_id: str | None) -> None:
    progress = writer.task.progress
    if isinstance(wait, Interaction):
        progress.interactions = [other for other in progress.interactions if other.wait_id != wait.wait_id]
        writer.emit("interaction.submitted", ending, step_id)
    else:
        progress.waits = [other for other in progress.waits if other.wait_id != wait.wait_id]
        writer.emit("wait.ended", ending, step_id)
    if wait.kind == "limit" and ending.action != "release":
        writer.services.limiter.leave(ticket_key(writer, wait.call_id))
    if isinstance(wait, Interaction) or wait.kind == "callback":
        writer.change.entries[ENDED_KEY + wait.wait_id] = encode(Ended(ending, progress.steps))


def _set_alarm(writer: TaskWriter, until: datetime) -> None:
    """Only a running step has one. For a task at rest, the store keeps the time."""
    if writer.step and (writer.alarm is None or until < writer.alarm[0]):
        clear_alarm(writer)
        seconds = (until - now()).total_seconds()
        writer.alarm = until, asyncio.get_running_loop().call_later(seconds, end_due_waits, writer)


def clear_alarm(writer: TaskWriter) -> None:
    if writer.alarm:
        writer.alarm[1].cancel()
        writer.alarm = None
