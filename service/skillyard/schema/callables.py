"""What can be learnt from any callable without deriving a schema."""

import builtins
import functools
import inspect
import re
import sys
from collections import ChainMap, defaultdict
from collections.abc import Callable
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, TypeVar, Union, get_args, get_origin

from skillyard.schema.scope import Scope

Marker = TypeVar("Marker")


def describe(function: Callable[..., object]) -> str:
    """The docstring without its sections on parameters, results and so on."""
    return read_docstring(docstring_of(function))[0]


def context_parameters(function: Callable[..., object], context_type: type) -> list[str]:
    """The names of the parameters that are given the context. It never fails."""
    with suppress(Exception):
        scope = Scope.of_function(innermost(function))
        parameters = open_parameters(function)
        return [parameter.name for parameter in parameters if takes_context(parameter, scope, context_type)]
    return []


def marked_parameters(function: Callable[..., object], marker_type: type[Marker]) -> dict[str, Marker]:
    """Each parameter that is `Annotated` with such a marker, and that marker. It never fails."""
    try:
        scope, parameters = Scope.of_function(innermost(function)), open_parameters(function)
    except (TypeError, ValueError, AttributeError):
        return {}
    # The marked type may have been imported only under TYPE_CHECKING.
    names = ChainMap(dict(scope.local), scope.module, vars(builtins), defaultdict(lambda: Any))
    found: dict[str, Marker] = {}
    for parameter in parameters:
        with suppress(Exception):
            annotation = Scope(scope.module, names).evaluate(parameter.annotation)
            if markers := [marker for marker in _markers(annotation) if isinstance(marker, marker_type)]:
                found[parameter.name] = markers[-1]
    return found


def _markers(annotation: Any) -> list[object]:
    annotation = getattr(annotation, "__value__", annotation)
    if get_origin(annotation) in (Union, UnionType):
        return [marker for member in get_args(annotation) for marker in _markers(member)]
    return list(get_args(annotation)[1:]) if get_origin(annotation) is Annotated else []


def open_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """A partial's keywords are left out: they may be secrets, and a model must not override them."""
    fixed = fixed_keywords(function)
    return [parameter for parameter in signature_of(function).parameters.values() if parameter.name not in fixed]


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def fixed_keywords(function: Callable[..., object]) -> set[str]:
    return {name for layer in layers(function) if isinstance(layer, functools.partial) for name in layer.keywords}


def layers(function: Any) -> list[Any]:
    """The callable, and all that it stands for: through partials, decorators and `__call__`."""
    if isinstance(function, functools.partial):
        return [function, *layers(function.func)]
    if hasattr(function, "__wrapped__"):
        return [function, *layers(function.__wrapped__)]
    inner = function.__init__ if isinstance(function, type) else function.__call__  # type: ignore[misc]
    return [function, *layers(inner)] if inspect.isfunction(getattr(inner, "__func__", inner)) else [function]


def innermost(function: Callable[..., object]) -> Any:
    return layers(function)[-1]


def docstring_of(function: Callable[..., object]) -> str:
    """An object's `__call__` speaks before its class, and a bare partial has only its class's docstring."""
    found = [
        layer for layer in layers(function) if inspect.isroutine(layer) or "__doc__" in getattr(layer, "__dict__", ())
    ]
    texts = (getattr(layer, "__doc__", None) for layer in [*found, *layers(function)])
    return next((text for text in texts if isinstance(text, str) and text and text != functools.partial.__doc__), "")


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and what is said of each parameter or attribute, in Google, NumPy or Sphinx style."""
    text = inspect.cleandoc(text).strip()
    if "\n" not in text and not text.startswith(":"):
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
    except (docstring_parser.ParseError, LookupError, ValueError):
        return text, {}
    if not parsed.meta:
        return text, {}
    gap = "\n\n" if parsed.blank_after_short_description else "\n"
    return gap.join(filter(None, (parsed.short_description, parsed.long_description))), {
        name.strip().lstrip("\\*"): " ".join(parameter.description.split())
        for parameter in parsed.params
        for name in parameter.arg_name.split(",")
        if parameter.description
    }


def takes_context(parameter: inspect.Parameter, scope: Scope, context_type: type) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return not variadic and _is_context(parameter.annotation, scope, context_type)


def _is_context(annotation: Any, scope: Scope, context_type: type) -> bool:
    try:
        annotation = scope.evaluate(annotation)
    except Exception:  # It may have been imported only under TYPE_CHECKING.
        text = annotation.__forward_arg__ if isinstance(annotation, ForwardRef) else annotation
        return set(re.findall(r"\w+\b(?!\.)", text)) - {"Optional", "Union", "None"} == {context_type.__name__}
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _is_context(arguments[0], scope, context_type)
    if origin in (Union, UnionType):
        return all(member is NoneType or _is_context(member, scope, context_type) for member in arguments)
    return annotation is context_type
