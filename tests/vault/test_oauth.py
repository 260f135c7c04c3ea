import asyncio
import time
from unittest import mock

import httpx
import pytest

from skillyard import SkillError
from skillyard.core.credentials import CredentialNeed
from skillyard.core.errors import Forbidden, InvalidRequest, SettingsError
from skillyard.vault.box import SPACE
from tests.support.service import until
from tests.support.upstream import HANG_UP, reply

SERVICE = "http://127.0.0.1:8000"
ACME = CredentialNeed("acme")


async def begin(vault, oauth, *scopes, provider="acme"):
    link = (await vault.connect("default", provider, scopes, SERVICE, admin=False)).authorization_url
    return dict(httpx.URL(await oauth.visit(link)).params)


async def connect(vault, oauth, *scopes, provider="acme"):
    return (await vault.finish_connecting(provider, await begin(vault, oauth, *scopes, provider=provider)))[1]


async def token(vault, need=ACME):
    return (await vault.resolve("default", need)).token


async def refusal(vault, need=ACME):
    with pytest.raises(SkillError) as raised:
        await token(vault, need)
    return raised.value


def later(seconds):
    return mock.patch("time.time", lambda now=time.time: now() + seconds)


async def held_refresh(vault, oauth):
    """A call whose refresh the server has carried out, but not yet answered."""
    oauth.lifetimes = [0]
    await connect(vault, oauth)
    oauth.gate.clear()
    calling = asyncio.create_task(token(vault))
    await until(lambda: oauth.requests["refresh_token"])
    return calling


async def test_a_state_works_once_in_any_process_for_its_own_provider(vaults, oauth):
    providers = {"acme": oauth.settings(), "other": oauth.settings()}
    first, second = await vaults(providers), await vaults(providers)
    query = await begin(first, oauth)
    for name, wrong in ("other", query), ("nobody", query), ("acme", query | {"state": "1"}), ("acme", {}):
        with pytest.raises(InvalidRequest, match="Connect again"):
            await first.finish_connecting(name, wrong)

    ends = await asyncio.gather(*(v.finish_connecting("acme", query) for v in (first, second)), return_exceptions=True)
    assert sorted(type(end).__name__ for end in ends) == ["InvalidRequest", "tuple"]
    assert oauth.requests == {"authorization_code": 1}
    assert await token(second) == oauth.issued[0]


async def test_a_state_expires_and_is_then_cleared_away(vaults, oauth, entries):
    vault = await vaults()
    query, _ = await begin(vault, oauth), await begin(vault, oauth)
    with later(602):
        with pytest.raises(InvalidRequest, match="10 minutes"):
            await vault.finish_connecting("acme", query)
        await begin(vault, oauth)
    assert len(await (await entries()).list("", SPACE)) == 1


async def test_a_denial_or_another_flows_code_connects_nothing(vaults, oauth):
    vault = await vaults()
    mine, theirs = await begin(vault, oauth), await begin(vault, oauth)
    with pytest.raises(InvalidRequest, match="invalid_grant") as raised:
        await vault.finish_connecting("acme", mine | {"code": theirs["code"]})
    assert theirs["code"] not in raised.value.message
    oauth.denies = True
    with pytest.raises(InvalidRequest, match="access_denied"):
        await connect(vault, oauth)
    assert await vault.credentials("default") == []


async def test_scopes_are_those_granted_and_connecting_again_adds_to_them(vaults, oauth):
    vault = await vaults({"acme": oauth.settings(scopes=["base"])})
    oauth.scopes_granted = "base read"
    await connect(vault, oauth, "read", "write")
    error = await refusal(vault, CredentialNeed("acme", scopes=("write",)))
    assert (error.code, "connect acme --scope write" in error.message) == ("missing_scope", True)
    oauth.scopes_granted = None
    assert (await connect(vault, oauth, "write")).scopes == ("base", "read", "write")


async def test_a_skill_that_takes_either_kind_gets_one_that_will_do(vaults, oauth):
    vault = await vaults()
    await connect(vault, oauth, "read")
    await vault.set_key("default", "acme", "an-api-key", None)
    assert await token(vault) == oauth.issued[0]
    assert await token(vault, CredentialNeed("acme", "api_key")) == "an-api-key"
    assert await token(vault, CredentialNeed("acme", scopes=("write",))) == "an-api-key"


async def test_one_refresh_serves_all_processes_and_each_refresh_token_is_used_once(vaults, oauth):
    several = [await vaults() for _ in range(3)]
    oauth.lifetimes = [0]
    await connect(several[0], oauth)
    for refreshes in 1, 2:
        with later(4000 * (refreshes - 1)):
            tokens = await asyncio.gather(*(token(several[n % 3]) for n in range(50)))
        assert (set(tokens), oauth.requests["refresh_token"]) == ({oauth.issued[refreshes]}, refreshes)


async def test_a_refresh_token_that_is_not_replaced_is_kept(vaults, oauth):
    vault = await vaults()
    oauth.rotates, oauth.lifetimes = False, [0, 0]
    await connect(vault, oauth)
    assert [await token(vault) for _ in range(3)] == [oauth.issued[n] for n in (1, 2, 2)]


async def test_a_refresh_outlives_its_call_a_key_rotation_and_a_shutdown(vaults, oauth):
    vault = await vaults()
    (await held_refresh(vault, oauth)).cancel()
    await (await vaults()).box.rotate()
    closing = asyncio.create_task(vault.aclose())
    oauth.gate.set()
    await closing
    assert (await token(await vaults()), oauth.requests["refresh_token"]) == (oauth.issued[1], 1)


async def test_a_refresh_does_not_bring_back_what_was_deleted(vaults, oauth):
    vault = await vaults()
    calling = await held_refresh(vault, oauth)
    await vault.delete("default", "acme")
    oauth.gate.set()
    with pytest.raises(SkillError, match="needs a credential"):
        await calling
    assert await vault.credentials("default") == []


async def test_a_lease_that_is_never_given_back_runs_out(vaults, oauth):
    oauth.rotates = False
    stuck = await held_refresh(await vaults(), oauth)
    held, oauth.gate = oauth.gate, asyncio.Event()
    oauth.gate.set()
    with later(31):
        assert await token(await vaults()) == oauth.issued[2]
    held.set()
    assert await stuck == oauth.issued[2]


@pytest.mark.parametrize("like_github", [False, True])
async def test_a_revoked_grant_says_how_to_reconnect_and_is_not_tried_again(vaults, oauth, like_github):
    oauth.like_github, oauth.lifetimes = like_github, [0]
    vault = await vaults({"acme": oauth.settings(preset="github" if like_github else None)})
    await connect(vault, oauth)
    oauth.is_revoked = True
    for _ in range(2):
        error = await refusal(vault)
        assert (error.code, "`skillyard credentials connect acme`" in error.message) == ("missing_credential", True)
    assert oauth.requests["refresh_token"] == 1
    assert [info.status for info in await vault.credentials("default")] == ["reconnect"]
    await connect(vault, oauth)
    assert await token(vault) == oauth.issued[1]


async def test_a_failed_refresh_keeps_the_grant(vaults, oauth, caplog):
    vault = await vaults()
    oauth.lifetimes = [0]
    await connect(vault, oauth)
    oauth.failures = [HANG_UP, reply(b"<html>", 502), reply({"error": "invalid_grant"}, 503), reply({"token": 1})]
    oauth.failures += [reply({"access_token": ["x"]}), reply(b"", 307, location=f"{oauth.url}/token")]
    oauth.failures += [reply({"error": "invalid_grant"}, 429), reply({"access_token": "x" * 2**21}), reply([1])]
    for _ in range(len(oauth.failures)):
        error = await refusal(vault)
        assert (error.code, error.retryable) == ("unavailable", True)
    oauth.failures = [reply({"error": "invalid_client", "error_description": oauth.refresh_tokens[0]}, 401)]
    assert "[oauth.acme]" in (await refusal(vault)).message
    assert await token(vault) == oauth.issued[1]
    assert oauth.refresh_tokens[0] not in caplog.text


@pytest.mark.parametrize(
    "answer",
    [b"access_token=given&expires_in=60", {"access_token": "given", "error": None, "expires_at": "soon"}],
    ids=["form", "null error"],
)
async def test_an_answer_that_bends_the_rules_gives_its_token(vaults, oauth, answer):
    vault = await vaults()
    oauth.failures = [reply(answer)]
    await connect(vault, oauth)
    assert await token(vault) == "given"


async def test_a_token_is_renewed_early_and_serves_on_if_that_fails(vaults, oauth):
    vault = await vaults()
    await connect(vault, oauth)
    oauth.failures = [HANG_UP]
    with later(3570):
        assert [await token(vault), await token(vault)] == oauth.issued


async def test_client_credentials_need_an_admin_once_and_then_renew_themselves(vaults, oauth):
    vault = await vaults({"acme": oauth.settings(grant="client_credentials", authorize_url=None)})
    assert (await refusal(vault)).code == "missing_credential"
    with pytest.raises(Forbidden):
        await vault.connect("default", "acme", [], SERVICE, admin=False)
    oauth.lifetimes = [0]
    assert (await vault.connect("default", "acme", ["read"], SERVICE, admin=True)).credential.scopes == ("read",)
    tokens = await asyncio.gather(*(token(vault, CredentialNeed("acme", "oauth2", ("read",))) for _ in range(50)))
    assert (set(tokens), oauth.requests) == ({oauth.issued[1]}, {"client_credentials": 2})


async def test_github_scopes_cover_those_within_them(vaults, oauth):
    oauth.like_github = True
    vault = await vaults({"github": oauth.settings()})
    assert (await connect(vault, oauth, "repo", "read:org", provider="github")).scopes == ("repo", "read:org")
    assert await token(vault, CredentialNeed("github", scopes=("public_repo", "write:repo_hook"))) == oauth.issued[0]
    assert (await refusal(vault, CredentialNeed("github", scopes=("admin:org",)))).code == "missing_scope"


async def test_the_google_link_asks_for_a_refresh_token(vaults):
    vault = await vaults({"google": {"client_id": "id", "client_secret": "not for the link"}})
    link = httpx.URL((await vault.connect("default", "google", ["email"], SERVICE, admin=False)).authorization_url)
    assert (link.host, link.path) == ("accounts.google.com", "/o/oauth2/v2/auth")
    assert dict(link.params) == {
        "response_type": "code",
        "client_id": "id",
        "redirect_uri": f"{SERVICE}/v1/credentials/google/callback",
        "scope": "email",
        "access_type": "offline",
        "prompt": "consent",
        "code_challenge_method": "S256",
        "code_challenge": mock.ANY,
        "state": mock.ANY,
    }


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"token_url": None}, "needs `token_url`"),
        ({"authorize_url": "http://example.test/authorize"}, "https://"),
        ({"token_url": "https://example.test:port/"}, "https://"),
        ({"grant": "client_credentials", "client_secret": None}, "client_secret"),
        ({"parameters": {"state": "fixed"}}, "cannot set state"),
    ],
)
async def test_a_wrong_table_stops_the_start(vaults, oauth, wrong, cause):
    with pytest.raises(SettingsError, match=rf"\[oauth.acme\] is wrong.*{cause}"):
        await vaults({"acme": oauth.settings(**wrong)})
