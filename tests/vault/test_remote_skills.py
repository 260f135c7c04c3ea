"""OpenAPI, endpoint and MCP skills that name a credential."""

import asyncio
import json
import os
import sys

import pytest

from skillyard import Context, Provider, skill
from skillyard.core.errors import DefinitionError
from skillyard.core.permissions import Caller
from skillyard.engine import active_call
from skillyard.sources.carrier import Carrier, carrier_of
from skillyard.sources.mcp import connection, tenants
from tests.support.data import ROOT
from tests.support.service import call, outcomes, results, until
from tests.support.service import serving as service
from tests.support.stores import make_keys
from tests.support.upstream import outcome, reply, serving

SECRET = "remote/secret&0123456789"
PARAMETERS = [
    {"name": "key", "in": "query", "required": True},
    {"name": "X-Key", "in": "header"},
    {"name": "filter", "in": "query", "schema": {"type": "object"}},
]
DOCUMENT = {"paths": {"/items": {"get": {"operationId": "items", "parameters": PARAMETERS}}}}


@pytest.fixture
async def upstream():
    async with serving() as upstream:
        yield upstream


async def api(upstream, tmp_path, credential, secret=SECRET, **settings):
    loaded = await upstream.load(tmp_path / "api.json", DOCUMENT, credential=credential, **settings)
    return Provider(loaded.skills, credentials={"shop": secret})


@pytest.mark.parametrize(
    ("credential", "header", "value"),
    [
        ("shop", "authorization", f"Bearer {SECRET}"),
        (Carrier("shop", prefix="token "), "authorization", f"token {SECRET}"),
        (Carrier("shop", header="X-Key"), "x-key", SECRET),
    ],
)
async def test_a_header_carries_it_in_place_of_a_fixed_one(upstream, tmp_path, credential, header, value):
    provider = await api(upstream, tmp_path, credential, headers={header.title(): "fixed"})
    await provider.execute("api.items", {"key": "k"})
    assert upstream.requests[0].headers.get_list(header) == [value]


async def test_a_query_parameter_carries_it_and_is_no_argument(upstream, tmp_path):
    provider = await api(upstream, tmp_path, Carrier("shop", query="key"))
    assert list(provider.schemas()[0]["parameters"]["properties"]) == ["X-Key", "filter"]
    await provider.execute("api.items", {"filter": {"a": "b c", "key": "the model's"}})
    assert upstream.requests[0].target == "/items?a=b%20c&key=remote%2Fsecret%260123456789"


async def test_an_error_that_quotes_it_is_redacted_before_it_is_cut(upstream, tmp_path):
    provider = await api(upstream, tmp_path, "shop")
    for answer in reply(b"x" * 1985 + SECRET.encode(), 401), reply({"message": "x" * 285 + SECRET}, 401):
        upstream.replies.append(answer)
        error = (await outcome(provider, "api.items", {"key": "k"})).error
        assert (error.code, SECRET[:10] in repr(error)) == ("http_error", False)


async def test_a_secret_that_no_header_can_hold_is_not_sent(upstream, tmp_path):
    provider = await api(upstream, tmp_path, "shop", secret="first line\nX-Second: line")
    error = (await outcome(provider, "api.items", {"key": "k"})).error
    assert (error.code, upstream.requests) == ("missing_credential", [])


@pytest.mark.parametrize(
    ("carrier", "is_a_process"),
    [
        ("", False),
        ("shop", True),
        (Carrier("shop", env="KEY"), False),
        (Carrier("shop", env="A=B"), True),
        (Carrier("shop", header="a", query="b"), False),
        (Carrier("shop", header="a b"), False),
        (Carrier("shop", query=""), False),
        (Carrier("shop", prefix="a\r\n"), False),
    ],
)
def test_a_place_that_cannot_carry_it_is_refused(carrier, is_a_process):
    with pytest.raises(DefinitionError, match="`credential`"):
        carrier_of(carrier, is_a_process=is_a_process)


async def test_an_endpoint_is_not_called_without_its_credential(serve, upstream):
    client = await serve()
    endpoint = {"description": "Pay.", "parameters": {"type": "object"}, "url": upstream.url}
    await client.ok("PUT", "/v1/skills/pay", endpoint | {"credential": {"provider": "bank", "header": "X-Key"}})
    assert outcomes(await client.calls(call("pay"))) == [("failed", "missing_credential")]
    await client.ok("PUT", "/v1/credentials/bank", {"secret": SECRET})
    assert outcomes(await client.calls(call("pay"))) == [{"ok": True}]
    assert [request.headers["x-key"] for request in upstream.requests] == [SECRET]


async def tenant_keys(data, *names):
    made = await make_keys(data, **{name: Caller(name) for name in names})
    return {name: headers["x-api-key"] for name, headers in made.items()}


async def test_each_tenant_reaches_an_mcp_server_as_itself(serve, tmp_path, vaults):
    """The server is another Skillyard, which refuses even to list its tools without a key."""

    @skill
    async def whoami(ctx: Context) -> str:
        """Name the tenant."""
        return active_call(ctx).step.task.tenant

    remote_keys = await tenant_keys(tmp_path / "remote", "default", "ann", "bob")
    keys, vault = await tenant_keys(tmp_path / "data", "ann", "bob", "eve"), await vaults()
    for tenant, key in remote_keys.items():
        await vault.set_key(tenant, "remote", key, None)
    async with service(tmp_path / "remote", whoami) as remote:
        client = await serve(mcp={"r": {"url": f"{remote.url}/mcp", "credential": "remote"}})

        async def asked_by(tenant):
            body = {"calls": [call("r.whoami")]}
            return json.dumps(outcomes(await client.ok("POST", "/v1/calls", body, headers={"x-api-key": keys[tenant]})))

        callers = ["ann", "bob"] * 5
        for tenant, answer in zip(callers, await asyncio.gather(*map(asked_by, callers)), strict=True):
            assert tenant in answer
        assert "missing_credential" in await asked_by("eve")
        await vault.set_key("ann", "remote", remote_keys["bob"], None)
        assert "bob" in await asked_by("ann")


async def test_a_server_on_stdio_gets_it_in_a_process_that_ends_when_idle(serve, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 60)
    monkeypatch.setattr(tenants, "IDLE_SECONDS", 0)
    command = [sys.executable, str(ROOT / "tests/support/mcp_server.py"), "current"]
    client = await serve(mcp={"t": {"command": command, "credential": {"provider": "shop", "env": "SHOP_KEY"}}})
    await client.ok("PUT", "/v1/credentials/shop", {"secret": SECRET})
    facts = results(await client.calls(call("t.facts")))[0]["result"]
    assert facts["environment"]["SHOP_KEY"] == "[redacted]"

    def has_ended():
        try:
            os.kill(facts["pid"], 0)
        except ProcessLookupError:
            return True

    await until(has_ended)
