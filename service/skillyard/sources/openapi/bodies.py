"""A request body: the schema of the argument `body`, and its bytes."""

import mimetypes
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal, TypeAlias
from urllib.parse import unquote

import httpx

from skillyard.core.errors import DefinitionError
from skillyard.core.values import Json, JsonObject
from skillyard.schema import Validator
from skillyard.sources.carrier import HEADER_NAME
from skillyard.sources.openapi.document import field
from skillyard.sources.openapi.parameters import STYLES, Parameter, as_json_text, as_text
from skillyard.sources.openapi.schemas import COMBINATORS, Schemas
from skillyard.sources.outcomes import unsendable
from skillyard.sources.responses import HEADER_VALUE, essence, is_json

if TYPE_CHECKING:
    from skillyard.context import Context

Kind: TypeAlias = Literal["json", "multipart", "form", "text", "file"]
Part: TypeAlias = tuple[str, tuple[str | None, bytes, str | None, dict[str, str]]]

_PREFERENCE: tuple[Kind, ...] = ("json", "multipart", "form", "text", "file")
_JSON_PATCH = "application/json-patch+json"
_JSON_PREFERENCE = {"application/json": -2, "application/merge-patch+json": -1, _JSON_PATCH: 1}
_PATCH_SCHEMA = {
    "type": "array",
    "description": "A JSON Patch.",
    "items": {"type": "object", "required": ["op", "path"]},
}
_FILE_NOTE = "The path of a file in the workspace, which is uploaded."
_MAX_COMBINED_DEPTH = 8


@dataclass(frozen=True)
class Bodies:
    """The media types that an operation takes, the easiest first. A body's shape picks among them."""

    choices: Sequence["Body"]
    validators: Sequence[Validator]

    @classmethod
    def described(cls, content: JsonObject, method: str, schemas: Schemas) -> "Bodies":
        first, *others = sorted(content, key=_rank)
        choices = [Body.described(first, field(content, first, dict), schemas)]
        for media_type in others:
            # A fault in a further media type costs only that type.
            with suppress(DefinitionError):
                body = Body.described(media_type, field(content, media_type, dict), schemas)
                if body.adds_to(choices):
                    Validator(schemas.with_definitions(body.schema))
                    choices.append(body)
        patch_type = next((name for name in content if essence(name) == _JSON_PATCH), None)
        if patch_type and method == "PATCH":
            # A JSON Patch is an array, though many documents give it the schema of the object that it changes.
            patch = Body.described(patch_type, field(content, patch_type, dict), schemas)
            patch = patch if patch.schema.get("type") == "array" else replace(patch, schema=_PATCH_SCHEMA)
            choices = [patch, *(body for body in choices if body.schema != patch.schema)]
        checked = choices if len(choices) > 1 else []
        return cls(choices, [Validator(schemas.with_definitions(body.schema)) for body in checked])

    @property
    def schema(self) -> JsonObject:
        schemas = [body.schema for body in self.choices]
        distinct = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
        return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}

    @property
    def is_file(self) -> bool:
        return [body.kind for body in self.choices] == ["file"]

    async def encode(self, value: Json, ctx: "Context") -> tuple[str, bytes]:
        """Most schemas allow fields that they do not name, so of those that fit, the one that names most is meant."""
        fitting = [body for body, check in zip(self.choices, self.validators, strict=False) if not check.explain(value)]
        given = value.keys() if isinstance(value, dict) else set()
        return await max(fitting or self.choices, key=lambda body: len(given & body.fields)).encode(value, ctx)


@dataclass(frozen=True)
class Body:
    """One media type. `declared` is the document's schema for it, and `schema` that of the argument."""

    kind: Kind
    media_type: str
    declared: JsonObject
    schema: JsonObject
    encoding: dict[str, JsonObject]
    fields: frozenset[str]
    file_fields: frozenset[str]

    @classmethod
    def described(cls, media_type: str, media: JsonObject, schemas: Schemas) -> "Body":
        kind = _kind(media_type)
        declared = schema = schemas.convert({} if media.get("schema") is None else media["schema"])
        encoding = field(media, "encoding", dict)
        encoding = {name: field(encoding, name, dict) for name in encoding}
        if is_binary(schema) and kind in ("json", "text"):
            kind = "file"
        files = _Files(schemas, encoding)
        if kind == "file":
            schema = _file_schema(schema)
        elif kind == "text" and schema.get("type") != "string":
            schema = {"type": "string", "description": f"The body, written as {essence(media_type)}."}
        elif kind in ("multipart", "form"):
            schema = {"type": "object"} | (files.as_paths(schema) if kind == "multipart" else schema)
        for name, described in encoding.items() if kind == "form" else ():
            Parameter.described(name, "query", described)
        fields = frozenset(_fields(schema, schemas, set()))
        return cls(kind, media_type, declared, schema, encoding, fields, frozenset(files.found))

    def adds_to(self, easier: Sequence["Body"]) -> bool:
        """Whether it can send something that they cannot. The same object written as XML or as a form is no more."""
        if self.kind in ("text", "file"):
            is_plain = not self.declared or self.declared.get("type") == "string" or is_binary(self.declared)
            return is_plain and all(body.kind not in ("text", "file") for body in easier)
        if self.file_fields:
            return True
        if not self.declared:
            return False
        return all(body.declared != self.declared for body in easier)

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
        parts = [part for name, value in fields.items() for part in await self._parts(name, value, ctx)]
        if not parts:
            return "multipart/form-data; boundary=empty", b"--empty--\r\n"
        encoded = httpx.Request("POST", "/", files=parts)
        return encoded.headers["content-type"], encoded.read()

    async def _parts(self, name: str, value: Json, ctx: "Context") -> list[Part]:
        described, is_file = self.encoding.get(name, {}), name in self.file_fields
        headers = _fixed_headers(described)
        has_style = described.keys() & {"style", "explode"} and (described.get("style") or "form") in STYLES["query"]
        if has_style and not is_file and value is not None:
            pairs = Parameter.described(name, "query", described).in_pairs(value)
            return [(unquote(key), (None, unquote(text).encode(), None, headers)) for key, text in pairs]
        stated = _concrete(str(described.get("contentType") or ""), "")
        as_json = is_json(essence(stated)) and not is_file
        parts: list[Part] = []
        for item in value if isinstance(value, list) and not as_json else [value]:
            if is_file and isinstance(item, str):
                content = await ctx.files.read(item)
                parts.append((name, (PurePosixPath(item).name, content, stated or _guessed_type(item), headers)))
            elif item is not None and (as_json or isinstance(item, dict | list)):
                parts.append((name, (None, as_json_text(item).encode(), stated or "application/json", headers)))
            elif item is not None:
                parts.append((name, (None, as_text(item).encode(), stated or None, headers)))
        return parts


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


def _rank(media_type: str) -> tuple[int, int]:
    return _PREFERENCE.index(_kind(media_type)), _JSON_PREFERENCE.get(essence(media_type), 0)


def _concrete(media_type: str, fallback: str) -> str:
    return fallback if "*" in media_type or "," in media_type else media_type


def _guessed_type(path: str) -> str:
    return mimetypes.guess_type(path)[0] or "application/octet-stream"


def _file_schema(schema: JsonObject) -> JsonObject:
    return {"type": "string", "description": f"{schema.get('description', '')} {_FILE_NOTE}".strip()}


def _fixed_headers(encoding: JsonObject) -> dict[str, str]:
    """A part's headers for which the document gives the value."""
    fixed = {}
    for name, header in field(encoding, "headers", dict).items():
        schema = field(header, "schema", dict) if isinstance(header, dict) else {}
        allowed = field(schema, "enum", list)
        value = as_text(schema.get("const", schema.get("default", allowed[0] if len(allowed) == 1 else None)))
        if value and name.lower() != "content-type" and HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value):
            fixed[name] = value
    return fixed


def _fields(schema: Json, schemas: Schemas, seen: set[str]) -> Iterator[str]:
    """The fields that a schema names. One that is still binary is left out, as only multipart can carry it."""
    if not isinstance(schema, dict) or schema.get("$ref") in seen:
        return
    if "$ref" in schema:
        seen.add(schema["$ref"])
    schema = schemas.expand(schema)
    for name, item in field(schema, "properties", dict).items():
        if not _holds_binary(item):
            yield name
    for key in COMBINATORS:
        for part in field(schema, key, list):
            yield from _fields(part, schemas, seen)


def _holds_binary(schema: Json) -> bool:
    if not isinstance(schema, dict):
        return False
    inner = [schema.get("items"), *(part for key in COMBINATORS for part in field(schema, key, list))]
    return is_binary(schema) or any(map(_holds_binary, inner))


class _Files:
    """Finds the fields of a multipart body that are files."""

    def __init__(self, schemas: Schemas, encoding: dict[str, JsonObject]) -> None:
        self.found: set[str] = set()
        self._schemas = schemas
        self._encoding = encoding

    def as_paths(self, schema: Json, name: str | None = None, above: tuple[Json, ...] = ()) -> Json:
        """The body's schema, or that of its field `name`, with paths in place of files."""
        if not isinstance(schema, dict) or len(above) > _MAX_COMBINED_DEPTH or schema.get("$ref", "") in above:
            return schema
        above = (*above, schema.get("$ref"))
        if name is not None and self._is_file(name, schema):
            self.found.add(name)
            return _file_schema(schema)
        schema = dict(self._schemas.expand(schema) if name is None else schema)
        for key in COMBINATORS:
            if isinstance(schema.get(key), list):
                schema[key] = [self.as_paths(part, name, above) for part in schema[key]]
        if name is None and "properties" in schema:
            properties = field(schema, "properties", dict)
            schema["properties"] = {key: self.as_paths(item, key) for key, item in properties.items()}
        elif name is not None and "items" in schema:
            schema["items"] = self.as_paths(schema["items"], name, above)
        return schema

    def _is_file(self, name: str, schema: JsonObject) -> bool:
        """OpenAPI 3.1 also writes a file as a field of no type, whose encoding names a binary media type."""
        stated = str(self._encoding.get(name, {}).get("contentType") or "text/plain").partition(",")[0]
        return is_binary(schema) or (schema.keys() <= {"title", "description"} and _kind(stated) == "file")
