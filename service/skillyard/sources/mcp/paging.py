"""A server's lists, read page by page."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

Item = TypeVar("Item")

_MAX_PAGES = 1000
_PROBE_SECONDS = 5


@dataclass(frozen=True)
class Pages(Generic[Item]):
    """`warning` says why the list may not be whole."""

    items: list[Item]
    warning: str | None = None


async def list_tools(client: Client) -> Pages[types.Tool]:
    has_only_resources = client.server_capabilities.resources and not client.server_capabilities.tools
    return await _pages(client.list_tools, "tools", "name", is_optional=bool(has_only_resources))


async def list_resources(client: Client) -> Pages[types.Resource]:
    return await _pages(client.list_resources, "resources", "uri", is_optional=True)


async def list_templates(client: Client) -> Pages[types.ResourceTemplate]:
    return await _pages(client.list_resource_templates, "resource_templates", "uri_template", is_optional=True)


async def has_resources(client: Client) -> bool:
    """Some SDKs declare the capability for every server, so the lists decide. A fault there must not cost the tools."""
    if client.server_capabilities.resources is None:
        return False
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            first = await client.list_resources()
            return bool(first.resources or first.next_cursor is not None or (await list_templates(client)).items)
    except (MCPError, ValueError, TimeoutError):
        return True


async def _pages(fetch: Callable[..., Awaitable[Any]], kind: str, key: str, *, is_optional: bool) -> Pages[Any]:
    items: list[Any] = []
    keys: set[str] = set()
    cursors: set[str] = set()
    cursor, what = None, kind.replace("_", " ")
    while len(cursors) < _MAX_PAGES:
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            # An empty cursor is a cursor, but some servers write one for "no more" and refuse it when it comes back.
            has_ended = cursor == "" and not isinstance(error, ConnectionClosedError)
            if has_ended or (is_optional and error.code == types.METHOD_NOT_FOUND):
                return Pages(items)
            raise
        new = [item for item in getattr(page, kind) if getattr(item, key) not in keys]
        items += new
        keys.update(getattr(item, key) for item in new)
        if (cursor := page.next_cursor) is None:
            return Pages(items)
        if cursor in cursors:
            return Pages(items, f"The server repeats a cursor in its list of {what}, so some may be missing.")
        cursors.add(cursor)
    return Pages(items, f"The server's list of {what} has over {_MAX_PAGES} pages, and the rest was not read.")
