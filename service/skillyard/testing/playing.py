"""Plays everyone whom a task under test may wait for, and lets no time pass."""

import asyncio
from collections.abc import Callable

from skillyard.core.interactions import Interaction
from skillyard.core.permissions import Caller
from skillyard.core.tasks import Step
from skillyard.core.values import Json
from skillyard.engine import Decision, Engine, Submission, decode_step

QUEUE_POLL_SECONDS = 0.02


async def play_to_end(
    engine: Engine,
    caller: Caller,
    submission: Submission,
    answer: Callable[[Interaction], Decision],
    post: Callable[[], Json],
) -> Step:
    """The step that ends the submitted batch. The engine's `hold_seconds` must be 0, or it sits out short pauses."""
    task_id = decode_step(await submission.reply()).task_id
    while True:
        await engine.carry_on(caller.tenant, task_id)
        progress = (await engine.task(caller, task_id)).progress
        waits = [wait for wait in progress.waits if wait.is_awaited]
        if not (progress.paused or progress.step_unfinished):
            return decode_step((await engine.services.store.steps(task_id, progress.steps - 1, 1))[0].body)
        if progress.interactions:
            asked = progress.interactions[0]
            await engine.answer_at_once(caller, task_id, asked.interaction_id, answer(asked))
        elif callbacks := [wait for wait in waits if wait.kind == "callback"]:
            await engine.post_callback(task_id, callbacks[0].wait_id, post())
        elif any(wait.kind != "limit" for wait in waits):
            await engine.skip_pauses(caller, task_id)
        else:
            await asyncio.sleep(QUEUE_POLL_SECONDS)
