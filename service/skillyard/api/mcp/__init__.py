"""The skills over the Model Context Protocol. The SDK is slow to import, so it is loaded on first use."""

import asyncio
from importlib import import_module
from importlib.util import find_spec

from litestar import post

from skillyard.api.fast_lane import fast_lane
from skillyard.api.replies import Reply, json_reply
from skillyard.api.requests import ApiRequest
from skillyard.core.errors import Error

NEEDS_EXTRA = "Serving MCP needs an extra. In Skillyard's clone, run: pip install '.[mcp]'"

_is_loaded = False


@post("/mcp", middleware=[fast_lane])
async def serve_mcp(request: ApiRequest) -> Reply:
    """The same skills over MCP's streamable HTTP."""
    global _is_loaded
    if not _is_loaded:
        if find_spec("mcp") is None:
            return json_reply(Error("missing_extra", NEEDS_EXTRA), 501)
        await asyncio.to_thread(import_module, "skillyard.api.mcp.http")
        _is_loaded = True
    from skillyard.api.mcp.http import handle

    return await handle(request)


routes = [serve_mcp]
