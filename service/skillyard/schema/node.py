"""A schema as a graph of nodes, each compiled when first needed. Only values that fail ever come this way."""

from collections.abc import Iterator
from functools import cached_property
from urllib.parse import quote, urlsplit

import jsonschema_rs

from skillyard.core.pointers import pointer_to
from skillyard.core.values import Json, JsonObject
from skillyard.schema.compiler import compile_schema
from skillyard.schema.walk import resolve
from skillyard.schema.wording import Place

_SINCE = {
    "if": jsonschema_rs.Draft7,
    "dependentRequired": jsonschema_rs.Draft201909,
    "dependentSchemas": jsonschema_rs.Draft201909,
    "unevaluatedItems": jsonschema_rs.Draft201909,
    "unevaluatedProperties": jsonschema_rs.Draft201909,
    "prefixItems": jsonschema_rs.Draft202012,
}
_DRAFTS = {
    "draft-04": jsonschema_rs.Draft4,
    "draft-06": jsonschema_rs.Draft6,
    "draft-07": jsonschema_rs.Draft7,
    "2019-09": jsonschema_rs.Draft201909,
}


class Document:
    def __init__(self, schema: JsonObject) -> None:
        self.schema = schema
        named = (draft for name, draft in _DRAFTS.items() if name in schema.get("$schema", ""))
        self._draft = next(named, jsonschema_rs.Draft202012)
        own_id = schema.get("id" if self._draft == jsonschema_rs.Draft4 else "$id", "").partition("#")[0]
        self.address = own_id if urlsplit(own_id).scheme else f"skillyard:///{own_id.lstrip('/')}"
        self._registry = jsonschema_rs.Registry([(self.address, schema)], retriever=_fetch_nothing)
        self._nodes: dict[Place, Node] = {}
        self.root = self.node((), schema)

    def node(self, place: Place, schema: Json) -> "Node":
        if place not in self._nodes:
            self._nodes[place] = Node(self, place, schema)
        return self._nodes[place]

    def in_force(self, schema: JsonObject) -> JsonObject:
        """Without the keywords that this draft ignores, which must not cause a repair."""
        if "$ref" in schema and self._draft <= jsonschema_rs.Draft7:
            return {"$ref": schema["$ref"]}
        return {key: value for key, value in schema.items() if _SINCE.get(key, self._draft) <= self._draft}

    def compile(self, keywords: JsonObject) -> jsonschema_rs.Validator:
        draft = {"$schema": self.schema["$schema"]} if "$schema" in self.schema else {}
        return compile_schema(draft | keywords, self._registry)


class Node:
    def __init__(self, document: Document, place: Place, schema: Json) -> None:
        self.document = document
        self.place = place
        self.forbids_all = schema is False
        self.schema: JsonObject = document.in_force(schema) if isinstance(schema, dict) else {}
        self._partial: dict[tuple[str, ...], jsonschema_rs.Validator] = {}

    @cached_property
    def validator(self) -> jsonschema_rs.Validator:
        return self.document.compile({"$ref": f"{self.document.address}#{quote(pointer_to(self.place))}"})

    def holds(self, value: Json) -> bool:
        return not self.forbids_all and (not self.schema or self.validator.is_valid(value))

    def only(self, *keywords: str) -> jsonschema_rs.Validator:
        """A validator for just these keywords, none of which may hold a subschema."""
        if keywords not in self._partial:
            self._partial[keywords] = self.document.compile({k: self.schema[k] for k in keywords if k in self.schema})
        return self._partial[keywords]

    def at(self, *steps: str | int) -> "Node":
        schema: Json = self.schema
        for step in steps:
            schema = schema[step]
        return self.document.node((*self.place, *steps), schema)

    def each(self, keyword: str) -> list["Node"]:
        return [self.at(keyword, index) for index in range(len(self.schema.get(keyword, ())))]

    @cached_property
    def parts(self) -> list["Node"]:
        """This node, and all that `$ref` and `allOf` add to it."""
        found = [self]
        for part in found:
            added = part.each("allOf")
            reference = part.schema.get("$ref") or part.schema.get("$dynamicRef")
            if reference and (target := resolve(self.document.schema, part.place, reference)):
                added.append(self.document.node(*target))
            found += [node for node in added if node not in found]
        return found

    @cached_property
    def unions(self) -> list[list["Node"]]:
        return [branches for part in self.parts for keyword in ("anyOf", "oneOf") if (branches := part.each(keyword))]

    def admits(self, value: Json) -> bool:
        """Whether the value is of a type, or is a choice, that is allowed here, whatever else is wrong with it."""
        return all(
            not part.forbids_all and part.only("type", "enum", "const").is_valid(value) for part in self.parts
        ) and all(any(branch.admits(value) for branch in branches) for branches in self.unions)

    def consequences(self, value: Json) -> Iterator["Node"]:
        """The schemas that apply because of what the value holds."""
        for part in self.parts:
            if "if" in part.schema and (keyword := "then" if part.at("if").holds(value) else "else") in part.schema:
                yield part.at(keyword)
            for keyword in ("dependentSchemas", "dependencies"):
                for name, schema in part.schema.get(keyword, {}).items():
                    if isinstance(value, dict) and name in value and isinstance(schema, dict):
                        yield part.at(keyword, name)

    def declares(self, name: str | int) -> bool:
        return any(name in part.schema.get("properties", ()) for part in self.parts)

    def requires(self, name: str | int) -> bool:
        return any(name in part.schema.get("required", ()) for part in self.parts)

    def children(self, key: str | int) -> list["Node"]:
        """The schemas for one property or item."""
        if isinstance(key, int):
            found = [node for part in self.parts for node in part._item(key)]
        else:
            found = [node for part in self.parts for node in part._property(key)]
        if found or self.unions or any("if" in part.schema or "dependentSchemas" in part.schema for part in self.parts):
            return found
        keyword = "unevaluatedItems" if isinstance(key, int) else "unevaluatedProperties"
        return [part.at(keyword) for part in self.parts if keyword in part.schema]

    def _item(self, index: int) -> list["Node"]:
        old_style = isinstance(self.schema.get("items"), list)
        leading, rest = ("items", "additionalItems") if old_style else ("prefixItems", "items")
        if index < len(self.schema.get(leading, ())):
            return [self.at(leading, index)]
        return [self.at(rest)] if rest in self.schema else []

    def _property(self, name: str) -> list["Node"]:
        found = [node for pattern, node in self._patterns if pattern.is_valid(name)]
        if name in self.schema.get("properties", ()):
            found.append(self.at("properties", name))
        return found or ([self.at("additionalProperties")] if "additionalProperties" in self.schema else [])

    @cached_property
    def _patterns(self) -> list[tuple[jsonschema_rs.Validator, "Node"]]:
        return [
            (self.document.compile({"pattern": pattern}), self.at("patternProperties", pattern))
            for pattern in self.schema.get("patternProperties", ())
        ]

    @cached_property
    def tags(self) -> list[tuple[str, "Node"]]:
        """The properties with fixed choices, which tell one branch of a union from another."""
        return [
            (name, part.at("properties", name))
            for part in self.parts
            for name in part.schema.get("properties", ())
            if any("const" in node.schema or "enum" in node.schema for node in part.at("properties", name).parts)
        ]


def _fetch_nothing(address: str) -> Json:
    """A registry has no offline switch, and by default it would fetch."""
    raise LookupError(f"{address} is not part of the schema")


def members(value: Json) -> Iterator[tuple[str | int, Json]]:
    if isinstance(value, dict):
        return iter(value.items())
    return enumerate(value if isinstance(value, list) else ())
