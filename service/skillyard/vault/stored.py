"""The vault that keeps its secrets in the store."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from skillyard.core.credentials import Credential, CredentialNeed
from skillyard.core.errors import Forbidden, InvalidRequest, NotFound, SkillError, Unavailable
from skillyard.core.permissions import Account, account_of, tenant_and_user
from skillyard.core.redaction import redactor_for
from skillyard.core.store import Entries
from skillyard.vault.advice import Advice
from skillyard.vault.box import Box, Unreadable, place
from skillyard.vault.flows import Flows
from skillyard.vault.keys import KeyRing
from skillyard.vault.providers import OAuthProvider, covered_scopes, preset_for
from skillyard.vault.records import (
    KINDS,
    CredentialInfo,
    Kind,
    Stored,
    check_provider,
    clean_scopes,
    clean_secret,
    credential_place,
)
from skillyard.vault.refresh import Refresher
from skillyard.vault.settings import OAuthSettings, VaultSettings
from skillyard.vault.tokens import Refused, Tokens

logger = logging.getLogger("skillyard.vault")


class Connecting(Struct, frozen=True):
    """A connection that waits for a person, or one that needed nobody and is made."""

    authorization_url: Annotated[str | None, Meta(description="To open in a browser, once, within 10 minutes.")]
    credential: CredentialInfo | None


async def open_vault(
    settings: VaultSettings,
    providers: Mapping[str, OAuthSettings],
    entries: Entries,
    public_url: str | None,
    data: Path,
) -> "StoredVault":
    """Raises `SettingsError`, having written nothing, if a stored secret needs a key that is not given."""
    box = Box(KeyRing(settings, data), entries)
    vault = StoredVault(box, providers, Tokens(), public_url)
    if await box.check():
        logger.warning("The vault still uses an earlier key. Run `skillyard credentials rotate`.")
    return vault


class StoredVault:
    def __init__(self, box: Box, tables: Mapping[str, OAuthSettings], tokens: Tokens, public_url: str | None) -> None:
        self.box = box
        self._tables = tables
        self._providers = {name: OAuthProvider(name, table) for name, table in tables.items()}
        self._tokens = tokens
        self._public_url = public_url
        self._flows = Flows(box, tokens)
        self._refresher = Refresher(box, tokens)

    async def aclose(self) -> None:
        await self._refresher.aclose()

    async def resolve(self, account: Account, need: CredentialNeed) -> Credential:
        """A user with no such credential gets the tenant's. One whose own is of no use is told so."""
        tenant, user = tenant_and_user(account)
        credential = await self._usable(account, need)
        if credential is None and user and (credential := await self._usable(account_of(tenant), need)):
            redactor_for(account_of(tenant)).add(credential.token, credential.provider)
        if credential is None:
            raise Advice(account, need, need.provider in self._providers).absent()
        return credential

    async def _usable(self, account: Account, need: CredentialNeed) -> Credential | None:
        advice = Advice(account, need, need.provider in self._providers)
        preset = preset_for(need.provider, self._tables.get(need.provider))
        faults = []
        for kind in [kind for kind in KINDS if kind == need.kind] or KINDS:
            if (stored := await self._current(account, need.provider, kind)) is None:
                continue
            granted = need.scopes if stored.scopes is None else covered_scopes(preset, stored.scopes)
            if stored.has_ended:
                faults.append(advice.ended())
            elif lacking := [scope for scope in need.scopes if scope not in granted]:
                faults.append(advice.lacks(stored, lacking))
            else:
                return Credential(need.provider, kind, stored.token)
        if faults:
            raise faults[0]
        return None

    async def credentials(self, account: str) -> list[CredentialInfo]:
        return [stored.info for stored in await self.box.read_all(f"{credential_place(account)}/", Stored)]

    async def set_key(self, account: str, provider: str, secret: str, scopes: Sequence[str] | None) -> CredentialInfo:
        check_provider(provider)
        stated = None if scopes is None else clean_scopes(scopes)
        return await self._keep(account, Stored(provider, "api_key", clean_secret(secret), stated))

    async def delete(self, account: str, provider: str, kind: Kind | None = None) -> None:
        check_provider(provider)
        deleted = [
            await self.box.delete(credential_place(account, provider, one)) for one in ([kind] if kind else KINDS)
        ]
        if not any(deleted):
            raise NotFound(f"There is no such credential for {provider}.")

    async def connect(self, account: str, name: str, scopes: Sequence[str], own_url: str, admin: bool) -> Connecting:
        """`own_url` is where a browser finds the service when no public address is set."""
        check_provider(name)
        if (provider := self._providers.get(name)) is None:
            raise NotFound(f"There is no OAuth2 provider named {name}. Add the table [oauth.{name}] to the settings.")
        wanted = clean_scopes([*provider.scopes, *await self._granted(account, name), *scopes])
        if provider.asks_a_person:
            return Connecting(await self._flows.begin(account, provider, wanted, self._public_url or own_url), None)
        if not admin:
            raise Forbidden(f"{name} grants the service's own access, so connecting it needs an admin key.")
        try:
            return Connecting(None, await self._keep(account, await self._tokens.for_client(provider, wanted)))
        except Refused as refused:
            raise InvalidRequest(f"{refused.message} Check [oauth.{name}] and the scopes.", "oauth_refused") from None

    async def finish_connecting(self, name: str, query: Mapping[str, str]) -> tuple[Account, CredentialInfo]:
        """`query` is that of the address to which the browser was sent back. Returns the account as well."""
        try:
            account, stored = await self._flows.finish(self._providers.get(name), query)
        except Refused as refused:
            raise InvalidRequest(f"{refused.message} Nothing was connected.", "oauth_refused") from None
        return Account(account), await self._keep(account, stored)

    async def put_secret(self, account: str, name: str, text: str) -> None:
        """For the service's own secrets, which no skill is given and no route lists."""
        await self.box.put(place("secrets", account, name), text)

    async def secret(self, account: str, name: str) -> str | None:
        held = await self.box.read(place("secrets", account, name), str)
        return held.value if held else None

    async def delete_secret(self, account: str, name: str) -> bool:
        return await self.box.delete(place("secrets", account, name))

    async def _keep(self, account: str, stored: Stored) -> CredentialInfo:
        await self.box.put(credential_place(account, stored.provider, stored.kind), stored)
        return stored.info

    async def _granted(self, account: str, provider: str) -> tuple[str, ...]:
        """Connecting again for one skill's scope must not take away another's."""
        with suppress(Unreadable):
            if held := await self.box.read(credential_place(account, provider, "oauth2"), Stored):
                return held.value.scopes or ()
        return ()

    async def _current(self, account: str, name: str, kind: Kind) -> Stored | None:
        where = credential_place(account, name, kind)
        try:
            held = await self.box.read(where, Stored)
            if held is None or not held.value.is_due:
                return held.value if held else None
            if name not in self._providers:
                message = f"The token for {name} cannot be refreshed without [oauth.{name}] in the settings."
                raise SkillError(message, "missing_credential")
            return await self._refresher.fresh(where, self._providers[name], held.value)
        except Refused as refused:
            message = f"The token was not refreshed. {refused.message} Check [oauth.{name}], or connect again."
            raise SkillError(message, "oauth_refused") from None
        except Unavailable as error:
            raise SkillError(error.message, error.code, error.retryable) from None
