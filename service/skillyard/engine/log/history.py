"""A task's steps as the messages of a conversation."""

import msgspec

from skillyard.core.models import Message
from skillyard.core.store import StoredStep
from skillyard.core.tasks import Step
from skillyard.engine.step.plan import decode_plan
from skillyard.replies import result_text

decode_step = msgspec.json.Decoder(Step).decode


def step_messages(stored: StoredStep) -> list[Message]:
    """What the user said, what was chosen and what came of it. A paused step gives none: its resume step has it all."""
    step, plan = decode_step(stored.body), decode_plan(stored.row.plan)
    results, error = step.additional_output.results, step.additional_output.error
    if any(entry.status == "waiting" for entry in results):
        return []
    messages = [Message("user", text) for text in plan.said]
    if step.status == "running":
        return messages
    if plan.calls or plan.text:
        opaque = plan.message.opaque if plan.message else {}
        messages.append(Message("assistant", plan.text, plan.calls, opaque=opaque))
    messages += [
        Message(
            "tool", result_text(entry), call_id=entry.id, is_error=entry.error is not None, images=entry.images or []
        )
        for entry in results
    ]
    if error and error.code == "unreadable_reply" and not results:
        messages.append(Message("user", error.message))
    return messages
