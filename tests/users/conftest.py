from contextlib import AsyncExitStack

import pytest

from skillyard.core.permissions import Caller
from tests.support.openid import bearer, openid_provider
from tests.support.service import Client
from tests.support.stores import make_keys


@pytest.fixture(scope="session")
def provider_process():
    with openid_provider() as provider:
        yield provider


@pytest.fixture
def issuer(provider_process):
    provider_process.publish(provider_process.key)
    return provider_process


@pytest.fixture
async def people(serve, issuer, tmp_path):
    """Starts a service, and returns clients for two users and for their tenant's key."""
    async with AsyncExitStack() as stack:

        async def start(*skills, oidc=None, **settings):
            (key,) = (await make_keys(tmp_path / "data", backend=Caller(admin=False))).values()
            url = (await serve(*skills, oidc=issuer.settings(**oidc or {}), **settings)).url
            headers = bearer(issuer.sign_in("ann")), bearer(issuer.sign_in("bob")), key
            return [await stack.enter_async_context(Client(url, headers=each)) for each in headers]

        yield start
