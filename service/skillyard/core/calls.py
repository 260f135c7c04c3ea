"""A call, and how it ended."""

from typing import Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType, field

from skillyard.core.errors import Error, Interrupted, PartFailed, SkillError
from skillyard.core.images import StoredImage
from skillyard.core.values import Json

CallStatus: TypeAlias = Literal["succeeded", "failed", "skipped", "waiting", "cancelled", "unknown", "undone"]
# The code by which a search finds the calls that have an `undo_error`.
UNDO_FAILED = "undo_failed"


class Call(Struct):
    """One requested use of a skill. With an `error` it was unreadable, and fails without running."""

    id: str
    name: str
    arguments: Json = field(default_factory=dict)
    after: list[str] = []
    repairs: list[str] = []
    error: Error | None = None


class CallResult(Struct):
    """The outcome of one call. With `artifact_id`, the result was too large to show, and is that artifact.

    A model reads `text`, if there is one, in place of the result, and sees `images`. With `redacted`, a secret was
    taken out of the result as it is shown. With `undo_error`, the call should have been undone, and was not.
    """

    id: str
    name: str
    status: CallStatus
    result: Json = None
    error: Error | None = None
    repairs: list[str] = []
    duration_ms: float = 0.0
    artifact_id: str | UnsetType = UNSET
    text: str | UnsetType = UNSET
    images: list[StoredImage] | UnsetType = UNSET
    redacted: bool | UnsetType = UNSET
    attempts: int | UnsetType = UNSET
    undo_error: Error | UnsetType = UNSET


def error_of(entry: CallResult) -> SkillError | None:
    """What the call's failure is raised as, in whoever asked for it."""
    if entry.error is None:
        return None
    kind = Interrupted if entry.status == "unknown" else PartFailed
    return kind(entry.error.message, entry.error.code, entry.error.retryable, entry.error.details)
