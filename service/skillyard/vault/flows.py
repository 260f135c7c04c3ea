"""The authorization code flow, with PKCE. A flow is stored, so any process can finish it."""

import hashlib
import re
import secrets
import time
from collections.abc import Mapping

from msgspec import Struct, field

from skillyard.core.errors import InvalidRequest
from skillyard.vault.box import Box, place
from skillyard.vault.providers import OAuthProvider
from skillyard.vault.records import Stored
from skillyard.vault.tokens import Refused, Tokens

FLOW_SECONDS = 600
CALLBACK_PATH = "/v1/credentials/{provider}/callback"

_STATE = re.compile(r"[0-9]{10}\.[A-Za-z0-9_-]{43}")
_PURGED_AT_ONCE = 50


class _Flow(Struct, frozen=True):
    account: str = field(name="tenant")
    provider: str
    scopes: tuple[str, ...]
    redirect_uri: str
    verifier: str


class Flows:
    def __init__(self, box: Box, tokens: Tokens) -> None:
        self._box = box
        self._tokens = tokens

    async def begin(self, account: str, provider: OAuthProvider, scopes: tuple[str, ...], service_url: str) -> str:
        await self._purge()
        # Each provider has a callback of its own, so that one's code is never sent to another.
        redirect_uri = service_url.rstrip("/") + CALLBACK_PATH.format(provider=provider.name)
        flow = _Flow(account, provider.name, scopes, redirect_uri, secrets.token_urlsafe(48))
        state = f"{int(time.time()) + FLOW_SECONDS}.{secrets.token_urlsafe(32)}"
        await self._box.put(_place(state), flow)
        return await self._tokens.link(provider, redirect_uri, scopes, state, flow.verifier)

    async def finish(self, provider: OAuthProvider | None, query: Mapping[str, str]) -> tuple[str, Stored]:
        """The account that began the flow, and its new credential."""
        state = query.get("state", "")
        held = await self._box.read(_place(state), _Flow) if _STATE.fullmatch(state) else None
        if not (
            held
            and provider
            and held.value.provider == provider.name
            and await self._box.delete(_place(state))
            and time.time() < int(state[:10])
        ):
            message = f"This link is unknown, already used, or older than {FLOW_SECONDS // 60} minutes. Connect again."
            raise InvalidRequest(message, "invalid_state")
        flow = held.value
        if query.get("error") or not query.get("code"):
            raise Refused(provider, query.get("error") or "no_code")
        stored = await self._tokens.for_code(provider, flow.scopes, query["code"], flow.redirect_uri, flow.verifier)
        return flow.account, stored

    async def _purge(self) -> None:
        for where in await self._box.places("flows/", _PURGED_AT_ONCE):
            if where >= place("flows", str(int(time.time()))):
                return
            await self._box.delete(where)


def _place(state: str) -> str:
    """Places sort by expiry. They are not encrypted, so they hold only a digest of the state."""
    return place("flows", state[:10], hashlib.sha256(state.encode()).hexdigest())
