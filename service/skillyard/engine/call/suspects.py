"""After a crash, any call that was running may be its cause. Those that are run again must not cause another."""

import asyncio
import logging
import random

from skillyard.engine.call.active import ActiveCall

FIRST_PAUSE_SECONDS = 0.2
PAUSE_FACTOR = 4
LONGEST_PAUSE_SECONDS = 5

logger = logging.getLogger("skillyard.calls")


async def space_out_suspect(call: ActiveCall) -> None:
    """The pause is random, so that suspects which must run in this process seldom run at the same moment."""
    if not call.is_suspect or call.skill is None:
        return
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
