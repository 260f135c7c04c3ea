"""Asking a person before a call runs."""

import copy
import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase

from skillyard.catalog.snapshot import Registered
from skillyard.core.policies import Approval, RemoteCondition
from skillyard.core.skills import Skill
from skillyard.core.values import Json
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.wait.questions import APPROVAL, Question, ask, edit_notes

logger = logging.getLogger("skillyard.calls")


def may_ask(call: ActiveCall, skill: Skill) -> bool:
    return bool(skill.approval or skill.added_approvals or call.step.services.approvals or call.step.replay.waits)


async def await_approval(call: ActiveCall, registered: Registered) -> None:
    step, skill = call.step, registered.skill
    asking = [it for it in _asking(skill, step.services.approvals, call.arguments) if await _holds_remotely(it, call)]
    # A question that was put stays binding, even if the skill has since stopped asking for approval.
    if not asking and (call.id, "question", APPROVAL) not in step.replay.waits:
        return
    editable = [name for name in asking[0].editable if all(name in it.editable for it in asking)] if asking else []
    answer = await ask(call, APPROVAL, Question("confirmation", f"Run {skill.name}?", editable=editable))
    if skill.idempotent:
        # Such a call commits no intent, and an approval counts only once it is stored.
        await step.writer.flush()
    if answer.arguments:
        call.arguments, _ = registered.parameters.accept(call.arguments | answer.arguments)
        for note in edit_notes(answer):
            call.note(note)


def needs_approval(skill: Skill, globs: Sequence[str], arguments: Json = None) -> bool:
    """Without the arguments, whether it might."""
    return bool(_asking(skill, globs, arguments))


def _asking(skill: Skill, globs: Sequence[str], arguments: Json) -> list[Approval]:
    asking = [approval for approval in skill.approvals if _holds(approval, skill, arguments)]
    return [*asking, Approval()] if globs and any(fnmatchcase(skill.name, glob) for glob in globs) else asking


async def _holds_remotely(approval: Approval, call: ActiveCall) -> bool:
    try:
        return not isinstance(approval.when, RemoteCondition) or await approval.when.holds(call.arguments)
    except Exception:
        logger.warning("The approval rule of %s raised, so the call asks", call.name, exc_info=True)
        return True


def _holds(approval: Approval, skill: Skill, arguments: Json) -> bool:
    if approval.when is None or arguments is None:
        return True
    try:
        return bool(approval.when(copy.deepcopy(arguments)))
    except (Exception, SystemExit):
        logger.warning("The approval rule of %s raised, so the call asks", skill.name, exc_info=True)
        return True
