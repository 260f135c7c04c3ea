"""What skills share and must be closed, such as a pool of connections."""

import asyncio
import contextvars
import inspect
import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from typing import Any
from weakref import WeakKeyDictionary

from skillyard.core.errors import DefinitionError, SkillError, SkillyardError
from skillyard.schema.callables import marked_parameters, open_parameters

# At shutdown: how long calls that were cut off get to let go, and then how long closing may take.
RELEASE_SECONDS = 1
CLOSE_SECONDS = 10

logger = logging.getLogger("skillyard.skills")
# All that is opening, open or closing, in each event loop.
_held: WeakKeyDictionary[asyncio.AbstractEventLoop, set["_Opening"]] = WeakKeyDictionary()


class Resource:
    """A generator that is opened once, on first use. What it opens belongs to the event loop that asked for it."""

    def __init__(self, generator: Callable[..., Iterator[object] | AsyncIterator[object]]) -> None:
        if not (inspect.isgeneratorfunction(generator) or inspect.isasyncgenfunction(generator)):
            raise DefinitionError(f"resource() takes a function that yields its value once, not {generator!r}.")
        self.generator: Callable[..., Any] = generator
        self.name: str = getattr(generator, "__name__", "resource")
        self.needs = marked_parameters(generator, Resource)
        for parameter in open_parameters(generator):
            if parameter.name not in self.needs and parameter.default is parameter.empty:
                raise DefinitionError(f"The parameter {parameter.name!r} of {self.name} must be another resource.")
        self.is_retired = False


def resource(generator: Callable[..., Iterator[object] | AsyncIterator[object]], /) -> Resource:
    """Make a generator a resource. A skill's parameter `Annotated[Pool, database]` gets what `database` yields."""
    return Resource(generator)


@asynccontextmanager
async def using(resources: Mapping[str, Resource], seconds: float | None = None) -> AsyncIterator[dict[str, object]]:
    """Their values, which stay open for the block. Raises `unavailable` if one fails, or is not open in time."""
    openings = {name: _opening(resource) for name, resource in resources.items()}
    for opening in openings.values():
        opening.users += 1
    try:
        if pending := [opening.settled for opening in openings.values() if not opening.settled.done()]:
            await asyncio.wait(pending, timeout=seconds)
        yield {name: opening.value() for name, opening in openings.items()}
    finally:
        for opening in openings.values():
            opening.users -= 1
            opening.close_if_unwanted()


def follow_reload(before: Iterable[Resource], after: Iterable[Resource]) -> None:
    """Those that no skill has any more close once their running calls have ended."""
    kept = _with_needs(after)
    for resource in _with_needs(before) | kept:
        resource.is_retired = resource not in kept
    for opening in _held_here():
        opening.close_if_unwanted()


async def close_resources(resources: Iterable[Resource]) -> None:
    """These, and what a reload left open. It takes a bounded time, and a later call would open them anew."""
    chosen = _with_needs(resources)
    openings = [opening for opening in _held_here() if opening.resource in chosen or opening.resource.is_retired]
    if not openings:
        return
    for opening in openings:
        opening.is_ending = True
        opening.close_if_unwanted()
    holders = [opening.holder for opening in openings]
    await asyncio.wait(holders, timeout=RELEASE_SECONDS)
    for opening in openings:
        opening.released.set()
    await asyncio.wait(holders, timeout=CLOSE_SECONDS)
    for opening in openings:
        if opening.holder.cancel():
            logger.warning("The resource %s did not close in time", opening.resource.name)


class _Opening:
    """One task opens the resource and closes it. So the end of the event loop, which cancels all tasks, closes it."""

    def __init__(self, resource: Resource) -> None:
        loop = asyncio.get_running_loop()
        self.resource = resource
        self.users = 0
        self.is_ending = False
        self.released = asyncio.Event()
        self.settled: asyncio.Future[object] = loop.create_future()
        self._failure: str | None = None
        # In a context of its own, since it outlives the call that asked first.
        self.holder = loop.create_task(self._hold(), context=contextvars.Context())
        held = _held.setdefault(loop, set())
        held.add(self)
        self.holder.add_done_callback(lambda _: held.discard(self))

    def value(self) -> object:
        if self.settled.done() and self._failure is None:
            return self.settled.result()
        cause = self._failure or "It is still opening."
        message = f"The resource {self.resource.name} is not open, so nothing ran. {cause}"
        raise SkillError(message, "unavailable", retryable=True)

    def close_if_unwanted(self) -> None:
        if not self.users and (self.is_ending or self.resource.is_retired):
            self.released.set()

    async def _hold(self) -> None:
        try:
            async with using(self.resource.needs) as needs, _entered(self.resource.generator, needs) as value:
                self.settled.set_result(value)
                # The generator goes on from its `yield` as usual, also where it has no `finally`.
                with suppress(asyncio.CancelledError):
                    await self.released.wait()
                self.released.set()
        except BaseException as error:
            self.released.set()
            action = "close" if self.settled.done() else "open"
            if not isinstance(error, asyncio.CancelledError | GeneratorExit):
                logger.exception("The resource %s failed to %s", self.resource.name, action)
            if not self.settled.done():
                # Another exception's text may hold an address with its password.
                is_for_callers = isinstance(error, SkillyardError)
                self._failure = str(error) if is_for_callers else f"Opening it raised {type(error).__name__}."
                self.settled.set_result(None)


def _held_here() -> list[_Opening]:
    return list(_held.get(asyncio.get_running_loop(), ()))


def _opening(resource: Resource) -> _Opening:
    usable = (opening for opening in _held_here() if opening.resource is resource and not opening.released.is_set())
    return next(usable, None) or _Opening(resource)


def _with_needs(resources: Iterable[Resource]) -> set[Resource]:
    return {found for resource in resources for found in (resource, *_with_needs(resource.needs.values()))}


def _entered(generator: Callable[..., Any], needs: Mapping[str, object]) -> AbstractAsyncContextManager[object]:
    if inspect.isasyncgenfunction(generator):
        return asynccontextmanager(generator)(**needs)
    return _in_thread(contextmanager(generator)(**needs))


@asynccontextmanager
async def _in_thread(manager: AbstractContextManager[object]) -> AsyncIterator[object]:
    """The thread that opens it also closes it. It is a daemon, so one that hangs holds up no exit."""
    opened: Future[object] = Future()
    closed: Future[object] = Future()
    released = threading.Event()

    def hold() -> None:
        try:
            with manager as value:
                opened.set_result(value)
                released.wait()
            closed.set_result(None)
        except BaseException as error:
            (closed if opened.done() else opened).set_exception(error)

    for future in opened, closed:
        future.set_running_or_notify_cancel()
    threading.Thread(target=hold, name="skillyard-resource", daemon=True).start()
    try:
        yield await asyncio.wrap_future(opened)
    finally:
        released.set()
    await asyncio.wrap_future(closed)
