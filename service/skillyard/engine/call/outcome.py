"""Turning how a call ended into its one result, and recording it."""

import logging
import time
from collections.abc import Iterator, Mapping
from typing import TypeVar

import msgspec
from msgspec import UNSET, Struct

from skillyard.core.calls import CallResult, CallStatus
from skillyard.core.errors import Error, Interrupted, PartFailed, SkillError, SkillyardError, Unavailable
from skillyard.core.events import CallFinished, CallSettling
from skillyard.core.images import Image, Presented, images_in
from skillyard.core.interactions import Answer
from skillyard.core.redaction import Redactor
from skillyard.core.values import Json, JsonObject, encode, shorten
from skillyard.engine.call.active import ActiveCall, Crashed, Skipped, Stopped, Waiting
from skillyard.engine.log.replay import SMALL_RESULT_BYTES
from skillyard.engine.services import Services
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.task.client_skills import CLIENT
from skillyard.engine.task.files import read_bytes
from skillyard.engine.wait.questions import APPROVAL, edit_notes
from skillyard.engine.wait.waits import withdraw_waits
from skillyard.schema import normalise

Finished = TypeVar("Finished", bound=CallFinished)

PREVIEW_CHARACTERS = 1000
MESSAGE_CHARACTERS = 20_000
DETAILS_BYTES = 512 * 1024
MAY_HAVE_HAPPENED = "Its effect may or may not have happened: check before calling it again."

logger = logging.getLogger("skillyard.calls")


class Outcome(Struct, frozen=True):
    """`value` is the real result, unless it has to be read back. `entry` is what is shown and stored.

    With `may_replay`, the failure could pass if the call were entered again, though calling it anew is not safe.
    """

    entry: CallResult
    value: Json = UNSET
    may_replay: bool = False

    @property
    def status(self) -> CallStatus:
        return self.entry.status


class Results(Mapping[str, Json]):
    """The real results of calls, by id. One that cannot be had raises only when it is used."""

    def __init__(self, values: Mapping[str, Json]) -> None:
        self._values = values

    @classmethod
    async def of(cls, step: ActiveStep, outcomes: Mapping[str, Outcome]) -> "Results":
        values = {}
        for call_id, outcome in outcomes.items():
            try:
                values[call_id] = await real_result(step, outcome)
            except SkillError as error:
                values[call_id] = error
        return cls(values)

    def without_prefix(self, prefix: str) -> "Results":
        return Results({call_id.removeprefix(prefix): value for call_id, value in self._values.items()})

    def __getitem__(self, call_id: str) -> Json:
        if isinstance(value := self._values[call_id], SkillError):
            raise value
        return value

    def __contains__(self, call_id: object) -> bool:
        return call_id in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


async def real_result(step: ActiveStep, outcome: Outcome) -> Json:
    entry, record = outcome.entry, step.replay.calls.get(outcome.entry.id)
    if outcome.value is not UNSET:
        return outcome.value
    if entry.redacted:
        if record and record.real_result is not UNSET:
            return record.real_result
        raise redacted(f"The result of {entry.id!r}")
    try:
        return (await whole_result(step.services, step.task.task_id, entry)).result
    except Unavailable as error:
        raise SkillError(f"The result of {entry.id!r} is needed, and is lost. {error.message}", "result_lost") from None


def redacted(what: str) -> SkillError:
    return SkillError(f"{what} is needed again, but a secret was redacted from it when it was stored.", "redacted")


async def whole_result(services: Services, task_id: str, entry: CallResult) -> CallResult:
    if entry.artifact_id is UNSET:
        return entry
    content = await read_bytes(services, task_id, entry.artifact_id)
    return msgspec.structs.replace(entry, result=msgspec.json.decode(content), artifact_id=UNSET)


async def success(call: ActiveCall, returned: object) -> Outcome:
    step, returns = call.step, call.registered and call.registered.returns
    presented = returned if isinstance(returned, Presented) else None
    value = await _as_json(step, presented.value if presented else returned)
    if returns and (fault := returns.explain(value)):
        raise SkillError(f"The call ran, but its result is not what the skill declares. {fault}", "invalid_result")
    entry = _entry(call, "succeeded", None)
    entry.result = step.redactor.json(value)
    if entry.result is not value:
        entry.redacted = True
    encoded, most = encode(entry.result), step.services.limits.inline_result_bytes
    if presented and presented.text is not None:
        entry.text = shorten(step.clean(presented.text), most)
    if presented or b'"artifact_id"' in encoded:
        beside = await _as_json(step, presented.images) if presented else None
        entry.images = list(dict.fromkeys(images_in([entry.result, beside]))) or UNSET
    if len(encoded) <= most and _has_room(step, len(encoded)):
        return Outcome(entry, value)
    try:
        artifact = await step.write_own_file("results", "json", encoded)
    except SkillyardError as error:
        raise SkillError(f"The call ran, but its result cannot be kept. {error.message}", "invalid_result") from None
    preview = encoded[:PREVIEW_CHARACTERS].decode(errors="ignore")
    entry.artifact_id = artifact.artifact_id
    entry.result = {
        "artifact_id": artifact.artifact_id,
        "path": artifact.path,
        "size": len(encoded),
        "preview": preview,
    }
    # Whoever needs a large result reads it back, so that a batch of them is not all in memory at once.
    return Outcome(entry, value if entry.redacted else UNSET)


def _has_room(step: ActiveStep, size: int) -> bool:
    if size <= SMALL_RESULT_BYTES:
        return True
    if step.replay.inline_bytes + size > step.services.limits.inline_step_bytes:
        return False
    step.replay.inline_bytes += size
    return True


async def _as_json(step: ActiveStep, value: object) -> Json:
    images: list[tuple[Image, JsonObject]] = []
    try:
        plain = normalise(value, images)
    except ValueError as error:
        raise SkillError(f"The call ran, but its result cannot be made JSON: {error}", "invalid_result") from None
    try:
        for image, place in images:
            place |= await step.store_image(image)
    except SkillyardError as error:
        raise SkillError(f"The call ran, but its image cannot be kept. {error.message}", "invalid_result") from None
    return plain


def failure(call: ActiveCall, raised: BaseException) -> Outcome:
    if isinstance(raised, Waiting):
        return Outcome(_entry(call, "waiting", None))
    is_part = isinstance(raised, PartFailed) or _is_refused_halfway(call, raised)
    is_passing = is_part and isinstance(raised, SkillyardError) and raised.retryable
    may_replay = is_passing and call.skill is not None and call.skill.repeatable
    return Outcome(_entry(call, *_classify(call, raised)), may_replay=may_replay)


def _is_refused_halfway(call: ActiveCall, raised: BaseException) -> bool:
    """It made children earlier, and now could not be entered again, as when its limit has no room."""
    return call.began_at is None and call.step.replay.has_children(call.id) and not isinstance(raised, Stopped)


def waiting(call: ActiveCall) -> Outcome:
    return failure(call, Waiting())


def _classify(call: ActiveCall, raised: BaseException) -> tuple[CallStatus, Error]:
    if not isinstance(raised, SkillyardError):
        return "failed", unexpected(raised, call.name)
    error = safe_error(raised, call.step.redactor)
    started = call.record.started if call.record else None
    harmless = call.skill is not None and call.skill.idempotent and (started is None or started.repeatable)
    if isinstance(raised, Stopped):
        status: CallStatus = "cancelled" if error.code == "cancelled" else "failed"
        is_with_client = call.was_entered and call.skill is not None and call.skill.source == CLIENT
        if call.began_at is None and not call.was_cut_short and not is_with_client:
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
    elif _is_refused_halfway(call, raised):
        message = f"{error.message} It had already made calls of its own, which stand unless they were undone."
        return "failed", Error(error.code, message, error.retryable and harmless, error.details)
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
    return Error(code, shorten(message, MESSAGE_CHARACTERS), error.retryable, bounded(details, DETAILS_BYTES))


def _entry(call: ActiveCall, status: CallStatus, error: Error | None) -> CallResult:
    seconds = 0 if call.began_at is None else time.monotonic() - call.began_at
    repairs = call.step.redactor.json(call.repairs)
    return CallResult(call.id, call.name, status, None, error, repairs, round(seconds * 1000, 3))


def record_outcome(call: ActiveCall, outcome: Outcome) -> None:
    step, entry, record = call.step, outcome.entry, call.record
    if entry.status == "waiting":
        # One that a crash cut short must still read as that, until it is entered again.
        if record and (record.entry or (record.was_cut_short and call.began_at is None and not record.settling)):
            return
    elif step.task.progress.interactions or step.task.progress.waits:
        for ending in withdraw_waits(step.writer, call.id, step.body.step_id):
            step.replay.note(ending)
    if step.replay.waits and call.began_at is None:
        _recall_edit(call, entry)
    if call.skill and call.skill.retry and entry.attempts is UNSET:
        entry.attempts = record.attempts if record else 0
    finished = _as_event(CallFinished, call, entry)
    if record is None or record.started is None:
        finished.arguments = _shown_arguments(call)
    record = step.replay.note_finished(finished, entry)
    if entry.redacted:
        record.real_result = outcome.value
    step.emit("call.finished", finished)


def _recall_edit(call: ActiveCall, entry: CallResult) -> None:
    """A call that ran with edited arguments may end, after a crash or a cancel, without passing its approval again."""
    approval, record = call.step.replay.waits.get((call.id, "question", APPROVAL)), call.record
    answer = approval and approval.ending
    if isinstance(answer, Answer) and answer.arguments and record and record.started:
        call.arguments = record.started.arguments
        entry.repairs = list(dict.fromkeys([*edit_notes(answer), *entry.repairs]))


def record_settling(call: ActiveCall, outcome: Outcome) -> None:
    """From here on the call's own code is never entered again for this try, whatever happens to the step."""
    if call.record is None or call.record.settling is not outcome.entry:
        call.step.record("call.settling", _as_event(CallSettling, call, outcome.entry))
        assert call.record is not None
        call.record.settling = outcome.entry


def _as_event(kind: type[Finished], call: ActiveCall, entry: CallResult) -> Finished:
    return kind.of(entry, parent_id=call.parent_id, request_digest=call.request_digest, batch=call.step.plan.since)


def _shown_arguments(call: ActiveCall) -> Json:
    arguments = call.arguments
    if isinstance(arguments, dict) and arguments.keys() == {"$literal"}:
        arguments = arguments["$literal"]
    return bounded(call.step.redactor.json(arguments), DETAILS_BYTES)


def bounded(value: Json, most_bytes: int) -> Json:
    """For what is only shown. A larger value gives way to its start, marked as cut."""
    encoded = encode(value)
    return value if len(encoded) <= most_bytes else {"cut": shorten(encoded.decode(), PREVIEW_CHARACTERS)}
