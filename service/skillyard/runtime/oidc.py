"""Users: who an OpenID provider's access token says its holder is. This module is imported only with `[oidc]`."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

import httpx
import msgspec
from joserfc import jwt
from joserfc.errors import BadSignatureError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry
from msgspec import Struct

from skillyard.core.errors import Unauthorized, Unavailable
from skillyard.core.permissions import DEFAULT_TENANT, NAME, Caller
from skillyard.core.values import digest, shorten
from skillyard.settings.oidc import OidcSettings

# Only those with a public key. With HS256, whoever could read the issuer's keys could sign.
ALGORITHMS = (*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519")
# A key that the issuer has withdrawn works for this long at most.
REFRESH_SECONDS = 300.0
# However many tokens no known key has signed, they cause one fetch in this time.
RETRY_SECONDS = 5.0
FETCH_SECONDS = 10.0
# How far the issuer's clock may be ahead. Expiry gets no such grace.
SKEW_SECONDS = 60
LONGEST_SUBJECT = 255

logger = logging.getLogger("skillyard.oidc")


class _Discovery(Struct):
    issuer: str
    jwks_uri: str


class _Registry(JWSRegistry):
    # Some providers put a chain of certificates in the header.
    max_header_length = 16 * 1024


_SIGNATURES = _Registry(algorithms=ALGORITHMS, strict_check_header=False)


class Issuer:
    def __init__(self, settings: OidcSettings, client: Callable[[], httpx.AsyncClient]) -> None:
        # As the issuer writes it, once that is known: the settings may differ by a closing slash.
        self.name = settings.issuer
        self._address = settings.issuer.rstrip("/")
        self.settings = settings
        self._client = client
        self._keys = KeySet([])
        self._is_reachable = False
        self._fetching = asyncio.Lock()
        self._next_retry = 0.0

    async def user(self, token: str) -> tuple[Caller, float]:
        """The token's holder, and when it expires."""
        try:
            claims = await self._signed_claims(token)
            jwt.JWTClaimsRegistry(
                leeway=SKEW_SECONDS,
                iss={"essential": True, "value": self.name},
                aud={"essential": True, "value": self.settings.audience},
                sub={"essential": True},
                exp={"essential": True},
            ).validate(claims)
        except JoseError as error:
            raise _refusal(shorten(error.description or error.error.replace("_", " "), 200)) from None
        except (ValueError, TypeError, RecursionError):
            raise _refusal("it is not a JWT") from None
        if claims["exp"] <= time.time():
            raise _refusal("it has expired")
        return self._caller(claims), claims["exp"]

    async def keep_keys_fresh(self) -> None:
        async with self._fetching:
            await self._fetch_keys()
        await asyncio.sleep(REFRESH_SECONDS)

    async def _signed_claims(self, token: str) -> dict[str, Any]:
        tried = self._keys
        try:
            return jwt.decode(token, tried, registry=_SIGNATURES).claims
        except (InvalidKeyIdError, BadSignatureError):
            # The issuer may have a new key, even under an old id.
            async with self._fetching:
                if self._keys is tried and time.monotonic() >= self._next_retry:
                    await self._fetch_keys()
                    self._next_retry = time.monotonic() + RETRY_SECONDS
        try:
            return jwt.decode(token, self._keys, registry=_SIGNATURES).claims
        except InvalidKeyIdError:
            if self._is_reachable:
                raise
            message = "The token cannot be checked, since its issuer's keys cannot be fetched. See the service's log."
            raise Unavailable(message, retryable=True) from None

    async def _fetch_keys(self) -> None:
        """After a failure the keys stay as they were, so that an outage at the issuer signs nobody out."""
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                found: _Discovery = await self._get(f"{self._address}/.well-known/openid-configuration", _Discovery)
                if found.issuer.rstrip("/") != self._address:
                    raise ValueError(f"it calls itself {found.issuer!r}, which `issuer` must match")
                self._keys = KeySet.import_key_set(await self._get(found.jwks_uri, dict[str, Any]))
                self.name, self._is_reachable = found.issuer, True
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, JoseError, ValueError, TypeError, KeyError) as error:
            self._is_reachable = False
            logger.warning("The keys of %s were not fetched: %s", self._address, str(error) or type(error).__name__)

    async def _get(self, url: str, shape: Any) -> Any:
        response = await self._client().get(url, timeout=None, follow_redirects=True)
        return msgspec.json.decode(response.raise_for_status().content, type=shape)

    def _caller(self, claims: dict[str, Any]) -> Caller:
        settings, subject = self.settings, claims["sub"]
        if len(subject) > LONGEST_SUBJECT or not subject.isprintable():
            raise _refusal(f"its `sub` must be up to {LONGEST_SUBJECT} printable characters")
        tenant = claims.get(settings.tenant_claim) if settings.tenant_claim else DEFAULT_TENANT
        if type(tenant) not in (str, int) or not NAME.fullmatch(str(tenant)):
            raise _refusal(f"its `{settings.tenant_claim}` must name a tenant, in 1 to 128 letters, digits and '._@-'")
        may_approve = bool(settings.approve_scope) and settings.approve_scope in ["*", *_scopes(claims)]
        return Caller(str(tenant), settings.allow, False, may_approve, subject, digest([self._address, subject]))


def _scopes(claims: dict[str, Any]) -> list[object]:
    """The standard claim is `scope`, with spaces between them. Entra and Okta have `scp`, and the latter a list."""
    granted = claims.get("scope", claims.get("scp"))
    return [*granted.split()] if isinstance(granted, str) else granted if isinstance(granted, list) else []


def _refusal(reason: str) -> Unauthorized:
    return Unauthorized(f"The access token is refused: {reason}.")
