"""The one way to a model, for the agent and for skills: permitted, budgeted, traced and counted."""

import asyncio

import msgspec
from msgspec.structs import replace

from skillyard.core import telemetry
from skillyard.core.errors import SkillError, SkillyardError
from skillyard.core.events import ReplyDelta
from skillyard.core.images import EXTENSIONS, StoredImage
from skillyard.core.models import NO_IMAGES, Completion, Model, Prompt, TextListener, info_of, leave_out_images
from skillyard.core.permissions import Grants
from skillyard.core.values import encode
from skillyard.engine.step.active import ActiveStep
from skillyard.engine.task.files import with_data
from skillyard.schema import normalise

HOW_TO_SET_A_MODEL = "Start it with --model local, openai:MODEL or anthropic:MODEL"

# Every provider takes this much in one request. Anthropic refuses large images in a request with more than 20.
MAX_IMAGES = 20
MAX_IMAGE_BYTES = 15_000_000
_NO_ROOM = "newer images have taken its place"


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
    """The prompt is redacted. The completion is not: whoever stores or shows it must do that."""
    budget = step.task.additional_input.get("max_tokens") or step.services.limits.max_tokens
    if step.task.progress.tokens >= budget:
        raise SkillError(
            f"The task has used its {budget} tokens. New input reopens it with as many again.", "max_tokens"
        )
    if step.redactor:
        prompt = msgspec.convert(step.redactor.json(msgspec.json.decode(encode(prompt))), Prompt)
    prompt = await _with_images(step, model, prompt)
    with telemetry.chat_span(model) as span:
        telemetry.note_prompt(span, prompt)
        try:
            completion = await model.complete(prompt, on_text)
        except SkillyardError as raised:
            telemetry.note_error(span, raised.error)
            raise
        telemetry.note_completion(span, completion, step.redactor.json)
    step.spend(completion.usage)
    if meter := step.services.meter:
        meter.tokens_spent(model.name, completion.usage)
    return completion


async def _with_images(step: ActiveStep, model: Model, prompt: Prompt) -> Prompt:
    """Load the images that the model can be shown, newest first, and name the others."""
    places = sum(len(message.images) for message in prompt.messages)
    # Old images leave ten at a time, so that most prompts begin as the one before did.
    while places > MAX_IMAGES:
        places -= MAX_IMAGES // 2
    largest, room = info_of(model).image_bytes, MAX_IMAGE_BYTES
    messages = []
    for message in reversed(prompt.messages):
        images, reasons = [], []
        for image in reversed(message.images):
            if places > 0 and largest and image.data is None:
                image = await with_data(step.services, step.task.task_id, image)
            why = _why_not_shown(image, largest, room) if places > 0 else _NO_ROOM
            images.append(replace(image, data=None) if why else image)
            reasons.append(why)
            places, room = places - 1, room - len(images[-1].data or b"")
        messages.append(leave_out_images(replace(message, images=images[::-1]), reasons[::-1]) if images else message)
    return replace(prompt, messages=messages[::-1])


def _why_not_shown(image: StoredImage, largest: int, room: int) -> str | None:
    size = len(image.data or b"")
    if not largest:
        return NO_IMAGES
    if image.media_type not in EXTENSIONS:
        return f"the model does not take {image.media_type}"
    if not size:
        return "its file is missing or empty"
    if size > largest:
        return f"it is larger than {largest} bytes"
    return _NO_ROOM if size > room else None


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
