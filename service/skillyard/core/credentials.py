"""The secrets that a skill needs, and the port that supplies them."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from msgspec import Struct

from skillyard.core.permissions import Account


class CredentialNeed(Struct, frozen=True, forbid_unknown_fields=True):
    provider: str
    kind: Literal["api_key", "oauth2", "any"] = "any"
    scopes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Credential:
    """An API key, or an OAuth2 access token that is fresh."""

    provider: str
    kind: Literal["api_key", "oauth2"]
    token: str = field(repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}


class Vault(Protocol):
    async def resolve(self, account: Account, need: CredentialNeed) -> Credential:
        """Raises `SkillError`, `missing_credential` or `missing_scope`, saying how to add it."""
