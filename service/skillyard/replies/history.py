"""A reply and its results, as messages to append to the caller's history."""

from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from skillyard.core.calls import Call, CallResult
from skillyard.core.names import alias
from skillyard.core.values import Json, JsonObject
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
    if reply.format == "anthropic":
        return _anthropic(reply.original, outcomes)
    if reply.format == "responses":
        return _responses(reply.original, outcomes)
    if reply.format == "openai":
        return _chat(reply.original, outcomes)
    if reply.error:
        return [{"role": "assistant", "content": reply.original}, {"role": "user", "content": reply.error.message}]
    return _chat({"content": reply.text, "tool_calls": [{} for _ in calls]}, outcomes)


def _compact(value: Json) -> str:
    return msgspec.json.encode(value).decode()


def _arguments(call: Call) -> JsonObject:
    return call.arguments if isinstance(call.arguments, dict) else {}


def _function(call: Call) -> JsonObject:
    return {"name": alias(call.name), "arguments": _compact(_arguments(call))}


def _chat(kept: JsonObject, outcomes: _Outcomes) -> list[JsonObject]:
    message = {**kept, "role": "assistant", "content": kept.get("content") or (None if outcomes else "")}
    entries = message.pop("tool_calls", [])
    if "function_call" in message:
        [(call, result)] = outcomes
        message["function_call"] = _function(call)
        return [message, {"role": "function", "name": alias(call.name), "content": result_text(result)}]
    if outcomes:
        message["tool_calls"] = [
            {**entry, "id": call.id, "type": "function", "function": _function(call)}
            for entry, (call, _) in zip(entries, outcomes, strict=True)
        ]
    answers = [{"role": "tool", "tool_call_id": call.id, "content": result_text(result)} for call, result in outcomes]
    return [message, *answers]


def _responses(kept: list[JsonObject], outcomes: _Outcomes) -> list[JsonObject]:
    fields = ({"call_id": call.id, **_function(call)} for call, _ in outcomes)
    items = [{**item, **next(fields)} if item["type"] == "function_call" else item for item in kept]
    return items + [
        {"type": "function_call_output", "call_id": call.id, "output": result_text(result)} for call, result in outcomes
    ]


def _anthropic(kept: list[JsonObject], outcomes: _Outcomes) -> list[JsonObject]:
    fields = ({"id": call.id, "name": alias(call.name), "input": _arguments(call)} for call, _ in outcomes)
    blocks = [{**block, **next(fields)} if block["type"] == "tool_use" else block for block in kept]
    answers = [
        {
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": result_text(result),
            "is_error": result.status != "succeeded",
        }
        for call, result in outcomes
    ]
    message = {"role": "assistant", "content": blocks}
    return [message, {"role": "user", "content": answers}] if answers else [message]
