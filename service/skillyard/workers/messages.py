"""What the service and a worker say to each other. Each message is a pickle, after its length."""

import io
import pickle
import struct
import sys
import traceback
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from skillyard.context.port import Query, Request
from skillyard.core.errors import Error, SkillyardError
from skillyard.core.permissions import Grants
from skillyard.core.skills import Code, Problem
from skillyard.core.values import JsonObject
from skillyard.egress.settings import EgressSettings
from skillyard.engine import Waiting
from skillyard.schema import normalise

LENGTH = struct.Struct("!Q")

_SHARED_PACKAGES = sys.stdlib_module_names | {"skillyard", "msgspec"}


class Fault(Struct):
    """An exception. Its own class may be one that the other process cannot import, so `kind` is a base of it."""

    kind: type[BaseException]
    error: Error

    @classmethod
    def of(cls, raised: BaseException) -> "Fault":
        while isinstance(raised, BaseExceptionGroup):
            raised = raised.exceptions[0]
        if isinstance(raised, SkillyardError | Waiting):
            kind = next(base for base in type(raised).__mro__ if base.__module__.startswith("skillyard."))
            return cls(kind, _plain(raised.error) if isinstance(raised, SkillyardError) else Error("", ""))
        return cls(Exception, Error(type(raised).__name__, "".join(["\n", *traceback.format_exception(raised)])))

    def exception(self) -> BaseException:
        error = self.error
        if issubclass(self.kind, SkillyardError):
            raised = self.kind.__new__(self.kind)
            SkillyardError.__init__(raised, error.message, error.code, error.retryable, error.details)
            return raised
        kind = self.kind
        if kind is Exception:
            kind = type(error.code, (Exception,), {"__module__": "builtins"})
        return kind(error.message.rstrip())


def _plain(error: Error) -> Error:
    try:
        details = normalise(error.details)
    except ValueError as fault:
        details = {"unencodable": str(fault)}
    return Error(error.code, error.message, error.retryable, details)


class Setup(Struct):
    """The first message. A worker runs one file's code for its whole life, and answers with a `Description`."""

    code: Code
    packages: str | None
    memory_bytes: int
    egress: EgressSettings
    log_levels: dict[str, int]
    start_tracing: Callable[[], None] | None


class Description(Struct):
    """`skills` holds each skill's options, and is filled in only for a file that the service does not import."""

    skills: list[JsonObject] = []
    problems: list[Problem] = []
    is_imported: bool = True


class Target(Struct, frozen=True):
    """A skill of the worker's file, or with `function`, one that a program made from that member of the module."""

    name: str
    function: str | None = None
    has_given_schema: bool = False


class Run(Struct):
    target: Target
    arguments: JsonObject
    call_id: str
    task_id: str
    grants: Grants
    trace_headers: dict[str, str]


class Judge(Struct):
    """Asks whether the `when` of a skill's approval holds."""

    target: Target
    arguments: JsonObject


class Began(Struct):
    """A worker that dies before it says this has run nothing."""


class Ask(Struct):
    """A query or a request for the call's port. A notice is sent as it is."""

    number: int
    message: Query[Any] | Request[Any]
    has_callback: bool = False


class CallBack(Struct):
    """Runs the callback of the request `number`. With `wants_reply`, the worker sends a `Reply` of that number."""

    number: int
    arguments: tuple[Any, ...]
    wants_reply: bool


class Reply(Struct):
    number: int
    value: Any = None
    fault: Fault | None = None

    def result(self) -> Any:
        if self.fault:
            raise self.fault.exception()
        return self.value


class Done(Struct):
    """Nothing of the call follows it. `is_full` says that the worker has too little memory left for another."""

    reply: Reply
    is_full: bool


class Logged(Struct):
    logger: str
    level: int
    text: str


class Close(Struct): ...


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The service must never import a skill's own classes to read a message."""
        kind = type(value)
        if kind.__module__.partition(".")[0] in _SHARED_PACKAGES or isinstance(value, type):
            return NotImplemented
        try:
            return _same, (normalise(value),)
        except ValueError as error:
            raise TypeError(f"An isolated skill cannot pass this to its context. {error}") from None


def _same(value: object) -> object:
    return value


def pack(message: object) -> bytes:
    body = io.BytesIO()
    _Pickler(body, pickle.HIGHEST_PROTOCOL).dump(message)
    return LENGTH.pack(body.tell()) + body.getvalue()
