import asyncio
import os

import pytest

from skillyard import SkillError
from skillyard.core.credentials import CredentialNeed
from skillyard.core.errors import InvalidRequest, SettingsError, Unavailable
from skillyard.vault.box import SPACE

OLD, NEW = "an old key that is long enough to be accepted", "a new key that is long enough as well"
SECRET = "the-secret-0123456789"


async def token(vault, tenant="default", provider="acme", **need):
    return (await vault.resolve(tenant, CredentialNeed(provider, **need))).token


async def refusal(vault, tenant="default", **need):
    with pytest.raises(SkillError) as raised:
        await token(vault, tenant, **need)
    return raised.value


class Watched:
    """Entries that call `before` ahead of each write to a secret."""

    def __init__(self, entries, before):
        self.entries, self.before = entries, before

    def __getattr__(self, name):
        async def method(tenant, space, *arguments, **options):
            if name in ("put", "swap") and space == SPACE:
                await self.before()
            return await getattr(self.entries, name)(tenant, space, *arguments, **options)

        return method


async def test_a_key_is_generated_for_the_first_secret_and_not_before(vaults, tmp_path, caplog):
    vault, key_file = await vaults(), tmp_path / "data/vault.key"
    assert (await refusal(vault)).code == "missing_credential"
    assert not key_file.exists()

    await asyncio.gather(*(vault.set_key("default", f"p{n}", SECRET, None) for n in range(5)))
    assert len(key_file.read_text().split()) == 1
    assert os.name != "posix" or key_file.stat().st_mode & 0o777 == 0o600
    assert str(key_file) in caplog.text
    assert await token(await vaults(), provider="p4") == SECRET
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_processes_that_generate_a_key_at_once_lose_no_secret(vaults):
    several = [await vaults() for _ in range(3)]
    await asyncio.gather(*(vault.set_key(f"t{n}", "acme", SECRET, None) for n, vault in enumerate(several)))
    assert [await token(await vaults(), f"t{n}") for n in range(3)] == [SECRET] * 3


async def test_a_secret_belongs_to_one_tenant_and_provider(vaults, entries):
    vault, store = await vaults(key=OLD), await entries()
    await vault.set_key("a", "acme", SECRET, None)
    await vault.put_secret("a", "acme", "for a webhook")
    for account in "b", "b/a", "":
        assert (await refusal(vault, account)).code == "missing_credential"
    # The second is a user of the tenant, who may use its credential but not see it.
    for account in "b", "a/acme", "":
        assert (await vault.credentials(account), await vault.secret(account, "acme")) == ([], None)
    assert [info.provider for info in await vault.credentials("a")] == ["acme"]

    sealed = await store.get("", SPACE, "credentials/a/acme/api_key")
    for tenant, provider in ("b", "acme"), ("a", "other"):
        await store.put("", SPACE, f"credentials/{tenant}/{provider}/api_key", sealed.value)
        assert "damaged" in (await refusal(vault, tenant, provider=provider)).message
    moved, unreadable = await (await vaults(key=NEW, old_keys=(OLD,))).box.rotate()
    assert (moved, len(unreadable)) == (2, 2)


@pytest.mark.parametrize("settings", [{"key": NEW}, {}])
async def test_a_wrong_or_missing_key_stops_the_start_and_changes_nothing(vaults, entries, tmp_path, settings):
    await (await vaults(key=OLD)).set_key("default", "acme", SECRET, None)
    before = await (await entries()).list("", SPACE)
    with pytest.raises(SettingsError, match=r"nothing has been changed.*SKILLYARD_VAULT_KEY"):
        await vaults(**settings)
    assert await (await entries()).list("", SPACE) == before
    assert not (tmp_path / "data/vault.key").exists()
    assert await token(await vaults(key=OLD)) == SECRET


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_key_file_works_as_editors_save_it(vaults, tmp_path, encoding):
    await (await vaults(key=OLD)).set_key("default", "acme", SECRET, None)
    (tmp_path / "keys").write_bytes(f"{OLD} \r\n\r\n{NEW}\r\n".encode(encoding))
    assert await token(await vaults(key_file=str(tmp_path / "keys"))) == SECRET


async def test_unusable_keys_are_refused_without_being_shown(vaults, tmp_path):
    (tmp_path / "empty").touch()
    for settings, cause in [
        ({"key": "hunter2"}, "at least 32"),
        ({"key": f"hunter2,{OLD}"}, "no comma"),
        ({"key": OLD, "old_keys": ("hunter2",)}, "OLD_KEYS"),
        ({"key_file": str(tmp_path / "absent")}, "cannot be read"),
        ({"key_file": str(tmp_path / "empty")}, "holds no key"),
    ]:
        with pytest.raises(SettingsError, match=cause) as raised:
            await vaults(**settings)
        assert "hunter2" not in raised.value.message


async def test_a_rotation_that_is_cut_short_loses_nothing_and_can_be_run_again(vaults, entries):
    first, tenants = await vaults(key=OLD), ["a", "b", "c", "d"]
    for tenant in tenants:
        await first.set_key(tenant, "acme", f"{SECRET}-{tenant}", None)
    await first.put_secret("a", "hook", "signing secret")
    writes = iter(range(2))

    async def fail_after_two():
        if next(writes, None) is None:
            raise Unavailable("The disk is full.")

    with pytest.raises(Unavailable):
        await (await vaults(through=Watched(await entries(), fail_after_two), key=NEW, old_keys=(OLD,))).box.rotate()
    with pytest.raises(SettingsError):
        await vaults(key=NEW)
    both = await vaults(key=NEW, old_keys=(OLD,))
    assert [await token(both, tenant) for tenant in tenants] == [f"{SECRET}-{tenant}" for tenant in tenants]

    assert await both.box.rotate() == (3, [])
    last = await vaults(key=NEW)
    assert (await token(last, "d"), await last.secret("a", "hook")) == (f"{SECRET}-d", "signing secret")
    with pytest.raises(SettingsError):
        await vaults(key=OLD)


async def test_services_take_a_new_key_one_at_a_time(vaults):
    not_restarted = await vaults(key=OLD)
    await not_restarted.set_key("a", "acme", SECRET, None)
    restarted = await vaults(key=NEW, old_keys=(OLD,))
    await restarted.set_key("b", "acme", SECRET, None)
    assert await token(not_restarted, "b") == SECRET

    await restarted.box.rotate()
    assert "Restart it" in (await refusal(not_restarted, "b")).message


async def test_a_running_service_follows_the_rotation_of_a_generated_key(vaults, tmp_path):
    serving = await vaults()
    await serving.set_key("default", "acme", SECRET, None)
    await (await vaults()).box.rotate()
    assert await token(serving) == SECRET

    newest, _ = (tmp_path / "data/vault.key").read_text().split()
    (tmp_path / "data/vault.key").write_text(newest)
    assert await token(await vaults()) == SECRET


async def test_a_generated_key_can_be_replaced_by_one_kept_elsewhere(vaults, tmp_path):
    await (await vaults()).set_key("default", "acme", SECRET, None)
    await (await vaults(key=NEW)).box.rotate()
    (tmp_path / "data/vault.key").unlink()
    assert await token(await vaults(key=NEW)) == SECRET


async def test_writes_and_a_rotation_never_undo_each_other(vaults, entries):
    keys = {"key": NEW, "old_keys": (OLD,)}
    await (await vaults(key=OLD)).set_key("a", "acme", SECRET, None)
    other, store = await vaults(**keys), await entries()

    def once(work):
        pending = [work]
        return Watched(store, lambda: pending.pop()() if pending else asyncio.sleep(0))

    rotating = await vaults(through=once(lambda: other.set_key("a", "acme", "set during the rotation", None)), **keys)
    await (await vaults(through=once(rotating.box.rotate), **keys)).set_key("b", "acme", "begun before it", None)
    last = await vaults(key=NEW)
    assert [await token(last, tenant) for tenant in "ab"] == ["set during the rotation", "begun before it"]


async def test_what_is_missing_comes_with_the_way_to_add_it(vaults):
    vault = await vaults(key=OLD)
    for tenant, need, how in [
        ("default", {"provider": "shop"}, "`skillyard credentials set shop` or PUT /v1/credentials/shop"),
        ("t", {"kind": "api_key"}, "`skillyard credentials set acme --tenant t`"),
        ("default", {"scopes": ("a", "b")}, "`skillyard credentials connect acme --scope a --scope b`"),
        ("default", {"provider": "shop", "kind": "oauth2"}, "Add [oauth.shop]"),
    ]:
        error = await refusal(vault, tenant, **need)
        assert (error.code, how in error.message) == ("missing_credential", True), error.message

    await vault.set_key("default", "acme", SECRET, ["read"])
    assert await token(vault, scopes=("read",)) == SECRET
    assert (await refusal(vault, kind="oauth2")).code == "missing_credential"
    error = await refusal(vault, scopes=("read", "write"))
    assert (error.code, error.details["scopes"]) == ("missing_scope", ["write"])
    await vault.set_key("default", "acme", SECRET, None)
    assert await token(vault, scopes=("anything",)) == SECRET


@pytest.mark.parametrize(
    "secret", ["", "   \n", "short", "x" * 20_000, f"{SECRET}\u200b", f"{SECRET}\0", "\ud800" * 9], ids=range(7)
)
async def test_a_secret_that_cannot_be_right_is_refused_and_the_earlier_one_stays(vaults, secret):
    vault = await vaults(key=OLD)
    await vault.set_key("default", "acme", f"\ufeff {SECRET}\r\n", None)
    with pytest.raises(InvalidRequest) as raised:
        await vault.set_key("default", "acme", secret, None)
    assert SECRET not in raised.value.message
    assert await token(vault) == SECRET
