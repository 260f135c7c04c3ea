"""Streamable HTTP. Each request is served by itself, as its own caller.

Round a call, the SDK builds a server, task groups and streams, at three times the call's own cost. So a plain
`tools/call` takes a fast lane: it passes the SDK's checks, and is started and answered here. If it turns out to be slow
or to ask a question, the SDK takes it over. The SDK also serves all else, and words every refusal.
"""

import asyncio
from typing import Any

from litestar.types import Receive, Scope, Send
from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.inbound import (
    X_MCP_HEADER_KEY,
    InboundModernRoute,
    classify_inbound_request,
    validate_mcp_param_headers,
)
from mcp_types.methods import validate_client_request
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from skillyard.api.mcp.calling import ToolCall
from skillyard.api.mcp.peer import Peer
from skillyard.api.mcp.relay import Relay
from skillyard.api.mcp.server import build_server, stamped
from skillyard.api.replies import JSON, Reply, bytes_reply, json_reply, until_revoked
from skillyard.api.requests import ApiRequest
from skillyard.core import telemetry
from skillyard.core.errors import InvalidRequest
from skillyard.core.values import Json, encode

# The revisions whose results the SDK sends as they are.
FAST_REVISIONS = ("2025-06-18", "2025-11-25", *MODERN_PROTOCOL_VERSIONS)
# Watching for the client to leave takes a task, and most calls are over before this.
UNWATCHED_SECONDS = 0.05


async def handle(request: ApiRequest) -> Reply:
    try:
        message = await request.json()
    except InvalidRequest as error:
        refusal = {"code": types.PARSE_ERROR, "message": error.message}
        return json_reply({"jsonrpc": "2.0", "id": None, "error": refusal}, 400)
    headers = request.header_values
    relay = Relay(request, message if isinstance(message, dict) else {})
    await relay.pass_on()
    conversation = _as_text(headers.get("skillyard-conversation", "")) or request.query_params.get("conversation")
    peer = Peer(request.runtime, request.caller, conversation or None, headers.get("idempotency-key"), relay)
    if (params := _plain_call(request, peer, message)) is None:
        return _through_sdk(request, peer, relay, message)
    client = peer.client(headers["mcp-protocol-version"], message["params"])
    call = ToolCall(peer, client, params)
    gone: asyncio.Future[Any] | None = None
    try:
        with relay:
            if not (result := await call.quick_result(seconds=UNWATCHED_SECONDS)):
                # The body has been read, so all that can still arrive is the news that the client has gone.
                gone = asyncio.ensure_future(request.receive())
                result = await call.quick_result(gone)
            if result:
                return json_reply({"jsonrpc": "2.0", "id": message["id"], "result": stamped(client, result)})
            if gone and gone.done():
                await call.abandon()
                return bytes_reply(b"", 400)
    finally:
        if gone:
            gone.cancel()
    # The SDK is not shown the arguments, so it cannot refuse over them a call that has begun.
    return _through_sdk(request, peer, relay, message | {"params": message["params"] | {"arguments": {}}}, call)


def _as_text(header: str) -> str:
    """Headers are read as Latin-1, which is how JavaScript sends them. Most other clients send UTF-8."""
    try:
        return header.encode("latin-1").decode()
    except UnicodeError:
        return header


def _plain_call(request: ApiRequest, peer: Peer, message: Json) -> types.CallToolRequestParams | None:
    """The parameters of a new call that needs no stream, and that the SDK is sure to accept."""
    match message:
        case {"jsonrpc": "2.0", "method": "tools/call", "id": int() | str(), "params": dict(sent)} if len(message) == 4:
            headers = request.header_values
        case _:
            return None
    revision = headers.get("mcp-protocol-version")
    accepted = {kind.strip() for kind in headers.get("accept", "").split(",")}
    if (
        revision not in FAST_REVISIONS
        or isinstance(message["id"], bool)
        or not accepted >= {JSON, "text/event-stream"}
        or headers.get("content-type", "").partition(";")[0] != JSON
        or _repeats_a_header(request)
        or telemetry.is_tracing()
    ):
        return None
    try:
        validate_client_request("tools/call", revision, sent)
        params = types.CallToolRequestParams.model_validate(sent, by_name=False)
    except ValueError:
        return None
    skill, meta = peer.skill(params.name), params.meta or {}
    if params.request_state is not None or "progress_token" in meta or peer.is_task_only(skill):
        return None
    if revision not in MODERN_PROTOCOL_VERSIONS:
        return None if types.PROTOCOL_VERSION_META_KEY in meta else params
    if not isinstance(classify_inbound_request(message, headers=headers), InboundModernRoute):
        return None
    # Searching the schema's text costs far less than the SDK's walk of it, and few schemas ask for headers.
    if skill and X_MCP_HEADER_KEY.encode() in encode(skill.parameters):
        return None if validate_mcp_param_headers(skill.parameters, params.arguments or {}, headers) else params
    return params


def _repeats_a_header(request: ApiRequest) -> bool:
    return len(request.header_values) != len(list(request.scope["headers"]))


def _through_sdk(request: ApiRequest, peer: Peer, relay: Relay, message: Json, begun: ToolCall | None = None) -> Reply:
    # The body has passed the service's own limit, so the SDK's must not refuse it.
    manager = StreamableHTTPSessionManager(build_server(peer, begun), stateless=True, max_request_body_size=1 << 62)
    unread = [{"type": "http.request", "body": encode(message), "more_body": False}]

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        try:
            with relay:
                async with manager.run():
                    await manager.handle_request(dict(scope), replay, relay.sending(send))  # type: ignore[arg-type]
        except asyncio.CancelledError:
            # The key or token may have ended before the SDK took the call over.
            if begun:
                await begun.abandon()
            raise

    return until_revoked(request, serve) if request.wants_events else Reply(serve)
