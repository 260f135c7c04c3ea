"""What is a user's alone, and what a user may do. tests/api/test_keys.py tries every route as another user."""

import asyncio
import json
import sys

import pytest

from skillyard import Context, SkillError, skill
from skillyard.core.errors import Interrupted
from skillyard.sources.mcp import connection, tenants
from skillyard.testing import ScriptedModel
from tests.support.data import ROOT
from tests.support.mcp_client import REVISIONS, Person, connect, text
from tests.support.oauth_server import authorizing
from tests.support.openid import bearer, openid_provider
from tests.support.service import TASKS, call, outcomes, results, until
from tests.support.upstream import serving
from tests.support.web import LOOPBACK


@skill(idempotent=True)
async def echo(text: str = "") -> str:
    """Return the text."""
    return text


@skill(approval=True)
async def pay() -> str:
    """Pay a bill."""
    return "paid"


@skill
async def count(ctx: Context, scope: str = "skill") -> int:
    return await ctx.state(scope).update("visits", lambda visits: (visits or 0) + 1)


@skill(credentials=[{"provider": "shop"}])
async def spell_secret(ctx: Context) -> list[str]:
    return [ctx.credentials["shop"].token, ctx.credentials["shop"].token[::-1]]


async def listed(client, path):
    page = await client.ok("GET", path)
    return [entry["task_id"] for entry in page.get("tasks", page.get("calls"))]


async def test_lists_and_searches_give_a_user_their_own_and_the_tenant_all(people):
    ann, bob, key = everyone = await people(echo)
    made = {client: [] for client in everyone}
    for client in everyone * 2:
        made[client].append(await client.create_task("Find the invoice.", conversation="main"))
        await client.step(made[client][-1], calls=[call("echo", text="invoice")])
    everything = sorted(task_id for ids in made.values() for task_id in ids)
    searches = "", "?q=invoice", "?status=succeeded", "?skill=ec*&q=invoice"
    paths = ["/v1/tasks", "/v1/tasks?q=invoice", "/v1/tasks?status=idle", *(f"/v1/calls{query}" for query in searches)]
    for client, own in (ann, made[ann]), (bob, made[bob]), (key, everything):
        for path in paths:
            assert await listed(client, path) == own[::-1], path
        assert await listed(client, f"/v1/tasks?limit=1&before={own[1]}") == own[:1]
        assert await listed(client, TASKS) == own
        assert (await client.ok("GET", TASKS))["pagination"]["total_items"] == len(own)
        for path in "/v1/tasks?conversation=main", "/v1/tasks?conversation=main&q=invoice":
            assert await listed(client, path) == made[client][::-1]
    assert await listed(bob, f"/v1/calls?task={made[ann][0]}") == []
    assert (await ann.delete(f"/v1/tasks/{made[ann][0]}")).status_code == 204
    assert (await ann.ok("GET", TASKS))["pagination"]["total_items"] == 1


async def test_the_same_subject_of_another_issuer_is_another_user(serve, issuer):
    client = await serve(count, oidc=issuer.settings())
    client.headers.update(bearer(issuer.sign_in("ann")))
    task_id = (await client.calls(call("count", scope="actor")))["task_id"]
    with openid_provider() as other:
        client = await serve(count, oidc=other.settings())
        client.headers.update(bearer(other.sign_in("ann")))
        assert (await client.get(f"/v1/tasks/{task_id}")).status_code == 404
        assert outcomes(await client.calls(call("count", scope="actor"))) == [1]


async def test_idempotency_keys_are_each_ones_own(people):
    ann, _, key = everyone = await people(count)
    body, keyed = {"calls": [call("count")]}, {"Idempotency-Key": "k"}
    steps = await asyncio.gather(*(client.ok("POST", "/v1/calls", body, headers=keyed) for client in everyone))
    assert sorted(outcomes(step) for step in steps) == [[1], [2], [3]]
    assert [await client.ok("POST", "/v1/calls", body, headers=keyed) for client in everyone] == steps
    made = [(await client.ok("POST", TASKS, {"input": "Hi."}, headers=keyed))["task_id"] for client in everyone * 2]
    assert (len(set(made)), made[:3]) == (3, made[3:])
    path, body = f"{TASKS}/{made[0]}/steps", {"additional_input": body}
    again = [outcomes(await client.ok("POST", path, body, headers=keyed)) for client in (key, ann, key, ann)]
    assert again == [[4], [5], [4], [5]]


async def test_named_state_is_each_ones_own_and_a_skills_is_the_tenants(people):
    everyone = await people(count)
    calls = [call("count", scope=scope) for scope in ("conversation", "actor", "subject", "skill")]
    names = {"conversation": "main", "actor": "ann", "subject": "order-1"}
    counts = [outcomes(await client.calls(*calls, **names)) for client in everyone * 2]
    assert counts == [[visit // 3 + 1] * 3 + [visit + 1] for visit in range(6)]


async def test_memories_and_the_history_of_a_conversation_are_each_ones_own(people):
    @skill
    async def history(ctx: Context, before: str | None = None) -> dict[str, str]:
        return {message.text: message.cursor for message in (await ctx.task.history("I am", before=before)).messages}

    everyone = dict(zip(("ann", "bob", "key"), await people(history, bundled=True), strict=True))
    names, cursors = {"conversation": "main", "memory": "notes"}, []
    for name, client in everyone.items():
        await client.step(await client.create_task(f"I am {name}.", **names), calls=[call("remember", fact=name)])
    for name, client in everyone.items():
        said, facts = outcomes(await client.calls(call("history"), call("recall", query="ann bob key"), **names))
        assert (list(said), [found["fact"] for found in facts]) == ([f"I am {name}."], [name])
        cursors += said.values()
    step = await everyone["bob"].calls(*(call("history", before=cursor) for cursor in cursors), **names)
    assert outcomes(step) == [("failed", "invalid_arguments"), {}, ("failed", "invalid_arguments")]


async def test_a_shared_workspace_is_each_ones_own(people):
    ann, *others = await people(bundled=True)
    await ann.calls(call("write_file", path="a.txt", content="Ann's"), shared_workspace="main")
    for client in others:
        step = await client.calls(call("read_file", path="a.txt"), shared_workspace="main")
        assert outcomes(step) == [("failed", "not_found")]
    assert "Ann's" in str(outcomes(await ann.calls(call("read_file", path="a.txt"), shared_workspace="main")))


@pytest.mark.parametrize("revision", REVISIONS)
async def test_over_mcp_a_user_approves_their_call_and_has_their_own_conversation(people, revision):
    ann, bob, _ = await people(pay, count, oidc={"approve_scope": "*"})
    for client, expected in (ann, "1"), (bob, "1"), (ann, "2"):
        headers = {"Authorization": client.headers["authorization"], "Skillyard-Conversation": "main"}
        async with connect(client, revision, headers, elicitation_callback=Person({})) as session:
            assert text(await session.call_tool("pay", {})) == "paid"
            assert text(await session.call_tool("count", {"scope": "conversation"})) == expected


async def test_a_fork_keeps_its_sources_owner(people):
    ann, bob, key = await people(count)
    source = (await ann.calls(call("count", scope="actor")))["task_id"]
    forks = [(await client.ok("POST", f"/v1/tasks/{source}/fork"))["task_id"] for client in (ann, key)]
    assert [await listed(client, "/v1/tasks") for client in (ann, bob)] == [[*forks[::-1], source], []]
    assert outcomes(await ann.step(forks[1], calls=[call("count", scope="actor")])) == [2]


def ai_sdk_message(text):
    return {"id": "chat", "messages": [{"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}]}


def ag_ui_message(text):
    return {"threadId": "chat", "runId": "run", "messages": [{"id": text, "role": "user", "content": text}]}


@pytest.mark.parametrize(("door", "message"), [("/ai-sdk/chat", ai_sdk_message), ("/ag-ui", ag_ui_message)])
async def test_a_chats_id_is_each_ones_own(people, door, message):
    model = ScriptedModel(*["Noted."] * 5)
    ann, bob, key = await people(model=model)
    assert "Noted." in (await ann.post(door, json=message("Hello."))).text
    assert (await bob.post(f"{door}/chat/stop")).status_code == 404
    for client, words in (ann, "I am Ann."), (bob, "Hello."), (key, "Hello."), (bob, "I am Bob."):
        assert "Noted." in (await client.post(door, json=message(words))).text
    heard = [[said.text for said in prompt.messages if said.role == "user"] for prompt in model.prompts]
    assert heard == [["Hello."], ["Hello.", "I am Ann."], ["Hello."], ["Hello."], ["Hello.", "I am Bob."]]
    assert [len(await listed(client, "/v1/tasks")) for client in (ann, bob, key)] == [1, 1, 3]


async def test_a_users_credential_comes_before_the_tenants_which_they_cannot_change(people):
    ann, bob, key = everyone = await people(spell_secret, echo)

    async def used():
        spelt = [outcomes(await client.calls(call("spell_secret")))[0] for client in everyone]
        assert [shown for shown, _ in spelt] == ["[redacted]"] * 3
        return [backwards[::-1] for _, backwards in spelt]

    (missing,) = results(await ann.calls(call("spell_secret")))
    assert missing["error"]["message"].endswith("Add it with PUT /v1/credentials/shop.")
    await key.ok("PUT", "/v1/credentials/shop", {"secret": "the-tenants"})
    assert (await bob.delete("/v1/credentials/shop")).status_code == 404
    await ann.ok("PUT", "/v1/credentials/shop", {"secret": "ordinary words"})
    assert await used() == ["ordinary words", "the-tenants", "the-tenants"]
    assert [len((await client.ok("GET", "/v1/credentials"))["credentials"]) for client in everyone] == [1, 0, 1]
    echoes = call("echo", text="ordinary words"), call("echo", text="the-tenants")
    assert outcomes(await ann.calls(*echoes)) == ["[redacted]"] * 2
    for client in bob, key:
        assert outcomes(await client.calls(*echoes)) == ["ordinary words", "[redacted]"]
    assert (await ann.delete("/v1/credentials/shop")).status_code == 204
    assert await used() == ["the-tenants"] * 3


async def test_a_user_connects_their_own_account_and_never_the_services(people):
    @skill(credentials=[{"provider": "shop", "scopes": ["write"]}])
    async def write() -> None: ...

    async with authorizing() as oauth:
        tables = {"shop": oauth.settings(), "own": oauth.settings(grant="client_credentials")}
        ann, _, key = everyone = await people(spell_secret, write, oauth=tables, oidc={"allow": ["spell*", "write"]})
        link = (await ann.ok("POST", "/v1/credentials/shop/connect", {"scopes": ["read"]}))["authorization_url"]
        assert "connected for a user" in (await oauth.client.get(await oauth.visit(link))).text
        assert (await ann.post("/v1/credentials/own/connect")).status_code == 403
    steps = [outcomes(await client.calls(call("spell_secret")))[0] for client in everyone]
    assert steps == [["[redacted]", oauth.issued[0][::-1]]] + [("failed", "missing_credential")] * 2
    # To go on as the tenant would hide from her that it is not her own account that acts.
    await key.ok("PUT", "/v1/credentials/shop", {"secret": "the-tenants"})
    assert outcomes(await ann.calls(call("write"))) == [("failed", "missing_scope")]


async def test_each_user_has_a_session_of_their_own_at_an_mcp_server(people, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 60)
    command = [sys.executable, str(ROOT / "tests/support/mcp_server.py"), "current"]
    ann, bob, _ = everyone = await people(mcp={"s": {"command": command}}, policy={"s.*": {"timeout": 90}})

    async def process_of(client):
        return outcomes(await client.calls(call("s.facts")))[0]["pid"]

    first = [await process_of(client) for client in everyone]
    assert (len(set(first)), [await process_of(client) for client in everyone]) == (3, first)
    monkeypatch.setattr(tenants, "IDLE_PROCESSES", 1)
    assert await process_of(bob) == first[1]
    assert await process_of(ann) not in first


@pytest.mark.parametrize(
    ("approve_scope", "claims", "may"),
    [
        (None, {"scope": "approve *"}, False),
        ("*", {}, True),
        ("approve", {}, False),
        ("approve", {"scope": "approved use *"}, False),
        ("approve", {"scope": "use approve"}, True),
        ("approve", {"scp": ["use", "approve"]}, True),
    ],
)
async def test_approving_and_resolving_need_the_scope(people, issuer, approve_scope, claims, may):
    @skill
    async def lose() -> None:
        raise Interrupted("The line went dead.")

    ann, _, key = await people(pay, lose, oidc={"approve_scope": approve_scope})
    ann.headers.update(bearer(issuer.token("ann", **claims)))
    paused, lost = await ann.calls(call("pay")), await ann.calls(call("lose", "a"))
    task_id, (asked,) = paused["task_id"], paused["additional_output"]["interactions"]
    for client in [ann] if may else [ann, key]:
        answered = await client.answer(task_id, asked, "approve")
        resolved = await client.post(f"/v1/tasks/{lost['task_id']}/resolve", json={"call_id": "a", "status": "failed"})
        assert [answered.status_code, resolved.status_code] == [200 if may or client is key else 403] * 2
    (event,) = await ann.events(task_id, "interaction.submitted")
    assert event["data"]["answered_by"] == resolved.json()["call"]["resolved_by"] == ("ann" if may else "backend")
    assert outcomes(answered.json()) == ["paid"]


async def test_a_step_that_the_tenant_releases_still_runs_as_the_user(people):
    @skill(approval=True, credentials=[{"provider": "shop"}])
    async def buy(ctx: Context) -> str:
        if ctx.credentials["shop"].token != "anns-own-secret":
            raise SkillError("It is someone else's.")
        return "bought"

    ann, _, key = await people(buy)
    await ann.ok("PUT", "/v1/credentials/shop", {"secret": "anns-own-secret"})
    await key.ok("PUT", "/v1/credentials/shop", {"secret": "the-tenants"})
    paused = await ann.calls(call("buy"))
    (asked,) = paused["additional_output"]["interactions"]
    assert outcomes((await key.answer(paused["task_id"], asked, "approve")).json()) == ["bought"]


async def test_a_user_has_the_allowed_skills_and_nothing_that_is_the_whole_tenants(people):
    ann, _, _ = await people(echo, pay, oidc={"allow": ["echo"], "approve_scope": "*"})
    assert [each["name"] for each in (await ann.ok("GET", "/v1/skills"))["skills"]] == ["echo"]
    assert outcomes(await ann.calls(call("echo"), call("pay"))) == ["", ("failed", "permission_denied")]
    closed = "GET /metrics", "PUT /v1/skills/x", "GET /v1/triggers", "POST /v1/triggers", "POST /v1/webhook-secret"
    assert [(await ann.request(*route.split())).status_code for route in closed] == [403] * 5


async def test_a_users_notices_are_not_signed_in_the_tenants_name(people):
    ann, _, key = await people(echo, egress=LOOPBACK)
    await key.ok("POST", "/v1/webhook-secret")
    async with serving() as receiver:
        ids = [(await client.calls(call("echo"), webhook=receiver.url))["task_id"] for client in (ann, key)]
        await until(lambda: len(receiver.requests) == 2)
    signed = {
        json.loads(seen.body)["data"]["task_id"]: "webhook-signature" in seen.headers for seen in receiver.requests
    }
    assert [signed[task_id] for task_id in ids] == [False, True]
