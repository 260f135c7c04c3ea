"""A call's requests to a server, and errors that are honest about whether they ran."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass

import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from skillyard.context import Context
from skillyard.core.errors import Interrupted, SkillError
from skillyard.engine import active_call
from skillyard.sources.mcp.connection import Connection
from skillyard.sources.mcp.questions import ASKED_MIDWAY, CANNOT_WAIT
from skillyard.sources.mcp.tenants import Tenants
from skillyard.sources.mcp.transports import HttpRefusal, PostFailed, ReplyTooLarge
from skillyard.sources.outcomes import is_idempotent, refusal, too_large, unreachable

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
# A proxy sends these when the server behind it may have done the work.
_NO_ANSWER = (types.CONNECTION_CLOSED, types.PARSE_ERROR, types.REQUEST_TIMEOUT)
# A call that never got a connection must end before its timeout, which would leave it `unknown`.
_SHARE_FOR_CONNECTING = 0.8


@dataclass(frozen=True)
class Server:
    """`listing` is the connection that lists the tools. It serves the calls too, unless the caller has their own."""

    name: str
    listing: Connection
    tenants: Tenants

    def __str__(self) -> str:
        return f"The MCP server {self.name!r}"

    @asynccontextmanager
    async def client(self, ctx: Context) -> AsyncIterator[Client]:
        """The caller's client. What goes wrong inside the block becomes a `SkillError`."""
        with self._connection(ctx) as connection:
            client = await connection.client(ctx.remaining * _SHARE_FOR_CONNECTING)
            if client is None:
                raise unreachable(str(self), f"{connection.fault or 'it is not answering'}.")
            with connection.calling(), _explaining_questions(connection, ctx):
                try:
                    yield client
                except MCPError as error:
                    is_lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
                    if is_lost or error.code == types.INVALID_REQUEST or isinstance(error.__cause__, PostFailed):
                        connection.doubt(client)
                    raise self._failure(error, is_idempotent(ctx)) from error
                except (ValueError, RuntimeError) as error:
                    raise Interrupted(f"{self} gave no usable answer ({type(error).__name__}).") from error

    def _connection(self, ctx: Context) -> AbstractContextManager[Connection]:
        task, carrier = active_call(ctx).step.task, self.tenants.carrier
        if not (carrier or task.user):
            return nullcontext(self.listing)
        return self.tenants.connection(task.account, ctx.credentials[carrier.provider].token if carrier else "")

    def _failure(self, error: MCPError, idempotent: bool) -> SkillError:
        cause = error.__cause__.__cause__ if isinstance(error.__cause__, PostFailed) else error.__cause__
        if isinstance(error, SessionNotFoundError):
            return unreachable(str(self), "it has restarted or ended the session.")
        if isinstance(cause, _NEVER_SENT):
            return unreachable(str(self), str(cause) or type(cause).__name__)
        if isinstance(cause, ReplyTooLarge):
            return too_large(str(self))
        if isinstance(cause, HttpRefusal):
            message = f"{self} answered HTTP {cause.status}."
            return refusal(cause.status, message, {"status": cause.status}, idempotent=idempotent)
        if isinstance(error, ConnectionClosedError) or error.code in _NO_ANSWER:
            return Interrupted(f"No whole answer came from the MCP server {self.name!r}: {error.message}")
        details = {"code": error.code, "data": error.data}
        if error.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY and "elicitation" in str(error.data):
            return SkillError(CANNOT_WAIT, "wait_refused", details=details)
        code = "invalid_arguments" if error.code == types.INVALID_PARAMS else "mcp_error"
        return SkillError(error.message, code=code, details=details)


@contextmanager
def _explaining_questions(connection: Connection, ctx: Context) -> Iterator[None]:
    """A question does not name its call, so every call that was running is told."""
    before = connection.refused_questions
    try:
        yield
    except SkillError as error:
        if connection.refused_questions > before and ASKED_MIDWAY not in error.message:
            error.message = f"{error.message} {ASKED_MIDWAY}"
        raise
    if connection.refused_questions > before:
        ctx.log(ASKED_MIDWAY, "warning")
