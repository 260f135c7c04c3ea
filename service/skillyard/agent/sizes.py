"""Measuring the parts of a prompt in tokens, and cutting them down."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice, repeat

import msgspec
from msgspec.structs import replace

from skillyard.core.models import Message, Prompt, Tool, estimate_tokens, leave_out_images
from skillyard.core.values import Json

CUT = "\n[… cut: too long to show in full …]\n"

# What a provider's template puts around each part.
_MESSAGE_TOKENS = 12
_CALL_TOKENS = 24
_TOOL_TOKENS = 16
# Providers scale a large image down, to about this.
_IMAGE_TOKENS = 1600


def as_json(value: Json) -> str:
    return msgspec.json.encode(value).decode()


def tool_size(tool: Tool) -> int:
    return _TOOL_TOKENS + estimate_tokens(as_json(tool))


def size(messages: Iterable[Message]) -> int:
    return sum(
        _MESSAGE_TOKENS
        + _IMAGE_TOKENS * len(message.images)
        + estimate_tokens(message.text + message.call_id + as_json(message.opaque))
        + sum(_CALL_TOKENS + estimate_tokens(call.id + call.name + as_json(call.arguments)) for call in message.calls)
        for message in messages
    )


def prompt_size(prompt: Prompt) -> int:
    return estimate_tokens(prompt.system) + sum(map(tool_size, prompt.tools)) + size(prompt.messages)


def with_newest_images(messages: Sequence[Message], tokens: int) -> list[Message]:
    """The newest images that fit in `tokens` stay, and the others are named."""
    excess = sum(len(message.images) for message in messages) - max(0, tokens) // _IMAGE_TOKENS
    reasons = chain(repeat("there is no room for it", excess), repeat(None))
    return [leave_out_images(message, list(islice(reasons, len(message.images)))) for message in messages]


def fitting(lines: Iterable[str], tokens: int) -> list[str]:
    """Each line that there is still room for, so that one long line does not shut out the rest."""
    kept = []
    for line in lines:
        if (cost := estimate_tokens(line) + 1) <= tokens:
            kept.append(line)
            tokens -= cost
    return kept


def cut(text: str, tokens: int) -> str:
    """Both ends stay, since a log's verdict and a long paste's question come last."""
    if estimate_tokens(text) <= tokens:
        return text
    encoded = text.encode("utf-8", "replace")
    quarter = max(1, (len(encoded) * tokens // estimate_tokens(text) - len(CUT.encode())) // 4)
    return encoded[: 3 * quarter].decode(errors="ignore") + CUT + encoded[-quarter:].decode(errors="ignore")


def cut_message(message: Message, tokens: int) -> Message:
    calls = [replace(call, arguments=_cut_arguments(call.arguments, tokens)) for call in message.calls]
    return replace(message, text=cut(message.text, tokens), calls=calls)


def _cut_arguments(arguments: Json, tokens: int) -> Json:
    if not isinstance(arguments, dict):
        return {}
    texts = {name: value if isinstance(value, str) else as_json(value) for name, value in arguments.items()}
    return arguments | {name: cut(text, tokens) for name, text in texts.items() if estimate_tokens(text) > tokens}
