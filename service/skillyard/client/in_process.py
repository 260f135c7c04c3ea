"""An ASGI app as an httpx transport. httpx's own holds a reply back until it is complete, and runs no lifespan."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeAlias

import httpx

from skillyard.core.errors import SettingsError

App: TypeAlias = Callable[[Any, Any, Any], Coroutine[Any, Any, None]]
Message: TypeAlias = dict[str, Any]


class _Exchange(httpx.AsyncByteStream):
    """One run of the app, for a request or for its lifespan."""

    def __init__(self, app: App, scope: Message, first: Message) -> None:
        self.to_app: asyncio.Queue[Message] = asyncio.Queue()
        self.to_app.put_nowait(first)
        # Bounded, so that a slow reader holds the app back.
        self._from_app: asyncio.Queue[Message] = asyncio.Queue(1)
        scope |= {"asgi": {"version": "3.0"}, "state": {}}
        self._running = asyncio.create_task(app(scope, self.to_app.get, self._from_app.put))

    async def receive(self) -> Message:
        getting = asyncio.create_task(self._from_app.get())
        try:
            await asyncio.wait([getting, self._running], return_when=asyncio.FIRST_COMPLETED)
        finally:
            is_unsent = getting.cancel()
        if not is_unsent:
            return getting.result()
        if self._from_app.empty():
            raise httpx.ReadError("The app ended before its reply did.") from self._running.exception()
        return self._from_app.get_nowait()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_more = True
        while has_more:
            message = await self.receive()
            has_more = message.get("more_body", False)
            yield message.get("body", b"")

    async def aclose(self) -> None:
        self._running.cancel()
        await asyncio.wait([self._running])


class AppTransport(httpx.AsyncBaseTransport):
    def __init__(self, app: App) -> None:
        self._app = app
        self._lifespan: _Exchange | None = None
        self._starting = asyncio.Lock()

    async def __aenter__(self) -> "AppTransport":
        async with self._starting:
            if self._lifespan is None:
                lifespan = _Exchange(self._app, {"type": "lifespan"}, {"type": "lifespan.startup"})
                if (reply := await lifespan.receive())["type"] != "lifespan.startup.complete":
                    raise SettingsError(f"The app did not start. {reply.get('message', '')}")
                self._lifespan = lifespan
        return self

    async def aclose(self) -> None:
        lifespan, self._lifespan = self._lifespan, None
        if lifespan:
            lifespan.to_app.put_nowait({"type": "lifespan.shutdown"})
            await lifespan.receive()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await self.__aenter__()
        scope = {
            "type": "http",
            "http_version": "1.1",
            "method": request.method,
            "scheme": "http",
            "path": request.url.path,
            "raw_path": request.url.raw_path.partition(b"?")[0],
            "root_path": "",
            "query_string": request.url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
            "client": None,
            "server": None,
        }
        exchange = _Exchange(self._app, scope, {"type": "http.request", "body": await request.aread()})
        try:
            start = await exchange.receive()
        except BaseException:
            await exchange.aclose()
            raise
        return httpx.Response(start["status"], headers=start["headers"], stream=exchange)
