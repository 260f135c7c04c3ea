"""Streamable HTTP. Each request is served by itself, as its own caller."""

from typing import Any

from litestar.types import ASGIApp, Receive, Scope, Send
from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from skillyard.api.mcp.peer import Peer
from skillyard.api.mcp.relay import Relay
from skillyard.api.mcp.server import build_server
from skillyard.api.replies import json_reply
from skillyard.api.routing import Exchange
from skillyard.core.errors import InvalidRequest
from skillyard.core.values import encode


async def handle(exchange: Exchange) -> ASGIApp:
    try:
        message = await exchange.json()
    except InvalidRequest as error:
        refusal = {"code": types.PARSE_ERROR, "message": error.message}
        return json_reply({"jsonrpc": "2.0", "id": None, "error": refusal}, 400)
    relay = Relay(exchange, message if isinstance(message, dict) else {})
    await relay.pass_on()
    peer = Peer(exchange.runtime, exchange.caller, exchange.headers.get("idempotency-key"), relay)
    # The body has passed the service's own limit, so the SDK's must not refuse it.
    limit = 1 << 62
    manager = StreamableHTTPSessionManager(build_server(peer), stateless=True, max_request_body_size=limit)
    unread = [{"type": "http.request", "body": encode(message), "more_body": False}]

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        with relay:
            async with manager.run():
                await manager.handle_request(dict(scope), replay, relay.sending(send))  # type: ignore[arg-type]

    return serve
