"""The options that govern a call's whole life."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from skillyard.core.errors import DefinitionError
from skillyard.core.values import Json, JsonObject

YEAR_SECONDS = 365 * 24 * 3600


class Condition(Struct, frozen=True):
    """A flow's condition as an approval's `when`. It sees the default of an argument that was not given.

    `reads` has each parameter that it reads, with the constants that it looks for there.
    """

    written: Json
    reads: dict[str, list[Json]]
    holds: Callable[[JsonObject], bool]
    defaults: JsonObject

    def __call__(self, arguments: JsonObject) -> bool:
        return self.holds(self.defaults | arguments)


class RemoteCondition(Struct, frozen=True):
    """An approval's `when` that only a worker can run. Whoever cannot wait for `holds` must take it that it may."""

    holds: Callable[[JsonObject], Awaitable[bool]]

    def __call__(self, arguments: JsonObject) -> bool:
        return True


class Approval(Struct, frozen=True, forbid_unknown_fields=True):
    """Ask a person first: always, or if `when` holds for the arguments or raises. They may change `editable` ones."""

    when: Callable[[JsonObject], object] | None = None
    editable: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (self.when is None or callable(self.when)) or inspect.iscoroutinefunction(self.when):
            raise DefinitionError(f"An approval's `when` must be a sync function of the arguments, not {self.when!r}.")
        _check(self, "editable", list[str])


class Retry(Struct, frozen=True, forbid_unknown_fields=True):
    """Try a call again after a retryable failure, up to `attempts` tries in all, with growing pauses."""

    attempts: Annotated[int, Meta(ge=1, description="Tries in all, the first included.")] = 3
    delay: Annotated[float, Meta(ge=0, le=YEAR_SECONDS, description="Seconds before the second try.")] = 1
    factor: Annotated[float, Meta(ge=1, le=10**6, description="Each pause is this many times the one before.")] = 2
    max_delay: Annotated[float, Meta(ge=0, le=YEAR_SECONDS, description="The longest pause, in seconds.")] = 300

    def __post_init__(self) -> None:
        _check_fields(self)


class Limit(Struct, frozen=True, forbid_unknown_fields=True):
    """Bound how many calls run at once, or start in a second, over all skills that give this name."""

    name: Annotated[str, Meta(min_length=1, max_length=128, description="Skills with one name share the limit.")]
    concurrent: Annotated[int, Meta(ge=1, description="Calls that may run at once.")] | None = None
    per_second: Annotated[float, Meta(gt=0, le=10**6, description="Calls that may start in a second.")] | None = None
    per_tenant: Annotated[bool, Meta(description="Whether each tenant has a limit of its own.")] = False
    wait: Annotated[float, Meta(ge=0, le=YEAR_SECONDS, description="Seconds that a call may queue.")] = 300

    def __post_init__(self) -> None:
        _check_fields(self)
        if self.concurrent is None and self.per_second is None:
            raise DefinitionError(f"The limit {self.name!r} needs `concurrent`, `per_second` or both.")


def _check_fields(policy: Struct) -> None:
    for name, kind in type(policy).__annotations__.items():
        _check(policy, name, kind)


def _check(policy: Struct, name: str, kind: object) -> None:
    """msgspec checks what it decodes, but not what a program constructs."""
    try:
        msgspec.convert(getattr(policy, name), kind)
    except msgspec.ValidationError as error:
        raise DefinitionError(f"The `{name}` of a {type(policy).__name__} is invalid: {error}.") from None
