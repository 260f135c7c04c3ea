"""An MCP server as a source. This module loads without the SDK."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from skillyard.core.credentials import Vault
from skillyard.core.errors import DefinitionError
from skillyard.core.skills import Loaded, Problem
from skillyard.sources.carrier import carrier_of
from skillyard.sources.mcp.settings import McpSettings
from skillyard.sources.responses import check_headers, http_url
from skillyard.sources.selection import check_prefix

if TYPE_CHECKING:
    from skillyard.sources.mcp.connection import Connection
    from skillyard.sources.mcp.tenants import Tenants


class McpSource:
    """Each `publish` gives all of the server's skills and problems, in place of those before."""

    def __init__(
        self, name: str, settings: McpSettings, publish: Callable[[Loaded], None], vault: Vault | None = None
    ) -> None:
        self._name = name
        self._settings = settings
        self._publish = publish
        self._vault = vault
        self._connection: Connection | None = None
        self._tenants: Tenants | None = None
        self._closed = False

    async def start(self) -> None:
        """Publishes once before it returns. A server that is slow or down is published when it comes."""
        try:
            self._check()
            carrier = carrier_of(self._settings.credential, is_a_process=bool(self._settings.command))
            await _import_sdk()
        except DefinitionError as error:
            self._publish(Loaded(problems=[Problem(f"mcp.{self._name}", error.message)]))
            return
        from skillyard.sources.mcp.connection import Connection
        from skillyard.sources.mcp.tenants import Tenants
        from skillyard.sources.mcp.tools import Tools

        if not self._closed:
            tenants = self._tenants = Tenants(self._settings, carrier, self._vault)
            tools = Tools(self._name, self._settings, self._publish, tenants)
            self._connection = Connection(self._settings, tools.report, tenants.for_listing)
            await self._connection.start()

    async def aclose(self) -> None:
        self._closed = True
        await asyncio.gather(*(part.aclose() for part in (self._connection, self._tenants) if part))

    def _check(self) -> None:
        settings = self._settings
        check_prefix(self._name)
        if bool(settings.command) == (settings.url is not None):
            raise DefinitionError("Give either `command` or `url`.")
        if settings.headers if settings.command else settings.env or settings.cwd:
            raise DefinitionError("`env` and `cwd` go with `command`, and `headers` goes with `url`.")
        if settings.url is not None:
            http_url(settings.url)
            check_headers(settings.headers)


async def _import_sdk() -> None:
    try:
        # It takes about a second, during which the service should go on answering.
        await asyncio.to_thread(import_module, "mcp")
    except ImportError:
        raise DefinitionError("MCP servers need an extra. In Skillyard's clone, run: pip install '.[mcp]'") from None
