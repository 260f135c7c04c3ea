"""Take a provider's message apart: its calls, its text, and what must be sent back to it."""

from typing import Literal, NamedTuple, TypeAlias

from skillyard.core.errors import InvalidRequest
from skillyard.core.values import Json, JsonObject
from skillyard.replies.endings import is_broken, why_cut_off, why_withheld
from skillyard.replies.faults import CutOff, excerpt
from skillyard.replies.safety import storable

_UNFINISHED = ("incomplete", "in_progress", "queued", "failed", "cancelled")
_ITEMS = ("message", "reasoning", "function_call")
_BLOCKS = ("text", "thinking", "redacted_thinking")
_GEMINI_CALL = ("functionCall", "function_call")
_GEMINI_PARTS = {*_GEMINI_CALL, "thought", "thoughtSignature", "thought_signature"}
_BEDROCK_BLOCKS = {"toolUse", "reasoningContent", "citationsContent"}
_REASONS = ("finish_reason", "stop_reason", "done_reason", "finishReason", "stopReason")

Format: TypeAlias = Literal["text", "openai", "responses", "anthropic", "gemini", "bedrock", "ollama"]


class ProviderMessage(NamedTuple):
    """`kept` is the message, or its list of items or blocks, less the calls' ids, names and arguments."""

    format: Format
    text: str
    calls: list[tuple[Json, Json, Json]]
    cut_off: CutOff | None
    kept: Json


def take_apart(output: Json) -> ProviderMessage:
    if isinstance(output, list):
        return _from_list(output)
    if not isinstance(output, dict):
        raise _refusal("it is neither text, an object nor a list")
    if "choices" in output:
        choice = _only(output, "choices")
        return _chat(choice.get("message"), choice)
    if "candidates" in output or "promptFeedback" in output:
        candidate = _only(output, "candidates")
        return _gemini(candidate.get("content") or {}, candidate)
    if isinstance(output.get("content"), dict) or "finishReason" in output:
        return _gemini(output.get("content") or {}, output)
    if "parts" in output:
        return _gemini(output, {})
    if isinstance(output.get("output"), dict):
        return _bedrock(output["output"].get("message"), output)
    if isinstance(output.get("message"), dict) and _is_untyped(output["message"].get("content")):
        return _bedrock(output["message"], output)
    if isinstance(output.get("message"), dict):
        return _chat(output["message"], output)
    if isinstance(output.get("output"), list):
        return _responses(_typed(output["output"]), output.get("status") in _UNFINISHED)
    if output.get("tool_calls") or output.get("function_call"):
        return _chat(output, output)
    if "type" in output and output["type"] != "message":
        return _from_list([output])
    _require_assistant(output)
    if _is_untyped(output.get("content")):
        return _bedrock(output, output)
    if isinstance(content := output.get("content"), list):
        kinds = {part["type"] for part in _typed(content)}
        if output.get("type") == "message" and ("status" in output or kinds & {"output_text", "refusal"}):
            return _responses([output], False)
        if "tool_use" in kinds or not (output.keys() & {"tool_calls", "refusal"} or "refusal" in kinds):
            return _anthropic(content, output)
    return _chat(output, output)


def _refusal(reason: str) -> InvalidRequest:
    return InvalidRequest(
        f"model_output cannot be read: {reason}. Send a model's raw text; an OpenAI chat message, choice or "
        "completion; a Responses response, output list or item; an Anthropic message or content list; a Gemini "
        "response, candidate or content; a Bedrock Converse response or message; or an Ollama response or message."
    )


def _only(output: JsonObject, key: str) -> JsonObject:
    found = output.get(key)
    if not isinstance(found, list) or len(found) != 1 or not isinstance(found[0], dict):
        raise _refusal(f"`{key}` does not hold exactly one {key.removesuffix('s')}")
    return found[0]


def _is_untyped(parts: Json) -> bool:
    """Gemini and Bedrock tell a part's kind by its key."""
    return bool(parts) and isinstance(parts, list) and all(isinstance(it, dict) and "type" not in it for it in parts)


def _require_assistant(message: Json) -> None:
    if not isinstance(message, dict) or not message.keys() & {"role", "content", "tool_calls", "function_call"}:
        raise _refusal("it holds no message")
    if message.get("role") not in ("assistant", None):
        raise _refusal("the message's role is not `assistant`")


def _typed(parts: list[Json]) -> list[JsonObject]:
    if not all(isinstance(part, dict) and isinstance(part.get("type"), str) for part in parts):
        raise _refusal("an item of a list is not an object with a `type`")
    return parts


def _from_list(parts: list[Json]) -> ProviderMessage:
    if _is_untyped(parts):
        keys = {key for part in parts for key in part}
        if bool(keys & _GEMINI_PARTS) == bool(keys & _BEDROCK_BLOCKS):
            raise _refusal("its items are not those of one known provider")
        return _gemini({"parts": parts}, {}) if keys & _GEMINI_PARTS else _bedrock({"content": parts}, {})
    kinds = {part["type"] for part in _typed(parts)}
    has_items = any(kind in _ITEMS or kind.endswith("_call") for kind in kinds)
    has_blocks = any(kind in _BLOCKS or kind.endswith(("tool_use", "_tool_result")) for kind in kinds)
    if has_items == has_blocks:
        raise _refusal("its items are not those of one known provider")
    return _responses(parts, False) if has_items else _anthropic(parts, {})


def _stopped_early(envelope: JsonObject, *, is_answer: bool) -> CutOff | None:
    """The text of a refusal is an answer. Calls beside it, or nothing at all, are not."""
    for reason in map(envelope.get, _REASONS):
        if why_cut_off(reason):
            return CutOff()
        if is_broken(reason) or (why_withheld(reason) and not is_answer):
            return CutOff(f"the provider ended the reply for the reason {excerpt(str(reason))}")
    return CutOff() if envelope.get("done") is False else None


def _without(part: JsonObject, *keys: str) -> JsonObject:
    """Nulls go too: an SDK's dump is full of them, and the APIs refuse some as input."""
    return {key: value for key, value in part.items() if value is not None and key not in keys}


def _arguments(call: JsonObject, key: str) -> Json:
    """Arguments under another provider's key must not be taken for none."""
    if call.get(key) is None and any(call.get(other) for other in ("arguments", "input", "parameters", "args")):
        raise _refusal(f"a call's arguments are not under `{key}`")
    return call.get(key)


def _text_of(content: Json) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise _refusal("`content` is neither text nor a list")
    fields = {"text": "text", "output_text": "text", "refusal": "refusal"}
    texts = [part.get(fields[part["type"]]) for part in _typed(content) if part["type"] in fields]
    return "".join(text for text in texts if isinstance(text, str))


def _chat(message: Json, envelope: JsonObject) -> ProviderMessage:
    _require_assistant(message)
    content = message.get("content")
    if isinstance(content, list) and any(part["type"] == "tool_use" for part in _typed(content)):
        raise _refusal("it mixes OpenAI's format with Anthropic's")
    entries = message.get("tool_calls") or []
    kept = _without(message, "tool_calls", "function_call", "annotations", "parsed", "finish_reason")
    if entries:
        kept["tool_calls"] = []
    elif message.get("function_call"):
        entries, kept["function_call"] = [{"function": message["function_call"]}], {}
    if not isinstance(entries, list):
        raise _refusal("`tool_calls` is not a list")
    calls = []
    for entry in entries:
        function = entry.get("function") if isinstance(entry, dict) else None
        if not isinstance(function, dict):
            raise _refusal("a tool call has no `function` object")
        calls.append((entry.get("id"), function.get("name"), _arguments(function, "arguments")))
        if "tool_calls" in kept:
            kept["tool_calls"].append(_without(entry, "id", "function", "index"))
    kept = storable(kept)
    text = _text_of(kept.get("content")) or _text_of(kept.get("refusal"))
    if text.lstrip().startswith("<think>"):
        text = text.partition("</think>")[2].lstrip()
    cut_off = _stopped_early(envelope, is_answer=bool(text) and not calls)
    if not _is_ollama(message, envelope):
        return ProviderMessage("openai", text, calls, cut_off, kept)
    for entry, (given_id, _, _) in zip(kept.get("tool_calls", ()), calls, strict=False):
        entry |= {"id": ""} if given_id else {}
    return ProviderMessage("ollama", text, calls, cut_off, kept)


def _is_ollama(message: JsonObject, envelope: JsonObject) -> bool:
    """Its calls have no `type`, and their arguments are objects."""
    entries = message.get("tool_calls")
    if not entries:
        return "done" in envelope and not message.get("function_call")
    are_objects = all(isinstance(entry["function"].get("arguments"), dict | None) for entry in entries)
    is_bare = all("type" not in entry and entry["function"].get("arguments") is not None for entry in entries)
    return are_objects and (is_bare or "done" in envelope)


def _responses(items: list[JsonObject], cut_off: bool) -> ProviderMessage:
    calls, kept = [], []
    for item in items:
        if item["type"] == "message":
            _require_assistant(item)
        if item["type"] in _ITEMS:
            cut_off = cut_off or item.get("status") in _UNFINISHED
        if item["type"] == "function_call":
            calls.append((item.get("call_id"), item.get("name"), _arguments(item, "arguments")))
            kept.append(_without(item, "call_id", "name", "arguments", "parsed_arguments"))
        else:
            kept.append(_without(item) if item["type"] in _ITEMS else item)
    kept = storable(kept)
    text = "\n\n".join(_text_of(item.get("content")) for item in kept if item["type"] == "message")
    return ProviderMessage("responses", text, calls, CutOff() if cut_off else None, kept)


def _anthropic(blocks: list[JsonObject], envelope: JsonObject) -> ProviderMessage:
    calls, kept = [], []
    for block in blocks:
        if block["type"] == "tool_use":
            calls.append((block.get("id"), block.get("name"), _arguments(block, "input")))
            kept.append(_without(block, "id", "name", "input"))
        # The API writes empty text blocks but refuses to read them.
        elif block["type"] != "text" or block.get("text"):
            kept.append(_without(block))
    kept = storable(kept)
    return _message("anthropic", _text_of(kept), calls, envelope, kept)


def _gemini(content: Json, envelope: JsonObject) -> ProviderMessage:
    """Its REST API names fields in camel case, and its Python SDK in snake case. Each reads both."""
    if not isinstance(content, dict) or content.get("role") not in ("model", None):
        raise _refusal("the content's role is not `model`")
    parts = content.get("parts") or []
    if not (_is_untyped(parts) if parts else any(map(envelope.get, _REASONS))):
        raise _refusal("`parts` is not a list of Gemini's parts")
    calls, kept, unfinished = [], [], False
    for part in parts:
        call = next((part[key] for key in _GEMINI_CALL if part.get(key) is not None), None)
        if call is None:
            if (rest := _without(part)) not in ({}, {"text": ""}):
                kept.append(rest)
            continue
        if not isinstance(call, dict):
            raise _refusal("a `functionCall` is not an object")
        unfinished = unfinished or any(map(call.get, ("willContinue", "will_continue", "partialArgs", "partial_args")))
        arguments = _arguments(call, "args")
        calls.append((call.get("id"), call.get("name"), {} if arguments is None else arguments))
        kept.append({**_without(part, *_GEMINI_CALL), "functionCall": {"id": ""} if call.get("id") else {}})
    kept = storable(kept)
    message = _message("gemini", _untyped_text([it for it in kept if not it.get("thought")]), calls, envelope, kept)
    return message._replace(cut_off=CutOff()) if unfinished else message


def _bedrock(message: Json, envelope: JsonObject) -> ProviderMessage:
    _require_assistant(message)
    blocks = message.get("content") or []
    if blocks and not (_is_untyped(blocks) and all(len(_without(block)) == 1 for block in blocks)):
        raise _refusal("`content` is not a list of Bedrock's blocks")
    calls = []
    kept: list[JsonObject] = []
    for block in blocks:
        call = block.get("toolUse")
        if any(block.get(key) for key in _GEMINI_CALL) or not isinstance(call, dict | None):
            raise _refusal("a call in `content` is not a `toolUse` object")
        if call is not None and call.get("type") != "server_tool_use":
            calls.append((call.get("toolUseId"), call.get("name"), _arguments(call, "input")))
            kept.append({"toolUse": {}})
        # The API writes blank text blocks but refuses to read them.
        elif block.get("text") is None or str(block["text"]).strip():
            kept.append(_without(block))
    kept = storable(kept)
    cited = [block["citationsContent"] if isinstance(block.get("citationsContent"), dict) else block for block in kept]
    texts = [part for block in cited for part in (block["content"] if _is_untyped(block.get("content")) else [block])]
    return _message("bedrock", _untyped_text(texts), calls, envelope, kept)


def _untyped_text(parts: list[JsonObject]) -> str:
    return "".join(part["text"] for part in parts if isinstance(part.get("text"), str))


def _message(
    format: Format, text: str, calls: list[tuple[Json, Json, Json]], envelope: JsonObject, kept: Json
) -> ProviderMessage:
    return ProviderMessage(format, text, calls, _stopped_early(envelope, is_answer=bool(text) and not calls), kept)
