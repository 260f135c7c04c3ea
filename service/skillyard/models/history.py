"""Making any history one that providers accept."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NotRequired, TypedDict

from msgspec.structs import replace

from skillyard.core.calls import Call
from skillyard.core.models import Message
from skillyard.core.names import alias
from skillyard.core.values import JsonObject

NO_RESULT = "No result was recorded for this call. It may or may not have run."


class Part(TypedDict):
    """One place in a reply, with the provider's own `fields` for it. Text and calls stay in the message itself."""

    kind: Literal["reasoning", "text", "call"]
    fields: JsonObject
    length: NotRequired[int]


def in_order(message: Message, parts: Sequence[Part]) -> Iterator[tuple[JsonObject, str | Call | None]]:
    """The reply as it was written: each part's fields with its text or call, or with None for reasoning."""
    kinds = [part["kind"] for part in parts]
    parts = list(parts)
    if "text" not in kinds:
        parts.insert(kinds.index("call") if "call" in kinds else len(kinds), Part(kind="text", fields={}))
    # A text that was cut or redacted since then goes whole in its first place.
    is_intact = sum(part.get("length", 0) for part in parts) == len(message.text)
    text, calls = message.text, iter(message.calls)
    for part in parts:
        if part["kind"] == "reasoning":
            yield part["fields"], None
        elif part["kind"] == "text":
            end = part.get("length", 0) if is_intact else len(text)
            if text[:end].strip():
                yield part["fields"], text[:end]
            text = text[end:]
        elif call := next(calls, None):
            yield part["fields"], call
    yield from (({}, call) for call in calls)


def valid_history(messages: Sequence[Message], usable_id: re.Pattern[str]) -> list[Message]:
    """It starts with the user, ends with the user or a result, and no message in it is empty or repeats a speaker.

    Each call has an id of its own, a safe name, an object for arguments, and one result right after its message.
    """
    history: list[Message] = []
    for message in _paired(messages, usable_id):
        if message.images and not message.text.strip():
            message = replace(message, text=", ".join(image.path for image in message.images))
        if not message.text.strip() and not message.calls:
            continue
        if history and history[-1].role == message.role != "tool":
            earlier = history.pop()
            text = f"{earlier.text}\n\n{message.text}".rstrip()
            message = replace(message, text=text, images=earlier.images + message.images)
        history.append(message)
    if not history or history[0].role != "user":
        history.insert(0, Message("user", "Begin."))
    if history[-1].role == "assistant":
        history.append(Message("user", "Continue."))
    return history


def _paired(messages: Sequence[Message], usable_id: re.Pattern[str]) -> Iterator[Message]:
    taken: set[str] = set()
    for said, rest in _turns(messages):
        calls, results = [], []
        for call in said.calls:
            sent = Call(
                own_id(call.id, taken, usable_id),
                alias(call.name),
                call.arguments if isinstance(call.arguments, dict) else {},
            )
            found = next((n for n, it in enumerate(rest) if it.role == "tool" and it.call_id == call.id), None)
            result = Message("tool", NO_RESULT, is_error=True) if found is None else rest.pop(found)
            calls.append(sent)
            results.append(replace(result, call_id=sent.id, text=result.text if result.text.strip() else "(empty)"))
        yield replace(said, calls=calls, text=said.text if said.text.strip() else "", images=[])
        yield from results
        for message in rest:
            stray = Message("user", f"An earlier call's result: {message.text}", images=message.images)
            yield message if message.role == "user" else stray


def _turns(messages: Sequence[Message]) -> list[tuple[Message, list[Message]]]:
    """Each of the assistant's messages, with all that follows it until the next."""
    turns: list[tuple[Message, list[Message]]] = [(Message("assistant"), [])]
    for message in messages:
        if message.role == "assistant":
            turns.append((message, []))
        else:
            turns[-1][1].append(message)
    return turns


def own_id(given: str, taken: set[str], usable: re.Pattern[str]) -> str:
    """A replacement is the same in every request, for prompt caches, and is nine characters long, for Mistral."""
    while given in taken or not usable.fullmatch(given):
        given = hashlib.sha256(f"{len(taken)}:{given!a}".encode()).hexdigest()[:9]
    taken.add(given)
    return given
