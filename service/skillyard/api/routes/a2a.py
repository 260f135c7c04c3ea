"""The A2A protocol. Its translation is imported on first use."""

from litestar import Response, get, post

from skillyard.api.guards import authenticate
from skillyard.api.requests import ApiRequest
from skillyard.core.errors import Unauthorized
from skillyard.core.values import Json, JsonObject


@post("/a2a", operation_id="serveA2a", status_code=200, body=Json)
async def serve_a2a(request: ApiRequest) -> Response[JsonObject]:
    """A2A 1.0 over JSON-RPC.

    `SendStreamingMessage` and `SubscribeToTask` reply with server-sent events.
    """
    from skillyard.api.a2a.rpc import handle

    return await handle(request)


@get("/.well-known/agent-card.json", operation_id="getAgentCard", public=True)
async def get_agent_card(request: ApiRequest) -> Response[JsonObject]:
    """The A2A agent card. It lists the skills that the caller may use, and so none if a key is needed but not sent."""
    from skillyard.api.a2a.card import card_reply

    try:
        await authenticate(request, serve_a2a)
    except Unauthorized:
        if request.header_values.keys() & {"authorization", "x-api-key"}:
            raise
        # A client learns from the card how to sign in.
        return await card_reply(request, None)
    return await card_reply(request, request.caller)


routes = [serve_a2a, get_agent_card]
