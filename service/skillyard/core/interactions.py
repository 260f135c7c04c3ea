"""A question for a person or a call for the client, and its answer."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from skillyard.core.values import Json, JsonObject

InteractionKind: TypeAlias = Literal["confirmation", "choice", "form", "client"]


class Interaction(Struct, frozen=True):
    """A question that a call waits on. `number` is 0 for its approval, and counts the questions that it asks.

    An approval may change the arguments named in `editable`. A client skill's call has an `idempotency_key`.
    """

    interaction_id: str
    call_id: str
    kind: InteractionKind
    title: str
    fallback_text: str
    schema: JsonObject | None
    expires_at: datetime
    number: int
    name: str
    arguments: Json
    editable: list[str] | UnsetType = UNSET
    idempotency_key: str | UnsetType = UNSET
    # Of what was really asked, where a secret was redacted from what is shown.
    digest: str | UnsetType = UNSET

    @property
    def wait_id(self) -> str:
        return self.interaction_id

    @property
    def until(self) -> datetime:
        return self.expires_at


class Answer(Struct, frozen=True):
    """How a question was closed. Only the service itself expires or withdraws one."""

    interaction_id: str
    action: Literal["approve", "deny", "submit", "expire", "withdraw"]
    values: Json = None
    reason: str | UnsetType = UNSET
    arguments: JsonObject | UnsetType = UNSET
    answered_by: str | UnsetType = UNSET

    @property
    def wait_id(self) -> str:
        return self.interaction_id
