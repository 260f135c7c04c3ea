"""A request gets the same reply, and has the same effect, in the fast lane and through the SDK."""

import asyncio
import json
import re

import pytest
from mcp import types

from skillyard import skill
from tests.support.mcp_client import ACCEPT, CURRENT, OLDER, connect, text
from tests.support.mcp_skills import SKILLS

ENVELOPE = {types.PROTOCOL_VERSION_META_KEY: CURRENT, types.CLIENT_CAPABILITIES_META_KEY: {}}
CALLS = [
    ("add", {"a": 1, "b": "2"}),
    ("add", {"a": "many"}),
    ("ad", {}),
    ("maybe", None),
    ("refuse", {}),
    ("draw", {}),
    ("echo", {"none": None, "huge": 2**70, "text": "é\u2028", "deep": [{"x": None}]}),
    ("pay", {"ledger": "unused"}),
    ("route", {"region": "north"}),
    ("echo", [1]),
]
HEADERS = [
    {"accept": "application/json"},
    {"accept": "*/*"},
    {"content-type": "text/plain"},
    {"content-type": "application/json; charset=utf-8"},
    {"mcp-name": "other"},
    {"mcp-method": "tools/list"},
    {"mcp-protocol-version": "1999-01-01"},
]
MESSAGES = [{"id": "one"}, {"id": True}, {"id": None}, {"id": 1.5}, {"jsonrpc": "1.0"}, {"result": {}}]
PARAMS = [
    {"_meta": ENVELOPE},
    {"_meta": {}},
    {"_meta": 3},
    {"_meta": ENVELOPE | {types.CLIENT_CAPABILITIES_META_KEY: 3}},
    {"_meta": ENVELOPE | {"progressToken": None}},
    {"task": {"ttl": 1}},
    {"inputResponses": {"a": 3}},
]


@skill(parameters={"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}})
async def route(region):
    return region


def requests(revision):
    def request(name="add", arguments=CALLS[0][1], headers=(), message=(), params=()):
        sent = {"name": name, "arguments": arguments} | ({"_meta": ENVELOPE} if revision == CURRENT else {})
        routing = {"mcp-protocol-version": revision, "mcp-method": "tools/call", "mcp-name": name}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": sent | dict(params)} | dict(message)
        return {"json": body, "headers": ACCEPT | routing | dict(headers)}

    twice = request()
    return [
        *(request(*call) for call in CALLS),
        *(request(headers=headers) for headers in HEADERS),
        *(request(message=message) for message in MESSAGES),
        *(request(params=params) for params in PARAMS),
        request("route", {"region": "north"}, {"mcp-param-region": "north"}),
        twice | {"headers": [("mcp-name", "other"), *twice["headers"].items()]},
    ]


async def outcomes(service, revision):
    async def count():
        return len((await service.ok("GET", "/v1/tasks?limit=200"))["tasks"])

    found = []
    for request in requests(revision):
        before, response = await count(), await service.post("/mcp", **request)
        body = re.sub(r"[0-9a-f-]{26,}", "ID", response.text.rpartition("data: ")[2])
        found.append((response.status_code, json.loads(body) if body[:1] == "{" else body, await count() - before))
    return found


@pytest.mark.parametrize("revision", [CURRENT, OLDER, "2025-06-18"])
async def test_the_lanes_agree(serve, revision, monkeypatch):
    service = await serve(*SKILLS, route)
    with monkeypatch.context() as without_sdk:
        without_sdk.delattr("skillyard.api.mcp.http.build_server")
        assert (await service.post("/mcp", **requests(revision)[0])).is_success
    fast = await outcomes(service, revision)
    monkeypatch.setattr("skillyard.api.mcp.http.FAST_REVISIONS", ())
    assert fast == await outcomes(service, revision)


async def test_a_slow_call_changes_lanes_and_runs_once(serve, revision, monkeypatch):
    runs = []

    @skill(parameters={"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}})
    async def slow(region):
        runs.append(region)
        await asyncio.sleep(0.3)
        return region

    monkeypatch.setattr("skillyard.api.mcp.calling.QUICK_SECONDS", 0.01)
    async with connect(await serve(slow), revision) as client:
        await client.list_tools()
        assert text(await client.call_tool("slow", {"region": "north"})) == "north"
    assert runs == ["north"]
