"""The one path that every call takes, whichever door it came through."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase

import msgspec

from skillyard.catalog.snapshot import Registered
from skillyard.core import telemetry
from skillyard.core.errors import Interrupted, SkillError
from skillyard.core.events import CallStarted
from skillyard.core.skills import Skill
from skillyard.core.values import Json, encode
from skillyard.engine.call.active import ActiveCall, Waiting
from skillyard.engine.call.hooks import run_end_hooks, run_start_hooks
from skillyard.engine.call.outcome import Outcome, Skipped, failure, record_outcome, success
from skillyard.engine.call.references import has_markers
from skillyard.engine.wait.interactions import APPROVAL, ask

Invoke = Callable[[ActiveCall, Skill, Json], Awaitable[object]]


async def run_call(call: ActiveCall, invoke: Invoke) -> Outcome:
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": call.request.id}
    with telemetry.span("execute_tool", attributes) as span:
        try:
            registered = _resolve(call)
            _check_permission(call)
            _validate(call, registered)
            _await_approval(call, registered.skill)
            await _fetch_credentials(call, registered.skill)
            await _record_intent(call, registered.skill)
            returned = await _run(call, registered.skill, invoke)
            outcome = await success(call, returned, registered)
        except (Exception, Waiting) as raised:
            outcome = failure(call, raised)
        telemetry.note_call(span, call.skill, call.shown_arguments, outcome.entry)
        return await conclude(call, outcome)


async def conclude(call: ActiveCall, outcome: Outcome) -> Outcome:
    if call.running:
        await call.children_ended()
    record_outcome(call, outcome.entry)
    # With the record broken this outcome is not the call's: whoever finishes the step gives it one.
    if call.step.writer.failure:
        return outcome
    if meter := call.step.services.meter:
        meter.call_finished(call.skill.name if call.skill else None, outcome.entry)
    if call.step.catalog.hooks:
        await run_end_hooks(call, outcome.entry)
    return outcome


def _resolve(call: ActiveCall) -> Registered:
    request, step = call.request, call.step
    registered = step.catalog.find(request.name)
    if registered is not None:
        call.adopt(registered.skill)
    if call.was_cut_short and not (step.replay.started[request.id].repeatable and call.skill and call.skill.repeatable):
        call.skill = None
        raise Interrupted("The service stopped while this call was running.")
    call.check_not_stopped()
    if request.error is not None:
        raise SkillError(request.error.message, request.error.code, request.error.retryable, request.error.details)
    if registered is None:
        raise step.catalog.unknown(request.name, call.grants)
    call.repairs = call.repairs + registered.name_repairs(request.name)
    return registered


def _check_permission(call: ActiveCall) -> None:
    if not call.grants.allows("skills", call.name):
        raise SkillError(f"The skill {call.name!r} is not permitted here.", "permission_denied")


def _validate(call: ActiveCall, registered: Registered) -> None:
    call.arguments, repairs = registered.parameters.accept(call.arguments)
    call.repairs = call.repairs + repairs


def needs_approval(skill: Skill, globs: Sequence[str]) -> bool:
    return bool(skill.approvals) or (bool(globs) and any(fnmatchcase(skill.name, glob) for glob in globs))


def _await_approval(call: ActiveCall, skill: Skill) -> None:
    step = call.step
    # A question that was put stays binding, even if the skill has since stopped asking for approval.
    was_asked = (call.request.id, APPROVAL) in step.replay.questions
    if was_asked or needs_approval(skill, step.services.approvals):
        ask(call, APPROVAL, "confirmation", f"Run {skill.name}?")


async def _fetch_credentials(call: ActiveCall, skill: Skill) -> None:
    step = call.step
    for need in skill.credentials:
        if step.services.vault is None:
            raise SkillError(
                f"{skill.name} needs a credential for {need.provider}, and has none.", "missing_credential"
            )
        credential = call.credentials[need.provider] = await step.services.vault.resolve(step.task.tenant, need)
        step.redactor.add(credential.token, credential.provider)


async def _record_intent(call: ActiveCall, skill: Skill) -> None:
    step = call.step
    if call.was_entered and not skill.repeatable:
        raise SkillError(f"{skill.name} is no longer safe to enter again, so it cannot resume.", "replay_mismatch")
    if step.catalog.hooks and not call.was_entered:
        await run_start_hooks(call)
    if step.services.threads.any_overdue:
        await _await_overdue_calls(call)
    call.check_not_stopped()
    shown = call.shown_arguments
    if call.parent_id is None and len(encode(shown)) > step.services.limits.inline_result_bytes:
        # A large result is stored once, so the log keeps the references that brought it in.
        shown = call.request.arguments if has_markers(call.request.arguments) else shown
    started = CallStarted(call.request.id, skill.name, call.parent_id, shown, skill.repeatable, call.request_digest)
    step.replay.note_started(started)
    step.emit("call.started", started)
    if not skill.idempotent:
        await step.writer.commit()


async def _await_overdue_calls(call: ActiveCall) -> None:
    threads, task_id = call.step.services.threads, call.step.task.task_id
    if overdue := threads.in_the_way(task_id, call.is_sequential):
        await call.unless_stopped(asyncio.wait(overdue, timeout=call.timeout))
        call.check_not_stopped()
        if threads.in_the_way(task_id, call.is_sequential):
            raise Skipped(
                "An earlier call is still running past its end, and this one must not overlap it.", None, True
            )


async def _run(call: ActiveCall, skill: Skill, invoke: Invoke) -> object:
    call.grants = call.grants.narrowed(skill.permissions)
    call.may_wait = call.may_wait and skill.repeatable
    # The skill gets a copy, so that what it changes reaches neither the record nor another call.
    arguments = msgspec.json.decode(encode(call.arguments))
    return await call.enter(lambda: invoke(call, skill, arguments), call.timeout)
