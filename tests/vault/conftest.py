from contextlib import AsyncExitStack

import msgspec
import pytest

from skillyard.vault.settings import OAuthSettings, VaultSettings
from skillyard.vault.stored import open_vault
from tests.support.oauth_server import authorizing
from tests.support.stores import entries_of


@pytest.fixture
async def oauth():
    async with authorizing() as server:
        yield server


@pytest.fixture
async def entries(tmp_path):
    """Each call opens the one database anew, as another process would."""
    async with AsyncExitStack() as stack:
        yield lambda: stack.enter_async_context(entries_of(tmp_path / "data"))


@pytest.fixture
async def vaults(tmp_path, entries, oauth):
    """Each vault shares only the data folder with the others."""
    async with AsyncExitStack() as stack:

        async def opened(providers=None, through=None, **settings):
            tables = msgspec.convert(providers or {"acme": oauth.settings()}, dict[str, OAuthSettings])
            vault = await open_vault(
                VaultSettings(**settings),
                tables,
                through or await entries(),
                None,
                tmp_path / "data",
            )
            stack.push_async_callback(vault.aclose)
            return vault

        yield opened
        oauth.gate.set()
