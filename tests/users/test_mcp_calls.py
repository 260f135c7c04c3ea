"""An MCP call in flight, beside another user's and past the end of its token."""

import asyncio
import time

import pytest

from skillyard import Context, skill
from tests.support.mcp_client import ACCEPT, OLDER, REVISIONS
from tests.support.openid import bearer


@skill(approval=True)
async def pay() -> str:
    """Pay a bill."""
    return "paid"


async def test_an_mcp_sessions_id_is_each_ones_own(people):
    begun, may_end = asyncio.Queue(), asyncio.Event()

    @skill
    async def slow() -> str:
        begun.put_nowait(None)
        await may_end.wait()
        return "finished"

    ann, bob, _ = await people(slow)

    async def send(client, method, params, **more):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
        headers = ACCEPT | {"mcp-protocol-version": OLDER, "mcp-session-id": "the-same"}
        return (await client.post("/mcp", json=message, headers=headers)).text

    calls = []
    async with asyncio.timeout(60):
        for client in bob, ann:
            calls.append(asyncio.create_task(send(client, "tools/call", {"name": "slow"}, id=1)))
            await begun.get()
    await send(bob, "notifications/cancelled", {"requestId": 1})
    may_end.set()
    assert ["finished" in reply for reply in await asyncio.gather(*calls)] == [False, True]


@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("seconds_in_fast_lane", [0, 4])
async def test_an_mcp_call_that_outlasts_its_token_is_not_refused_as_if_it_never_ran(
    serve, issuer, revision, seconds_in_fast_lane, caplog, monkeypatch
):
    monkeypatch.setattr("skillyard.api.mcp.calling.QUICK_SECONDS", seconds_in_fast_lane)
    may_ask = asyncio.Event()

    @skill(replayable=True)
    async def slow(ctx: Context) -> None:
        await may_ask.wait()
        await ctx.call("pay")

    client = await serve(slow, pay, oidc=issuer.settings())
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": revision}
    headers |= {"mcp-method": "tools/call", "mcp-name": "slow"}
    meta = {"io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "slow", "_meta": meta if revision == REVISIONS[0] else {}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    await client.post("/mcp", json={}, headers=headers | bearer(issuer.token("ann")))
    reply = await client.post("/mcp", json=message, headers=headers | bearer(issuer.token("ann", exp=time.time() + 3)))
    assert (reply.status_code, reply.text) == (200, "")
    client.headers.update(bearer(issuer.token("ann")))
    may_ask.set()
    # As when the client leaves: nobody is there to answer.
    (task,) = (await client.ok("GET", "/v1/tasks"))["tasks"]
    await client.until_status(task["task_id"], "cancelled")
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
