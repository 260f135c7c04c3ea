"""Streamable HTTP. Each request is served by itself, as its own caller."""

from typing import Any

from litestar.types import Receive, Scope, Send
from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from skillyard.api.mcp.peer import Peer
from skillyard.api.mcp.relay import Relay
from skillyard.api.mcp.server import build_server
from skillyard.api.replies import Reply, json_reply, until_revoked
from skillyard.api.requests import ApiRequest
from skillyard.core.errors import InvalidRequest
from skillyard.core.values import encode


async def handle(request: ApiRequest) -> Reply:
    try:
        message = await request.json()
    except InvalidRequest as error:
        refusal = {"code": types.PARSE_ERROR, "message": error.message}
        return json_reply({"jsonrpc": "2.0", "id": None, "error": refusal}, 400)
    relay = Relay(request, message if isinstance(message, dict) else {})
    await relay.pass_on()
    peer = Peer(request.runtime, request.caller, request.header_values.get("idempotency-key"), relay)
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

    return until_revoked(request, serve) if request.wants_events else Reply(serve)
