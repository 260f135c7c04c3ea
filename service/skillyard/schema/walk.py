"""Where a schema keeps its subschemas, so that a property named `type` or `$ref` is never taken for a keyword."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import unquote, urldefrag, urljoin

from skillyard.core.pointers import locate
from skillyard.core.values import Json, JsonObject
from skillyard.schema.wording import Place

_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"})
_DIRECT = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"}
)


def map_subschemas(schema: JsonObject, change: Callable[[JsonObject], Json]) -> JsonObject:
    """A new schema, with `change` applied to each direct subschema that is an object."""

    def one(value: Json) -> Json:
        return change(value) if isinstance(value, dict) else value

    mapped = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            mapped[keyword] = {name: one(child) for name, child in value.items()}
        elif keyword in _DIRECT:
            mapped[keyword] = [one(child) for child in value] if isinstance(value, list) else one(value)
    return mapped


def walk(schema: Json, place: Place = ()) -> Iterator[tuple[Place, JsonObject]]:
    """The schema and all the schemas within it, outermost first."""
    if not isinstance(schema, dict):
        return
    yield place, schema
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            for name, child in value.items():
                yield from walk(child, (*place, keyword, name))
        elif keyword in _DIRECT and isinstance(value, list):
            for index, child in enumerate(value):
                yield from walk(child, (*place, keyword, index))
        elif keyword in _DIRECT:
            yield from walk(value, (*place, keyword))


def resolve(root: JsonObject, place: Place, reference: str) -> tuple[Place, Json] | None:
    """What a `$ref` at `place` names within `root`: a pointer, an anchor or an `$id`. None if it is not there."""
    with suppress(LookupError, StopIteration, TypeError, ValueError):
        address, fragment = urldefrag(_join(_base(root, place), reference))
        start, target = ((), root) if address == _base(root, ()) else _resource(root, address)
        if fragment and not fragment.startswith("/"):
            return next(
                (at, schema)
                for at, schema in walk(target, start)
                if fragment in (schema.get("$anchor"), schema.get("$dynamicAnchor"), _id(schema)[1:])
            )
        steps, found = locate(target, unquote(fragment))
        return (*start, *steps), found
    return None


def _resource(root: JsonObject, address: str) -> tuple[Place, JsonObject]:
    return next((at, schema) for at, schema in walk(root) if _id(schema) and _base(root, at) == address)


def _base(root: JsonObject, place: Place) -> str:
    base = _id(root)
    schema: Json = root
    for step in place:
        schema = schema[step]
        base = _join(base, _id(schema))
    return urldefrag(base).url


def _id(schema: Json) -> str:
    found = schema.get("$id") if isinstance(schema, dict) else None
    return found if isinstance(found, str) else ""


def _join(base: str, reference: str) -> str:
    # urljoin forgets a base such as urn:x when it is given a bare fragment.
    return base.partition("#")[0] + reference if reference.startswith("#") else urljoin(base, reference)
