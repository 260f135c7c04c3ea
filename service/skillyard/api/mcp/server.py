"""The protocol's methods, for one caller."""

from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.extensions.skills import types as extension
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from mcp_types.methods import validate_client_request
from opentelemetry import context, propagate
from opentelemetry.trace import SpanKind

from skillyard.api.mcp import artifacts, folders, tasks, tools
from skillyard.api.mcp.calling import ToolCall
from skillyard.api.mcp.peer import TASKS_EXTENSION, Client, Peer, Request
from skillyard.core import telemetry
from skillyard.core.errors import Error, SkillyardError
from skillyard.core.values import JsonObject

SERVER_INFO = {"name": "skillyard", "version": version("skillyard")}


def build_server(peer: Peer, begun: ToolCall | None = None) -> Server[Any]:
    """`begun` is the request's call, if the fast lane has started it."""

    async def call_tool(request: Request, params: types.CallToolRequestParams) -> JsonObject:
        return await (begun or ToolCall(peer, peer.client_of(request), params)).reply(request)

    async def list_tools(request: Request, _: object = None) -> JsonObject:
        client = peer.client_of(request)
        return stamped(client, tools.list_tools(peer, client))

    async def list_directly(ctx: Request, call_next: CallNext) -> HandlerResult:
        """The SDK would check and copy every tool again, which is most of a list's cost."""
        if ctx.method != "tools/list" or ctx.request_id is None:
            return await call_next(ctx)
        validate_client_request(ctx.method, ctx.protocol_version, ctx.params)
        return await list_tools(ctx)

    async def read_resource(_: Request, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        read = artifacts.read if params.uri.startswith(artifacts.PREFIX) else folders.read
        try:
            return types.ReadResourceResult(contents=[await read(peer, params.uri)])
        except SkillyardError as error:
            raise MCPError(types.INVALID_PARAMS, error.message, {"uri": params.uri}) from None

    async def list_templates(*_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[artifacts.TEMPLATE])

    server: Server[Any] = Server(
        SERVER_INFO["name"],
        version=SERVER_INFO["version"],
        get_tool_input_schema=lambda name: skill.parameters if not begun and (skill := peer.skill(name)) else None,
        on_list_resources=partial(folders.list_resources, peer),
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
    )
    server.add_request_handler("tools/list", types.PaginatedRequestParams, list_tools)
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    # The SDK's own span would claim to be a second `execute_tool`, and would record errors' messages.
    server.middleware[:] = [_traced, list_directly, _keep_null_result]
    server.extensions[extension.EXTENSION_ID] = {"directoryRead": True}
    server.add_method(extension.LIST_SKILLS, partial(folders.list_skills, peer))
    server.add_method(extension.GET_SKILL, partial(folders.get_skill, peer))
    server.add_method(extension.READ_RESOURCE_DIRECTORY, partial(folders.read_directory, peer))
    server.extensions[TASKS_EXTENSION] = {}
    for method, handler in tasks.METHODS:
        server.add_method(method, partial(handler, peer))
    return server


def stamped(client: Client, result: JsonObject) -> JsonObject:
    """What the SDK does to a result that passes through it."""
    if client.is_modern:
        result["_meta"] = {**result.get("_meta", {}), types.SERVER_INFO_META_KEY: SERVER_INFO}
    else:
        result.pop("resultType", None)
    return result


async def _traced(ctx: Request, call_next: CallNext) -> HandlerResult:
    if not telemetry.is_tracing():
        return await call_next(ctx)
    carrier = {name: value for name, value in (ctx.meta or {}).items() if isinstance(value, str)}
    attributes = {"mcp.method.name": ctx.method, "mcp.protocol.version": ctx.protocol_version}
    with telemetry.span(
        ctx.method, attributes, SpanKind.SERVER, propagate.extract(carrier, context.get_current())
    ) as span:
        try:
            return await call_next(ctx)
        except MCPError as error:
            telemetry.note_error(span, Error(str(error.error.code), ""))
            raise


async def _keep_null_result(ctx: Request, call_next: CallNext) -> HandlerResult:
    """The SDK leaves out a null, and its client then raises over the missing result of a call that did run."""
    result = await call_next(ctx)
    if ctx.method == "tools/call" and isinstance(result, dict) and "content" in result and not result.get("isError"):
        result.setdefault("structuredContent", None)
    return result
