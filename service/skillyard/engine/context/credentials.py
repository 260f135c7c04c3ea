"""The secrets that a skill declared."""

from collections.abc import Iterator, Mapping

from skillyard.core.credentials import Credential
from skillyard.core.errors import SkillError
from skillyard.engine.context.scope import Scope


class Undeclared(SkillError, KeyError):
    """A `KeyError` too, so that `in` and `get` work as on any mapping."""

    code = "missing_credential"


class Credentials(Mapping[str, Credential]):
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __getitem__(self, provider: str) -> Credential:
        call = self._scope.call
        if provider not in call.credentials:
            raise Undeclared(f"{call.name} did not declare {provider!r}. Add it to the skill's option `credentials`.")
        return call.credentials[provider]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scope.call.credentials)

    def __len__(self) -> int:
        return len(self._scope.call.credentials)
