"""Settling a call whose outcome is unknown, once someone has found out what it did."""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, Struct

from skillyard.core.calls import CallResult
from skillyard.core.errors import Conflict, Error, Forbidden, InvalidRequest, NotFound
from skillyard.core.events import CallResolved
from skillyard.core.permissions import Caller
from skillyard.core.redaction import redactor_for
from skillyard.core.store import CallPlace
from skillyard.core.tasks import FINISHED
from skillyard.core.values import Json, encode
from skillyard.engine.call.overdue import is_code_running
from skillyard.engine.log.replay import UNDO, CallRecord, Replay
from skillyard.engine.services import Services
from skillyard.engine.step.plan import Name, Plan, decode_plan
from skillyard.engine.task.client_skills import client_skills
from skillyard.engine.task.writer import TaskWriter
from skillyard.engine.wait.questions import may_use

STEPS_PER_READ = 20


class Resolution(Struct, forbid_unknown_fields=True):
    """What became of a call that is `unknown`. `undone` is for one whose undo failed, and was then done by hand."""

    call_id: Annotated[str, Meta(max_length=4096, pattern="^[^\\x00]*$")]
    status: Literal["succeeded", "failed", "undone"]
    step_id: Annotated[Name, Meta(description="Needed if calls of several steps have that id.")] | None = None
    result: Annotated[Json, Meta(description="What a call that succeeded would have returned.")] = None
    reason: Annotated[str, Meta(max_length=10_000)] | None = None
    resume: Annotated[bool, Meta(description="Also run the calls that were skipped because of it.")] = False


async def find_call(services: Services, task_id: str, resolution: Resolution) -> CallPlace:
    places = await services.store.calls_named(task_id, resolution.call_id)
    if resolution.step_id is not None:
        step = await services.store.step(task_id, resolution.step_id)
        places = [place for place in places if step and place.batch == decode_plan(step.row.plan).since]
    if not places:
        raise NotFound(f"The task has no call {resolution.call_id!r}{' in that step' * bool(resolution.step_id)}.")
    if len(places) > 1:
        steps = [place.step_id for place in places]
        raise Conflict(f"{len(places)} calls have that id. Say which with step_id.", details={"step_ids": steps})
    return places[0]


async def find_unknown(services: Services, task_id: str, resolution: Resolution) -> CallPlace:
    place = await find_call(services, task_id, resolution)
    if resolution.status == "undone":
        if "undo_error" not in msgspec.json.decode(place.entry):
            refusal = InvalidRequest if place.status == "unknown" else Conflict
            raise refusal(f"Only a call whose undo failed can be resolved as undone, and this one is {place.status}.")
    elif place.status != "unknown":
        raise Conflict(f"Only an unknown call can be resolved, and this one is {place.status}.")
    return place


async def resolve(writer: TaskWriter, caller: Caller, resolution: Resolution) -> Plan | None:
    """Returns the plan to resume, if that was asked for. The caller holds `writer.deciding`."""
    services, task = writer.services, writer.task
    await writer.flush()
    place = await find_unknown(services, task.task_id, resolution)
    replay = await Replay.load(services.store, task.task_id, place.batch, place.step_id)
    record = replay.calls[resolution.call_id]
    assert record.entry is not None
    if record.name not in client_skills(task) and not may_use(writer, caller, record.name):
        raise Forbidden(f"This key may not use {record.name}, so it may not resolve a call of it.")
    entry = _settled(writer, caller, record.entry, resolution)
    if await is_code_running(writer, place.batch, record.id):
        raise Conflict("The call's code is still running, and may yet have its effect. Try again once it has ended.")
    plan = await _plan_to_resume(writer, place, replay, resolution) if resolution.resume else None
    _record(writer, caller, place.batch, record, entry, resolution)
    if entry.status == "succeeded" and record.id == f"{record.parent_id}/{UNDO}":
        owner = replay.calls[record.id.removesuffix(f"/{UNDO}")]
        if owner.entry and owner.entry.undo_error:
            undone = _settled(writer, caller, owner.entry, Resolution(owner.id, "undone", reason=resolution.reason))
            _record(writer, caller, place.batch, owner, undone, resolution)
    if plan is None:
        writer.repeat_finish()
    return plan


def _record(
    writer: TaskWriter, caller: Caller, batch: int, record: CallRecord, entry: CallResult, resolution: Resolution
) -> None:
    resolved = CallResolved.of(
        entry,
        parent_id=record.parent_id,
        request_digest=record.request_digest,
        batch=batch,
        previous=record.entry,
        resolved_by=caller.name,
        reason=resolution.reason,
        resume=resolution.resume,
    )
    writer.emit("call.resolved", resolved, None)
    if writer.step:
        writer.step.hear(resolved)


def _settled(writer: TaskWriter, caller: Caller, earlier: CallResult, resolution: Resolution) -> CallResult:
    if resolution.status != "succeeded" and resolution.result is not None:
        raise InvalidRequest("Only a call that succeeded takes a result.")
    reason = f" The reason given: {resolution.reason}" if resolution.reason else ""
    if resolution.status == "undone":
        error = Error("undone", f"{caller.name or 'A person'} undid the call. It has no effect now.{reason}")
        return msgspec.structs.replace(earlier, status="undone", error=error, undo_error=UNSET)
    if resolution.status == "failed":
        error = Error("not_done", f"{caller.name or 'A person'} found that the call had no effect.{reason}")
        return msgspec.structs.replace(earlier, status="failed", error=error)
    registered = writer.services.catalog.snapshot.find_for_code(earlier.name)
    if registered and registered.returns and (fault := registered.returns.explain(resolution.result)):
        raise InvalidRequest(f"The result is not what {earlier.name} declares. {fault}")
    if len(encode(resolution.result)) > (most := writer.services.limits.inline_result_bytes):
        raise InvalidRequest(f"The result may have {most} bytes.")
    shown = redactor_for(writer.task.account).json(resolution.result)
    redacted = UNSET if shown is resolution.result else True
    return msgspec.structs.replace(earlier, status="succeeded", error=None, result=shown, redacted=redacted)


async def _plan_to_resume(writer: TaskWriter, place: CallPlace, replay: Replay, resolution: Resolution) -> Plan:
    task, record = writer.task, replay.calls[resolution.call_id]
    if resolution.status != "succeeded" or record.parent_id is not None:
        raise InvalidRequest("Only a top-level call that succeeded can be resumed from. Nothing was changed.")
    plan = await _latest_batch(writer)
    if task.progress.cancelling or plan.since != place.batch or plan.is_undoing:
        cause = (
            "The task was cancelled"
            if task.progress.cancelling
            else "The task has taken another batch since"
            if plan.since != place.batch
            else "The batch was undone"
        )
        raise Conflict(f"{cause}, so it cannot resume. Nothing was changed.")
    if replay.has_undone_below(record.id):
        raise Conflict("The call's children were undone, so it cannot resume. Nothing was changed.")
    plan.revises |= not plan.paused
    plan.last |= task.status in FINISHED
    plan.said = [] if plan.revises else plan.said
    return plan


async def _latest_batch(writer: TaskWriter) -> Plan:
    """A step with no calls, such as a model's answer in words, is no batch."""
    for end in range(writer.task.progress.steps, 0, -STEPS_PER_READ):
        count = min(end, STEPS_PER_READ)
        for stored in reversed(await writer.services.store.steps(writer.task.task_id, end - count, count)):
            if (plan := decode_plan(stored.row.plan)).calls:
                return plan
    return Plan()
