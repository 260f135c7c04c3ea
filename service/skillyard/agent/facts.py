"""Facts that outlast a task. The store holds them, and each process keeps only an index that follows it."""

import asyncio
import struct
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

import msgspec

from skillyard.agent.cache import Cache
from skillyard.agent.sizes import fitting
from skillyard.core.errors import SkillError
from skillyard.core.models import Embedder
from skillyard.core.store import Entries
from skillyard.core.values import digest, now
from skillyard.engine import ActiveStep
from skillyard.search import Index

MAX_FACTS = 2000
_CACHED_KEYS = 64
_IN_A_PROMPT = 8
_EMBEDDING_SECONDS = 5


class Fact(msgspec.Struct):
    text: str
    time: datetime
    embedder: str = ""
    vector: bytes = b""


class Facts:
    """Those of one account and memory key."""

    def __init__(self, entries: Entries, account: str, key: str, embedder: Embedder | None) -> None:
        self._entries = entries
        self._place = account, f"memory/{key}"
        self._embedder = embedder.name if embedder else ""
        self._index = Index(embedder)
        self._facts: dict[str, Fact] = {}
        self._versions: dict[str, str] = {}
        self._syncing = asyncio.Lock()

    async def add(self, text: str) -> None:
        await self._sync()
        key = _key(text)
        if key not in self._facts and len(self._facts) >= MAX_FACTS:
            raise SkillError(f"This memory is full, at {MAX_FACTS} facts. Forget some first.", "limit_exceeded")
        await self._entries.put(*self._place, key, msgspec.msgpack.encode(Fact(" ".join(text.split()), now())))
        await self._sync()
        with suppress(TimeoutError):
            async with asyncio.timeout(_EMBEDDING_SECONDS):
                await self._index.update({})
        await self._save_vectors()

    async def remove(self, text: str) -> bool:
        return await self._entries.delete(*self._place, _key(text))

    async def search(self, query: str, limit: int) -> list[Fact]:
        await self._sync()
        hits = await self._index.search(query, limit)
        await self._save_vectors()
        return [self._facts[hit.key] for hit in hits if hit.key in self._facts]

    def __contains__(self, text: str) -> bool:
        return _key(text) in self._facts

    def newest(self, limit: int) -> list[Fact]:
        return sorted(self._facts.values(), key=lambda fact: fact.time, reverse=True)[:limit]

    async def aclose(self) -> None:
        await self._index.aclose()

    async def _sync(self) -> None:
        async with self._syncing:
            stored = await self._entries.list(*self._place)
            versions = {entry.key: entry.version for entry in stored}
            changed = {
                entry.key: msgspec.msgpack.decode(entry.value, type=Fact)
                for entry in stored
                if self._versions.get(entry.key) != entry.version
            }
            vectors = {
                key: struct.unpack(f"<{len(fact.vector) // 4}f", fact.vector)
                for key, fact in changed.items()
                if fact.vector and fact.embedder == self._embedder
            }
            self._index.remove(self._facts.keys() - versions.keys())
            await self._index.update({key: fact.text for key, fact in changed.items()}, vectors=vectors, wait=False)
            self._facts = {key: changed.get(key) or self._facts[key] for key in versions}
            self._versions = versions

    async def _save_vectors(self) -> None:
        """Only over the version that was embedded, so that a fact forgotten meanwhile does not come back."""
        writes = []
        for key, fact in self._facts.items():
            if fact.embedder != self._embedder and (vector := self._index.vector(key)):
                embedded = Fact(fact.text, fact.time, self._embedder, struct.pack(f"<{len(vector)}f", *vector))
                value = msgspec.msgpack.encode(embedded)
                writes.append(self._entries.swap(*self._place, key, value, self._versions[key]))
        await asyncio.gather(*writes)


class Memory:
    def __init__(self, embedder: Embedder | None) -> None:
        self._embedder = embedder
        self._cache: Cache[Facts] = Cache(_CACHED_KEYS)

    async def facts(self, step: ActiveStep) -> Facts:
        account, key = step.task.account, step.task.additional_input.get("memory")
        if key is None:
            message = 'This task has no memory. Create it with a key, as in "additional_input": {"memory": "alice"}.'
            raise SkillError(message, "no_memory")
        entries = step.services.entries
        # A replay has a store of its own for each task.
        place = id(entries), account, str(key)
        return await self._cache.get(place, lambda: Facts(entries, account, str(key), self._embedder))

    async def relevant(self, step: ActiveStep, query: str, tokens: int) -> list[str]:
        """The nearest, and then the newest: a standing preference has no word in common with most requests."""
        if step.task.additional_input.get("memory") is None:
            return []
        facts = await self.facts(step)
        times = {fact.text: fact.time for fact in await facts.search(query, _IN_A_PROMPT) + facts.newest(_IN_A_PROMPT)}
        return sorted(fitting(times, tokens)[:_IN_A_PROMPT], key=times.__getitem__)

    async def has_forgotten(self, step: ActiveStep, texts: Collection[str]) -> bool:
        """Whether one of these was gone at the last search."""
        facts = await self.facts(step)
        return any(text not in facts for text in texts)

    async def aclose(self) -> None:
        await self._cache.aclose()


def _key(text: str) -> str:
    return digest(" ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".。"))
