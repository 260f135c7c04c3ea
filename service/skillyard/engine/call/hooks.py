"""Running the hooks of a call."""

import copy
import logging
from fnmatch import fnmatchcase

from skillyard.core.calls import CallResult
from skillyard.core.errors import SkillError
from skillyard.core.hooks import CallInfo, Hook, Moment
from skillyard.engine.call.active import ActiveCall, Crashed, apart

HOOK_SECONDS = 10

logger = logging.getLogger("skillyard.hooks")


async def run_start_hooks(call: ActiveCall) -> None:
    """A start hook is a guard, so one that breaks refuses the call just as one that objects does."""
    for hook in _matching(call, "start"):
        raised = await _run(hook, call, None)
        if isinstance(raised, SkillError):
            raise raised
        if raised is not None:
            logger.error("A start hook of %s failed", call.name, exc_info=raised)
            kind = type(raised.cause if isinstance(raised, Crashed) else raised).__name__
            raise SkillError(f"The call was not run, because a start hook failed with {kind}.", "internal_error")


async def run_end_hooks(call: ActiveCall, entry: CallResult) -> None:
    if entry.status == "waiting":
        return
    moment: Moment = "success" if entry.error is None else "cancel" if entry.error.code == "cancelled" else "error"
    for hook in _matching(call, moment) + _matching(call, "end"):
        if (raised := await _run(hook, call, entry)) is not None:
            logger.error("A %s hook of %s failed", hook.moment, call.name, exc_info=raised)


def _matching(call: ActiveCall, moment: Moment) -> list[Hook]:
    return [hook for hook in call.step.catalog.hooks if hook.moment == moment and fnmatchcase(call.name, hook.skills)]


async def _run(hook: Hook, call: ActiveCall, entry: CallResult | None) -> BaseException | None:
    info = CallInfo(call.step.task.task_id, call.id, call.parent_id, call.name, call.arguments, entry)
    return await apart(lambda: hook.run(copy.deepcopy(info)), HOOK_SECONDS)
