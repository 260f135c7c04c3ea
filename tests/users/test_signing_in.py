"""Which tokens make a user, and for how long."""

import asyncio
import base64
import json
import subprocess
import sys
import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey, OKPKey

from skillyard import Context, skill
from skillyard.runtime import oidc
from tests.support.openid import AUDIENCE, bearer, new_key
from tests.support.service import TASKS, Process, call, outcomes, skillyard, until


@skill(idempotent=True)
async def whoami(ctx: Context) -> str:
    """Name the actor."""
    return ctx.task.record.additional_input["actor"]


@skill(approval=True)
async def pay() -> str:
    """Pay a bill."""
    return "paid"


async def status_for(client, token):
    return (await client.get("/v1/tasks", headers=bearer(token))).status_code


def segment(value):
    return (
        base64.urlsafe_b64encode(value if isinstance(value, bytes) else json.dumps(value).encode()).decode().strip("=")
    )


async def test_a_user_signs_in_at_the_provider_that_a_refusal_leads_to(tmp_path, issuer):
    (tmp_path / "skillyard.toml").write_text(f'[oidc]\nissuer = "{issuer.url}/"\naudience = "{AUDIENCE}"\n')
    async with Process(tmp_path, env={"SKILLYARD_OIDC_APPROVE_SCOPE": "approve"}) as server:
        client = server.client
        client.headers.update(bearer(issuer.sign_in("ann")))
        assert outcomes(await client.calls(call("calculate", expression="1 + 1"))) == [2]
        del client.headers["authorization"]
        address = f"{server.url}/.well-known/oauth-protected-resource"
        for refused in await client.get("/v1/tasks"), await client.post("/mcp"):
            challenge = refused.headers["www-authenticate"]
            assert (refused.status_code, challenge) == (401, f'Bearer resource_metadata="{address}"')
        assert await client.ok("GET", address) == {
            "resource": server.url,
            "authorization_servers": [issuer.url],
            "scopes_supported": ["approve"],
            "bearer_methods_supported": ["header"],
        }


async def test_without_oidc_there_are_no_users_and_no_jwt_library(serve, issuer, tmp_path):
    client = await serve(api_key="an-admin-key")
    assert await status_for(client, issuer.sign_in("ann")) == 401
    assert (await client.get("/.well-known/oauth-protected-resource")).status_code == 404
    program = """
import asyncio, httpx, sys, skillyard
async def main():
    async with httpx.AsyncClient(transport=httpx.ASGITransport(skillyard.create_app())) as client:
        print((await client.get("http://localhost/v1/tasks")).status_code, "joserfc" in sys.modules)
asyncio.run(main())
"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert ran.stdout.split() == ["200", "False"], ran.stderr


@pytest.mark.parametrize(
    ("table", "cause"),
    [('issuer = "id.example"\naudience = "a"', "issuer"), ('issuer = "http://localhost"', "audience")],
)
def test_a_wrong_table_stops_the_start(tmp_path, table, cause):
    (tmp_path / "skillyard.toml").write_text(f"[oidc]\n{table}\n")
    refused = skillyard(tmp_path, "serve", "--port", "0")
    assert (refused.returncode, cause in refused.stderr) == (2, True)


async def test_a_token_is_refused_with_its_fault(serve, issuer):
    client, now = await serve(oidc=issuer.settings(tenant_claim="org")), int(time.time())

    def token(subject="ann", **claims):
        return issuer.token(subject, **{"org": "acme"} | claims)

    head, claims, signature = token().split(".")
    public = issuer.key.as_pem(private=False)
    as_secret = OctKey.import_key(public.partition(b"\n")[2], {"kid": issuer.key.kid})
    faults = [
        (issuer.sign_in("ann@acme", audience="urn:another"), "aud"),
        (issuer.sign_in("of-no-organisation"), "org"),
        (token(exp=now - 1), "expired"),
        (token(exp=now - 3600), "expired"),
        (token(nbf=now + 3600), "not yet"),
        (token(iss=f"{issuer.url}/other"), "iss"),
        *((token(**{claim: None}), claim) for claim in ("exp", "iss", "aud")),
        *((token(subject), "sub") for subject in (None, "", 7, "a\0b", "a" * 256)),
        *((token(org=org), "org") for org in ("", "acme/ann", ["acme"], True, "a" * 129)),
        (token(exp="never"), "exp"),
        (f"{head}.{token('bob').split('.')[1]}.{signature}", "signature"),
        (token(key=new_key()), "kid"),
        (token(key=as_secret, alg="HS256"), "HS256"),
        (f"{segment({'alg': 'none'})}.{claims}.", "none"),
        ("opaque", "JWT"),
    ]
    for refused, cause in faults:
        reply = await client.get("/v1/tasks", headers=bearer(refused))
        assert (reply.status_code, cause in reply.json()["message"]) == (401, True), (cause, reply.text)
    odd = [[], 1, None, "alg", ["alg"], {}, {"alg": []}, {"alg": "RS256", "kid": {}}, {"alg": "RS256", "crit": 1}]
    odd += [{"alg": "ES256", "kid": issuer.key.kid}, {"alg": "RS256", "kid": "\ud800"}, b"[" * 5000, b"\xff"]
    for garbled in ["..", "a.b.c", f"{head}.{claims}.!", *(f"{segment(header)}.{claims}.AAAA" for header in odd)]:
        assert await status_for(client, garbled) == 401, garbled[:60]
    good = issuer.sign_in("ann@acme"), token(aud=["other", AUDIENCE]), token(org=42), token(iat=now + 30, exp=10**400)
    assert [await status_for(client, each) for each in good] == [200] * 4


async def test_a_refused_token_does_not_go_on_as_the_key_beside_it(serve, issuer):
    client = await serve(oidc=issuer.settings(), api_key="an.admin.key")
    key = {"X-API-Key": "an.admin.key"}
    assert (await client.get("/metrics", headers=key)).status_code == 200
    assert (await client.get("/metrics", headers=key | bearer(issuer.token("ann")))).status_code == 403
    assert (await client.get("/metrics", headers=key | bearer(issuer.token("ann", exp=1)))).status_code == 401


async def test_the_usual_algorithms_and_headers_pass(serve, issuer):
    curve, edwards = ECKey.generate_key("P-256", auto_kid=True), OKPKey.generate_key("Ed25519", auto_kid=True)
    issuer.publish(issuer.key, curve, edwards)
    client = await serve(oidc=issuer.settings())
    claims = jwt.decode(issuer.token("ann"), issuer.key).claims
    header = {"alg": "RS256", "kid": issuer.key.kid, "nonce": "n", "x5c": ["A" * 2000]}
    registry = jwt.JWSRegistry(strict_check_header=False)
    tokens = [issuer.token("ann", key=key, alg=alg) for key, alg in [(curve, "ES256"), (edwards, "Ed25519")]]
    tokens += [issuer.token("ann", alg="PS256"), jwt.encode(header, claims, issuer.key, registry=registry)]
    assert [await status_for(client, token) for token in tokens] == [200] * 4


async def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(serve, issuer):
    client, old, key = await serve(oidc=issuer.settings()), issuer.sign_in("ann"), new_key()
    assert await status_for(client, old) == 200
    issuer.publish(key)
    assert [await status_for(client, token) for token in (issuer.sign_in("ann"), old)] == [200, 401]


async def test_a_withdrawn_key_stops_though_no_new_one_is_seen(serve, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "REFRESH_SECONDS", 0.05)
    client, token = await serve(oidc=issuer.settings()), issuer.token("ann")
    assert await status_for(client, token) == 200
    issuer.publish(new_key())

    async def is_refused():
        return await status_for(client, token) == 401

    await until(is_refused)


async def test_keys_are_cached_and_unknown_ones_cause_one_fetch(serve, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "RETRY_SECONDS", 3600)
    before, client = issuer.fetches, await serve(oidc=issuer.settings())
    assert await asyncio.gather(*(status_for(client, issuer.token(f"u{n}")) for n in range(10))) == [200] * 10
    assert issuer.fetches == before + 1
    unknown = [issuer.token("ann", key=ECKey.generate_key("P-256", auto_kid=True), alg="ES256") for _ in range(20)]
    assert await asyncio.gather(*(status_for(client, token) for token in unknown)) == [401] * 20
    assert [await status_for(client, token) for token in unknown] == [401] * 20
    assert issuer.fetches == before + 2


async def test_an_outage_at_the_issuer_signs_nobody_out_and_is_no_fault_of_a_token(serve, issuer, monkeypatch, caplog):
    monkeypatch.setattr(oidc, "RETRY_SECONDS", 0)
    issuer.publish()
    client, token = await serve(oidc=issuer.settings()), issuer.token("ann")
    assert (await status_for(client, token), "were not fetched" in caplog.text) == (503, True)
    issuer.publish(issuer.key)
    assert await status_for(client, token) == 200
    issuer.publish()
    assert [await status_for(client, each) for each in (issuer.token("ann", key=new_key()), token)] == [503, 200]


async def test_keys_are_not_taken_from_a_provider_with_another_name(serve, issuer, caplog):
    named = issuer.url.replace("127.0.0.1", "localhost")
    client = await serve(oidc=issuer.settings(issuer=named))
    assert await status_for(client, issuer.token("ann", iss=named)) == 503
    assert f"it calls itself {issuer.url!r}" in caplog.text


async def test_the_subject_is_the_actor_whatever_the_request_says(serve, issuer):
    client = await serve(whoami, oidc=issuer.settings())
    client.headers.update(bearer(issuer.sign_in("auth0|ann")))
    for said in {}, {"actor": "bob"}, {"actor": {"not": "a name"}}:
        assert outcomes(await client.calls(call("whoami"), **said)) == ["auth0|ann"]
    task_id = await client.create_task(actor="bob")
    assert outcomes(await client.step(task_id, calls=[call("whoami")], actor="bob")) == ["auth0|ann"]


async def test_streams_and_task_tokens_end_with_the_access_token(serve, issuer):
    client, replica = await serve(pay, oidc=issuer.settings()), await serve(pay, oidc=issuer.settings())
    client.headers.update(bearer(issuer.token("ann")))
    mine, other = [(await client.calls(call("pay")))["task_id"] for _ in range(2)]
    events = f"/v1/tasks/{mine}/events"
    token = (await client.ok("POST", f"/v1/tasks/{mine}/token"))["token"]
    upload = await client.ok("POST", f"{TASKS}/{mine}/artifacts", files={"file": ("a.txt", b"Ann's")})
    file = await replica.get(f"{TASKS}/{mine}/artifacts/{upload['artifact_id']}", params={"token": token})
    assert file.text == "Ann's"
    *start, expires, account = token.split(".")
    altered = [".".join([*start, *end]) for end in [(f"{expires}0", account), (expires, b"default".hex()), ()]]
    tries = [(events, token), (f"/v1/tasks/{other}/events", token), (f"{TASKS}/{mine}", token)]
    tries += [(events, each) for each in altered]
    assert [(await replica.get(path, params={"token": t})).status_code for path, t in tries] == [200] + [401] * 5

    expires = int(time.time()) + 5
    client.headers.update(bearer(issuer.token("ann", exp=expires)))
    brief = {"token": (await client.ok("POST", f"/v1/tasks/{mine}/token"))["token"]}

    async def last_of(stream):
        return [event["type"] async for event in stream][-1], time.time() > expires - 0.1

    async with asyncio.timeout(30):
        streams = client.stream_events("GET", events), replica.stream_events("GET", events, params=brief)
        assert await asyncio.gather(*map(last_of, streams)) == [("artifact.created", True)] * 2
    await until(lambda: time.time() > expires)
    assert [(await client.get(events)).status_code, (await replica.get(events, params=brief)).status_code] == [401] * 2
