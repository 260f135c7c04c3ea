"""A request body: the schema of the argument `body`, and its bytes."""

import mimetypes
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal, TypeAlias

import httpx

from skillyard.core.values import Json, JsonObject
from skillyard.sources.openapi.document import field
from skillyard.sources.openapi.parameters import Parameter, as_json_text, as_text
from skillyard.sources.openapi.schemas import COMBINATORS, Schemas
from skillyard.sources.outcomes import unsendable
from skillyard.sources.responses import essence, is_json

if TYPE_CHECKING:
    from skillyard.context import Context

Kind: TypeAlias = Literal["json", "multipart", "form", "text", "file"]

_PREFERENCE: tuple[Kind, ...] = ("json", "multipart", "form", "text", "file")
_FILE_NOTE = "The path of a file in the workspace, which is uploaded."
_MAX_COMBINED_DEPTH = 8


@dataclass(frozen=True)
class Body:
    kind: Kind
    media_type: str
    schema: JsonObject
    encoding: dict[str, JsonObject]
    file_fields: frozenset[str] = frozenset()

    @classmethod
    def described(cls, content: JsonObject, schemas: Schemas) -> "Body":
        """The easiest of the media types that the operation accepts."""
        media_type = min(content, key=lambda name: (_PREFERENCE.index(_kind(name)), name != "application/json"))
        kind, media = _kind(media_type), field(content, media_type, dict)
        schema = schemas.convert({} if media.get("schema") is None else media["schema"])
        encoding = field(media, "encoding", dict)
        encoding = {name: field(encoding, name, dict) for name in encoding}
        if is_binary(schema) and kind in ("json", "text"):
            kind = "file"
        file_fields: set[str] = set()
        if kind == "file":
            schema = _file_schema(schema)
        elif kind == "text" and schema.get("type") != "string":
            schema = {"type": "string", "description": f"The body, written as {essence(media_type)}."}
        elif kind in ("multipart", "form"):
            schema = _with_files(schema, schemas, file_fields) if kind == "multipart" else schema
            schema = {"type": "object"} | schema
        for name, described in encoding.items() if kind == "form" else ():
            Parameter.described(name, "query", described)
        return cls(kind, media_type, schema, encoding, frozenset(file_fields))

    async def encode(self, value: Json, ctx: "Context") -> tuple[str, bytes]:
        """The content type and the content."""
        if self.kind == "json":
            return _concrete(self.media_type, "application/json"), as_json_text(value).encode()
        if self.kind == "text":
            return _concrete(self.media_type, "text/plain"), as_text(value).encode()
        if self.kind == "file":
            return _concrete(self.media_type, _guessed_type(value)), await ctx.files.read(value)
        if not isinstance(value, dict):
            raise unsendable("The body is sent as a form, so it must be an object.")
        if self.kind == "form":
            return self.media_type, "&".join(self._form_pairs(value)).encode()
        return await self._multipart(value, ctx)

    def _form_pairs(self, fields: JsonObject) -> Iterator[str]:
        for name, value in fields.items():
            described = self.encoding.get(name, {})
            # With no style given, OpenAPI sends an object as JSON.
            as_json = not described.keys() & {"style", "explode"} and (
                isinstance(value, dict) or is_json(essence(str(described.get("contentType"))))
            )
            if value is not None:
                yield from map("=".join, Parameter.described(name, "query", described, as_json=as_json).in_pairs(value))

    async def _multipart(self, fields: JsonObject, ctx: "Context") -> tuple[str, bytes]:
        parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = []
        for name, value in fields.items():
            stated = _concrete(str(self.encoding.get(name, {}).get("contentType") or ""), "")
            as_json = is_json(essence(stated)) and name not in self.file_fields
            for item in value if isinstance(value, list) and not as_json else [value]:
                if item is None:
                    continue
                if name in self.file_fields and isinstance(item, str):
                    content = await ctx.files.read(item)
                    parts.append((name, (PurePosixPath(item).name, content, stated or _guessed_type(item))))
                elif as_json or isinstance(item, dict | list):
                    parts.append((name, (None, as_json_text(item).encode(), stated or "application/json")))
                else:
                    parts.append((name, (None, as_text(item).encode(), stated or None)))
        if not parts:
            return "multipart/form-data; boundary=empty", b"--empty--\r\n"
        encoded = httpx.Request("POST", "/", files=parts)
        return encoded.headers["content-type"], encoded.read()


def is_binary(schema: Json) -> bool:
    if not isinstance(schema, dict) or "contentEncoding" in schema:
        return False
    media_type = schema.get("contentMediaType")
    return schema.get("format") == "binary" or (isinstance(media_type, str) and not is_json(media_type))


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("/xml", "+xml", "yaml", "ndjson", "/graphql"))


def _kind(media_type: str) -> Kind:
    media_type = essence(media_type)
    if is_json(media_type) or media_type == "*/*":
        return "json"
    if media_type == "multipart/form-data":
        return "multipart"
    if media_type == "application/x-www-form-urlencoded":
        return "form"
    return "text" if is_text(media_type) else "file"


def _concrete(media_type: str, fallback: str) -> str:
    return fallback if "*" in media_type or "," in media_type else media_type


def _guessed_type(path: str) -> str:
    return mimetypes.guess_type(path)[0] or "application/octet-stream"


def _file_schema(schema: JsonObject) -> JsonObject:
    return {"type": "string", "description": f"{schema.get('description', '')} {_FILE_NOTE}".strip()}


def _with_files(schema: Json, schemas: Schemas, found: set[str], name: str | None = None, depth: int = 0) -> Json:
    """A form's schema, or that of its field `name`, with paths in place of files. Their fields go into `found`."""
    if not isinstance(schema, dict) or depth > _MAX_COMBINED_DEPTH:
        return schema
    if name is not None and is_binary(schema):
        found.add(name)
        return _file_schema(schema)
    schema = dict(schemas.expand(schema) if name is None else schema)
    for key in COMBINATORS:
        if isinstance(schema.get(key), list):
            schema[key] = [_with_files(part, schemas, found, name, depth + 1) for part in schema[key]]
    if name is None and "properties" in schema:
        properties = field(schema, "properties", dict)
        schema["properties"] = {key: _with_files(item, schemas, found, key) for key, item in properties.items()}
    elif name is not None and "items" in schema:
        schema["items"] = _with_files(schema["items"], schemas, found, name, depth + 1)
    return schema
