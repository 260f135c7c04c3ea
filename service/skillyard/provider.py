"""Skills in a program of one's own, with no server and no files."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, TypeVar

import msgspec

from skillyard.catalog.listing import ToolFormat, definitions
from skillyard.catalog.registry import Catalog, Origin, Rank
from skillyard.core.calls import CallResult, error_of
from skillyard.core.errors import DefinitionError, InvalidRequest
from skillyard.core.hooks import Hook
from skillyard.core.limits import Limits
from skillyard.core.permissions import Caller
from skillyard.core.skills import Loaded, Skill
from skillyard.core.tasks import Step
from skillyard.core.values import Json, JsonObject
from skillyard.egress import Egress
from skillyard.egress.settings import EgressSettings
from skillyard.engine import Engine, Services, Threads, whole_result
from skillyard.schema import normalise
from skillyard.sources.functions import resources_of
from skillyard.sources.resources import close_resources
from skillyard.store.blobs import MemoryBlobs
from skillyard.store.entries import SqlEntries
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import MemoryDatabase
from skillyard.vault.static import StaticVault
from skillyard.workers import IsolationSettings, Workers

Registrable = TypeVar("Registrable", bound=Skill | Hook)


class Provider:
    """A set of skills. Calls take the same path as in the service, and their record is dropped when they end."""

    def __init__(self, skills: Sequence[Skill | Hook] = (), *, credentials: Mapping[str, str] | None = None) -> None:
        """`credentials` holds secrets by provider, for `execute` and `batch`. A service has a vault of its own."""
        self._credentials = credentials or {}
        self.catalog = Catalog()
        self._workers = Workers(IsolationSettings(), EgressSettings())
        self._skills: dict[str, Skill] = {}
        self._hooks: list[Hook] = []
        for skill in skills:
            self.register(skill)

    def register(self, skill: Registrable) -> Registrable:
        """Add a skill or a hook. It is returned, so that this also works as a decorator."""
        if isinstance(skill, Hook):
            self._hooks.append(skill)
            self.catalog.publish(Origin(Rank.PROGRAM, ""), Loaded(hooks=self._hooks))
            return skill
        if not isinstance(skill, Skill):
            raise DefinitionError(f"{skill!r} is not a skill. Decorate the function with @skill first.")
        if self._skills.get(skill.name, skill) is not skill:
            raise DefinitionError(f"A skill named {skill.name} is already registered.")
        origin = Origin(Rank.PROGRAM, skill.name)
        if refused := self.catalog.publish(origin, Loaded([skill])):
            self.catalog.withdraw(origin)
            raise DefinitionError(refused[0].message)
        self._skills[skill.name] = skill
        return skill

    def schemas(self, format: ToolFormat | None = None) -> list[JsonObject]:
        """Each skill's description and schemas, or with a format, that provider's tool definitions."""
        snapshot = self.catalog.snapshot
        return list(normalise(definitions(snapshot, snapshot.skills.values(), format)))

    async def execute(self, name: str, arguments: JsonObject | None = None) -> Json:
        """Run one call. Returns its result, or raises its `SkillError`."""
        (entry,) = await self.batch([{"name": name, "arguments": {"$literal": arguments or {}}}])
        if error := error_of(entry):
            raise error
        return entry.result

    async def batch(
        self, calls: Sequence[JsonObject], *, sequential: bool = False, on_failure: Literal["undo"] | None = None
    ) -> list[CallResult]:
        """Run calls written as in a step's `calls`. A failure is in its call's entry, and is not raised."""
        try:
            request = {
                "calls": normalise(calls),
                "mode": "sequential" if sequential else None,
                "on_failure": on_failure,
            }
        except ValueError as error:
            raise InvalidRequest(f"The calls cannot be made JSON: {error}") from None
        # Its connections belong to one event loop, which the provider may outlive.
        egress = Egress(EgressSettings())
        services = replace(self._services, egress=egress)
        engine = Engine(services)
        ticket = engine.call(Caller(), request)
        try:
            step = msgspec.json.decode(await ticket.reply(), type=Step)
            return [await whole_result(services, step.task_id, entry) for entry in step.additional_output.results]
        except asyncio.CancelledError:
            await engine.cancel(Caller(), (await ticket.stored_place()).task_id)
            raise
        finally:
            await egress.aclose()
            await services.limiter.flush()
            if ticket.place:
                await services.store.delete_task(await engine.task(Caller(), ticket.place.task_id))
                await services.blobs.delete(ticket.place.task_id)

    async def aclose(self) -> None:
        """Close resources and workers now, and not only when the event loop ends. A later call opens them again."""
        await close_resources(resources_of(self._skills.values()))
        await self._workers.aclose()

    @cached_property
    def _services(self) -> Services:
        database = MemoryDatabase()
        return Services(
            catalog=self.catalog,
            store=SqlStore(database),
            entries=SqlEntries(database),
            blobs=MemoryBlobs(),
            threads=Threads(Limits().threads),
            workers=self._workers,
            vault=StaticVault(self._credentials),
            is_served=False,
            # Nothing would come back to a step that had ended with a call waiting.
            limits=Limits(hold_seconds=math.inf),
        )
