"""Code that runs on after its call has ended as `unknown`. Until it stops, nobody can say what the call did."""

import asyncio
from contextlib import suppress

from skillyard.core.errors import SkillyardError
from skillyard.core.store import task_space
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.task.writer import TaskWriter

_watching: set[asyncio.Task[None]] = set()


def note_running_code(call: ActiveCall) -> None:
    """Tell every process of it, in the commit that has the outcome."""
    writer, task, key = call.step.writer, call.step.task, _key(call.step.plan.since, call.id)
    bodies = writer.services.threads.still_running(task.task_id, call.id)

    async def forget_when_over() -> None:
        await asyncio.wait(bodies)
        with suppress(SkillyardError):
            await writer.flush()
        with suppress(SkillyardError):
            await writer.services.entries.delete(task.tenant, task_space(task.task_id), key)

    if bodies:
        writer.change.entries[key] = writer.services.store.process_id.encode()
        _watching.add(watching := asyncio.create_task(forget_when_over()))
        watching.add_done_callback(_watching.discard)


async def is_code_running(writer: TaskWriter, batch: int, call_id: str) -> bool:
    process_id, store = await writer.entry(_key(batch, call_id)), writer.services.store
    if process_id == store.process_id.encode():
        return bool(writer.services.threads.still_running(writer.task.task_id, call_id))
    return process_id is not None and await store.is_alive(process_id.decode())


def _key(batch: int, call_id: str) -> str:
    return f"running/{batch}/{call_id}"
