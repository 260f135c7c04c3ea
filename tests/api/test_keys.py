import asyncio
import json
import time
from functools import partial

import pytest
from mcp import MCPError

from skillyard import Context, Provider, create_app, skill
from skillyard.api.a2a.rpc import METHODS as A2A_METHODS
from skillyard.core.permissions import Caller
from skillyard.runtime.keys import Keys
from skillyard.testing import ScriptedModel
from tests.support.mcp_client import ByHand, connect
from tests.support.openid import bearer, openid_provider
from tests.support.service import TASKS, Process, call, outcomes, results, skillyard, until
from tests.support.stores import entries_of

PUBLIC = {
    "GET /",
    "GET /console/{name}",
    "GET /docs",
    "GET /openapi.json",
    "GET /.well-known/agent-card.json",
    "GET /.well-known/oauth-protected-resource",
    "GET /healthz",
    "GET /readyz",
    "GET /ap/v1/heartbeat",
    "HEAD /healthz",
    "HEAD /readyz",
    "HEAD /ap/v1/heartbeat",
    # These carry their own proof: a single-use state, a signature, and a token.
    "GET /v1/credentials/{provider}/callback",
    "POST /v1/hooks/{trigger_id}",
    "POST /v1/callbacks/{task_id}/{token}",
}


@skill(idempotent=True)
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@skill(approval=True)
async def pay() -> str:
    """Pay a bill."""
    return "paid"


@skill
async def write(ctx: Context) -> None:
    """Write a note."""
    await ctx.files.write("note.txt", "private")


@skill
async def visit(ctx: Context) -> int:
    return await ctx.state("skill").update("visits", lambda visits: (visits or 0) + 1)


@pytest.fixture
async def keys(tmp_path):
    """The key store as another process, such as the command line, sees it."""
    async with entries_of(tmp_path / "data") as entries:
        yield Keys(entries)


def route_table(tmp_path):
    app = create_app(Provider(), data=tmp_path / "unused")
    return {
        f"{method} {route.path_format}"
        for route in app.routes
        for method in getattr(route, "methods", None) or ["POST"]
        if method != "OPTIONS"
    }


@pytest.fixture(scope="module")
def issuer():
    with openid_provider() as provider:
        yield provider


@pytest.fixture(params=["a key", "a user"])
async def parties(request, serve, keys, issuer):
    """An owner's client, its tenant's key, and the headers of those who must not see what the owner has."""
    tenant, other = [bearer(await keys.create(name, Caller(name, admin=False))) for name in ("acme", "other")]
    ann, bob, other_ann = [bearer(issuer.sign_in(login)) for login in ("ann@acme", "bob@acme", "ann@other")]
    oidc = issuer.settings(tenant_claim="org", approve_scope="*")
    client = await serve(add, pay, write, public_url="http://127.0.0.1", oidc=oidc)
    client.headers.update(tenant if request.param == "a key" else ann)
    return client, tenant, [other, bob, other_ann, bearer(issuer.token("ann@acme", org="other"))]


async def test_every_route_refuses_no_key_a_wrong_key_another_tenant_and_another_user(parties, issuer, tmp_path):
    client, tenant, strangers = parties
    step = await client.calls(call("pay"))
    upload = await client.ok("POST", f"{TASKS}/{step['task_id']}/artifacts", files={"file": ("a.txt", b"a")})
    trigger = await client.ok("POST", "/v1/triggers", {"scheme": "standard", "skill": "add"}, headers=tenant)
    await client.ok("PUT", "/v1/credentials/shop", {"secret": "a-long-enough-secret"})
    owned = {
        "task_id": step["task_id"],
        "step_id": step["step_id"],
        "artifact_id": upload["artifact_id"],
        "interaction_id": step["additional_output"]["interactions"][0]["interaction_id"],
        "trigger_id": trigger["trigger_id"],
    }
    bodies = {"resolve": {"call_id": results(step)[0]["id"], "status": "failed"}, "fork": {}}
    owner = {"Authorization": client.headers.pop("authorization")}
    before = await client.ok("GET", f"/v1/tasks/{step['task_id']}/events", headers=owner)
    table = route_table(tmp_path)
    assert table > PUBLIC
    for route in table - PUBLIC:
        method, template = route.split()
        path = template.format(**owned, name="add", provider="shop")
        body = bodies.get(path.rpartition("/")[2], {"input": "approve", "action": "approve"})
        send = partial(client.request, method, path, json=body if method != "GET" else None)
        for headers in {}, bearer("sky_wrong"), {"X-API-Key": "sky_wrong"}, bearer(issuer.token("ann@acme", exp=1)):
            refused = await send(headers=headers)
            assert (route, refused.status_code, refused.json()["code"]) == (route, 401, "unauthorized")
        for stranger in strangers:
            reply = await send(headers=stranger)
            if "/triggers" in template and stranger is not strangers[0]:
                assert (route, reply.status_code) == (route, 403)
            elif "{task_id}" in template:
                assert (route, reply.status_code, "There is no task" in reply.text) == (route, 404, True)
            elif "{trigger_id}" in template or route == "DELETE /v1/credentials/{provider}":
                assert (route, reply.status_code) == (route, 404)
            elif method == "GET" and "{" not in template:
                assert not any(value in reply.text for value in (*owned.values(), "shop")), route
    for headers in owner, tenant:
        assert await client.ok("GET", f"/v1/tasks/{step['task_id']}/events", headers=headers) == before


async def test_a2a_gives_a_task_to_no_other_tenant_or_user(parties):
    client, tenant, strangers = parties

    async def ask(method, params, headers=None):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await client.ok("POST", "/a2a", request, headers=headers)

    parts = [{"data": {"calls": [call("pay")]}}]
    first = {"message": {"messageId": "1", "role": "ROLE_USER", "contextId": "main", "parts": parts}}
    task_id = (await ask("SendMessage", first))["result"]["task"]["id"]
    answer = {"message": {"messageId": "2", "role": "ROLE_USER", "taskId": task_id, "parts": [{"text": "approve"}]}}
    for stranger in strangers:
        for method in A2A_METHODS.keys() - {"ListTasks", "GetExtendedAgentCard"}:
            refusal = await ask(method, answer if "Message" in method else {"id": task_id}, stranger)
            assert (method, refusal["error"]["data"][0]["reason"]) == (method, "TASK_NOT_FOUND")
        own = (await ask("SendMessage", first, stranger))["result"]["task"]["id"]
        for params in {}, {"contextId": "main"}, {"status": "TASK_STATE_INPUT_REQUIRED"}:
            page = (await ask("ListTasks", params, stranger))["result"]
            assert ([task["id"] for task in page["tasks"]], page["totalSize"]) == ([own], 1)
    assert (await ask("SendMessage", answer, tenant))["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


async def test_mcp_gives_a_file_or_a_task_to_no_other_tenant_or_user(parties):
    client, tenant, strangers = parties
    task = await ByHand(client).poll(await ByHand(client).call("pay"), "input_required")
    async with connect(client, headers={"Authorization": client.headers["authorization"]}) as owner:
        uri = (await owner.call_tool("write", {})).content[-1].uri
        assert (await owner.read_resource(uri)).contents[0].text == "private"
    for stranger in strangers:
        async with connect(client, headers=stranger) as other:
            with pytest.raises(MCPError, match="no task"):
                await other.read_resource(uri)
        by_hand = ByHand(client, stranger)
        refusals = [await by_hand.send(method, taskId=task["taskId"]) for method in ("tasks/get", "tasks/cancel")]
        assert [each["message"] for each in (*refusals, await by_hand.answer(task))] == ["There is no such task."] * 3
    await ByHand(client, tenant).answer(task)
    assert (await ByHand(client).poll(task, "completed"))["result"]["structuredContent"] == "paid"
    async with connect(client, headers=tenant) as key:
        assert (await key.read_resource(uri)).contents[0].text == "private"


async def test_state_and_idempotency_keys_belong_to_a_tenant(serve, keys):
    secrets = [await keys.create(name, Caller(name[0])) for name in ("a1", "b1", "a2")]
    client = await serve(visit)
    body = {"calls": [call("visit")]}
    steps = [
        await client.ok("POST", "/v1/calls", body, headers={"X-API-Key": key, "Idempotency-Key": "k"})
        for key in secrets
    ]
    assert [outcomes(step) for step in steps] == [[1], [1], [1]]
    assert steps[0] == steps[2] != steps[1]


async def test_a_key_sees_and_calls_only_the_skills_that_it_is_allowed(serve, keys):
    @skill
    async def add_and_pay(ctx: Context):
        return await ctx.call("pay")

    narrow = await keys.create("narrow", Caller(allow=("add*",), admin=False))
    client = await serve(add, pay, add_and_pay)
    client.headers.update(bearer(narrow))
    step = await client.calls(call("pay"), call("add_and_pay"), call("pai"), skills=["*"])
    assert outcomes(step) == [("failed", "permission_denied")] * 2 + [("failed", "unknown_skill")]
    assert results(step)[2]["error"]["details"] == {"suggestions": []}
    for query in "", "?q=pay a bill", "?format=anthropic":
        assert "pay" not in [listed["name"] for listed in (await client.ok("GET", f"/v1/skills{query}"))["skills"]]
    assert (await client.get("/v1/skills/pay")).status_code == 404
    assert (await client.delete("/v1/skills/add")).status_code == 403


@pytest.mark.parametrize("caller", [Caller(may_approve=False), Caller(allow=("add",))])
async def test_a_key_may_be_unable_to_approve(serve, keys, caller):
    driver, boss = await keys.create("driver", caller), await keys.create("boss", Caller())
    client = await serve(pay)
    client.headers.update(bearer(boss))
    paused = await client.calls(call("pay"))
    task_id, (asked,) = paused["task_id"], paused["additional_output"]["interactions"]
    client.headers.update(bearer(driver))
    assert (await client.answer(task_id, asked, "approve")).status_code == 403
    assert (await client.post(f"{TASKS}/{task_id}/steps", json={"input": "approve"})).status_code == 403
    client.headers.update(bearer(boss))
    assert outcomes((await client.answer(task_id, asked, "approve")).json()) == ["paid"]


async def test_revoking_the_last_key_ends_its_streams_and_tokens_and_opens_nothing(serve, keys):
    key = await keys.create("only", Caller())
    client = await serve(pay)
    client.headers.update(bearer(key))
    task_id = (await client.calls(call("pay")))["task_id"]
    token = (await client.ok("POST", f"/v1/tasks/{task_id}/token"))["token"]
    stream = client.stream_events("GET", f"/v1/tasks/{task_id}/events")
    await anext(stream)
    await keys.revoke("only")
    async with asyncio.timeout(20):
        assert [event["type"] async for event in stream][-1] == "step.finished"
    assert (await client.get("/v1/tasks")).status_code == 401
    del client.headers["authorization"]
    assert (await client.get("/v1/tasks")).status_code == 401
    assert (await client.get(f"/v1/tasks/{task_id}/events", params={"token": token})).status_code == 401


async def test_a_token_opens_one_tasks_events_for_a_while_and_nothing_else(serve, monkeypatch):
    client = await serve(api_key="an-admin-key")
    client.headers.update(bearer("an-admin-key"))
    mine, other = [(await client.calls())["task_id"] for _ in range(2)]
    token = {"token": (await client.ok("POST", f"/v1/tasks/{mine}/token"))["token"]}
    del client.headers["authorization"]
    paths = f"{mine}/events", f"{other}/events", mine
    assert [(await client.get(f"/v1/tasks/{path}", params=token)).status_code for path in paths] == [200, 401, 401]
    later = time.time() + 301
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await client.get(f"/v1/tasks/{mine}/events", params=token)).status_code == 401


async def test_a_rate_limit_holds_one_key_back_and_says_for_how_long(serve, keys):
    slow, free = await keys.create("slow", Caller(), rate=2), await keys.create("free", Caller())
    client = await serve()
    replies = [await client.get("/v1/tasks", headers=bearer(key)) for key in (slow, slow, slow, free)]
    assert [reply.status_code for reply in replies] == [200, 200, 429, 200]
    assert 1 < int(replies[2].headers["retry-after"]) <= 30


async def test_the_first_key_closes_a_running_service_and_lifts_the_host_guard(serve, keys):
    client = await serve()
    assert (await client.get("/v1/tasks", headers=bearer("anything"))).status_code == 200
    key = await keys.create("first", Caller(admin=False))
    assert (await client.get("/metrics", headers=bearer(key))).status_code == 403
    assert (await client.get("/v1/tasks")).status_code == 401
    assert (await client.get("/v1/tasks", headers=bearer(key) | {"Host": "skills.example"})).status_code == 200


async def test_keys_are_made_listed_and_revoked_from_the_command_line(tmp_path):
    refused = skillyard(tmp_path, "serve", "--host", "0.0.0.0", "--port", "0")
    assert (refused.returncode, "keys create" in refused.stderr) == (2, True)
    made = skillyard(tmp_path, "keys", "create", "ci", "--tenant", "acme", "--allow", "calc*", "--no-approve")
    (key,) = made.stdout.splitlines()
    async with Process(tmp_path) as server:
        listed = await server.client.ok("GET", "/v1/skills", headers=bearer(key))
        assert [each["name"] for each in listed["skills"]] == ["calculate"]
        assert skillyard(tmp_path, "keys", "revoke", "ci").returncode == 0

        async def is_refused():
            return (await server.client.get("/v1/skills", headers=bearer(key))).status_code == 401

        await until(is_refused)
    (shown,) = json.loads(skillyard(tmp_path, "keys", "list", "--json").stdout)["keys"]
    assert (shown["tenant"], shown["allow"], shown["may_approve"], bool(shown["revoked_at"])) == (
        "acme",
        ["calc*"],
        False,
        True,
    )
    assert not any(key.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("say", ["create", "steer"])
async def test_a_task_stays_within_the_grants_of_every_key_that_had_a_say_in_it(serve, keys, say):
    wide, narrow = await keys.create("wide", Caller()), await keys.create("narrow", Caller(allow=("pay",)))
    client = await serve(add, model=ScriptedModel({"name": "add", "arguments": {"a": 1, "b": 1}}, "Done."))
    client.headers.update(bearer(narrow if say == "create" else wide))
    task_id = await client.create_task("Add.")
    if say == "steer":
        await client.ok("POST", f"/v1/tasks/{task_id}/steer", {"input": "Add."}, headers=bearer(narrow))
    client.headers.update(bearer(wide))
    await client.post(f"/v1/tasks/{task_id}/run")
    await client.until_status(task_id, "completed")
    assert outcomes((await client.steps(task_id))[0]) == [("failed", "permission_denied")]
