"""Turning how a call ended into its one result, and recording it."""

import logging
import time
from typing import NamedTuple

import msgspec
from msgspec import UNSET

from skillyard.catalog.snapshot import Registered
from skillyard.core.calls import CallResult, CallStatus
from skillyard.core.errors import Error, Interrupted, PartFailed, SkillError, SkillyardError
from skillyard.core.events import CallFinished, CallStarted
from skillyard.core.images import EXTENSIONS, Image, Presented, StoredImage, images_in
from skillyard.core.redaction import Redactor
from skillyard.core.values import Json, JsonObject, encode, new_id, shorten
from skillyard.engine.call.active import ActiveCall, Crashed, Stopped, Waiting
from skillyard.engine.log.replay import is_within
from skillyard.engine.services import Services
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.task.files import one_chunk, read_bytes
from skillyard.engine.wait.interactions import withdraw_questions
from skillyard.schema import normalise

PREVIEW_CHARACTERS = 1000
MESSAGE_CHARACTERS = 20_000
DETAILS_BYTES = 512 * 1024
MAY_HAVE_HAPPENED = "Its effect may or may not have happened: check before calling it again."

logger = logging.getLogger("skillyard.calls")


class Skipped(SkillError):
    code = "dependency_failed"


class Outcome(NamedTuple):
    """`value` is the whole result, even where `entry` only points to an artifact."""

    entry: CallResult
    value: Json = None


async def recorded_outcome(step: ActiveStep, finished: CallFinished) -> Outcome:
    entry = CallResult(*msgspec.structs.astuple(finished)[: len(CallResult.__struct_fields__)])
    return Outcome(entry, (await whole_result(step.services, step.task.task_id, entry)).result)


async def whole_result(services: Services, task_id: str, entry: CallResult) -> CallResult:
    if entry.artifact_id is UNSET:
        return entry
    content = await read_bytes(services, task_id, entry.artifact_id)
    return msgspec.structs.replace(entry, result=msgspec.json.decode(content), artifact_id=UNSET)


async def as_json(step: ActiveStep, value: object) -> Json:
    """With each `Image` stored as an artifact. Raises `ValueError` for what JSON cannot hold."""
    images: list[tuple[Image, JsonObject]] = []
    plain = normalise(value, images)
    for image, place in images:
        path = image.path or f"images/{new_id()}.{EXTENSIONS.get(image.media_type, 'img')}"
        artifact = await step.write_file(path, one_chunk(bytes(image.data)))
        place |= msgspec.to_builtins(StoredImage(artifact.artifact_id, artifact.path, image.media_type))
    return plain


async def success(call: ActiveCall, returned: object, registered: Registered) -> Outcome:
    shown = returned if isinstance(returned, Presented) else Presented(returned)
    try:
        value, beside = await as_json(call.step, shown.value), await as_json(call.step, shown.images)
    except ValueError as error:
        raise SkillError(f"The call ran, but its result cannot be made JSON: {error}", "invalid_result") from None
    if registered.returns and (fault := registered.returns.explain(value)):
        raise SkillError(f"The call ran, but its result is not what the skill declares. {fault}", "invalid_result")
    entry = _entry(call, "succeeded", None)
    entry.result = value = call.step.redactor.json(value)
    encoded = encode(value)
    if shown.text is not None:
        entry.text = call.step.clean(shown.text)
    if beside or b'"artifact_id"' in encoded:
        entry.images = list(dict.fromkeys(images_in([value, beside]))) or UNSET
    if len(encoded) > call.step.services.limits.inline_result_bytes:
        try:
            artifact = await call.step.write_file(f"results/{new_id()}.json", one_chunk(encoded))
        except SkillyardError as error:
            raise SkillError(
                f"The call ran, but its result cannot be kept. {error.message}", "invalid_result"
            ) from None
        preview = encoded[:PREVIEW_CHARACTERS].decode(errors="ignore")
        entry.artifact_id = artifact.artifact_id
        entry.result = {"artifact_id": artifact.artifact_id, "path": artifact.path, "size": len(encoded)}
        entry.result["preview"] = preview
    return Outcome(entry, value)


def failure(call: ActiveCall, raised: BaseException) -> Outcome:
    if isinstance(raised, Waiting):
        return Outcome(_entry(call, "waiting", None))
    return Outcome(_entry(call, *_classify(call, raised)))


def _classify(call: ActiveCall, raised: BaseException) -> tuple[CallStatus, Error]:
    if not isinstance(raised, SkillyardError):
        return "failed", unexpected(raised, call.name)
    error = safe_error(raised, call.step.redactor)
    harmless = call.skill is not None and call.skill.idempotent
    if isinstance(raised, Stopped):
        status: CallStatus = "cancelled" if error.code == "cancelled" else "failed"
        if call.began_at is None and not call.was_cut_short:
            was_waiting = call.was_entered
            when = "while this call was waiting" if was_waiting else "before this call started"
            retryable = status == "failed" and not was_waiting
            return status, Error(error.code, f"{error.message} {when}.", retryable, {"started": was_waiting})
        error = Error(error.code, f"{error.message} while this call was running.", details={"started": True})
        if harmless:
            return status, msgspec.structs.replace(error, retryable=status == "failed")
    elif isinstance(raised, Interrupted):
        if harmless:
            return "failed", msgspec.structs.replace(error, retryable=True)
    elif call.began_at and not harmless and (isinstance(raised, PartFailed) or not isinstance(raised, SkillError)):
        # Calling it again would repeat whatever it had done before that part failed.
        return "failed", msgspec.structs.replace(error, retryable=False)
    else:
        return "skipped" if isinstance(raised, Skipped) else "failed", error
    message = error.message if MAY_HAVE_HAPPENED in error.message else f"{error.message} {MAY_HAVE_HAPPENED}"
    return "unknown", Error(error.code, message, False, error.details)


def unexpected(raised: BaseException, name: str) -> Error:
    """The exception's text may hold secrets, so it goes to the log alone."""
    raised = raised.cause if isinstance(raised, Crashed) else raised
    kind = type(raised).__name__
    logger.error("%s raised %s", name, kind, exc_info=raised)
    return Error(
        "internal_error", f"{name} failed with {kind}. The service's log has the details.", False, {"type": kind}
    )


def safe_error(raised: SkillyardError, redactor: Redactor | None = None) -> Error:
    error, redactor = raised.error, redactor or Redactor()
    try:
        details = normalise(error.details)
    except ValueError as fault:
        details = {"unencodable": str(fault)}
    code, message, details = redactor.json([normalise(error.code), normalise(error.message), details])
    if len(encoded := encode(details)) > DETAILS_BYTES:
        details = {"cut": shorten(encoded.decode(), PREVIEW_CHARACTERS)}
    return Error(code, shorten(message, MESSAGE_CHARACTERS), error.retryable, details)


def _entry(call: ActiveCall, status: CallStatus, error: Error | None) -> CallResult:
    seconds = 0 if call.began_at is None else time.monotonic() - call.began_at
    repairs = call.step.redactor.json(call.repairs)
    return CallResult(call.request.id, call.name, status, None, error, repairs, round(seconds * 1000, 3))


def record_outcome(call: ActiveCall, entry: CallResult) -> None:
    step = call.step
    earlier = step.replay.finished.get(entry.id)
    if entry.status == "waiting" and earlier is not None:
        return
    if entry.status != "waiting":
        _close_what_is_left(step, entry)
    fields = msgspec.structs.asdict(entry)
    _record(step, CallFinished(**fields, parent_id=call.parent_id, request_digest=call.request_digest))


def _close_what_is_left(step: ActiveStep, entry: CallResult) -> None:
    """Give one result to each descendant that a crash or a pause left open and that nothing will now come back to."""
    if step.task.progress.interactions:
        withdraw_questions(step, entry.id)
    if entry.id not in step.replay.parents:
        return
    for call in reversed(list(step.replay.unfinished.values())):
        if call.id == entry.id or not is_within(call.id, entry.id):
            continue
        status: CallStatus
        if isinstance(call, CallStarted):
            status, error = "unknown", Error("interrupted", f"The service stopped during the call. {MAY_HAVE_HAPPENED}")
        else:
            details = {"started": call.id in step.replay.started}
            status, error = "cancelled", Error("cancelled", "Its parent ended while it was waiting.", False, details)
        _record(step, CallFinished(call.id, call.name, status, error=error, parent_id=call.parent_id))


def _record(step: ActiveStep, finished: CallFinished) -> None:
    step.replay.note_finished(finished)
    step.emit("call.finished", finished)
