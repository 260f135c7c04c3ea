"""JSON values that outlive a call."""

from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

import msgspec

from skillyard.core.errors import DefinitionError, SkillError
from skillyard.core.limits import MIB
from skillyard.core.tasks import Task
from skillyard.core.values import Json
from skillyard.engine.context.scope import Scope, task_space
from skillyard.engine.context.shelf import Shelf
from skillyard.engine.context.turns import turn_for

StateScope: TypeAlias = Literal["task", "conversation", "actor", "subject", "skill"]

VALUE_BYTES = MIB
KEY_PREFIX = "state/"
KEYS_PER_READ = 200


def state_space(task: Task, skill_name: str, scope: StateScope) -> str:
    if scope not in get_args(StateScope):
        raise DefinitionError(f"State has the scopes {', '.join(get_args(StateScope))}, and not {scope!r}.")
    if scope == "task":
        return task_space(task)
    name = skill_name if scope == "skill" else task.additional_input.get(scope)
    if name is None or name == "":
        raise SkillError(
            f"{skill_name} keeps state for each {scope}, and this task names none. "
            f'Create the task with "{scope}" in its additional_input.',
            "no_scope",
        )
    return f"state/{scope}/{name}"


class State:
    def __init__(self, scope: Scope, name: StateScope) -> None:
        call = scope.call
        space = state_space(call.step.task, call.name, name)
        call.grants.require("state", name)
        self._scope = scope
        self._shelf = Shelf(scope, space, KEY_PREFIX, VALUE_BYTES)

    async def get(self, key: str, default: Json = None) -> Json:
        entry = await self._shelf.entries.get(*self._shelf.place(key))
        return default if entry is None else msgspec.json.decode(entry.value)

    async def set(self, key: str, value: object) -> None:
        await self._shelf.entries.put(*self._shelf.place(key), self._encoded(key, value))

    async def delete(self, key: str) -> bool:
        """Whether there was such a key."""
        return await self._shelf.entries.delete(*self._shelf.place(key))

    async def list(self, prefix: str = "", *, after: str = "", limit: int | None = None) -> dict[str, Json]:
        """The keys that start with `prefix`, in order, with their values."""
        found: dict[str, Json] = {}
        async for key, entry in self._shelf.scan(prefix, after, KEYS_PER_READ):
            if len(found) == limit:
                break
            found[key] = msgspec.json.decode(entry.value)
        return found

    async def update(self, key: str, change: Callable[[Json], object], default: Json = None) -> Json:
        """Store `change(value)` atomically, and return it. `change` may run more than once; if it raises, no write."""
        shelf = self._shelf
        place, absent = shelf.place(key), self._encoded(key, default)
        async with turn_for(shelf.entries, *place) as turn:
            while True:
                await turn.wait()
                entry = await shelf.entries.get(*place)
                value = self._encoded(key, change(msgspec.json.decode(entry.value if entry else absent)))
                if await shelf.entries.swap(*place, value, entry.version if entry else None):
                    return msgspec.json.decode(value)
                await turn.join_queue()

    def _encoded(self, key: str, value: object) -> bytes:
        try:
            cleaned = self._scope.call.step.clean(value)
        except ValueError as error:
            raise SkillError(f"The value for {key!r} cannot be made JSON: {error}", "invalid_value") from None
        return self._shelf.bounded(key, msgspec.json.encode(cleaned))
