"""After a crash, any call that was running may be its cause. Those that are run again must not cause another."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

from skillyard.context import Context
from skillyard.core.errors import SkillError
from skillyard.core.skills import Skill
from skillyard.core.values import JsonObject
from skillyard.engine.call.active import ActiveCall

FIRST_PAUSE_SECONDS = 0.2
PAUSE_FACTOR = 4
LONGEST_PAUSE_SECONDS = 5
# Workers are few. After the first crash, suspects beyond this many would wait too long for one, and run in the service.
MOST_APART = 32

logger = logging.getLogger("skillyard.calls")
_apart: set[ActiveCall] = set()
_Run: TypeAlias = Callable[[JsonObject, Context], Awaitable[object]]


async def space_out_suspect(call: ActiveCall) -> None:
    """The pause is random, so that suspects which must run in this process seldom run at the same moment."""
    task = call.step.task
    logger.warning(
        "%s may have been running in task %s when its step was broken off (%d times so far). It is run again.",
        *(
            call.name,
            task.task_id,
            task.progress.recoveries,
        ),
    )
    longest = min(FIRST_PAUSE_SECONDS * PAUSE_FACTOR ** (task.progress.recoveries - 1), LONGEST_PAUSE_SECONDS)
    await call.unless_stopped(asyncio.sleep(random.uniform(0, longest)))


def run_code_of(call: ActiveCall, skill: Skill, arguments: JsonObject, context: Context) -> Awaitable[object]:
    """A suspect runs in a worker if it is from a skill file. A program's own skill may need that program's state."""
    workers = call.step.services.workers
    if workers and skill.isolated:
        return workers.run(skill, arguments, context)
    if (
        workers
        and call.is_suspect
        and skill.code
        and (len(_apart) < MOST_APART or call.step.task.progress.recoveries > 1)
    ):
        return _run_apart(call, partial(workers.run, skill), skill.run, arguments, context)
    return skill.run(arguments, context)


async def _run_apart(call: ActiveCall, in_worker: _Run, here: _Run, arguments: JsonObject, context: Context) -> object:
    _apart.add(call)
    try:
        return await in_worker(arguments, context)
    except SkillError:
        if call.began_at is not None:
            raise
    finally:
        _apart.discard(call)
    # No worker could be had. Most suspects are innocent, and the skill never asked for one.
    await call.before_start(asyncio.sleep(0))
    return await here(arguments, context)
