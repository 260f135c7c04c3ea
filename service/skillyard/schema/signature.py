"""A function's schemas, and how to call it with arguments that fit them."""

import inspect
from collections import abc
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

from skillyard.core.errors import DefinitionError
from skillyard.core.values import JsonObject
from skillyard.schema.callables import (
    docstring_of,
    fixed_keywords,
    innermost,
    layers,
    open_parameters,
    read_docstring,
    signature_of,
    takes_context,
)
from skillyard.schema.derive import Deriver
from skillyard.schema.pydantic_types import is_field
from skillyard.schema.scope import Scope
from skillyard.schema.shape import (
    Convert,
    Shape,
    Unconvertible,
    Unsupported,
    array_of,
    convert_at,
    object_schema,
    same,
)
from skillyard.schema.wording import Fault, clip, invalid_arguments, show

_YIELDING = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)


@dataclass
class Signature:
    description: str = ""
    parameters: JsonObject = field(default_factory=dict)
    returns: JsonObject | None = None
    _converters: dict[str, Convert] = field(default_factory=dict)
    _convert_other: Convert = same
    _field_defaults: dict[str, Callable[[], Any]] = field(default_factory=dict)
    _contexts: list[str] = field(default_factory=list)
    _reserved: set[str] = field(default_factory=set)
    _positional: list[Parameter] = field(default_factory=list)

    def bind(
        self, arguments: JsonObject, context: object, supplied: Mapping[str, object] | None = None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What to call the function with. `arguments` must already fit `parameters`."""
        keywords, faults = dict[str, Any](supplied or {}), []
        for name, value in arguments.items():
            if name in self._reserved:
                faults.append(Fault((name,), "another name", f"the reserved name {show(name)}"))
                continue
            try:
                keywords[name] = convert_at(name, self._converters.get(name, self._convert_other), value)
            except Unconvertible as error:
                faults.append(error.fault)
            except RecursionError:
                faults.append(Fault((name,), "less nesting", show(value)))
        if faults:
            raise invalid_arguments(faults)
        for name, default in self._field_defaults.items():
            if name not in keywords:
                keywords[name] = default()
        for name in self._contexts:
            keywords[name] = context
        positional: list[Any] = []
        for parameter in self._positional:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional += keywords.pop(parameter.name, ())
            else:
                positional.append(keywords.pop(parameter.name, parameter.default))
        return tuple(positional), keywords


def read_signature(function: Callable[..., object], context_type: type, supplied: Collection[str] = ()) -> Signature:
    """Raises `DefinitionError`, naming the parameter, for an annotation that has no schema.

    The `supplied` parameters get no argument from the caller, so they are not in the schema.
    """
    try:
        parameters, target = open_parameters(function), innermost(function)
    except (TypeError, ValueError, AttributeError) as error:
        raise DefinitionError(f"The signature of {function!r} cannot be read: {error}. Give `parameters`.") from error
    scope, deriver = Scope.of_function(target), Deriver()
    description, notes = read_docstring(docstring_of(function))
    signature = Signature(description, returns=_returns(function, scope), _reserved=fixed_keywords(function))
    shapes: dict[str, Shape] = {}
    required: list[str] = []
    others: JsonObject | bool = False
    for parameter in _usable(parameters):
        name = parameter.name
        if name in supplied:
            signature._reserved.add(name)
            continue
        if takes_context(parameter, scope, context_type):
            signature._contexts.append(name)
            signature._reserved.add(name)
            continue
        try:
            shape, default = _read_parameter(parameter, deriver, scope, notes.get(name))
        except Exception as error:
            reason = str(error) if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"
            raise DefinitionError(
                f"No schema can be derived for the parameter {name!r} of {getattr(target, '__name__', 'the skill')}: "
                f"{clip(reason, 300)}. Change its annotation, or give `parameters`."
            ) from error
        if parameter.kind is Parameter.VAR_KEYWORD:
            others, signature._convert_other = shape
            continue
        shapes[name], signature._converters[name] = shape, shape.convert
        if default:
            signature._field_defaults[name] = default
        elif parameter.kind is not Parameter.VAR_POSITIONAL and _is_required(parameter):
            required.append(name)
    signature._positional = _positional(_usable(parameters))
    signature.parameters = deriver.finish(object_schema(shapes, required, others))
    return signature


def _usable(parameters: list[Parameter]) -> list[Parameter]:
    """A bare `*args` beside `**kwargs` is a wrapper's, and means nothing to a caller."""
    if not any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
        return parameters
    return [
        p for p in parameters if p.kind is not Parameter.VAR_POSITIONAL or p.annotation not in (p.empty, Any, "Any")
    ]


def _positional(parameters: list[Parameter]) -> list[Parameter]:
    variadic = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters)
    last = Parameter.VAR_POSITIONAL if variadic else Parameter.POSITIONAL_ONLY
    return [parameter for parameter in parameters if parameter.kind <= last]


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty or is_field(parameter.default)


def _read_parameter(
    parameter: Parameter, deriver: Deriver, scope: Scope, note: str | None
) -> tuple[Shape, Callable[[], Any] | None]:
    """Its shape, and a maker of its default if that is kept in a pydantic `Field`, where Python will not look."""
    annotation = Any if parameter.annotation is Parameter.empty else scope.evaluate(parameter.annotation)
    if is_field(parameter.default):
        annotation = Annotated[annotation, parameter.default]
    shape = deriver.shape(annotation, scope)
    if parameter.kind is Parameter.VAR_POSITIONAL:
        shape = array_of(shape, list)
    metadata = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    fields = [marker for marker in metadata if is_field(marker) and not marker.is_required()]
    if not fields or not _is_required(parameter):
        return deriver.documented(shape, note, parameter.default), None
    return deriver.documented(shape, note, fields[-1].default), partial(
        fields[-1].get_default, call_default_factory=True
    )


def _returns(function: Callable[..., object], scope: Scope) -> JsonObject | None:
    deriver, annotation = Deriver(as_result=True), Any
    with suppress(Exception):
        annotation = scope.evaluate(signature_of(function).return_annotation)
    routines = [layer for layer in layers(function) if inspect.isroutine(layer)]
    yields = {inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer) for layer in routines}
    if yields == {True}:
        item = (*get_args(annotation), Any)[0] if get_origin(annotation) in _YIELDING else Any
        return deriver.finish(array_of(deriver.shape(item, scope), list).schema)
    if True in yields or any(isinstance(layer, type) for layer in layers(function)):
        return None
    schema = deriver.shape(annotation, scope).schema
    return deriver.finish(schema) if schema else None
