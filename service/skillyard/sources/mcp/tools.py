"""A server's tools as skills, and what their calls return."""

import base64
from collections.abc import Callable
from functools import partial
from typing import cast
from urllib.parse import unquote

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from skillyard.context import Context
from skillyard.core.errors import DefinitionError, Interrupted, SkillError
from skillyard.core.skills import Loaded, Problem, Skill
from skillyard.core.values import Json, JsonObject
from skillyard.engine import active_call
from skillyard.schema import Validator
from skillyard.sources.carrier import needs_of
from skillyard.sources.mcp.connection import Connection
from skillyard.sources.mcp.settings import McpSettings
from skillyard.sources.mcp.tenants import Tenants
from skillyard.sources.mcp.transports import HttpRefusal, ReplyTooLarge
from skillyard.sources.outcomes import passed_on, refusal, saved, too_large, unreachable
from skillyard.sources.selection import Selection

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
# A proxy sends these when the server behind it may have done the work.
_NO_ANSWER = (types.CONNECTION_CLOSED, types.PARSE_ERROR, types.REQUEST_TIMEOUT)
# A call that never got a connection must end before its timeout, which would leave it `unknown`.
_SHARE_FOR_CONNECTING = 0.8


class Tools:
    def __init__(
        self, name: str, settings: McpSettings, publish: Callable[[Loaded], None], tenants: Tenants | None
    ) -> None:
        self._tenants = tenants
        self._name = name
        self._source = f"mcp.{name}"
        self._server = f"The MCP server {name!r}"
        self._settings = settings
        self._publish = publish
        self._published: object = None

    def report(self, connection: Connection) -> None:
        """A server that is down keeps its skills, so that a call gets the cause and a fresh attempt."""
        if (state := (connection.tools, connection.fault)) == self._published:
            return
        skills, problems = [], []
        tools = connection.tools or []
        selection = Selection(self._name, self._settings.include, self._settings.exclude)
        selection.reserve(tool.name for tool in tools)
        for tool in tools:
            try:
                if selection.wants(tool.name):
                    skills.append(self._skill(selection.claim(tool.name, tool.name), tool, connection))
            except DefinitionError as error:
                problems.append(Problem(self._source, f"The tool {tool.name!r} is skipped. {error}"))
        if connection.tools is not None:
            problems += selection.problems(self._source)
        if connection.fault:
            advice = self._tenants.listing_advice if self._tenants else ""
            problems.append(Problem(self._source, f"The server is not connected: {connection.fault}.{advice}"))
        self._publish(Loaded(skills=skills, problems=problems))
        self._published = state

    def _skill(self, name: str, tool: types.Tool, connection: Connection) -> Skill:
        for schema in filter(None, (tool.input_schema, tool.output_schema)):
            Validator(schema)
        hints = tool.annotations or types.ToolAnnotations()
        idempotent = bool(hints.read_only_hint or hints.idempotent_hint)
        return Skill(
            name=name,
            description=tool.description or tool.title or hints.title or tool.name,
            parameters=tool.input_schema,
            returns=tool.output_schema,
            run=partial(self._run, connection, tool.name, idempotent),
            idempotent=idempotent,
            credentials=needs_of(self._tenants.carrier if self._tenants else None),
            source=self._source,
        )

    async def _run(self, listing: Connection, tool: str, idempotent: bool, arguments: JsonObject, ctx: Context) -> Json:
        if self._tenants is None:
            return await self._call(listing, tool, idempotent, arguments, ctx)
        token = ctx.credentials[self._tenants.carrier.provider].token
        with self._tenants.connection(active_call(ctx).step.task.tenant, token) as connection:
            return await self._call(connection, tool, idempotent, arguments, ctx)

    async def _call(
        self, connection: Connection, tool: str, idempotent: bool, arguments: JsonObject, ctx: Context
    ) -> Json:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(message, done=progress, total=total)

        client = await connection.client(ctx.remaining * _SHARE_FOR_CONNECTING)
        if client is None:
            raise unreachable(self._server, f"{connection.fault or 'it is not answering'}.")
        trace = cast(types.RequestParamsMeta, ctx.trace_headers())
        try:
            with connection.calling():
                result = await client.call_tool(tool, arguments, progress_callback=on_progress, meta=trace)
        except MCPError as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError) or error.code == types.INVALID_REQUEST:
                connection.doubt(client)
            raise self._failure(error, idempotent) from error
        except (ValueError, RuntimeError) as error:
            raise Interrupted(f"{self._server} gave no usable answer ({type(error).__name__}).") from error
        return await _result(result, ctx)

    def _failure(self, error: MCPError, idempotent: bool) -> SkillError:
        cause = error.__cause__
        if isinstance(error, SessionNotFoundError):
            return unreachable(self._server, "it has restarted or ended the session.")
        if isinstance(cause, _NEVER_SENT):
            return unreachable(self._server, str(cause) or type(cause).__name__)
        if isinstance(cause, ReplyTooLarge):
            return too_large(self._server)
        if isinstance(cause, HttpRefusal):
            message = f"{self._server} answered HTTP {cause.status}."
            return refusal(cause.status, message, {"status": cause.status}, idempotent=idempotent)
        if isinstance(error, ConnectionClosedError) or error.code in _NO_ANSWER:
            return Interrupted(f"No whole answer came from the MCP server {self._name!r}: {error.message}")
        code = "invalid_arguments" if error.code == types.INVALID_PARAMS else "mcp_error"
        return SkillError(error.message, code=code, details={"code": error.code, "data": error.data})


async def _result(result: types.CallToolResult, ctx: Context) -> Json:
    if result.is_error:
        text = "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))
        meta = result.meta or {}
        is_unknown = meta.get("skillyard/status") == "unknown"
        raise passed_on(meta.get("skillyard/error") or result.structured_content, is_unknown=is_unknown) or SkillError(
            text or "The tool failed and gave no reason.", details=result.structured_content
        )
    # Files become artifacts even when structured content is the result.
    values = [await _value(block, ctx) for block in result.content]
    is_null = values == ["null"] and "structured_content" in result.model_fields_set
    if result.structured_content is not None or is_null:
        return result.structured_content
    return values if len(values) > 1 else next(iter(values), None)


async def _value(block: types.ContentBlock, ctx: Context) -> Json:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return await saved(ctx, _decoded(block.data), block.type, block.mime_type)
    if isinstance(block, types.EmbeddedResource) and isinstance(blob := block.resource, types.BlobResourceContents):
        media_type = blob.mime_type or "application/octet-stream"
        return await saved(ctx, _decoded(blob.blob), unquote(str(blob.uri)), media_type)
    return block.model_dump(mode="json", by_alias=True, exclude_none=True)


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise SkillError("The call did run, but a file in its result is not base64.", code="invalid_result") from None
