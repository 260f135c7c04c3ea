"""pydantic's types, which pydantic itself describes and builds. It is never imported unless the user's code did."""

import sys
from collections.abc import Callable, Hashable
from typing import Any, cast

import msgspec

from skillyard.core.values import Json, JsonObject
from skillyard.schema.shape import Shape, Unconvertible
from skillyard.schema.walk import map_subschemas

Define = Callable[[Hashable, str, Callable[[], Shape]], Shape]


def is_field(value: object) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def is_first_version_model(kind: object) -> bool:
    """A model of pydantic 1, which an isolated file may use."""
    return isinstance(kind, type) and all(hasattr(kind, name) for name in ("__config__", "__fields__", "parse_obj"))


def needs_pydantic(thing: Any) -> bool:
    """For a class or a marker in `Annotated`: whether only pydantic can apply it."""
    if is_field(thing):
        return any(map(needs_pydantic, thing.metadata))
    if "pydantic" not in sys.modules:
        return False
    if is_first_version_model(thing):
        return True
    hooks = ("__get_pydantic_core_schema__", "__pydantic_validator__")
    settings = ("max_digits", "decimal_places", "strip_whitespace", "to_lower", "to_upper")
    from_pydantic = type(thing).__module__.startswith("pydantic") and not isinstance(thing, type)
    return (
        any(hasattr(thing, hook) for hook in hooks)
        or (from_pydantic and any(getattr(thing, name, None) is not None for name in settings))
        or (type(thing).__module__ == "annotated_types" and hasattr(thing, "func"))
    )


def result_shape(kind: type) -> Shape:
    """Serializers, exclusions and subclasses all change what a model dumps, so no more than its type is promised."""
    model: Any = kind
    plain = hasattr(model, "model_dump") and not model.__pydantic_root_model__
    return Shape({"type": "object"} if plain and not model.__pydantic_decorators__.model_serializers else {})


def argument_shape(annotation: Any, define: Define) -> Shape:
    pydantic = sys.modules["pydantic"]
    if is_first_version_model(annotation):
        schema = dict(annotation.schema(ref_template="#/$defs/{model}"))
        adapter, validate, definitions = annotation, annotation.parse_raw, schema.pop("definitions", {})
    else:
        adapter = pydantic.TypeAdapter(annotation)
        schema = adapter.json_schema()
        validate, definitions = adapter.validate_json, schema.pop("$defs", {})

    def adopt(part: JsonObject) -> JsonObject:
        part = {
            key: value for key, value in map_subschemas(part, adopt).items() if key not in ("title", "discriminator")
        }
        if "properties" in part:  # By default pydantic drops a misspelt field in silence.
            part.setdefault("additionalProperties", False)
        if (name := part.get("$ref", "").removeprefix("#/$defs/")) not in definitions:
            return part
        del part["$ref"]
        return define((adapter, name), name, lambda: Shape(adopt(definitions[name]))).schema | part

    def convert(value: Json) -> Any:
        try:
            return validate(msgspec.json.encode(value))
        except ValueError as error:  # The `ValidationError` of either version.
            first = cast(Any, error).errors()[0]
            raise Unconvertible(f"a valid value ({first['msg']})", first.get("input", value), first["loc"]) from None

    return Shape(adopt(schema), convert)
