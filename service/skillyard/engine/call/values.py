"""A skill's state and storage. A task's own state is part of its log, and the rest outlives the task."""

import inspect
from collections.abc import Callable
from typing import Any

import msgspec

from skillyard.context.port import Space
from skillyard.core.errors import InvalidRequest, SkillError
from skillyard.core.limits import MIB
from skillyard.core.store import task_space
from skillyard.core.tasks import Task
from skillyard.core.values import encode, shorten
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.log.state import state_change
from skillyard.engine.task.turns import turn_for

KEY_BYTES = 512
STATE_BYTES = MIB
STORAGE_BYTES = 16 * MIB
# Keeps a skill's keys apart from the service's own in the same space.
STATE_PREFIX = "state/"
# The task's input names these, so each user has their own.
NAMED_SCOPES = ("conversation", "actor", "subject")


def space_name(task: Task, skill_name: str, space: Space) -> str:
    if space == "task":
        return task_space(task.task_id)
    if space == "storage":
        return f"storage/{skill_name}"
    name = skill_name if space == "skill" else task.additional_input.get(space)
    if name is None or name == "":
        raise SkillError(
            f"{skill_name} keeps state for each {space}, and this task names none. "
            f'Create the task with "{space}" in its additional_input.',
            "no_scope",
        )
    return f"state/{space}/{name}"


def check_seed(task: Task) -> None:
    for key in task.seed:
        if fault := "is empty" if key == "" else _key_fault(key):
            raise InvalidRequest(f"The key {shorten(repr(key), KEY_BYTES * 2)} of the state {fault}.")


def seed_entries(task: Task) -> dict[str, bytes]:
    return {STATE_PREFIX + key: encode(value) for key, value in task.seed.items()}


def _key_fault(key: str) -> str | None:
    if "\x00" in key:
        return "holds a NUL character"
    return f"is longer than {KEY_BYTES} bytes" if len(key.encode()) > KEY_BYTES else None


def values_of(call: ActiveCall, space: Space) -> "Values":
    return (TaskValues if space == "task" else Values)(call, space)


class Values:
    def __init__(self, call: ActiveCall, space: Space) -> None:
        task = call.step.task
        self._place = task.account if space in NAMED_SCOPES else task.tenant, space_name(task, call.name, space)
        call.grants.require("state", space)
        self._call = call
        self._entries = call.step.services.entries
        self._is_storage = space == "storage"
        self._prefix = "" if self._is_storage else STATE_PREFIX

    @property
    def _most_bytes(self) -> int:
        return STORAGE_BYTES if self._is_storage else STATE_BYTES

    async def get(self, key: str) -> bytes | None:
        entry = await self._entries.get(*self._place, self._key(key))
        return entry.value if entry else None

    async def list(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        page = await self._entries.list(*self._place, self._bound(prefix), self._bound(after), limit)
        return [(entry.key.removeprefix(self._prefix), entry.value) for entry in page]

    async def set(self, key: str, value: bytes) -> None:
        await self._entries.put(*self._place, self._key(key), self._storable(key, value))

    async def delete(self, key: str) -> bool:
        return await self._entries.delete(*self._place, self._key(key))

    async def update(self, key: str, change: Callable[[bytes | None], Any]) -> bytes:
        place = *self._place, self._key(key)
        async with turn_for(self._entries, *place) as turn:
            while True:
                await turn.wait()
                entry = await self._entries.get(*place)
                value = await self._changed(key, change, entry.value if entry else None)
                if await self._entries.swap(*place, value, entry.version if entry else None):
                    return value
                await turn.join_queue()

    async def _changed(self, key: str, change: Callable[[bytes | None], Any], value: bytes | None) -> bytes:
        changed = change(value)
        return self._storable(key, await changed if inspect.isawaitable(changed) else changed)

    def _storable(self, key: str, value: bytes) -> bytes:
        if redactor := self._call.step.redactor:
            given = value
            value = redactor.content(value) if self._is_storage else encode(redactor.json(msgspec.json.decode(value)))
            if value != given:
                self._call.note(f"A secret was redacted from the value that was stored under {key!r}.")
        if len(value) > (most := self._most_bytes):
            raise SkillError(f"The value for {key!r} has {len(value)} bytes and the limit is {most}.", "limit_exceeded")
        return value

    def _key(self, key: str) -> str:
        if key == "":
            raise SkillError("A key must not be empty.", "invalid_key")
        return self._bound(key)

    def _bound(self, key: str) -> str:
        fault: str | None
        if not isinstance(key, str):
            fault = "is not a string"
        elif self._call.step.clean(key) != key:
            # Cleaning it instead would make two different keys one.
            fault = "holds a secret or a lone surrogate"
        elif not (fault := _key_fault(key)):
            return self._prefix + key
        raise SkillError(f"The key {shorten(repr(key), KEY_BYTES * 2)} {fault}.", "invalid_key")


class TaskValues(Values):
    """Each change is an event, and the same commit keeps the present value for reading. The task has one writer."""

    @property
    def _most_bytes(self) -> int:
        """The largest seed has room to grow."""
        return max(2 * self._call.step.services.limits.body_bytes, STATE_BYTES)

    async def get(self, key: str) -> bytes | None:
        await self._store_seed()
        return await super().get(key)

    async def list(self, prefix: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        await self._store_seed()
        return await super().list(prefix, after, limit)

    async def set(self, key: str, value: bytes) -> None:
        await self.update(key, lambda _: value)

    async def delete(self, key: str) -> bool:
        async with self._call.step.writer.changing_entries:
            if is_there := await self._present(key) is not None:
                await self._write(key, None, None)
        await self._call.step.writer.flush()
        return is_there

    async def update(self, key: str, change: Callable[[bytes | None], Any]) -> bytes:
        async with self._call.step.writer.changing_entries:
            before = await self._present(key)
            value = await self._changed(key, change, before)
            await self._write(key, before, value)
        await self._call.step.writer.flush()
        return value

    async def _store_seed(self) -> None:
        """The calls that a task is made with may start before its first commit."""
        writer = self._call.step.writer
        if writer.task.seed and not writer.has_stored_step:
            await writer.flush()

    async def _present(self, key: str) -> bytes | None:
        return await self._call.step.writer.entry(self._key(key))

    async def _write(self, key: str, before: bytes | None, value: bytes | None) -> None:
        step, change = self._call.step, await state_change(self._call.id, key, before, value)
        if self._call.is_over:
            raise SkillError(f"The call {self._call.id!r} has ended, so its context is closed.", "context_closed")
        step.writer.change.entries[self._key(key)] = value
        step.emit("state.changed", change)
