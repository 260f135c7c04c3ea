"""The work that a key began, which outlasts its revoking unless it is stopped."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

import msgspec

from skillyard.core.errors import NotFound, SkillyardError
from skillyard.core.permissions import Caller, account_of
from skillyard.core.tasks import Task
from skillyard.runtime.keys import FRESH_SECONDS, Keys
from skillyard.runtime.runtime import Runtime
from skillyard.settings import Settings
from skillyard.store.database import Database
from skillyard.store.entries import SqlEntries
from skillyard.store.records import SqlStore
from skillyard.webhooks.mapping import StoredTrigger
from skillyard.webhooks.triggers import stored_triggers

PAGE = 1000


class Work(NamedTuple):
    """`unattributed` counts the triggers and unfinished tasks of the key's tenant that record no key."""

    triggers: list[StoredTrigger]
    tasks: list[Task]
    unattributed: int


async def work_of(database: Database, name: str) -> Work:
    """Its triggers, and the running or waiting tasks that it or they had a say in."""
    entries, store = SqlEntries(database), SqlStore(database)
    tenants = {key.caller.tenant for key in await Keys(entries).all() if key.name == name}
    triggers = [stored for stored in await stored_triggers(entries) if stored.tenant in tenants]
    tasks: dict[str, Task] = {}
    # Twice, since a task that changes status between two queries may be in neither.
    for tenant, status in [(tenant, status) for tenant in tenants for status in ("running", "waiting") * 2]:
        before = None
        while page := await store.newest_tasks(account_of(tenant), PAGE, status, None, before):
            tasks |= {task.task_id: task for task in page}
            before = page[-1].task_id
    return Work(
        [stored for stored in triggers if stored.key == name],
        [task for task in tasks.values() if name in task.progress.keys],
        sum(not stored.key for stored in triggers)
        + sum(not (task.progress.keys or task.user) for task in tasks.values()),
    )


async def stop_work(database: Database, settings: Settings, name: str) -> list[str]:
    """Delete its triggers and ask for its tasks to be cancelled. Returns a line for each."""
    # A cancel may have calls to undo. That is left to a service, so no skill is loaded here.
    bare = msgspec.structs.replace(
        settings, skills=(), reload=False, mcp={}, openapi={}, knowledge={}, agents={}, policy={}, embeddings=None
    )
    async with Runtime(bare, "inspect") as runtime:
        lines = [await _delete(runtime, stored) for stored in (await work_of(database, name)).triggers]
        # A delivery or a tick that was under way stores its task meanwhile.
        await asyncio.sleep(FRESH_SECONDS)
        for task in (await work_of(database, name)).tasks:
            await runtime.engine.leave_cancel(Caller(task.tenant), task.task_id)
            lines.append(f"Cancelled the task {task.task_id}.")
    return lines


async def _delete(runtime: Runtime, stored: StoredTrigger) -> str:
    owner, trigger = Caller(stored.tenant), stored.trigger
    line = f"Deleted the {trigger.noun} {trigger.trigger_id}."
    try:
        with suppress(NotFound):
            await runtime.triggers.delete(owner, trigger.trigger_id)
    except SkillyardError:
        await runtime.triggers.delete(owner, trigger.trigger_id, keep_hook=True)
        return f"{line} Its hook at {trigger.repository} could not be removed, and its deliveries are now refused."
    return line
