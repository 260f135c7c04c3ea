"""One task owns the connection to a server: it opens it, watches it, closes it and opens it again."""

import asyncio
import contextvars
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import anyio
from mcp import Client, MCPError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import INVALID_REQUEST, ErrorData, ResourceListChangedNotification, Tool, ToolListChangedNotification
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from skillyard.core.redaction import redact_log
from skillyard.core.values import JsonObject
from skillyard.sources.mcp.paging import Pages, has_resources, list_tools
from skillyard.sources.mcp.questions import ASKED_MIDWAY, offer_only_what_can_wait
from skillyard.sources.mcp.settings import McpSettings
from skillyard.sources.mcp.tasks import wait_for_tasks
from skillyard.sources.mcp.transports import open_transport

logger = logging.getLogger(__name__)

START_SECONDS = 10.0
ANSWER_SECONDS = 60.0
POLL_SECONDS = 30.0
_FIRST_DELAY, _LAST_DELAY = 0.25, 30.0
_CLOSE_SECONDS = 5.0

Report: TypeAlias = Callable[["Connection"], None]


class Connection:
    """`report` is called after each attempt or check, which leaves the latest `tools` and any `fault` here.

    `latest` gives the settings for each attempt, where they hold a token that may have changed.
    """

    def __init__(
        self, settings: McpSettings, report: Report, latest: Callable[[], Awaitable[McpSettings]] | None = None
    ) -> None:
        self.tools: Pages[Tool] | None = None
        self.has_resources = False
        self.refused_questions = 0
        self.fault: str | None = None
        self._settings = settings
        self._report = report
        self._latest = latest
        self._client: Client | None = None
        # Some older servers crash on the request that asks for their revision, which "legacy" leaves out.
        self._modes = ["auto", "legacy"]
        self._calls = 0
        self._awaited = False
        self._wake = asyncio.Event()
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._owner: asyncio.Task[None] | None = None

    def begin(self) -> None:
        # It outlives the call that needed it first, and must not keep that call's span or variables.
        self._owner = asyncio.create_task(self._own(), context=contextvars.Context())

    async def start(self) -> None:
        self.begin()
        if not await _happens(self._settled, START_SECONDS):
            self.fault = f"it has not answered within {START_SECONDS:g} s"
            self._report(self)

    async def aclose(self) -> None:
        # Cancelling the task itself would cut through the shield under which the SDK ends its process.
        self._scope.cancel()
        if self._owner:
            await asyncio.shield(self._owner)

    async def client(self, seconds: float) -> Client | None:
        """A call does not sit out the pause between attempts: it starts the next one and waits for that."""
        if self._client is None and not self._scope.cancel_called:
            self._awaited = True
            self._wake.set()
            await _happens(self._settled, seconds)
        return self._client

    @contextmanager
    def calling(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1

    def doubt(self, client: Client) -> None:
        """Hold new calls until the connection is checked. Calls in flight go on: one broken stream proves little."""
        if client is self._client:
            self._hold()

    def _hold(self) -> None:
        self._client = None
        self._wake.set()

    async def _own(self) -> None:
        delay = _FIRST_DELAY
        with self._scope:
            while True:
                began = anyio.current_time()
                if (fault := await self._attempt()) is not None:
                    self._settle(None, fault)
                lasted = anyio.current_time() - began > _LAST_DELAY
                delay = _FIRST_DELAY if lasted else min(delay * 2, _LAST_DELAY)
                if not self._awaited:
                    self._wake.clear()
                    await _happens(self._wake, delay)
        self._client, self.fault = None, "the connection is closed"
        self._settled.set()

    async def _attempt(self) -> str | None:
        """Why it could not connect, or None once a connection that did work has ended."""
        error = await self._connect(self._modes[0])
        if isinstance(error, MCPError) and (error := await self._connect(self._modes[1])) is None:
            self._modes.reverse()
        # Only a server that answered, and refused, may be one on the old SSE transport.
        was_refused = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
        if was_refused and self._settings.url and await self._connect("legacy", over_sse=True) is None:
            return None
        return None if error is None else _cause(error, self._settings)

    async def _connect(self, mode: str, *, over_sse: bool = False) -> BaseException | None:
        worked = False

        async def on_message(message: object) -> None:
            if isinstance(message, ToolListChangedNotification | ResourceListChangedNotification):
                self._wake.set()

        try:
            with anyio.fail_after(ANSWER_SECONDS) as limit:
                settings = await self._latest() if self._latest else self._settings
                transport = open_transport(settings, on_exit=self._hold, over_sse=over_sse)
                async with (
                    Client(
                        transport,
                        mode=mode,
                        message_handler=on_message,
                        elicitation_callback=self._refuse_question,
                        middleware=[offer_only_what_can_wait, wait_for_tasks, _complete_by_default],
                        cache=None,
                        validate_tool_results=False,
                    ) as client,
                    anyio.create_task_group() as helpers,
                ):
                    try:
                        helpers.start_soon(self._listen, client)
                        await self._check(client)
                        worked, limit.deadline = True, math.inf
                        await self._watch(client)
                    finally:
                        self._client, limit.deadline = None, anyio.current_time() + _CLOSE_SECONDS
        except Exception as error:
            logger.debug("An MCP connection ended", exc_info=True)
            return None if worked else _first(error)
        return None

    async def _refuse_question(self, context: object, params: object) -> ErrorData:
        self.refused_questions += 1
        return ErrorData(code=INVALID_REQUEST, message=ASKED_MIDWAY)

    async def _watch(self, client: Client) -> None:
        """The tool list is also the sign of life, as the current revision has no ping. Raises when there is none."""
        while True:
            await _happens(self._wake, POLL_SECONDS)
            try:
                with anyio.fail_after(ANSWER_SECONDS):
                    await self._check(client)
            except Exception:
                # A server may be too busy with a call to list its tools, and closing would cut that call short.
                if not self._calls:
                    raise
                await anyio.sleep(_FIRST_DELAY)
                self._wake.set()

    async def _check(self, client: Client) -> None:
        self._wake.clear()
        tools = await list_tools(client)
        self.has_resources = self.has_resources or await has_resources(client)
        self.tools = tools
        self._settle(client, None)

    async def _listen(self, client: Client) -> None:
        """Older revisions announce changes unasked. A server that refuses to announce them is left to the poll."""
        delay = _FIRST_DELAY
        while True:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    if not changes.honored.tools_list_changed:
                        return
                    self._wake.set()
                    async for _ in changes:
                        delay = _FIRST_DELAY
                        self._wake.set()
            except (SubscriptionLost, ConnectionClosedError):
                self._wake.set()
            except (ListenNotSupportedError, MCPError):
                return
            await anyio.sleep(delay := min(delay * 2, _LAST_DELAY))

    def _settle(self, client: Client | None, fault: str | None) -> None:
        self._client, self.fault, self._awaited = client, fault, False
        try:
            self._report(self)
        except Exception:
            logger.exception("The tools of an MCP server were not published")
        settled, self._settled = self._settled, asyncio.Event()
        settled.set()


async def _complete_by_default(message: Any, call_next: Callable[[Any], Awaitable[JsonObject]]) -> JsonObject:
    """Middleware. The protocol takes a result with no type as complete, where the SDK refuses it."""
    result = await call_next(message)
    is_modern = message.context.protocol_version in MODERN_PROTOCOL_VERSIONS
    return {"resultType": "complete"} | result if is_modern and not message.is_notification else result


async def _happens(event: asyncio.Event, seconds: float) -> bool:
    with anyio.move_on_after(seconds):
        await event.wait()
    return event.is_set()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _cause(error: BaseException, settings: McpSettings) -> str:
    if isinstance(error, TimeoutError):
        return f"it has not answered within {ANSWER_SECONDS:g} s"
    if isinstance(error, OSError) and settings.command:
        return f"{settings.command[0]} cannot be started ({error})"
    if isinstance(error, ConnectionClosedError):
        if settings.command:
            return "it exited before it answered; what it printed is in the service's log"
        error = error.__cause__ or error
    return redact_log(str(error) or type(error).__name__)[:300].rstrip(".")
