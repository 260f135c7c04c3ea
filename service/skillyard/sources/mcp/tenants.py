"""Connections that nothing else uses: each user's, and each tenant's to a server that takes a credential."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from skillyard.core.credentials import Vault
from skillyard.core.errors import SkillError
from skillyard.core.permissions import DEFAULT_TENANT, Account, account_of
from skillyard.core.redaction import redactor_for
from skillyard.sources.carrier import Carrier
from skillyard.sources.mcp.connection import Connection
from skillyard.sources.mcp.settings import McpSettings
from skillyard.sources.responses import http_url

IDLE_SECONDS = 120.0
# Each connection to a server that is a command is a process.
IDLE_PROCESSES = 32


class Tenants:
    def __init__(self, settings: McpSettings, carrier: Carrier | None, vault: Vault | None) -> None:
        self.carrier = carrier
        self.listing_advice = ""
        self._settings = settings
        self._vault = vault
        self._open: dict[tuple[str, str], Connection] = {}
        self._calls: Counter[tuple[str, str]] = Counter()
        self._timers: dict[tuple[str, str], asyncio.TimerHandle] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def for_listing(self) -> McpSettings:
        """All tenants share one catalogue, so the default tenant's credential, if it has one, lists the tools."""
        self.listing_advice = ""
        if self._vault is None or self.carrier is None:
            return self._settings
        try:
            credential = await self._vault.resolve(account_of(DEFAULT_TENANT), self.carrier.need)
            redactor_for(account_of(DEFAULT_TENANT)).add(credential.token, credential.provider)
            return self._with(credential.token)
        except SkillError as error:
            self.listing_advice = f" The default tenant's credential lists its tools. {error.message}"
            return self._settings

    @contextmanager
    def connection(self, account: Account, token: str) -> Iterator[Connection]:
        key = account, token
        if key not in self._open:
            settings = self._with(token)
            for replaced in [other for other in self._timers if other[0] == account]:
                self._close(replaced)
            self._open[key] = Connection(settings, report=lambda _: None)
            self._open[key].begin()
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._calls[key] += 1
        try:
            yield self._open[key]
        finally:
            self._calls[key] -= 1
            if not self._calls[key]:
                del self._calls[key]
                self._timers[key] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._close, key)
                if self._settings.command and len(self._timers) > IDLE_PROCESSES:
                    self._close(next(iter(self._timers)))

    async def aclose(self) -> None:
        for key in list(self._open):
            self._close(key)
        await asyncio.gather(*self._closing)

    def _close(self, key: tuple[str, str]) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if connection := self._open.pop(key, None):
            self._closing.add(closing := asyncio.create_task(connection.aclose()))
            closing.add_done_callback(self._closing.discard)

    def _with(self, token: str) -> McpSettings:
        settings, carrier = self._settings, self.carrier
        if carrier is None:
            return settings
        if carrier.env:
            return replace(settings, env=settings.env | {carrier.env: carrier.value(token)})
        url = carrier.in_url(http_url(settings.url or ""), token)
        return replace(settings, url=str(url), headers=carrier.in_headers(settings.headers, token))
