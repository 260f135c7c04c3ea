"""Embeddings from an OpenAI-compatible server."""

import functools
import math
from collections.abc import Sequence

import msgspec

from skillyard.models.endpoint import Endpoint
from skillyard.models.settings import OPENAI_URL, EmbeddingSettings, api_key, base_url

TEXTS_AT_ONCE = 32
# No tokenizer makes more tokens than bytes, so this fits OpenAI's 8,192.
MAX_BYTES = 8000


class _Item(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Item]


class OpenAIEmbedder:
    def __init__(self, settings: EmbeddingSettings) -> None:
        self.name = settings.spec
        url, key = base_url(settings, OPENAI_URL), api_key(settings, "OPENAI_API_KEY")
        # The port has no way to close an embedder, so no connection is kept open.
        headers = {"connection": "close"} | ({"authorization": f"Bearer {key}"} if key else {})
        self._endpoint = Endpoint(
            url, "/embeddings", secrets=[key], headers=headers, timeout=settings.timeout, retries=settings.retries
        )

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors: list[list[float]] = []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            some = [_acceptable(text) for text in texts[start : start + TEXTS_AT_ONCE]]
            vectors += await self._endpoint.retrying(functools.partial(self._request, some))
        return vectors

    async def _request(self, texts: list[str]) -> list[list[float]]:
        async with self._endpoint.post({"model": self.name.partition(":")[2], "input": texts}) as (response, _):
            await response.aread()
        try:
            items = sorted(msgspec.json.decode(response.content, type=_Reply).data, key=lambda item: item.index)
        except msgspec.DecodeError:
            items = []
        lengths = [math.hypot(*item.embedding) for item in items]
        if len(items) != len(texts) or not all(lengths) or len({len(item.embedding) for item in items}) != 1:
            what = f"did not send a vector for each of {len(texts)} texts: {response.text}"
            raise self._endpoint.failure(what, "malformed", retryable=False)
        return [[value / length for value in item.embedding] for item, length in zip(items, lengths, strict=True)]


def _acceptable(text: str) -> str:
    """One empty or overlong text would fail the whole request."""
    return text.encode("utf-8", "replace")[:MAX_BYTES].decode("utf-8", "ignore") or " "
