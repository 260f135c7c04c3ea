"""The protocol's methods, for one caller."""

from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.extensions.skills import types as extension
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from opentelemetry import context, propagate
from opentelemetry.trace import SpanKind

from skillyard.api.mcp import artifacts, folders
from skillyard.api.mcp.calling import ToolCall
from skillyard.api.mcp.peer import Peer, Request, is_modern
from skillyard.api.mcp.tools import as_tool
from skillyard.core import telemetry
from skillyard.core.errors import Error, SkillyardError

VERSION = version("skillyard")


def build_server(peer: Peer) -> Server[Any]:
    async def list_tools(request: Request, _: object) -> types.ListToolsResult:
        skills = peer.runtime.catalog.snapshot.visible(peer.grants)
        return types.ListToolsResult(tools=[as_tool(skill, is_modern(request)) for skill in skills])

    async def read_resource(_: Request, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        read = artifacts.read if params.uri.startswith(artifacts.PREFIX) else folders.read
        try:
            return types.ReadResourceResult(contents=[await read(peer, params.uri)])
        except SkillyardError as error:
            raise MCPError(types.INVALID_PARAMS, error.message, {"uri": params.uri}) from None

    async def list_templates(*_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[artifacts.TEMPLATE])

    server: Server[Any] = Server(
        "skillyard",
        version=VERSION,
        get_tool_input_schema=lambda name: skill.parameters if (skill := peer.skill(name)) else None,
        on_list_tools=list_tools,
        on_call_tool=lambda request, params: ToolCall(peer, request, params).reply(),
        on_list_resources=partial(folders.list_resources, peer),
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
    )
    # The SDK's own span would claim to be a second `execute_tool`, and would record errors' messages.
    server.middleware[:] = [_traced, _keep_null_result]
    server.extensions[extension.EXTENSION_ID] = {"directoryRead": True}
    server.add_method(extension.LIST_SKILLS, partial(folders.list_skills, peer))
    server.add_method(extension.GET_SKILL, partial(folders.get_skill, peer))
    server.add_method(extension.READ_RESOURCE_DIRECTORY, partial(folders.read_directory, peer))
    return server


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
