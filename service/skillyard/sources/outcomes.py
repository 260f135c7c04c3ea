"""How a call to another program ends, whichever protocol carried it."""

import hashlib
import mimetypes
import re
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import msgspec

from skillyard.core.errors import Error, Interrupted, SkillError, SkillyardError
from skillyard.core.values import Json, JsonObject
from skillyard.engine import active_call

if TYPE_CHECKING:
    from skillyard.context import Context

MAX_REPLY_BYTES = 64 * 2**20

_TURNED_AWAY = (408, 429)
_LOST_BY_A_GATEWAY = (502, 504)


def unsendable(message: str) -> SkillError:
    return SkillError(message, code="invalid_arguments")


def unreachable(server: str, cause: str) -> SkillError:
    return SkillError(f"{server} cannot be reached, so nothing ran: {cause}", code="unavailable", retryable=True)


def too_large(server: str) -> SkillError:
    return SkillError(
        f"The call did run, but the reply from {server} is larger than {MAX_REPLY_BYTES // 2**20} MiB.",
        code="invalid_result",
    )


def is_idempotent(ctx: "Context") -> bool:
    """Of the running skill. A policy may have overruled what its source declared."""
    skill = active_call(ctx).skill
    return skill is not None and skill.idempotent


def leaves_unknown(status: int, *, idempotent: bool) -> bool:
    return status in _LOST_BY_A_GATEWAY and not idempotent


def refusal(status: int, message: str, details: Json, *, idempotent: bool) -> SkillError:
    """The error for an HTTP status that is not a success."""
    if leaves_unknown(status, idempotent=idempotent):
        return Interrupted(message, details=details)
    retryable = status in _TURNED_AWAY or (idempotent and status >= 500 and status != 501)
    return SkillError(message, code="http_error", retryable=retryable, details=details)


def passed_on(body: Json, *, is_unknown: bool) -> SkillError | None:
    """The other side's own error, when it is in Skillyard's shape. `is_unknown`: the work may have been done."""
    try:
        error = msgspec.convert(body, Error)
    except msgspec.ValidationError:
        return None
    kind = Interrupted if is_unknown or error.code == Interrupted.code else SkillError
    return kind(error.message, error.code, error.retryable, error.details)


async def saved(ctx: "Context", content: bytes, name: str, media_type: str) -> JsonObject:
    """The folder is named after the content, so the other side's choice of name never replaces another file."""
    name = re.sub(r'[\x00-\x1f\x7f:*?"<>|]', "_", re.split(r"[/\\]", name)[-1]).strip(". ") or "file"
    name = name.encode(errors="ignore")[-200:].decode(errors="ignore")
    if not PurePosixPath(name).suffix and media_type != "application/octet-stream":
        name += mimetypes.guess_extension(media_type) or ""
    path = f"downloads/{hashlib.sha256(content).hexdigest()[:12]}/{name}"
    try:
        artifact = await ctx.files.write(path, content)
    except SkillyardError as error:
        raise SkillError(f"The call did run, but its file was not kept. {error}", code="invalid_result") from error
    file = {"path": path, "artifact_id": artifact.artifact_id, "media_type": media_type, "size": len(content)}
    return {"type": "image"} | file if media_type.startswith("image/") else file
