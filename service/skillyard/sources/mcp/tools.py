"""A server's tools as skills."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from mcp import Client, MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from skillyard.context import Context
from skillyard.core.errors import DefinitionError
from skillyard.core.skills import Loaded, Problem, Skill
from skillyard.core.values import JsonObject
from skillyard.schema import Validator
from skillyard.sources.carrier import needs_of
from skillyard.sources.mcp.connection import Connection
from skillyard.sources.mcp.paging import list_tools
from skillyard.sources.mcp.questions import answering
from skillyard.sources.mcp.requests import Server
from skillyard.sources.mcp.resources import RESOURCE_SKILLS
from skillyard.sources.mcp.results import tool_result
from skillyard.sources.mcp.settings import McpSettings
from skillyard.sources.mcp.tasks import call_as_task, needs_task
from skillyard.sources.mcp.tenants import Tenants
from skillyard.sources.selection import Selection


class Tools:
    def __init__(self, name: str, settings: McpSettings, publish: Callable[[Loaded], None], tenants: Tenants) -> None:
        self._tenants = tenants
        self._name = name
        self._source = f"mcp.{name}"
        self._settings = settings
        self._publish = publish
        self._published: object = None

    def report(self, connection: Connection) -> None:
        """A server that is down keeps its skills, so that a call gets the cause and a fresh attempt."""
        if (state := (connection.tools, connection.has_resources, connection.fault)) == self._published:
            return
        server = Server(self._name, connection, self._tenants)
        skills, problems = [], []
        tools = connection.tools.items if connection.tools else []
        selection = Selection(self._name, self._settings.include, self._settings.exclude)
        selection.reserve(tool.name for tool in tools)
        for tool in tools:
            try:
                if selection.wants(tool.name):
                    skills.append(self._tool_skill(selection.claim(tool.name, tool.name), tool, server))
            except DefinitionError as error:
                problems.append(Problem(self._source, f"The tool {tool.name!r} is skipped. {error}"))
        for name in RESOURCE_SKILLS if connection.has_resources else ():
            if selection.wants(name):
                claimed = selection.claim(name, f"Skillyard's own {name}", is_derived=True)
                skills.append(self._resource_skill(claimed, name, server))
        if connection.tools:
            problems += selection.problems(self._source)
            if connection.tools.warning:
                problems.append(Problem(self._source, connection.tools.warning, severity="warning"))
        if connection.fault:
            advice = self._tenants.listing_advice
            problems.append(Problem(self._source, f"The server is not connected: {connection.fault}.{advice}"))
        self._publish(Loaded(skills=skills, problems=problems))
        self._published = state

    def _tool_skill(self, name: str, tool: types.Tool, server: Server) -> Skill:
        for schema in filter(None, (tool.input_schema, tool.output_schema)):
            Validator(schema)
        hints = tool.annotations or types.ToolAnnotations()
        return self._skill(
            name=name,
            description=tool.description or tool.title or hints.title or tool.name,
            parameters=tool.input_schema,
            returns=tool.output_schema,
            run=partial(self._run, server, tool),
            idempotent=bool(hints.read_only_hint or hints.idempotent_hint),
            read_only=bool(hints.read_only_hint),
            resumable=True,
        )

    def _resource_skill(self, name: str, own_name: str, server: Server) -> Skill:
        description, parameters, run = RESOURCE_SKILLS[own_name]
        return self._skill(
            name=name,
            description=description.format(self._name),
            parameters=parameters,
            run=partial(run, server),
            idempotent=True,
            read_only=True,
        )

    def _skill(self, **fields: Any) -> Skill:
        credentials = needs_of(self._tenants.carrier)
        return Skill(**fields, credentials=credentials, lane=self._source, source=self._source)

    async def _run(self, server: Server, tool: types.Tool, arguments: JsonObject, ctx: Context) -> object:
        async def send(answers: types.InputResponses | None, state: str | None) -> object:
            async with server.client(ctx) as client:
                result = await _call(client, tool, arguments, ctx, answers, state)
                if isinstance(result, types.InputRequiredResult):
                    return result
                # A resource that a result links to need not be in any list.
                if any(isinstance(block, types.ResourceLink) for block in result.content):
                    server.listing.has_resources = True
                    self.report(server.listing)
                return await tool_result(result, ctx)

        return await answering(ctx, str(server), send)


async def _call(
    client: Client,
    tool: types.Tool,
    arguments: JsonObject,
    ctx: Context,
    answers: types.InputResponses | None,
    state: str | None,
) -> types.CallToolResult | types.InputRequiredResult:
    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        ctx.progress(message, done=progress, total=total)

    async def send() -> types.CallToolResult | types.InputRequiredResult:
        return await client.session.call_tool(
            tool.name,
            arguments,
            progress_callback=on_progress,
            input_responses=answers,
            request_state=state,
            meta=trace,
            allow_input_required=True,
        )

    trace = cast(types.RequestParamsMeta, ctx.trace_headers())
    if needs_task(tool):
        return await call_as_task(client, tool.name, arguments, trace, on_progress)
    try:
        return await send()
    except MCPError as error:
        # The tool's schema has changed which arguments go in headers too, so the server refused before running it.
        if error.code != types.HEADER_MISMATCH or client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            raise
    await list_tools(client)
    return await send()
