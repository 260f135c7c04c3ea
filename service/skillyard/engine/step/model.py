"""The one way to a model, for the agent and for skills: permitted, budgeted, traced and counted."""

import asyncio

import msgspec
from opentelemetry.trace import SpanKind

from skillyard.core import telemetry
from skillyard.core.errors import SkillError, SkillyardError
from skillyard.core.events import ReplyDelta
from skillyard.core.models import Completion, Model, Prompt, TextListener
from skillyard.core.permissions import Grants
from skillyard.core.values import encode
from skillyard.engine.step.active import ActiveStep
from skillyard.schema import normalise

HOW_TO_SET_A_MODEL = "Start it with --model local, openai:MODEL or anthropic:MODEL"


def choose_model(step: ActiveStep, grants: Grants, name: str | None = None) -> Model:
    """The model of that name, or else the task's, or else the default one."""
    models = step.services.models
    if not models:
        raise SkillError(f"The service has no model. {HOW_TO_SET_A_MODEL}.", "no_model")
    name = name or step.task.additional_input.get("model") or next(iter(models))
    if name not in models:
        known = ", ".join(known for known in models if grants.allows("models", known))
        raise SkillError(f"There is no model named {name!r}. There are: {known}.", "no_model")
    grants.require("models", name)
    return models[name]


async def complete(step: ActiveStep, model: Model, prompt: Prompt, on_text: TextListener) -> Completion:
    budget = step.task.additional_input.get("max_tokens") or step.services.limits.max_tokens
    if step.task.progress.tokens >= budget:
        raise SkillError(
            f"The task has used its {budget} tokens. New input reopens it with as many again.", "max_tokens"
        )
    if step.redactor:
        prompt = msgspec.convert(step.redactor.json(msgspec.json.decode(encode(prompt))), Prompt)
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": model.provider,
        "gen_ai.request.model": model.name,
    }
    with telemetry.span(f"chat {model.name}", attributes, SpanKind.CLIENT) as span:
        telemetry.note_content(span, "gen_ai.input.messages", prompt.messages)
        try:
            completion = await model.complete(prompt, on_text)
        except SkillyardError as raised:
            telemetry.note_error(span, raised.error)
            raise
        completion.message.text = step.redactor.text(completion.message.text)
        span.set_attribute("gen_ai.usage.input_tokens", completion.usage.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", completion.usage.output_tokens)
        telemetry.note_content(span, "gen_ai.output.messages", [completion.message])
    step.spend(completion.usage)
    if meter := step.services.meter:
        meter.tokens_spent(model.name, completion.usage)
    return completion


MERGE_SECONDS = 0.05


class ReplyStream:
    """Merges tokens into a few `reply.delta` events. It is a `TextListener`."""

    def __init__(self, step: ActiveStep, reply_id: str, *, replace: bool = False) -> None:
        self._work = step
        self._reply_id = reply_id
        self._pieces: list[str] = []
        self._replace = replace
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def __call__(self, text: str, *, replace: bool = False) -> None:
        if self._closed or not (text or replace):
            return
        if replace:
            self._pieces, self._replace = [], True
        self._pieces.append(text)
        self._timer = self._timer or asyncio.get_running_loop().call_later(MERGE_SECONDS, self._flush)

    def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        if self._timer or any(self._pieces):
            self._flush()

    def _flush(self) -> None:
        text, redactor = normalise("".join(self._pieces)), self._work.redactor
        shown, held = (redactor.text(text), "") if self._closed else redactor.split(text)
        self._work.emit("reply.delta", ReplyDelta(self._reply_id, shown, self._replace))
        self._pieces, self._replace, self._timer = [held], False, None
