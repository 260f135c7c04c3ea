"""The turns that have left the window, found again by similarity."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

from skillyard.agent.sizes import as_json, fitting
from skillyard.core.models import Embedder, Message
from skillyard.core.values import shorten
from skillyard.search import Index

MAX_PASSAGES = 4000
_PASSAGES_PER_TURN = 200
_PASSAGE_CHARACTERS = 500
_OVERLAP_CHARACTERS = 100
_CALL_CHARACTERS = 120
_RECALLED = 6


class Archive:
    def __init__(self, embedder: Embedder | None) -> None:
        self._embedder = embedder
        self._index: Index | None = None
        self._numbers = count()
        self._passages: dict[str, str] = {}
        self._unindexed: dict[str, str] = {}
        self._last_recall: tuple[tuple[str, int], list[str]] | None = None

    def add(self, messages: Sequence[Message]) -> None:
        self._last_recall = None
        for passage in islice(_passages(messages), _PASSAGES_PER_TURN):
            key = f"{next(self._numbers):012}"
            self._passages[key] = self._unindexed[key] = passage
        for key in list(islice(self._passages, max(0, len(self._passages) - MAX_PASSAGES))):
            del self._passages[key]
            if self._unindexed.pop(key, None) is None and self._index:
                self._index.remove([key])

    async def recall(self, asked: str, doing: str, tokens: int) -> list[str]:
        """Oldest first. They change only with the window or with what is asked, when a cached prompt is lost anyway."""
        if not self._passages:
            return []
        if self._last_recall is None or self._last_recall[0] != (asked, tokens):
            index = self._index = Index(self._embedder) if self._index is None else self._index
            await index.update(self._unindexed, wait=False)
            self._unindexed = {}
            # A turn shares most of its words with the turns before it, and ranking them all would slow a long task.
            hits = [*await index.search(asked, _RECALLED - 2), *await index.search(doing, 2, rare_words=True)]
            keys = {self._passages[hit.key]: hit.key for hit in hits if hit.key in self._passages}
            self._last_recall = (asked, tokens), sorted(fitting(keys, tokens), key=keys.__getitem__)
        return self._last_recall[1]

    async def aclose(self) -> None:
        if self._index is not None:
            await self._index.aclose()


def _passages(messages: Sequence[Message]) -> Iterator[str]:
    """Each is one line with its text quoted, so that a result cannot pass for something that the user said."""
    calls = {call.id: f"{call.name} {as_json(call.arguments)}" for message in messages for call in message.calls}
    for message in messages:
        if message.role != "tool":
            yield from _quoted("The user said" if message.role == "user" else "You said", message.text)
            continue
        call = calls.get(message.call_id, "")
        if len(call) > _CALL_CHARACTERS:
            yield from _quoted("You called", call)
        yield from _quoted(f"{' '.join(shorten(call, _CALL_CHARACTERS).split())} gave", message.text)


def _quoted(source: str, text: str) -> Iterator[str]:
    stride = _PASSAGE_CHARACTERS - _OVERLAP_CHARACTERS
    for start in range(0, max(len(text) - _OVERLAP_CHARACTERS, bool(text)), stride):
        yield f"{source}: {as_json(' '.join(text[start : start + _PASSAGE_CHARACTERS].split()))}"
