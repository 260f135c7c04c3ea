"""What is said to an authorization server, through Authlib's client."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import parse_qsl, urlencode

import msgspec

from skillyard.core.errors import Unavailable
from skillyard.vault.providers import OAuthProvider
from skillyard.vault.records import Stored, split_scopes

if TYPE_CHECKING:
    import httpx2
    from authlib.integrations.httpx_client import AsyncOAuth2Client

ANSWER_SECONDS = 15
_MAX_ANSWER_BYTES = 2**20
_EARLY_SECONDS = 60
_ASSUMED_SECONDS = 3600
_LONGEST_SECONDS = 10 * 365 * 86400
_ERROR_CODE = re.compile(r"[A-Za-z_.]{1,48}")
_PASSING_ERRORS = ("temporarily_unavailable", "server_error", "slow_down")


class Refused(Exception):
    """The server answered with an OAuth error. Its description is dropped, as it may quote what was sent."""

    def __init__(self, provider: OAuthProvider, code: object) -> None:
        self.code = code if isinstance(code, str) and _ERROR_CODE.fullmatch(code) else "an error"
        self.message = f"The authorization server of {provider.name} answered with {self.code}."
        super().__init__(self.message)


class _Answer(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(min_length=1)]
    refresh_token: str | None = None
    expires_in: float | None = None
    scope: str | list[str] | None = None


class Tokens:
    async def link(
        self, provider: OAuthProvider, redirect_uri: str, scopes: tuple[str, ...], state: str, verifier: str
    ) -> str:
        await asyncio.to_thread(import_module, "authlib.oauth2.rfc7636")
        from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        proof = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
        more = provider.parameters | proof
        return prepare_grant_uri(
            provider.authorize_url, provider.client_id, "code", redirect_uri, scopes, state, **more
        )

    async def for_code(
        self, provider: OAuthProvider, scopes: tuple[str, ...], code: str, redirect_uri: str, verifier: str
    ) -> Stored:
        answer = await _ask(
            provider, "authorization_code", code=code, redirect_uri=redirect_uri, code_verifier=verifier
        )
        return _stored(provider, answer, scopes)

    async def for_client(self, provider: OAuthProvider, scopes: tuple[str, ...]) -> Stored:
        # As keywords, the operator's parameters could be taken for options of the request.
        answer = await _ask(provider, "client_credentials", body=urlencode(provider.parameters), scope=scopes)
        return _stored(provider, answer, scopes)

    async def renewed(self, provider: OAuthProvider, earlier: Stored) -> Stored:
        scopes = earlier.scopes or ()
        if earlier.refresh_token:
            answer = await _ask(provider, "refresh_token", refresh_token=earlier.refresh_token)
            answer.refresh_token = answer.refresh_token or earlier.refresh_token
            stored = _stored(provider, answer, scopes)
        else:
            stored = await self.for_client(provider, scopes)
        return msgspec.structs.replace(stored, created_at=earlier.created_at)


async def _ask(provider: OAuthProvider, grant: str, **fields: Any) -> _Answer:
    # Importing Authlib and loading the certificates take long enough to hold up other requests.
    client = await asyncio.to_thread(_new_client, provider)
    import httpx2
    from authlib.integrations.base_client import OAuthError

    try:
        async with asyncio.timeout(ANSWER_SECONDS), client:
            token = await client.fetch_token(provider.token_url, grant_type=grant, **fields)
        return msgspec.convert(dict(token), _Answer, strict=False)
    except OAuthError as error:
        if error.error and error.error not in _PASSING_ERRORS:
            raise Refused(provider, error.error) from None
        raise _unavailable(provider, "cannot give a token now") from None
    except httpx2.HTTPStatusError as error:
        raise _unavailable(provider, f"answered {error.response.status_code} with no usable token") from None
    except (httpx2.HTTPError, TimeoutError) as error:
        raise _unavailable(provider, f"gave no answer ({type(error).__name__})") from None
    except (ValueError, TypeError, OverflowError):
        raise _unavailable(provider, "answered with no usable token") from None


def _new_client(provider: OAuthProvider) -> "AsyncOAuth2Client":
    """One for each exchange, since a client keeps the token and the cookies that it was given."""
    import httpx2
    from authlib.integrations.httpx_client import AsyncOAuth2Client

    class Bounded(httpx2.AsyncByteStream):
        def __init__(self, stream: Any) -> None:
            self._stream = stream

        async def __aiter__(self) -> AsyncIterator[bytes]:
            size = 0
            async for chunk in self._stream:
                if (size := size + len(chunk)) > _MAX_ANSWER_BYTES:
                    raise _unavailable(provider, "gave too large an answer")
                yield chunk

    async def bound(response: httpx2.Response) -> None:
        response.stream = Bounded(response.stream)

    client = AsyncOAuth2Client(
        provider.client_id,
        provider.client_secret,
        provider.auth_method,
        headers={"user-agent": "skillyard", "accept-encoding": "identity"},
        event_hooks={"response": [bound]},
        timeout=None,
    )
    client.register_compliance_hook("access_token_response", _as_specified)
    return client


def _as_specified(response: "httpx2.Response") -> "httpx2.Response":
    """An error that comes with a 429 says nothing of the grant. Some servers answer with a form, or a null error."""
    import httpx2

    if response.status_code == 429 or response.is_server_error:
        response.raise_for_status()
    fields = response.json() if response.text.lstrip().startswith("{") else dict(parse_qsl(response.text))
    if not fields.get("error"):
        response.raise_for_status()
        fields.pop("error", None)
    return httpx2.Response(response.status_code, json=fields, request=response.request)


def _unavailable(provider: OAuthProvider, what: str) -> Unavailable:
    return Unavailable(f"The authorization server of {provider.name} {what}. Try again.", retryable=True)


def _stored(provider: OAuthProvider, answer: _Answer, asked_for: tuple[str, ...]) -> Stored:
    granted = " ".join(answer.scope) if isinstance(answer.scope, list) else answer.scope or ""
    refresh_token = (answer.refresh_token or None) if provider.asks_a_person else None
    is_renewable = bool(refresh_token) or not provider.asks_a_person
    lifetime = answer.expires_in if answer.expires_in is None else max(0, min(_LONGEST_SECONDS, answer.expires_in))
    # A token that can be renewed does expire, even if the server does not say when.
    usable = _ASSUMED_SECONDS if lifetime is None else lifetime - min(_EARLY_SECONDS, lifetime / 2)
    return Stored(
        provider.name,
        "oauth2",
        answer.access_token,
        split_scopes(granted) or asked_for,
        refresh_token=refresh_token,
        is_renewable=is_renewable,
        renew_at=time.time() + usable,
        expires_at=None if lifetime is None else time.time() + lifetime,
    )
