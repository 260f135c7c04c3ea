"""A reply and its results, as messages to append to the caller's history."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import msgspec

from skillyard.core.calls import Call, CallResult
from skillyard.core.images import StoredImage
from skillyard.core.names import alias
from skillyard.core.values import Json, JsonObject
from skillyard.replies.images import (
    anthropic_image,
    bedrock_image,
    chat_image,
    gemini_image,
    image_line,
    ollama_image,
    responses_image,
)
from skillyard.replies.reply import Reply

_Outcomes: TypeAlias = list[tuple[Call, CallResult]]

_UNKNOWN = "This call started but did not finish, so it may or may not have taken effect. Check before repeating it."


def result_text(result: CallResult) -> str:
    """What a model is shown for an outcome."""
    if result.status == "succeeded":
        if result.text is not msgspec.UNSET:
            return result.text
        return result.result if isinstance(result.result, str) else _compact(result.result)
    error = result.error
    text = f"Error ({error.code}): {error.message}" if error else f"No result: the call's status is {result.status}."
    return f"{text}\n{_UNKNOWN}" if result.status == "unknown" else text


def history_messages(reply: Reply, calls: Sequence[Call], results: Sequence[CallResult]) -> list[JsonObject]:
    """`calls` are the reply's, as corrected by validation, and `results` are theirs, both in the reply's order."""
    outcomes = [(call, result) for _, call, result in zip(reply.calls, calls, results, strict=True)]
    if reply.format != "text":
        return _WRITERS[reply.format](reply.original, outcomes)
    if reply.error:
        return [{"role": "assistant", "content": reply.original}, {"role": "user", "content": reply.error.message}]
    return _chat({"content": reply.text, "tool_calls": [{} for _ in calls]}, outcomes)


def _compact(value: Json) -> str:
    return msgspec.json.encode(value).decode()


def _arguments(call: Call) -> JsonObject:
    return call.arguments if isinstance(call.arguments, dict) else {}


def _function(call: Call) -> JsonObject:
    return {"name": alias(call.name), "arguments": _compact(_arguments(call))}


def _images(result: CallResult) -> Sequence[StoredImage]:
    return result.images or ()


def _caption(call: Call, image: StoredImage) -> str:
    """For an image that cannot stand inside its call's result."""
    return f"The image {image.path}, from the result of {alias(call.name)}:"


def _captioned(
    outcomes: _Outcomes, write: Callable[[StoredImage], JsonObject], text_part: JsonObject
) -> list[JsonObject]:
    shown = [(call, image) for call, result in outcomes for image in _images(result)]
    return [part for call, image in shown for part in ({**text_part, "text": _caption(call, image)}, write(image))]


def _content(result: CallResult, write: Callable[[StoredImage], JsonObject], text_type: str) -> Json:
    """Text alone, or parts if there are images. Anthropic refuses a blank part."""
    text = result_text(result)
    if not result.images:
        return text
    return [*([{"type": text_type, "text": text}] if text.strip() else []), *map(write, result.images)]


def _chat(kept: JsonObject, outcomes: _Outcomes) -> list[JsonObject]:
    message = {**kept, "role": "assistant", "content": kept.get("content") or (None if outcomes else "")}
    entries = message.pop("tool_calls", [])
    parts = _captioned(outcomes, chat_image, {"type": "text"})
    shown = [{"role": "user", "content": parts}] if parts else []
    if "function_call" in message:
        [(call, result)] = outcomes
        message["function_call"] = _function(call)
        return [message, {"role": "function", "name": alias(call.name), "content": result_text(result)}, *shown]
    if outcomes:
        message["tool_calls"] = [
            {**entry, "id": call.id, "type": "function", "function": _function(call)}
            for entry, (call, _) in zip(entries, outcomes, strict=True)
        ]
    answers = [{"role": "tool", "tool_call_id": call.id, "content": result_text(result)} for call, result in outcomes]
    return [message, *answers, *shown]


def _responses(kept: list[JsonObject], outcomes: _Outcomes) -> list[JsonObject]:
    fields = ({"call_id": call.id, **_function(call)} for call, _ in outcomes)
    items = [{**item, **next(fields)} if item["type"] == "function_call" else item for item in kept]
    return items + [
        {"type": "function_call_output", "call_id": call.id, "output": _content(result, responses_image, "input_text")}
        for call, result in outcomes
    ]


def _anthropic(kept: list[JsonObject], outcomes: _Outcomes) -> list[JsonObject]:
    fields = ({"id": call.id, "name": alias(call.name), "input": _arguments(call)} for call, _ in outcomes)
    blocks = [{**block, **next(fields)} if block["type"] == "tool_use" else block for block in kept]
    answers = [
        {
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": _content(result, anthropic_image, "text"),
            "is_error": result.status != "succeeded",
        }
        for call, result in outcomes
    ]
    message = {"role": "assistant", "content": blocks}
    return [message, {"role": "user", "content": answers}] if answers else [message]


def _gemini(kept: list[JsonObject], outcomes: _Outcomes) -> list[JsonObject]:
    parts, answers, remaining = [], [], iter(outcomes)
    for part in kept:
        if "functionCall" not in part:
            parts.append(part)
            continue
        call, result = next(remaining)
        # Vertex AI refuses an id that it did not give.
        named = dict.fromkeys(part["functionCall"], call.id) | {"name": alias(call.name)}
        parts.append({**part, "functionCall": {**named, "args": _arguments(call)}})
        response = {"output" if result.status == "succeeded" else "error": result_text(result)}
        answers.append({"functionResponse": {**named, "response": response}})
    turns = ("model", parts), ("user", answers), ("user", _captioned(outcomes, gemini_image, {}))
    return [{"role": role, "parts": content} for role, content in turns if content]


def _bedrock(kept: list[JsonObject], outcomes: _Outcomes) -> list[JsonObject]:
    uses = ({"toolUseId": call.id, "name": alias(call.name), "input": _arguments(call)} for call, _ in outcomes)
    blocks = [{"toolUse": next(uses)} if block.get("toolUse") == {} else block for block in kept]
    answers = []
    for call, result in outcomes:
        text = result_text(result)
        # It refuses blank text, and only some of its models take a `status`.
        content = [{"text": text if text.strip() else _compact(text)}, *map(bedrock_image, _images(result))]
        status = {} if result.status == "succeeded" else {"status": "error"}
        answers.append({"toolResult": {"toolUseId": call.id, "content": content, **status}})
    return [{"role": role, "content": parts} for role, parts in (("assistant", blocks), ("user", answers)) if parts]


def _ollama(kept: JsonObject, outcomes: _Outcomes) -> list[JsonObject]:
    message = {**kept, "role": "assistant", "content": kept.get("content") or ""}
    entries, answers, shown = [], [], []
    for entry, (call, result) in zip(message.pop("tool_calls", ()), outcomes, strict=True):
        function = {"name": alias(call.name), "arguments": _arguments(call)}
        own_id, answered_id = ({"id": call.id}, {"tool_call_id": call.id}) if "id" in entry else ({}, {})
        entries.append({**entry, **own_id, "function": function})
        answers.append({"role": "tool", "tool_name": alias(call.name), **answered_id, "content": result_text(result)})
        for image in _images(result):
            data = ollama_image(image)
            content = {"content": _caption(call, image), "images": [data]} if data else {"content": image_line(image)}
            shown.append({"role": "user", **content})
    return [{**message, "tool_calls": entries} if entries else message, *answers, *shown]


_WRITERS: dict[str, Callable[[Json, _Outcomes], list[JsonObject]]] = {
    "openai": _chat,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
    "ollama": _ollama,
}
