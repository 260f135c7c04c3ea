"""OpenAPI's schemas, rewritten as self-contained JSON Schema 2020-12 for requests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from skillyard.core.errors import DefinitionError
from skillyard.core.values import Json, JsonObject
from skillyard.sources.openapi.document import Document
from skillyard.sources.openapi.swagger import modern_schema

COMBINATORS = ("allOf", "anyOf", "oneOf")

_SCHEMA_LISTS = frozenset({*COMBINATORS, "prefixItems"})
_SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})
_SCHEMAS = frozenset(
    {"items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else", "contentSchema"}
    | {"unevaluatedItems", "unevaluatedProperties"}
)
_DROPPED = frozenset(
    {"$id", "$schema", "$anchor", "$recursiveAnchor", "$defs", "definitions", "$ref"}
    | {"nullable", "discriminator", "example", "xml", "externalDocs"}
)
_ANNOTATIONS = frozenset({"title", "description", "default", "deprecated", "readOnly", "writeOnly", "examples"})
_DEFINITIONS = "#/$defs/"
# Past either limit a reference stays one, or a web of shared schemas would grow exponentially and exhaust the stack.
_MAX_INLINED_SIZE = 200
_MAX_INLINED_DEPTH = 12


@dataclass
class _Converted:
    """`size` counts its subschemas, and `needs` names the definitions that it still refers to."""

    schema: Json = None
    size: int = 0
    needs: dict[str, None] = field(default_factory=dict)


class Schemas:
    """Converts each referenced schema once, for all of a document's operations."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._converted: dict[str, _Converted] = {}
        self._open: list[str] = []
        self._names: dict[str, str] = {}
        self._references: dict[str, str] = {}

    def convert(self, schema: Json) -> JsonObject:
        return _as_object(self._convert(schema, _Converted()))

    def expand(self, schema: JsonObject) -> JsonObject:
        """A converted schema, with a reference at its top replaced by the definition."""
        if "$ref" not in schema:
            return schema
        definition = self._definition(self._references[schema["$ref"].removeprefix(_DEFINITIONS)])
        return _as_object(definition.schema) | {key: value for key, value in schema.items() if key != "$ref"}

    def with_definitions(self, schema: JsonObject) -> JsonObject:
        """A schema made of converted parts, with every definition that they need."""
        definitions: JsonObject = {}
        wanted = list(_names_in(schema)) if self._names else []
        while wanted:
            if (name := wanted.pop()) not in definitions:
                definition = self._definition(self._references[name])
                definitions[name] = definition.schema
                wanted += definition.needs
        return schema | {"$defs": definitions} if definitions else schema

    def _convert(self, node: Json, into: _Converted) -> Json:
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict):
            raise DefinitionError(f"A schema must be an object, not {node!r:.60}.")
        into.size += 1
        if self._document.is_swagger:
            node = modern_schema(node)
        schema: JsonObject = {}
        for key, value in node.items():
            if key in _DROPPED or key.startswith("x-") or (value is None and key not in ("const", "default")):
                continue
            if key in _SCHEMAS:
                value = self._convert(value, into)
            elif key in _SCHEMA_LISTS and isinstance(value, list):
                value = [self._convert(item, into) for item in value]
            elif key in _SCHEMA_MAPS and isinstance(value, dict):
                value = {name: self._convert({} if item is None else item, into) for name, item in value.items()}
            schema[key] = value
        _modernise(schema, node)
        if "$ref" in node:
            schema = self._beside(_as_object(self._refer(self._document.canonical(node["$ref"]), into)), schema)
        schema = _not_requiring(schema, set(_read_only(schema)))
        return _or_null(schema) if node.get("nullable") is True else schema

    def _beside(self, target: JsonObject, siblings: JsonObject) -> JsonObject:
        if self._document.ignores_beside_references or siblings.keys() <= _ANNOTATIONS:
            return target | {key: value for key, value in siblings.items() if key in _ANNOTATIONS}
        return siblings | {"allOf": [target, *_branches(siblings, "allOf")]}

    def _refer(self, reference: str, into: _Converted) -> Json:
        if isinstance(target := self._document.target(reference), bool):
            return target
        self._document.resolve({"$ref": reference}, f"The schema at {reference}")
        if reference not in self._open and len(self._open) < _MAX_INLINED_DEPTH:
            definition = self._definition(reference)
            into.needs |= definition.needs
            leads_back = any(self._names.get(enclosing) in definition.needs for enclosing in self._open)
            if definition.size <= _MAX_INLINED_SIZE and not leads_back:
                into.size += definition.size
                return definition.schema
        name = self._name(reference)
        into.needs[name] = None
        return {"$ref": _DEFINITIONS + name}

    def _definition(self, reference: str) -> _Converted:
        if reference not in self._converted:
            converted = _Converted()
            self._open.append(reference)
            try:
                converted.schema = self._convert(self._document.target(reference), converted)
            finally:
                self._open.pop()
            self._converted[reference] = converted
        return self._converted[reference]

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rstrip("#").rpartition("/")[2])
            while name in self._references:
                name += "_"
            self._names[reference], self._references[name] = name, reference
        return self._names[reference]


def _as_object(schema: Json) -> JsonObject:
    return schema if isinstance(schema, dict) else {} if schema else {"not": {}}


def _branches(schema: JsonObject, key: str) -> list[Json]:
    return branches if isinstance(branches := schema.get(key), list) else []


def _names_in(schema: Json) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    for key, value in schema.items():
        if key == "$ref":
            yield value.removeprefix(_DEFINITIONS)
        elif key in _SCHEMAS:
            yield from _names_in(value)
        elif key in _SCHEMA_LISTS or (key in _SCHEMA_MAPS and isinstance(value, dict)):
            for item in value.values() if isinstance(value, dict) else _branches(schema, key):
                yield from _names_in(item)


def _modernise(schema: JsonObject, original: JsonObject) -> None:
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    # Two common slips, neither of which constrains a value.
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    if not isinstance(schema.get("examples", []), list):
        del schema["examples"]
    # Branches that a discriminator tells apart often overlap, and `oneOf` would then refuse every value.
    if "discriminator" in original and "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")


def _or_null(schema: JsonObject) -> JsonObject:
    if schema.keys() & {*COMBINATORS, "not", "const", "$ref"}:
        notes = {key: value for key, value in schema.items() if key in _ANNOTATIONS}
        return notes | {"anyOf": [{key: schema[key] for key in schema if key not in notes}, {"type": "null"}]}
    schema = dict(schema)
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"]]
    for key, null in (("type", "null"), ("enum", None)):
        if isinstance(schema.get(key), list) and null not in schema[key]:
            schema[key] = [*schema[key], null]
    return schema


def _read_only(schema: Json) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    if isinstance(properties := schema.get("properties"), dict):
        yield from (name for name, item in properties.items() if isinstance(item, dict) and item.get("readOnly"))
    for part in _branches(schema, "allOf"):
        yield from _read_only(part)


def _not_requiring(schema: Json, names: set[str]) -> Json:
    """A read-only property is required only in replies."""
    if not names or not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if required := _branches(schema, "required"):
        schema["required"] = [name for name in required if str(name) not in names]
    if parts := _branches(schema, "allOf"):
        schema["allOf"] = [_not_requiring(part, names) for part in parts]
    return schema
