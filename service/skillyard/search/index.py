"""The index that skills, knowledge bases and memory share."""

import asyncio
import functools
import heapq
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from skillyard.core.models import Embedder
from skillyard.search.lexical import Lexical
from skillyard.search.semantic import Semantic
from skillyard.search.words import query_words, sentences, telling

_SLICE_SECONDS = 0.005
_MAX_QUERY_CHARACTERS = 2000
_MAX_WORDS = 128
_MAX_SENTENCES = 8
_CANDIDATES = 50
_RARE_DOCUMENTS = 32
_MEANING_WEIGHT = 2.0
_TYPED_WORDS = 4
_START_WEIGHT = 0.5

T = TypeVar("T")


class Document(NamedTuple):
    """The title's words count for more. `details` are found by words alone, since they would blur the meaning."""

    text: str
    title: str = ""
    details: str = ""


class Hit(NamedTuple):
    """`score` is in (0, 1], and compares only with the other hits of its search."""

    key: str
    score: float


class Index:
    """Texts by key. It belongs to one event loop, and gives way to other tasks during long work.

    With `by_start`, a query of a few words also finds the words that begin with them.
    """

    def __init__(self, embedder: Embedder | None = None, *, by_start: bool = False) -> None:
        self._documents: dict[str, Document] = {}
        self._lexical = Lexical()
        self._starts = Lexical(by_start=True) if by_start else None
        self._tables = [self._lexical, self._starts] if self._starts else [self._lexical]
        self._semantic = Semantic(embedder) if embedder else None

    def __len__(self) -> int:
        return len(self._documents)

    def __contains__(self, key: str) -> bool:
        return key in self._documents

    async def update(
        self,
        documents: Mapping[str, str | Document],
        *,
        vectors: Mapping[str, Sequence[float]] | None = None,
        wait: bool = True,
    ) -> None:
        """Add or replace documents. Those with an entry in `vectors` are not embedded again.

        Without `wait`, embedding goes on in the background.
        """
        pause_at = time.monotonic() + _SLICE_SECONDS
        for key, given in list(documents.items()):
            document = Document(given) if isinstance(given, str) else given
            vector = vectors.get(key) if vectors else None
            if changed := self._documents.get(key) != document:
                for table in self._tables:
                    table.put(key, document.title, f"{document.text}\n{document.details}")
                self._documents[key] = document
            if self._semantic and (changed or vector is not None):
                self._semantic.put(key, f"{document.title}\n{document.text}".strip(), vector)
            if time.monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = time.monotonic() + _SLICE_SECONDS
        self._commit()
        if self._semantic and (worker := self._semantic.catch_up()) and wait:
            await asyncio.wait([worker])

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._documents.pop(key, None)
            for table in self._tables:
                table.remove(key)
            if self._semantic:
                self._semantic.remove(key)
        self._commit()

    def vector(self, key: str) -> list[float] | None:
        """The document's vector, to store under the embedder's name and hand to `update` after a restart."""
        vector = self._semantic.vectors.get(key) if self._semantic else None
        return vector.tolist() if vector else None

    async def search(
        self, query: str, limit: int = 10, keep: Callable[[str], bool] | None = None, *, rare_words: bool = False
    ) -> list[Hit]:
        """The best documents first, among those whose key `keep` accepts.

        With `rare_words` only words that few documents hold are looked up, which costs the same in any size of index.
        """
        query = query.strip()
        if len(query) > _MAX_QUERY_CHARACTERS:
            query = f"{query[: _MAX_QUERY_CHARACTERS // 2]}\n{query[-_MAX_QUERY_CHARACTERS // 2 :]}"
        if not query or limit <= 0:
            return []
        parts = _ends(sentences(query), _MAX_SENTENCES)
        parts = parts if len(parts) > 1 else []
        cosines = await self._semantic.similarities(query, parts) if self._semantic else {}
        candidates = min(max(limit, _CANDIDATES), len(self))
        scores = await self._by_words(query, parts, candidates, keep, rare_words)
        if cosines:
            nearest = (key for key in sorted(cosines, key=cosines.__getitem__, reverse=True) if not keep or keep(key))
            for key in islice(nearest, candidates):
                scores.setdefault(key, 0.0)
            for key, score in scores.items():
                meaning = max(0.0, cosines.get(key, score))  # With no vector yet, its words speak for it.
                scores[key] = (score + _MEANING_WEIGHT * meaning) / (1 + _MEANING_WEIGHT)
        hits = (Hit(key, score) for key, score in scores.items() if score > 0 and key in self._documents)
        return heapq.nlargest(limit, hits, key=lambda hit: hit.score)

    async def aclose(self) -> None:
        """End any embedding in the background. Searching by words still works."""
        if self._semantic:
            await self._semantic.aclose()

    def _commit(self) -> None:
        for table in self._tables:
            table.commit()

    async def _by_words(
        self, query: str, parts: list[str], limit: int, keep: Callable[[str], bool] | None, rare_words: bool
    ) -> dict[str, float]:
        """The whole query's score plus the best single sentence's, so that a short second request is not drowned."""

        @functools.cache
        def wanted(word: str) -> bool:
            return not rare_words or self._lexical.is_rare(word, _RARE_DOCUMENTS)

        async def scored(words: list[str]) -> dict[str, float]:
            return _scaled(await self._lexical.best(list(filter(wanted, _ends(words, _MAX_WORDS))), limit, keep))

        words = query_words(query)
        whole = await scored(telling(words) or words)
        if self._starts and len(words) <= _TYPED_WORDS:
            begun = _scaled(await self._starts.best(telling(words) or words, limit, keep))
            whole = _scaled({key: whole.get(key, 0.0) + _START_WEIGHT * begun.get(key, 0.0) for key in whole | begun})
        if not parts:
            return whole
        best: dict[str, float] = {}
        for part in parts:
            await asyncio.sleep(0)
            for key, score in (await scored(telling(query_words(part)))).items():
                best[key] = max(score, best.get(key, 0.0))
        return {key: (whole.get(key, 0.0) + best.get(key, 0.0)) / 2 for key in whole | best}


def _ends(items: list[T], most: int) -> list[T]:
    """People put their request before or after what they paste."""
    return items if len(items) <= most else items[: most // 2] + items[-most // 2 :]


def _scaled(scores: dict[str, float]) -> dict[str, float]:
    top = max(scores.values(), default=1.0)
    return {key: score / top for key, score in scores.items()}
