"""From an annotation to its shape.

msgspec's own generator is not used because it refuses unions such as `A | B` of dataclasses or `date | str`, cannot
see local types, and lets a dataclass drop unknown fields in silence.
"""

import dataclasses
import re
from collections import Counter, OrderedDict, abc, deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Final, ForwardRef, Literal, LiteralString, TypeVar, Union, get_args, get_origin

import msgspec

from skillyard.core.images import Image
from skillyard.core.values import Json, JsonObject
from skillyard.schema import pydantic_types
from skillyard.schema.callables import read_docstring
from skillyard.schema.constraints import constrain, described
from skillyard.schema.normaliser import NON_FINITE, normalise
from skillyard.schema.records import NO_DEFAULT, Field, fields_of, is_typed_dict
from skillyard.schema.scalars import choice, refusing_rounded_decimals, scalar
from skillyard.schema.scope import Scope
from skillyard.schema.shape import (
    Shape,
    Unsupported,
    array_of,
    construct,
    convert_at,
    mapping_of,
    object_schema,
    tuple_of,
    union_of,
)

_ARRAYS: dict[Any, Callable[[Any], Any]] = {
    **{kind: kind for kind in (list, tuple, set, frozenset, deque)},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
}
_MAPPINGS = {dict: dict, abc.Mapping: dict, abc.MutableMapping: dict, OrderedDict: OrderedDict, Counter: Counter}
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly")


class Deriver:
    """Shapes for one schema: of arguments, or with `as_result` of what `normalise` makes of a result."""

    def __init__(self, as_result: bool = False) -> None:
        self._as_result = as_result
        self._definitions: JsonObject = {}
        self._names: dict[Hashable, str] = {}
        self._shapes: dict[Hashable, Shape | None] = {}

    def finish(self, schema: JsonObject) -> JsonObject:
        finished: JsonObject = normalise(schema | {"$defs": self._definitions} if self._definitions else schema)
        return finished

    def shape(self, annotation: Any, scope: Scope) -> Shape:
        """Raises for an argument's type that has no schema. Of such a result nothing is promised."""
        try:
            return self._shape(annotation, scope)
        except Exception:
            if self._as_result:
                return Shape({})
            raise

    def documented(self, shape: Shape, description: str | None, default: Any) -> Shape:
        shape = described(shape, description)
        # `x: int = None`, a sentinel and an infinity are defaults that a caller could not send.
        with suppress(ValueError):
            shown = normalise(default)
            refuses_null = "type" in shape.schema or "enum" in shape.schema
            if not (shown is None and refuses_null) and not (
                isinstance(default, float) and shown in NON_FINITE.values()
            ):
                return shape._replace(schema=shape.schema | {"default": shown})
        return shape

    def _shape(self, annotation: Any, scope: Scope) -> Shape:
        if isinstance(annotation, str | ForwardRef):
            text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
            target = scope.evaluate(annotation)
            if isinstance(target, type | TypeVar) or scope.type_arguments:
                return self.shape(target, scope)
            return self._define((text, repr(target)), text, lambda: self.shape(target, scope))
        if annotation in (Any, object, NO_DEFAULT):
            return Shape({})
        if annotation is None or annotation is LiteralString:
            return self.shape(NoneType if annotation is None else str, scope)
        if isinstance(annotation, TypeVar):
            if annotation in scope.type_arguments:
                return self.shape(*scope.type_arguments[annotation])
            return self._union(annotation.__constraints__ or (annotation.__bound__ or Any,), scope)
        if isinstance(annotation, dataclasses.InitVar):
            return self.shape(annotation.type, scope)
        if hasattr(annotation, "__supertype__"):
            return self.shape(annotation.__supertype__, scope)
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated:
            return self._annotated(annotation, scope)
        if origin in (Union, UnionType):
            return self._union(arguments, scope)
        if origin is Literal:
            return choice(arguments)
        if origin is Final or getattr(origin, "_name", None) in _QUALIFIERS:
            return self.shape(arguments[0], scope)
        if type(origin).__name__ == "TypeAliasType":
            inner = scope.of_class(origin, _bind(origin.__type_params__, arguments, scope))
            return self._define(annotation, origin.__name__, lambda: self.shape(origin.__value__, inner))
        if isinstance(origin, type) and (shape := self._class(annotation, origin, arguments, scope)):
            return shape
        raise Unsupported(f"{getattr(origin, '__name__', origin)} has no JSON form")

    def _annotated(self, annotation: Any, scope: Scope) -> Shape:
        base, *metadata = get_args(annotation)
        if not any(map(pydantic_types.needs_pydantic, metadata)):
            shape = self.shape(base, scope)
            return shape if self._as_result else constrain(shape, metadata)
        if self._as_result:
            return Shape({})
        shape = refusing_rounded_decimals(pydantic_types.argument_shape(annotation, self._define))
        return constrain(shape, (marker for marker in metadata if isinstance(marker, str | msgspec.Meta)))

    def _union(self, members: tuple[Any, ...], scope: Scope) -> Shape:
        options = [self.shape(member, scope) for member in members if member is not msgspec.UnsetType]
        return options[0] if len(options) == 1 else union_of(options, self._definitions)

    def _class(self, annotation: Any, kind: type, arguments: tuple[Any, ...], scope: Scope) -> Shape | None:
        if kind is Image and self._as_result:
            members = {name: {"type": "string"} for name in ("type", "artifact_id", "path", "media_type")}
            return Shape({"type": "object", "properties": members, "required": list(members)})
        if pydantic_types.needs_pydantic(kind) and not (self._as_result and dataclasses.is_dataclass(kind)):
            if self._as_result:
                return pydantic_types.result_shape(kind)
            return refusing_rounded_decimals(pydantic_types.argument_shape(annotation, self._define))
        if kind is tuple and hasattr(annotation, "__args__") and ... not in arguments:
            return tuple_of([self.shape(item, scope) for item in arguments], len(arguments), tuple, "tuple")
        if kind in _ARRAYS:
            if self._as_result and kind in (abc.Iterable, abc.Collection):
                return None
            shape = array_of(self.shape(arguments[0] if arguments else Any, scope), _ARRAYS[kind])
            unique = issubclass(kind, abc.Set) and not self._as_result
            return shape._replace(schema=shape.schema | {"uniqueItems": True}) if unique else shape
        if kind in _MAPPINGS:
            key, item = (*arguments, int)[:2] if arguments else (Any, Any)
            return mapping_of(self._key(key, scope), self.shape(item, scope), _MAPPINGS[kind])
        if (fields := fields_of(kind, self._as_result)) is None:
            return scalar(kind, self._as_result)
        bound = _bind(getattr(kind, "__parameters__", ()), arguments, scope)
        for base in getattr(kind, "__orig_bases__", ()):
            inherited = getattr(get_origin(base), "__parameters__", ())
            bound = _bind(inherited, get_args(base), scope.of_class(kind, bound)) | bound
        key = (
            kind,
            *(repr(scope.type_arguments.get(one, (one,))[0] if isinstance(one, TypeVar) else one) for one in arguments),
        )
        return self._define(key, kind.__name__, lambda: self._record(kind, fields, scope, bound))

    def _key(self, annotation: Any, scope: Scope) -> Shape:
        key = Shape({}) if self._as_result else self.shape(annotation, scope)
        if key.schema.get("type") == "integer":
            names = [str(number) for number in key.schema.get("enum", ())]
            schema = {"enum": names} if names else {"pattern": "^(0|-?[1-9][0-9]{0,99})$"}
            return Shape(schema, lambda name: key.convert(int(name)))
        if key.schema.get("type") in ("number", "boolean", "null", "array", "object"):
            raise Unsupported("the keys of a JSON object are strings, or integers written as strings")
        return key

    def _record(self, kind: Any, fields: list[Field], outer: Scope, bound: dict[Any, Any]) -> Shape:
        text = vars(kind).get("__doc__") or ""
        summary, notes = read_docstring("" if text.startswith(f"{kind.__name__}(") else text)
        shapes, required = {}, []
        for field in fields:
            scope = outer.of_class(field.owner, bound)
            shape = self.shape(field.annotation, scope)
            default = NO_DEFAULT if self._as_result else field.default
            shapes[field.key] = self.documented(shape, notes.get(field.name), default)
            if _is_required(field, scope.evaluate(field.annotation)):
                required.append(field.key)
        names = {field.key: field.name for field in fields}
        config = getattr(kind, "__struct_config__", None)
        if config and config.tag_field is not None:
            shapes = {config.tag_field: Shape({}) if self._as_result else choice([config.tag]), **shapes}
            required.insert(0, config.tag_field)

        def make(parts: dict[str, Any]) -> Any:
            return kind(**{names[key]: part for key, part in parts.items() if key in names})

        def convert(value: Json) -> Any:
            parts = {key: convert_at(key, shapes[key].convert, item) for key, item in value.items()}
            return construct(dict if is_typed_dict(kind) else make, kind.__name__, parts, value)

        if not issubclass(kind, tuple) and not (config and config.array_like):
            return described(Shape(object_schema(shapes, required, self._as_result), convert), summary)
        if self._as_result and config:  # A subclass may add items.
            return Shape({"type": "array"})
        items = [shape._replace(schema={"title": key} | shape.schema) for key, shape in shapes.items()]
        row = tuple_of(items, len(required), lambda parts: make(dict(zip(shapes, parts, strict=False))), kind.__name__)
        return described(row, summary)

    def _define(self, key: Hashable, name: str, build: Callable[[], Shape]) -> Shape:
        """A shape is written in place, unless building it leads back to itself: then it goes under `$defs`."""
        if key not in self._shapes:
            self._shapes[key] = None
            built = Shape({})
            try:
                built = build()
            finally:
                self._shapes[key] = built
                if key in self._names:
                    self._definitions[self._names[key]] = built.schema
        elif self._shapes[key] is None and key not in self._names:
            name = re.sub(r"\W+", "_", name, flags=re.ASCII)
            self._names[key] = f"{name}_{len(self._names)}" if name in self._names.values() else name
        if key in self._names:
            return Shape({"$ref": f"#/$defs/{self._names[key]}"}, lambda value: self._built(key).convert(value))
        return self._built(key)

    def _built(self, key: Hashable) -> Shape:
        shape = self._shapes[key]
        assert shape is not None
        return shape


def _bind(parameters: tuple[Any, ...], arguments: tuple[Any, ...], scope: Scope) -> dict[Any, Any]:
    return {parameter: (argument, scope) for parameter, argument in zip(parameters, arguments, strict=False)}


def _is_required(field: Field, annotation: Any) -> bool:
    """A TypedDict cannot see `NotRequired` in an annotation that is text, so its own lists may be wrong."""
    while (origin := get_origin(annotation)) is Annotated or getattr(origin, "_name", None) in _QUALIFIERS:
        if (qualifier := getattr(origin, "_name", None)) in ("Required", "NotRequired"):
            return bool(qualifier == "Required")
        annotation = get_args(annotation)[0]
    return field.required and msgspec.UnsetType not in get_args(annotation)
