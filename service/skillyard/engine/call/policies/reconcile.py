"""Finding out what became of a call that would otherwise be `unknown`."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from skillyard.core.calls import Call
from skillyard.core.errors import Error, SkillError
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.call.outcome import Outcome, real_result, record_settling, success, waiting
from skillyard.engine.call.settling import RunCall, aside, real_arguments, run_aside
from skillyard.engine.log.replay import RECONCILE

NOT_DONE = "not_done"


async def reconciling(call: ActiveCall, name: str, run: Callable[[], Awaitable[Outcome]], run_call: RunCall) -> Outcome:
    outcome = await run()
    step, record, entry = call.step, call.record, outcome.entry
    if entry.status != "unknown" or entry.error is None or record is None or record.started is None:
        return outcome
    try:
        record_settling(call, outcome)
        await _await_own_code(call)
        arguments = {"arguments": real_arguments(record), "idempotency_key": call.idempotency_key}
        reconciler = aside(call, call.id, Call(f"{call.id}/{RECONCILE}", name, arguments))
        reconciler.limit = reconciler.limit or call.limit
        found = await run_aside(call, reconciler, run_call)
        if found.status == "waiting":
            return waiting(call)
        if found.entry.error is None:
            call.repairs = [*entry.repairs, f"The call's outcome was unknown, and {name} found this result."]
            return await success(call, await real_result(step, found))
        if found.status == "failed" and found.entry.error.code == NOT_DONE:
            message = f"The call was cut short, and {name} found that it had no effect. {found.entry.error.message}"
            return Outcome(replace(entry, status="failed", error=Error(NOT_DONE, message)))
        cause = found.entry.error.message
    except SkillError as error:
        cause = error.message
    message = f"{entry.error.message} {name} could not tell: {cause}"
    return Outcome(replace(entry, error=replace(entry.error, message=message)))


async def _await_own_code(call: ActiveCall) -> None:
    """While it runs it may yet have its effect, so an answer would be worthless."""
    services = call.step.services
    if bodies := services.threads.still_running(call.step.task.task_id, call.id):
        seconds = max(call.timeout, services.limits.call_seconds)
        if (await asyncio.wait(bodies, timeout=seconds))[1]:
            raise SkillError(f"The call's code was still running {seconds:g} s later.")
