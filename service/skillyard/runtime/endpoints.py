"""Skills that were registered over HTTP, and are kept in the store."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from skillyard.catalog.registry import Catalog, Origin, Rank
from skillyard.catalog.snapshot import Registered
from skillyard.core.errors import Conflict, DefinitionError, NotFound, Unavailable
from skillyard.core.skills import NAME, Loaded, Problem, Skill
from skillyard.core.store import SERVICE_TENANT, Entries
from skillyard.core.values import new_id
from skillyard.sources.endpoint import Endpoint, endpoint_skill

if TYPE_CHECKING:
    import httpx

SPACE = "endpoints"
REVISION = ("revisions", SPACE)
POLL_SECONDS = 1

logger = logging.getLogger("skillyard.skills")


class Endpoints:
    def __init__(self, catalog: Catalog, entries: Entries, client: Callable[[], "httpx.AsyncClient"]) -> None:
        self._catalog = catalog
        self._entries = entries
        self._client = client
        self._versions: dict[str, str] = {}
        self._revision: str | None = None
        self._refreshing = asyncio.Lock()

    async def put(self, name: str, endpoint: Endpoint) -> Skill:
        skill = endpoint_skill(name, endpoint, self._client())
        Registered(skill)
        holder = self._catalog.snapshot.all_skills.get(name)
        if holder is not None and holder.source != skill.source:
            raise Conflict(f"The name {name} is taken by a skill from {holder.source}. Choose another.")
        await self._entries.put(SERVICE_TENANT, SPACE, name, msgspec.json.encode(endpoint))
        await self._announce(name)
        # The catalogue's copy has the operator's policies too.
        return self._catalog.snapshot.all_skills.get(name, skill)

    async def delete(self, name: str) -> None:
        if not (NAME.fullmatch(name) and await self._entries.delete(SERVICE_TENANT, SPACE, name)):
            if holder := self._catalog.snapshot.all_skills.get(name):
                raise Conflict(f"{name} comes from {holder.source}, and only skills registered here can be removed.")
            raise NotFound(f"There is no skill named {name!r}.")
        await self._announce(name)

    async def refresh(self, prefix: str = "") -> None:
        async with self._refreshing:
            stored = {entry.key: entry for entry in await self._entries.list(SERVICE_TENANT, SPACE, prefix)}
            for name in [name for name in self._versions if name.startswith(prefix) and name not in stored]:
                self._catalog.withdraw(Origin(Rank.ENDPOINT, name))
                del self._versions[name]
            for name, entry in stored.items():
                if self._versions.get(name) != entry.version:
                    self._catalog.publish(Origin(Rank.ENDPOINT, name), self._loaded(name, entry.value))
                    self._versions[name] = entry.version

    async def follow_other_processes(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                revision = await self._entries.get(SERVICE_TENANT, *REVISION)
                if revision and revision.version != self._revision:
                    await self.refresh()
                    self._revision = revision.version
            except Unavailable as error:
                logger.debug("Registered skills cannot be refreshed: %s", error.message)

    async def _announce(self, name: str) -> None:
        await self._entries.put(SERVICE_TENANT, *REVISION, new_id().encode())
        await self.refresh(name)

    def _loaded(self, name: str, stored: bytes) -> Loaded:
        try:
            return Loaded([endpoint_skill(name, msgspec.json.decode(stored, type=Endpoint), self._client())])
        except (DefinitionError, msgspec.ValidationError) as error:
            return Loaded(problems=[Problem("endpoint", f"The skill {name} was skipped. {error}")])
