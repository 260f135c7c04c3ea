"""Errors that say how to add what is missing."""

import shlex
from collections.abc import Sequence

from skillyard.core.credentials import CredentialNeed
from skillyard.core.errors import SkillError
from skillyard.core.permissions import DEFAULT_TENANT, Account, tenant_and_user
from skillyard.vault.records import Stored


class Advice:
    def __init__(self, account: Account, need: CredentialNeed, has_oauth_table: bool) -> None:
        self._tenant, self._user = tenant_and_user(account)
        self._need = need
        self._has_oauth_table = has_oauth_table

    def absent(self) -> SkillError:
        need = self._need
        what = {"api_key": "an API key", "oauth2": "an OAuth2 connection"}.get(need.kind, "a credential")
        connects = need.kind == "oauth2" or (need.kind != "api_key" and self._has_oauth_table)
        how = self._connect() if connects else f"Add it with {self._command('set', ())}PUT {self._path}."
        return self._error("missing_credential", f"This skill needs {what} for {need.provider}. {how}", need.scopes)

    def ended(self) -> SkillError:
        message = f"The connection to {self._need.provider} has expired or was revoked. {self._connect()}"
        return self._error("missing_credential", message, self._need.scopes)

    def lacks(self, stored: Stored, scopes: Sequence[str]) -> SkillError:
        how = f"Replace it with {self._command('set', [*(stored.scopes or ()), *scopes])}PUT {self._path}."
        message = f"The credential for {stored.provider} lacks the scope {' and '.join(scopes)}."
        return self._error("missing_scope", f"{message} {self._connect() if stored.kind == 'oauth2' else how}", scopes)

    @property
    def _path(self) -> str:
        return f"/v1/credentials/{self._need.provider}"

    def _connect(self) -> str:
        start = (
            "Connect" if self._has_oauth_table else f"Add [oauth.{self._need.provider}] to the settings, and connect"
        )
        return f"{start} with {self._command('connect', self._need.scopes)}POST {self._path}/connect."

    def _command(self, verb: str, scopes: Sequence[str]) -> str:
        """What comes before the route. The command line is not a user's, and would store the tenant's credential."""
        if self._user:
            return ""
        words = ["skillyard", "credentials", verb, self._need.provider]
        words += [word for scope in scopes for word in ("--scope", scope)]
        return f"`{shlex.join(words + ([] if self._tenant == DEFAULT_TENANT else ['--tenant', self._tenant]))}` or "

    def _error(self, code: str, message: str, scopes: Sequence[str]) -> SkillError:
        details = {"provider": self._need.provider, "kind": self._need.kind, "scopes": list(scopes)}
        return SkillError(message, code, details=details)
