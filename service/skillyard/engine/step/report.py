"""A finished batch as its step shows it: to a program, to a model and to a person."""

from collections.abc import Sequence

import msgspec

from skillyard.core.calls import Call, CallResult
from skillyard.core.errors import Error
from skillyard.core.tasks import StepOutput
from skillyard.core.values import shorten
from skillyard.engine.call.references import has_markers
from skillyard.engine.step.active import ActiveStep
from skillyard.replies import history_messages, result_text

LINE_CHARACTERS = 500


def report(step: ActiveStep, entries: list[CallResult]) -> None:
    plan, progress = step.plan, step.task.progress
    output = step.body.additional_output = StepOutput(entries, usage=plan.usage, error=plan.error)
    if any(entry.status == "waiting" for entry in entries):
        output.interactions = list(progress.interactions)
        step.body.output = _waiting_text(step)
        return
    if progress.cancelling:
        output.error = Error("cancelled", "The task was cancelled.")
    if plan.reply or plan.message:
        plan.calls = [_corrected(step, call, entry) for call, entry in zip(plan.calls, entries, strict=True)]
    if plan.reply:
        output.messages = history_messages(plan.reply, plan.calls, entries)
    step.body.output = _text(plan.text, entries, output.error)


def _corrected(step: ActiveStep, call: Call, entry: CallResult) -> Call:
    """The call as it ran, so that the model sees a right example. References stay as the model wrote them."""
    started = step.replay.started.get(call.id)
    is_repaired = entry.repairs and not has_markers(call.arguments)
    arguments = started.arguments if started and is_repaired else call.arguments
    return msgspec.structs.replace(call, name=entry.name, arguments=arguments)


def _waiting_text(step: ActiveStep) -> str:
    questions = [asked.fallback_text for asked in step.task.progress.interactions]
    if len(questions) > 1:
        route = f"POST /v1/tasks/{step.task.task_id}/interactions/{{interaction_id}}"
        questions.append(f"{len(questions)} questions are open, so answer each through {route}.")
    return "\n\n".join(questions) or "The answer has come, and the next step takes it up."


def _text(said: str, entries: Sequence[CallResult], error: Error | None) -> str:
    lines = [said] if said else []
    for entry in entries:
        outcome = result_text(entry) if entry.error is None else f"{entry.status}: {entry.error.message}"
        lines.append(f"{shorten(entry.name, 128)}: {shorten(outcome, LINE_CHARACTERS)}")
    if error:
        lines.append(error.message)
    return "\n".join(lines)
