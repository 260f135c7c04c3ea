"""A vault in memory."""

from collections.abc import Mapping

from skillyard.core.credentials import Credential, CredentialNeed
from skillyard.core.errors import SkillError
from skillyard.core.permissions import Account


class StaticVault:
    """One secret for each provider. It serves any account, kind and scope."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = dict(secrets)

    async def resolve(self, account: Account, need: CredentialNeed) -> Credential:
        if need.provider not in self._secrets:
            raise SkillError(
                f'This skill needs a credential for {need.provider}. Give it as credentials={{"{need.provider}": …}}.',
                "missing_credential",
                details={"provider": need.provider, "kind": need.kind, "scopes": list(need.scopes)},
            )
        return Credential(need.provider, "oauth2" if need.kind == "oauth2" else "api_key", self._secrets[need.provider])
