"""One client on a pair of pipes. It is told when the list of tools changes."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TextIO

import anyio
from mcp import types
from mcp.server.lowlevel import NotificationOptions
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourcesListChanged, ToolsListChanged

from skillyard.api.mcp.peer import Peer, Request
from skillyard.api.mcp.server import build_server
from skillyard.catalog.registry import Catalog
from skillyard.core.permissions import Caller
from skillyard.runtime import Runtime

POLL_SECONDS = 0.2

Announce = Callable[[], Awaitable[None]]


async def serve_stdio(runtime: Runtime, reader: TextIO, writer: TextIO, conversation: str | None) -> None:
    server, bus = build_server(Peer(runtime, Caller(), conversation)), InMemorySubscriptionBus()
    listeners: list[Announce] = [lambda: bus.publish(ToolsListChanged()), lambda: bus.publish(ResourcesListChanged())]

    async def on_session(request: Request, _: types.NotificationParams) -> None:
        listeners[:] = request.session.send_tool_list_changed, request.session.send_resource_list_changed

    server.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, ListenHandler(bus))
    server.add_notification_handler("notifications/initialized", types.NotificationParams, on_session)
    options = server.create_initialization_options(NotificationOptions(tools_changed=True, resources_changed=True))
    announcing = asyncio.create_task(_announce_changes(runtime.catalog, listeners))
    try:
        async with stdio_server(anyio.wrap_file(reader), anyio.wrap_file(writer)) as (incoming, outgoing):
            await server.run(incoming, outgoing, options)
    finally:
        announcing.cancel()


async def _announce_changes(catalog: Catalog, listeners: list[Announce]) -> None:
    known = catalog.snapshot
    while True:
        await asyncio.sleep(POLL_SECONDS)
        earlier, known = known, catalog.snapshot
        if known is not earlier and (known.skills, known.folders) != (earlier.skills, earlier.folders):
            for announce in listeners:
                await announce()
