"""Finding the few skills and skill folders that a request needs."""

import asyncio
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

from skillyard.core.models import Embedder
from skillyard.core.skills import Skill, SkillFolder
from skillyard.core.values import Json
from skillyard.search.index import Document, Index

_AT_ONCE = 200
_MAX_DEPTH = 8

T = TypeVar("T", Skill, SkillFolder)


class _CatalogueSearch(Generic[T]):
    """An index that follows the catalogue's snapshots."""

    def __init__(self, embedder: Embedder | None = None) -> None:
        self._index = Index(embedder, by_start=True)
        self._snapshot: Mapping[str, T] | None = None
        self._indexed: dict[str, T | None] = {}
        self._syncing = asyncio.Lock()

    async def search(
        self, entries: Mapping[str, T], query: str, limit: int = 10, keep: Callable[[str], bool] | None = None
    ) -> list[T]:
        """The best first, among those whose name `keep` accepts. `entries` must never change once given."""
        if entries is not self._snapshot:
            await self._sync(entries)
        if not entries:
            return []
        names = [hit.key for hit in await self._index.search(query, limit, keep)]
        exact = query.strip()
        if exact in entries and (not keep or keep(exact)):
            names.insert(0, exact)
        # A search with a newer snapshot may have changed the index meanwhile.
        return [entries[name] for name in dict.fromkeys(names) if name in entries][: max(limit, 0)]

    async def prepare(self, entries: Mapping[str, T]) -> None:
        """Index and embed all of `entries` now, and not on the first search."""
        await self._sync(entries)
        await self._index.update({})

    async def aclose(self) -> None:
        await self._index.aclose()

    async def _sync(self, entries: Mapping[str, T]) -> None:
        async with self._syncing:
            if entries is self._snapshot:
                return
            self._snapshot = None
            changed = [name for name, entry in entries.items() if self._indexed.get(name) is not entry]
            gone = [name for name in self._indexed if name not in entries]
            for start in range(0, len(gone), _AT_ONCE):
                self._index.remove(names := gone[start : start + _AT_ONCE])
                for name in names:
                    del self._indexed[name]
                await asyncio.sleep(0)
            for start in range(0, len(changed), _AT_ONCE):
                batch = {name: entries[name] for name in changed[start : start + _AT_ONCE]}
                self._indexed |= dict.fromkeys(batch)  # If this search is cancelled, the next does them again.
                await self._index.update({name: _document(entry) for name, entry in batch.items()}, wait=False)
                self._indexed |= batch
                await asyncio.sleep(0)
            self._snapshot = entries


class SkillSearch(_CatalogueSearch[Skill]):
    """`folders` searches skill folders in the same way."""

    def __init__(self, embedder: Embedder | None = None) -> None:
        super().__init__(embedder)
        self.folders = _CatalogueSearch[SkillFolder](embedder)

    async def aclose(self) -> None:
        await super().aclose()
        await self.folders.aclose()


def _document(entry: Skill | SkillFolder) -> Document:
    details = " ".join(_prose(entry.parameters)) if isinstance(entry, Skill) else ""
    return Document(entry.description, re.sub(r"[_.-]+", " ", entry.name), details)


def _prose(schema: Json, depth: int = 0) -> Iterator[str]:
    """What a schema says in words: its properties' names, descriptions and choices."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(schema, list):
        for member in schema:
            yield from _prose(member, depth + 1)
    elif isinstance(schema, dict):
        choices = schema.get("enum")
        said = [schema.get("description"), *(choices if isinstance(choices, list) else ())]
        yield from (text for text in said if isinstance(text, str))
        for keyword in ("properties", "$defs"):
            if isinstance(members := schema.get(keyword), dict):
                for name, member in members.items():
                    yield str(name)
                    yield from _prose(member, depth + 1)
        for keyword in ("items", "prefixItems", "anyOf", "oneOf", "allOf"):
            if keyword in schema:
                yield from _prose(schema[keyword], depth + 1)
