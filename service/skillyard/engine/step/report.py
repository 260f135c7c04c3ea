"""A finished batch as its step shows it: to a program, to a model and to a person."""

from collections.abc import Sequence
from functools import partial

import msgspec

from skillyard.core.calls import Call, CallResult
from skillyard.core.errors import Error
from skillyard.core.tasks import StepOutput
from skillyard.core.values import shorten
from skillyard.core.waits import shown_waits
from skillyard.engine.call.references import has_markers
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.task.files import with_data
from skillyard.replies import history_messages, result_text

LINE_CHARACTERS = 500


async def with_images(step: ActiveStep, entries: list[CallResult]) -> list[CallResult]:
    """The entries as the caller's model is to see them, with the bytes of their images."""
    if step.plan.reply is None or step.plan.paused:
        return entries
    load = partial(with_data, step.services, step.task.task_id)
    return [
        msgspec.structs.replace(entry, images=[await load(image) for image in entry.images]) if entry.images else entry
        for entry in entries
    ]


def report(step: ActiveStep, entries: list[CallResult], for_model: list[CallResult]) -> None:
    plan, progress = step.plan, step.task.progress
    output = step.body.additional_output = StepOutput(entries, usage=plan.usage, error=plan.error)
    if plan.paused:
        output.interactions, output.waits = list(progress.interactions), shown_waits(progress.waits)
        step.body.output = _waiting_text(step.task.task_id, output)
        return
    if progress.cancelling:
        output.error = Error("cancelled", "The task was cancelled.")
    if plan.reply or plan.message:
        plan.calls = [_corrected(step, request, entry) for request, entry in zip(plan.calls, entries, strict=True)]
    if plan.reply:
        output.messages = history_messages(plan.reply, plan.calls, for_model)
    step.body.output = _text(plan.text, entries, output.error)


def _corrected(step: ActiveStep, call: Call, entry: CallResult) -> Call:
    """The call as it ran, so that the model sees a right example. References stay as the model wrote them."""
    started = step.replay.calls[call.id].started
    is_repaired = entry.repairs and not has_markers(call.arguments)
    arguments = started.arguments if started and is_repaired else call.arguments
    return msgspec.structs.replace(call, name=entry.name, arguments=arguments)


def _waiting_text(task_id: str, output: StepOutput) -> str:
    lines = [asked.fallback_text for asked in output.interactions]
    if len(lines) > 1:
        route = f"POST /v1/tasks/{task_id}/interactions/{{interaction_id}}"
        lines.append(f"{len(lines)} questions are open, so answer each through {route}.")
    if output.waits:
        soonest = min(output.waits, key=lambda wait: wait.until)
        lines.append(
            f"The call {soonest.call_id!r} waits ({soonest.kind}), until {soonest.until:%Y-%m-%d %H:%M:%S} UTC at the "
            "latest. The service carries on by itself."
        )
    return "\n\n".join(lines) or "The answer has come, and the next step takes it up."


def _text(said: str, entries: Sequence[CallResult], error: Error | None) -> str:
    lines = [said] if said else []
    for entry in entries:
        outcome = result_text(entry) if entry.error is None else f"{entry.status}: {entry.error.message}"
        lines.append(f"{shorten(entry.name, 128)}: {shorten(outcome, LINE_CHARACTERS)}")
        if entry.undo_error:
            lines.append(f"It could not be undone: {shorten(entry.undo_error.message, LINE_CHARACTERS)}")
    if error:
        lines.append(error.message)
    return "\n".join(lines)
