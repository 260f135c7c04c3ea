"""What the vault keeps about a credential, and the part of that which may be shown."""

import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct, field

from skillyard.core.errors import InvalidRequest
from skillyard.core.redaction import MIN_SECRET
from skillyard.core.values import now
from skillyard.vault.box import place

Kind: TypeAlias = Literal["oauth2", "api_key"]

# In order of preference, for a skill that takes either.
KINDS: tuple[Kind, ...] = ("oauth2", "api_key")
MAX_SECRET = 16384

_PROVIDER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_SCOPE = re.compile(r"[!#-\[\]-~]{1,512}")
_MAX_SCOPES = 256


class CredentialInfo(Struct, frozen=True):
    """A credential without its secret."""

    provider: str
    kind: Kind
    scopes: Annotated[tuple[str, ...] | None, Meta(description="Null for an API key whose scopes were not stated.")]
    status: Annotated[Literal["ready", "reconnect"], Meta(description="`reconnect` once a grant has ended.")]
    created_at: datetime
    expires_at: Annotated[datetime | None, Meta(description="When the present access token expires.")]


class Stored(Struct, frozen=True, omit_defaults=True):
    """`lease` names the refresh that is under way, which no other may overlap before `leased_until`."""

    provider: str
    kind: Kind
    token: str
    scopes: tuple[str, ...] | None
    created_at: datetime = field(default_factory=now)
    refresh_token: str | None = None
    is_renewable: bool = False
    is_revoked: bool = False
    renew_at: float | None = None
    expires_at: float | None = None
    lease: str = ""
    leased_until: float = 0

    def __repr__(self) -> str:
        return f"Stored({self.provider!r}, {self.kind!r})"

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    @property
    def has_ended(self) -> bool:
        return self.is_revoked or (self.is_expired and not self.is_renewable)

    @property
    def is_due(self) -> bool:
        return self.is_renewable and not self.is_revoked and self.renew_at is not None and self.renew_at <= time.time()

    @property
    def info(self) -> CredentialInfo:
        expires_at = None if self.expires_at is None else datetime.fromtimestamp(self.expires_at, UTC)
        status: Literal["ready", "reconnect"] = "reconnect" if self.has_ended else "ready"
        return CredentialInfo(self.provider, self.kind, self.scopes, status, self.created_at, expires_at)


def credential_place(account: str, *provider_and_kind: str) -> str:
    return place("credentials", account, *provider_and_kind)


def check_provider(name: str) -> None:
    # The name is not quoted: it may be a secret that was typed in the wrong place.
    if not _PROVIDER.fullmatch(name):
        raise InvalidRequest("A provider's name is 1 to 128 of A-Z, a-z, 0-9, '_', '.' and '-'.")


def clean_secret(text: str) -> str:
    secret = text.lstrip("\ufeff").strip().replace("\r\n", "\n")
    if not MIN_SECRET <= len(secret) <= MAX_SECRET:
        raise InvalidRequest(
            f"A secret has {MIN_SECRET} to {MAX_SECRET} characters, and this one has {len(secret)}. "
            "A shorter one could not be told from ordinary text, and so could not be redacted."
        )
    if not all(character.isprintable() or character in "\n\t" for character in secret):
        raise InvalidRequest("The secret holds an invisible or control character. Copy it again.")
    return secret


def clean_scopes(scopes: Iterable[str]) -> tuple[str, ...]:
    names = split_scopes(" ".join(scopes))
    if len(names) > _MAX_SCOPES or not all(map(_SCOPE.fullmatch, names)):
        raise InvalidRequest(f"Give up to {_MAX_SCOPES} scopes, in ASCII with no quote or backslash.")
    return names


def split_scopes(text: str) -> tuple[str, ...]:
    """The standard separates scopes with spaces, and GitHub with commas."""
    return tuple(dict.fromkeys(text.replace(",", " ").split()))
