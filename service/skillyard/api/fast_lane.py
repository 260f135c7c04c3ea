"""A short way to the handlers that every call passes through: `POST /v1/calls`, a step and `/mcp`.

Round a handler, Litestar extracts arguments, resolves dependencies and builds a response, in about 100 µs. That is a
large share of a call, and of nothing else. A handler with `middleware=[fast_lane]` is routed, guarded and documented
like any other, but it takes only `request`, and returns a `Reply`.
"""

from typing import Any

from litestar.types import ASGIApp, Receive, Scope, Send

from skillyard.api.requests import ApiRequest


def fast_lane(app: ASGIApp) -> ASGIApp:
    return _serve


async def _serve(scope: Scope, receive: Receive, send: Send) -> None:
    handler: Any = scope["route_handler"]
    request = ApiRequest(scope, receive, send)
    for guard in handler.resolve_guards():
        await guard(request, handler)
    reply = await handler.fn(request)
    await reply.app(scope, receive, send)
