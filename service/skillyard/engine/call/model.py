"""A model's replies to a skill. They are kept in the log, so that a call that is entered again acts the same."""

from collections.abc import Awaitable, Callable

import msgspec

from skillyard.core.events import ModelReplied
from skillyard.core.models import Completion, Message, Usage
from skillyard.core.store import task_space
from skillyard.core.values import digest
from skillyard.engine.call.active import ActiveCall
from skillyard.engine.call.outcome import redacted


async def recorded_reply(call: ActiveCall, key: str, ask: Callable[[], Awaitable[Completion]]) -> Completion:
    """The reply that the call got before under this key, or else the one that `ask` gives."""
    step = call.step
    if earlier := step.replay.replies.get((call.id, key)):
        if earlier.redacted:
            call.mismatch = redacted("A model's reply")
            raise call.mismatch
        return earlier.completion
    completion = await _from_format_1(call, key) or await ask()
    real = msgspec.to_builtins(completion)
    shown = step.redactor.json(real)
    step.emit("model.replied", ModelReplied(call.id, key, msgspec.convert(shown, Completion), shown is not real))
    step.replay.note(ModelReplied(call.id, key, completion, redacted=False))
    return completion


async def _from_format_1(call: ActiveCall, key: str) -> Completion | None:
    """That format kept replies beside the log: an agent's whole, and any other as its text."""
    task, (kind, _, rest) = call.step.task, key.partition("/")
    if task.progress.format > 1 or not call.was_entered:
        return None
    place = task.tenant, task_space(task.task_id), f"{kind}/{call.idempotency_key}/{rest}"
    if (entry := await call.step.services.entries.get(*place)) is None:
        return None
    if kind == "agent":
        return msgspec.json.decode(entry.value, type=Completion)
    return Completion(Message("assistant", entry.value.decode()), Usage())


def prompt_digest(model: str, system: str, messages: list[Message]) -> str:
    """Stored keys hold this, so its input keeps the shape that it had in format 1."""
    fields = "role", "text", "calls", "call_id", "is_error", "opaque"
    said = [{name: getattr(message, name) for name in fields} for message in messages]
    return digest([model, {"system": system, "messages": said, "tools": [], "guidance": "", "has_files": False}])
