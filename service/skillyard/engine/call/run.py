"""The one path that every call takes, whichever door it came through."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from msgspec import UNSET

from skillyard.catalog.snapshot import Registered
from skillyard.core import telemetry
from skillyard.core.errors import Interrupted, SkillError, WorkerDied
from skillyard.core.events import CallStarted
from skillyard.core.permissions import Grants
from skillyard.core.skills import Skill
from skillyard.core.values import Json, encode
from skillyard.engine.call.active import ActiveCall, Skipped, Waiting
from skillyard.engine.call.hooks import run_end_hooks, run_start_hooks
from skillyard.engine.call.outcome import Outcome, failure, record_outcome, success
from skillyard.engine.call.overdue import note_running_code
from skillyard.engine.call.policies import await_approval, may_ask, take_turn, with_policies
from skillyard.engine.call.references import has_markers
from skillyard.engine.call.settling import MAX_RECOVERIES, close_children
from skillyard.engine.call.suspects import space_out_suspect
from skillyard.engine.task.client_skills import CLIENT

Invoke = Callable[[ActiveCall, Skill, Json], Awaitable[object]]


async def run_call(call: ActiveCall, invoke: Invoke) -> Outcome:
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": call.id}
    with telemetry.span("execute_tool", attributes) as span:
        outcome = await with_policies(call, partial(_try, call, invoke), partial(run_call, invoke=invoke))
        if span.is_recording():
            telemetry.note_call(span, call.skill, call.step.redactor.json(call.arguments), outcome.entry)
        return await conclude(call, outcome)


async def _try(call: ActiveCall, invoke: Invoke) -> Outcome:
    if call.record and call.record.settling:
        outcome = Outcome(call.record.settling)
    else:
        try:
            registered = _resolve(call)
            _check_permission(call, registered.skill)
            _validate(call, registered)
            if may_ask(call, registered.skill):
                await await_approval(call, registered)
            if call.is_suspect:
                await space_out_suspect(call)
            if call.limit:
                await take_turn(call, call.limit)
            if registered.skill.credentials:
                await _fetch_credentials(call, registered.skill)
            await _record_intent(call, registered)
            outcome = await success(call, await _run(call, registered.skill, invoke))
        except (Exception, Waiting) as raised:
            if isinstance(raised, WorkerDied) and _may_enter_again(call):
                call.reset()
                return await _try(call, invoke)
            outcome = failure(call, raised)
    return await close_children(call, outcome, partial(run_call, invoke=invoke))


def _may_enter_again(call: ActiveCall) -> bool:
    """As often as after crashes of the service."""
    skill, record = call.skill, call.record
    if not (skill and skill.repeatable and record) or call.stopped:
        return False
    return record.attempts <= MAX_RECOVERIES and not (skill.retry and record.attempts >= skill.retry.attempts)


async def conclude(call: ActiveCall, outcome: Outcome) -> Outcome:
    step = call.step
    record_outcome(call, outcome)
    if outcome.entry.error and call.parent and call.parent.is_halted_by(outcome.entry):
        call.parent.halted_by = call.parent.halted_by or outcome.entry
    # With the writer broken this outcome is not the call's: whoever finishes the step gives it one.
    if step.writer.failure:
        return outcome
    if outcome.status == "unknown":
        note_running_code(call)
    if meter := step.services.meter:
        meter.call_finished(call.name if call.skill or call.was_entered else None, outcome.entry)
    if step.catalog.hooks:
        await run_end_hooks(call, outcome.entry)
    return outcome


def _resolve(call: ActiveCall) -> Registered:
    request, record = call.request, call.record
    if record and record.started and call.was_cut_short:
        if not (record.started.repeatable and call.skill and call.skill.repeatable):
            raise Interrupted("The service stopped while this call was running.")
        if call.skill.retry and record.attempts >= call.skill.retry.attempts:
            raise Interrupted("The service stopped during the last try of this call.")
    call.check_may_start()
    if call.refusal:
        raise call.refusal
    if request.error is not None:
        raise SkillError(request.error.message, request.error.code, request.error.retryable, request.error.details)
    if call.repairs and not call.step.takes_repairs:
        needed, call.repairs = " ".join(call.repairs), []
        raise SkillError(f"Repairs are off in this task, and the call would need this: {needed}", "invalid_arguments")
    if call.registered is None:
        raise call.step.catalog.unknown(request.name, call.grants)
    call.repairs = call.repairs + call.registered.name_repairs(request.name)
    return call.registered


def _check_permission(call: ActiveCall, skill: Skill) -> None:
    grants, step = call.grants, call.step
    if skill.internal:
        # Only the code that calls it knows of it. An undo and a reconciler are called by no skill.
        caller = call.parent.skill if call.parent else None
        grants = Grants().narrowed(caller.permissions if caller else None)
    elif skill.source == CLIENT:
        # A key's globs guard what the service would run.
        grants = grants.without_first(len(step.task.progress.allows))
    if not grants.allows("skills", call.name):
        raise SkillError(f"The skill {call.name!r} is not permitted here.", "permission_denied")


def _validate(call: ActiveCall, registered: Registered) -> None:
    if call.parent_id is not None and len(encode(call.arguments)) > (most := call.step.services.limits.body_bytes):
        raise SkillError(f"A child's arguments may have {most} bytes. Pass more through a file.", "limit_exceeded")
    call.arguments, repairs = registered.parameters.accept(call.arguments, repair=call.step.takes_repairs)
    call.repairs = call.repairs + repairs


async def _fetch_credentials(call: ActiveCall, skill: Skill) -> None:
    step = call.step
    for need in skill.credentials:
        if step.services.vault is None:
            raise SkillError(
                f"{skill.name} needs a credential for {need.provider}, and has none.", "missing_credential"
            )
        credential = call.credentials[need.provider] = await step.services.vault.resolve(step.task.account, need)
        step.redactor.add(credential.token, credential.provider)


async def _record_intent(call: ActiveCall, registered: Registered) -> None:
    step, skill, record = call.step, registered.skill, call.record
    is_resumed = record is not None and record.is_open and not call.was_cut_short
    if is_resumed and not (skill.repeatable or skill.resumable):
        raise SkillError(f"{skill.name} is no longer safe to enter again, so it cannot resume.", "replay_mismatch")
    if step.catalog.hooks and not call.was_entered:
        await run_start_hooks(call)
    if step.services.threads.any_overdue:
        await _await_overdue_calls(call)
    call.check_may_start()
    shown = step.redactor.json(call.arguments)
    attempt = (record.attempts if record else 0) + (not is_resumed)
    started = CallStarted(
        *(call.id, skill.name, call.parent_id, shown, skill.repeatable, call.request_digest, attempt),
        *(step.plan.since, registered.version, UNSET if shown is call.arguments else True, skill.undo or UNSET),
    )
    is_needed_later = skill.undo or skill.reconcile
    if call.parent_id is None and not is_needed_later and call.given is not call.request.arguments:
        # A large result is stored once, so the log keeps the references that brought it in.
        is_large = len(encode(shown)) > step.services.limits.inline_result_bytes
        started.arguments = call.request.arguments if is_large and has_markers(call.request.arguments) else shown
    step.record("call.started", started)
    if started.redacted:
        step.replay.calls[call.id].real_arguments = call.arguments
    # A try that a crash could hide would not be counted, and an effect that it could hide would not be undone.
    if not skill.idempotent or skill.retry or skill.undo or call.is_suspect:
        await step.writer.commit()


async def _await_overdue_calls(call: ActiveCall) -> None:
    threads, task_id = call.step.services.threads, call.step.task.task_id
    if overdue := threads.in_the_way(task_id, call.is_sequential):
        await call.unless_stopped(asyncio.wait(overdue, timeout=call.timeout))
        call.check_may_start()
        if threads.in_the_way(task_id, call.is_sequential):
            raise Skipped(
                "An earlier call is still running past its end, and this one must not overlap it.", None, True
            )


def _run(call: ActiveCall, skill: Skill, invoke: Invoke) -> Awaitable[object]:
    call.grants = call.grants.narrowed(skill.permissions)
    call.may_wait = call.may_wait and (skill.repeatable or skill.resumable)
    # The skill gets a copy, so that what it changes reaches neither the log nor another call.
    arguments = msgspec.json.decode(encode(call.arguments))
    if call.ticket:
        call.ticket.start()
    return call.enter(partial(invoke, call, skill, arguments), call.timeout)
