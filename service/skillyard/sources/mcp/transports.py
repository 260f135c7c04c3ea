"""The SDK's transports, made to tell what they otherwise hide: a server's exit, an HTTP status, an endless reply."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from anyio.abc import ObjectReceiveStream
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._per_request_error import PerRequestError

from skillyard.sources.mcp.settings import McpSettings
from skillyard.sources.outcomes import MAX_REPLY_BYTES


class HttpRefusal(httpx2.RequestError):
    def __init__(self, status: int) -> None:
        super().__init__(f"it answered HTTP {status}")
        self.status = status


class ReplyTooLarge(httpx2.RequestError):
    pass


class PostFailed(PerRequestError):
    """On the old SSE transport, any other exception would stop all sending and leave the call without an answer."""


@asynccontextmanager
async def open_transport(
    settings: McpSettings, on_exit: Callable[[], None], *, over_sse: bool = False
) -> AsyncIterator[tuple[Any, Any]]:
    if settings.url is None:
        # The SDK passes on only HOME, LOGNAME, PATH, SHELL, TERM and USER, and then `env`.
        program, *arguments = settings.command
        server = StdioServerParameters(command=program, args=arguments, env=settings.env, cwd=settings.cwd)
        async with stdio_client(server, errlog=sys.__stderr__ or sys.stderr) as (read, write):
            yield _Watched(read, on_exit), write
        return
    # Only connecting has a limit of its own: a call's timeout bounds the rest.
    http = (_SseClient if over_sse else httpx2.AsyncClient)(
        headers={"accept-encoding": "identity", **settings.headers},
        timeout=httpx2.Timeout(None, connect=10),
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"response": [_inspect]},
    )
    if over_sse:
        async with sse_client(
            settings.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_REPLY_BYTES
        ) as (read, write):
            yield _Watched(read, on_exit), write
        return
    async with (
        http,
        streamable_http_client(
            settings.url, http_client=http, max_sse_event_size=MAX_REPLY_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


class _SseClient(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
            if response.is_error:
                raise HttpRefusal(response.status_code)
        except httpx2.RequestError as error:
            raise PostFailed(type(error).__name__) from error
        return response


class _Watched(ObjectReceiveStream[Any]):
    """The session closes its read stream when the server's output ends."""

    def __init__(self, stream: Any, on_close: Callable[[], None]) -> None:
        self._stream = stream
        self._on_close = on_close

    async def receive(self) -> Any:
        return await self._stream.receive()

    async def aclose(self) -> None:
        self._on_close()
        await self._stream.aclose()


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise ReplyTooLarge("its reply is too large")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _inspect(response: httpx2.Response) -> None:
    status = response.status_code
    if response.request.method == "POST" and (status in (401, 403, 408, 413, 429) or status >= 500):
        raise HttpRefusal(status)
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        response.stream = _Bounded(response.stream)
