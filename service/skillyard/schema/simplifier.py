"""A schema in the subset that every model provider takes. It is looser: calls are checked against the full one."""

import re
from copy import deepcopy

from skillyard.core.values import Json, JsonObject
from skillyard.schema.aliases import with_aliases
from skillyard.schema.walk import resolve
from skillyard.schema.wording import Place

_KEPT = frozenset(
    {"type", "title", "description", "default", "enum", "format", "contentEncoding", "required"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "minItems", "maxItems", "uniqueItems"}
)
_TOP_LEVEL = ("description", "properties", "required", "additionalProperties")
# llama.cpp turns a pattern into a grammar. It needs both anchors, and knows no `(?`, lazy repeat or class such as \d.
_PORTABLE_PATTERN = re.compile(r"\^(?:\[\^|\\[.()\[\]{}|*+?]|(?!\(\?|[*+?}]\?)[^\\^$])*\$")
_MAX_INLINED = 500
_MAX_DEPTH = 32


def simplify(schema: JsonObject) -> JsonObject:
    """An object schema with no references, no combinators at its top, `items` on every array and plain names."""
    simple = _Simplifier(schema).simplify(schema, (), ((),))
    simple = with_aliases(_flatten(simple))
    return deepcopy({"type": "object", "properties": {}} | {key: simple[key] for key in _TOP_LEVEL if key in simple})


class _Simplifier:
    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._inlined = 0

    def simplify(self, schema: Json, place: Place, entered: tuple[Place, ...]) -> JsonObject:
        if not isinstance(schema, dict):
            return {}

        def child(*steps: str | int) -> JsonObject:
            part = schema
            for step in steps:
                part = part[step]
            return self.simplify(part, (*place, *steps), entered)

        def children(keyword: str) -> list[JsonObject]:
            options = schema.get(keyword)
            return [child(keyword, at) for at in range(len(options))] if isinstance(options, list) else []

        simple = _own_keywords(schema)
        if "properties" in schema:
            names = [name for name, part in schema["properties"].items() if part is not False]
            simple["properties"] = {name: child("properties", name) for name in names}
        if "additionalProperties" in schema and "patternProperties" not in schema:
            simple["additionalProperties"] = schema["additionalProperties"] is not False and (
                child("additionalProperties") or True
            )
        if leading := children("prefixItems") or children("items"):
            rest = "items" if "prefixItems" in schema else "additionalItems"
            closed = schema.get(rest) is False or schema.get("maxItems", len(leading) + 1) <= len(leading)
            simple["items"] = _any_of(leading if closed else [*leading, child(rest) if rest in schema else {}])
        elif "items" in schema:
            simple["items"] = child("items")
        if options := children("anyOf") or children("oneOf"):
            simple = _merge(simple, _any_of(options))
        for part in children("allOf"):
            simple = _merge(simple, part)
        if isinstance(reference := schema.get("$ref"), str):
            simple = _merge(simple, self._follow(reference, place, entered))
        return _with_items(simple)

    def _follow(self, reference: str, place: Place, entered: tuple[Place, ...]) -> JsonObject:
        """A reference that recurs, or would make the schema huge, keeps only what its target says of itself."""
        target, schema = resolve(self._root, place, reference) or ((), {})
        self._inlined += 1
        if target in entered or self._inlined > _MAX_INLINED or len(entered) > _MAX_DEPTH:
            own = _own_keywords(schema) if isinstance(schema, dict) else {}
            return {keyword: own[keyword] for keyword in ("type", "description", "enum") if keyword in own}
        return self.simplify(schema, target, (*entered, target))


def _own_keywords(schema: JsonObject) -> JsonObject:
    simple = {keyword: value for keyword, value in schema.items() if keyword in _KEPT}
    if "const" in schema:
        simple["enum"] = [schema["const"]]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(simple.get(exclusive), bool) and simple.pop(exclusive) and bound in simple:
            simple[exclusive] = simple.pop(bound)
    if pattern := schema.get("pattern"):
        if _PORTABLE_PATTERN.fullmatch(pattern):
            simple["pattern"] = pattern
        else:
            simple["description"] = f"{simple.get('description', '')} Must match the regex {pattern}".strip()
    return simple


def _with_items(schema: JsonObject) -> JsonObject:
    return {**schema, "items": schema.get("items", {})} if "array" in schema.get("type", ()) else schema


def _any_of(options: list[JsonObject]) -> JsonObject:
    distinct = list({repr(option): option for option in options}.values())
    return {} if {} in distinct else distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _merge(first: JsonObject, second: JsonObject) -> JsonObject:
    """Both apply. Where they cannot both be said, the first is kept, which is only looser."""
    merged = first | {keyword: value for keyword, value in second.items() if keyword not in first}
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = {name: _merge(ours.get(name, {}), theirs.get(name, {})) for name in ours | theirs}
    if "items" in first and "items" in second:
        merged["items"] = _merge(first["items"], second["items"])
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    return merged


def _flatten(schema: JsonObject) -> JsonObject:
    """One object with the properties of every branch, which requires only what all of them require."""
    branches = [_flatten(branch) for branch in schema.get("anyOf", ()) if "object" in branch.get("type", "object")]
    if not branches:
        return schema
    options: dict[str, list[JsonObject]] = {}
    for branch in branches:
        for name, part in branch.get("properties", {}).items():
            options.setdefault(name, []).append(part)
    union: JsonObject = {"properties": {name: _any_of(parts) for name, parts in options.items()}}
    needs = [branch.get("required", []) for branch in branches]
    if required := [name for name in needs[0] if all(name in names for names in needs)]:
        union["required"] = required
    return _merge({keyword: value for keyword, value in schema.items() if keyword != "anyOf"}, union)
