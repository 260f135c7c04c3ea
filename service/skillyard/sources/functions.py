"""Python functions as skills and hooks."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, get_args, overload

from skillyard.context import Context
from skillyard.core.credentials import CredentialNeed
from skillyard.core.errors import DefinitionError
from skillyard.core.hooks import CallInfo, Hook, Moment
from skillyard.core.permissions import Permissions
from skillyard.core.policies import Approval, Limit, Retry
from skillyard.core.skills import Skill, checked_option
from skillyard.core.values import JsonObject
from skillyard.schema import context_parameters, describe, read_signature
from skillyard.schema.callables import marked_parameters
from skillyard.sources.resources import Resource, using

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

# A text such as "false" is true to Python, and would mark a skill as safe to run twice.
CHECKED_OPTIONS: dict[str, Any] = {
    "permissions": Permissions,
    "credentials": tuple[CredentialNeed, ...],
    **dict.fromkeys(("idempotent", "sequential", "replayable"), bool),
}
# A resource gets this share of its call's time to open. Were the call to time out, it would be `unknown`.
OPENING_SHARE = 0.9


class Options(TypedDict, total=False):
    name: str
    description: str
    parameters: JsonObject
    returns: JsonObject | None
    timeout: float | None
    idempotent: bool
    sequential: bool
    approval: bool | Approval
    replayable: bool
    retry: Retry | None
    limit: Limit | None
    reconcile: str | None
    undo: str | None
    on_failure: Literal["undo"] | None
    internal: bool
    isolated: bool
    permissions: Mapping[str, Sequence[str] | bool] | None
    credentials: Sequence[str | JsonObject]
    examples: Sequence[JsonObject]


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionSkill(Skill, Generic[Parameters, Returned]):
    """A skill that can still be called as the function it was made from."""

    function: Callable[Parameters, Returned]
    resources: Sequence[Resource] = ()
    has_given_schema: bool = False

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        return self.function(*args, **kwargs)


class Decorator:
    def __init__(self, options: Options) -> None:
        self._options = options

    def __call__(self, function: Callable[Parameters, Returned]) -> FunctionSkill[Parameters, Returned]:
        made: FunctionSkill[Parameters, Returned] = _make_skill(function, self._options)
        return made


@overload
def skill(
    function: Callable[Parameters, Returned], /, **options: Unpack[Options]
) -> FunctionSkill[Parameters, Returned]: ...
@overload
def skill(**options: Unpack[Options]) -> Decorator: ...
def skill(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a function a skill. What the options leave out is read from its name, type hints and docstring."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise DefinitionError(f"skill() has no option {min(unknown)!r}. It has: {', '.join(Options.__annotations__)}.")
    return Decorator(options) if function is None else _make_skill(function, options)


def hook(moment: Moment, skills: str = "*") -> Callable[[Callable[[CallInfo], object]], Hook]:
    """Run a function at one moment of each call whose skill matches the glob. A start hook refuses by raising."""
    if moment not in get_args(Moment):
        raise DefinitionError(f"A hook's moment is one of {', '.join(get_args(Moment))}, not {moment!r}.")

    def decorate(function: Callable[[CallInfo], object]) -> Hook:
        async def run(info: CallInfo) -> object:
            returned = function(info) if _is_async(function) else await asyncio.to_thread(function, info)
            return await returned if inspect.isawaitable(returned) else returned

        return Hook(moment, skills, run)

    return decorate


def resources_of(skills: Iterable[Skill]) -> set[Resource]:
    return {resource for skill in skills if isinstance(skill, FunctionSkill) for resource in skill.resources}


def _make_skill(function: Callable[..., Any], options: Options) -> Any:
    if isinstance(function, FunctionSkill):
        function = function.function
    if not callable(function):
        raise DefinitionError(f"skill() takes a function, not {function!r}. Give a name as skill(name=...).")
    fields: dict[str, Any] = {"name": getattr(function, "__name__", None), "source": _location(function)}
    resources = marked_parameters(function, Resource)
    bind: Callable[[JsonObject, Context, Mapping[str, object]], tuple[tuple[Any, ...], dict[str, Any]]]
    if options.get("parameters") is None:
        signature = read_signature(function, Context, resources)
        bind = signature.bind
        fields |= {"description": signature.description, "parameters": signature.parameters}
        fields["returns"] = signature.returns
    else:
        bind = partial(_bind_as_given, context_parameters(function, Context))
        fields |= {"description": describe(function), "has_given_schema": True}
    fields |= {option: value for option, value in options.items() if value is not None or option == "returns"}
    if isinstance(needs := fields.get("credentials"), list | tuple):
        fields["credentials"] = [{"provider": need} if isinstance(need, str) else need for need in needs]
    for option in fields.keys() & CHECKED_OPTIONS:
        fields[option] = checked_option(fields["name"], option, fields[option], CHECKED_OPTIONS[option])
    if not isinstance(approval := fields.get("approval", False), bool | Approval):
        raise DefinitionError(
            f"The option approval of {fields['name']} is invalid: it is True, False or Approval(…), not {approval!r}."
        )
    is_async = _is_async(function)

    async def run_with_resources(arguments: JsonObject, context: Context) -> object:
        async with using(resources, context.remaining * OPENING_SHARE) as opened:
            return await invoke(arguments, context, opened)

    async def invoke(arguments: JsonObject, context: Context, opened: Mapping[str, object] = {}) -> object:
        args, kwargs = bind(arguments, context, opened)
        if is_async:
            returned = function(*args, **kwargs)
        else:
            returned = await context.run_blocking(lambda: _drained(function(*args, **kwargs), context))
        # A plain wrapper, such as a lambda or a decorator, may hand back what an async function made.
        if inspect.isawaitable(returned):
            return await returned
        if isinstance(returned, AsyncIterator):
            return [await context.output(value) async for value in returned]
        return returned

    run = run_with_resources if resources else invoke
    made = FunctionSkill(function=function, run=run, resources=tuple(resources.values()), **fields)
    vars(made).update(__doc__=function.__doc__, __name__=getattr(function, "__name__", made.name), __wrapped__=function)
    return made


def _bind_as_given(
    injected: Sequence[str], arguments: JsonObject, context: Context, opened: Mapping[str, object]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return (), {**arguments, **dict.fromkeys(injected, context), **opened}


def _drained(returned: object, context: Context) -> object:
    if inspect.isgenerator(returned):
        values: Iterator[object] = returned
        return [context.wait(context.output(value)) for value in values]
    return returned


def _is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _location(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else type(function).__qualname__
