"""What a server's content becomes: a value for programs, and text and images for a model."""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import unquote

from mcp import types
from pydantic import TypeAdapter

from skillyard.context import Context
from skillyard.core.errors import SkillError
from skillyard.core.images import Image, Presented
from skillyard.core.values import Json, JsonObject
from skillyard.sources.outcomes import passed_on, saved

_FILE_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(
    types.ImageContent | types.AudioContent | types.EmbeddedResource
)
# A server that repeats its structured value as text writes the whole, one field of it, or each item of that field.
_REPEATED_DEPTH = 2


async def tool_result(result: types.CallToolResult, ctx: Context) -> Json | Presented:
    if result.is_error:
        text = "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))
        meta = result.meta or {}
        is_unknown = meta.get("skillyard/status") == "unknown"
        raise passed_on(meta.get("skillyard/error") or result.structured_content, is_unknown=is_unknown) or SkillError(
            text or "The tool failed and gave no reason.", details=result.structured_content
        )
    content = _Content(ctx)
    values = [await content.value(block) for block in result.content]
    if result.structured_content is not None:
        return await content.presented(result.structured_content, values)
    if values == ["null"] and "structured_content" in result.model_fields_set:
        return None
    return _one_or_all(values)


async def resource_result(result: types.ReadResourceResult, ctx: Context) -> Json:
    content = _Content(ctx)
    values = [await content.resource(item) for item in result.contents]
    return _one_or_all(values)


class _Content:
    """One result's content. Each file in it is saved once, however often its base64 appears."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._files: dict[str, JsonObject] = {}
        self._images: list[Image] = []

    async def value(self, block: types.ContentBlock) -> Json:
        if isinstance(block, types.TextContent):
            return block.text
        if isinstance(block, types.ImageContent | types.AudioContent):
            return await self._file(block.data, block.type, block.mime_type)
        if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.BlobResourceContents):
            return await self.resource(block.resource)
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def resource(self, item: types.TextResourceContents | types.BlobResourceContents) -> Json:
        if isinstance(item, types.TextResourceContents):
            return item.text
        return await self._file(item.blob, unquote(str(item.uri)), item.mime_type or "application/octet-stream")

    async def presented(self, structured: Json, beside: Sequence[Json]) -> Json | Presented:
        shown = await self._without_base64(structured)
        said = {*_spellings(structured), *_spellings(shown)} if beside else set()
        added = [value for value in beside if not _repeats(value, said)]
        if not added and not self._files:
            return structured
        parts = [value if isinstance(value, str) else _spelt(value, sort=False) for value in (*added, shown)]
        return Presented(structured, "\n\n".join(parts), self._images)

    async def _without_base64(self, value: Json) -> Json:
        if isinstance(value, str):
            return self._files.get(value.partition(";base64,")[2] if value.startswith("data:") else value, value)
        if isinstance(value, list):
            return [await self._without_base64(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.get("type") in ("image", "audio", "resource"):
            # The value is the server's own, so something that only looks like a block is left as it is.
            with suppress(ValueError, SkillError):
                block = _FILE_BLOCK.validate_python(value)
                if _is_base64(value["resource"].get("blob") if block.type == "resource" else value["data"]):
                    rest = {key: item for key, item in value.items() if key not in ("data", "mimeType", "resource")}
                    return await self._without_base64(rest) | await self.value(block)
        return {key: await self._without_base64(item) for key, item in value.items()}

    async def _file(self, data: str, name: str, media_type: str) -> JsonObject:
        if data in self._files:
            return self._files[data]
        try:
            content = base64.b64decode(data)
        except ValueError:
            message = "The call did run, but a file in its result is not base64."
            raise SkillError(message, code="invalid_result") from None
        file = await saved(self._ctx, content, name, media_type)
        if data:
            self._files[data] = file
        if file.get("type") == "image":
            self._images.append(Image(content, media_type, file["path"]))
        return file


def _one_or_all(values: list[Json]) -> Json:
    return values if len(values) > 1 else next(iter(values), None)


def _is_base64(data: Json) -> bool:
    """Raises `ValueError` for text that is not."""
    return isinstance(data, str) and bool(base64.b64decode(data, validate=True))


def _spelt(value: Json, *, sort: bool = True) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort)


def _spellings(value: Json, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    if depth <= _REPEATED_DEPTH:
        yield _spelt(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _spellings(item, depth + 1)


def _repeats(value: Json, said: set[str]) -> bool:
    if isinstance(value, dict):
        text = value.get("resource", {}).get("text")
        return _spelt(value) in said or value.get("artifact_id") in said or (bool(text) and _repeats(text, said))
    try:
        return not value.strip() or value.strip() in said or _spelt(json.loads(value)) in said
    except (ValueError, RecursionError):
        return False
