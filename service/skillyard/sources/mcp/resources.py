"""The two skills through which a server's resources are listed and read."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from mcp import types

from skillyard.context import Context
from skillyard.core.values import Json, JsonObject
from skillyard.sources.mcp.paging import Pages, list_resources, list_templates
from skillyard.sources.mcp.questions import answering
from skillyard.sources.mcp.requests import Server
from skillyard.sources.mcp.results import resource_result

_LISTED = {"uri", "uri_template", "name", "title", "description", "mime_type", "size"}


class ResourceSkill(NamedTuple):
    description: str
    parameters: JsonObject
    run: Callable[[Server, JsonObject, Context], Awaitable[Json]]


async def _list(server: Server, _: JsonObject, ctx: Context) -> Json:
    async with server.client(ctx) as client:
        lists: dict[str, Pages[Any]] = {
            "resources": await list_resources(client),
            "templates": await list_templates(client),
        }
    result: JsonObject = {
        kind: [item.model_dump(mode="json", by_alias=True, exclude_none=True, include=_LISTED) for item in pages.items]
        for kind, pages in lists.items()
    }
    warning = next((pages.warning for pages in lists.values() if pages.warning), None)
    return result | {"warning": warning} if warning else result


async def _read(server: Server, arguments: JsonObject, ctx: Context) -> Json:
    async def send(
        answers: types.InputResponses | None, state: str | None
    ) -> types.ReadResourceResult | types.InputRequiredResult:
        async with server.client(ctx) as client:
            return await client.session.read_resource(
                arguments["uri"], input_responses=answers, request_state=state, allow_input_required=True
            )

    return await resource_result(await answering(ctx, str(server), send), ctx)


RESOURCE_SKILLS = {
    "list_resources": ResourceSkill(
        "List the resources of the MCP server {}, and the URI templates of further ones.",
        {"type": "object", "properties": {}, "additionalProperties": False},
        _list,
    ),
    "read_resource": ResourceSkill(
        "Read a resource of the MCP server {}: a listed one, one that a result links to, or a filled-in template.",
        {
            "type": "object",
            "properties": {"uri": {"type": "string", "minLength": 1, "description": "The resource's URI."}},
            "required": ["uri"],
            "additionalProperties": False,
        },
        _read,
    ),
}
