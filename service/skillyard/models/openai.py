"""OpenAI's Chat Completions, and the many servers that follow them loosely."""

import json
import re
from dataclasses import dataclass, replace
from typing import ClassVar

from skillyard.core.models import Message, Prompt
from skillyard.core.names import alias
from skillyard.core.values import Json, JsonObject
from skillyard.models.draft import Draft, count_of, text_of
from skillyard.models.history import valid_history
from skillyard.models.profiles import OPENAI, compatible_profile
from skillyard.models.responses import ResponsesModel
from skillyard.models.settings import OPENAI_URL, ModelSettings, api_key, base_url
from skillyard.models.streaming import StreamingModel
from skillyard.replies import chat_image

_ID = re.compile(r"[A-Za-z0-9_.:-]{1,40}")
_REASONING_TEXTS = ("reasoning_content", "reasoning")
_REASONING = (*_REASONING_TEXTS, "reasoning_details", "extra_content")
# Google's own value for a call that Gemini did not write.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_CHAT_ONLY_MODELS = re.compile(r"-(audio|search)\b")
_CHAT_ONLY_FIELDS = {
    *("audio", "frequency_penalty", "function_call", "functions", "logit_bias", "logprobs", "max_completion_tokens"),
    *("max_tokens", "messages", "modalities", "n", "prediction", "presence_penalty", "reasoning_effort"),
    *("response_format", "seed", "stop", "verbosity", "web_search_options"),
}
# Fields that both APIs have, each with a key that only Chat Completions takes inside it.
_CHAT_ONLY_KEYS = {"stream_options": "include_usage", "tool_choice": "function"}


def open_openai(name: str, settings: ModelSettings) -> StreamingModel:
    url = base_url(settings, OPENAI_URL)
    profile = compatible_profile(url, settings.model)
    use_responses = settings.spec.startswith("responses:") or (profile is OPENAI and not _needs_chat(settings))
    api = ResponsesModel if use_responses else ChatModel
    return api(name, settings, profile, url, api_key(settings, "OPENAI_API_KEY"))


def _needs_chat(settings: ModelSettings) -> bool:
    extra = settings.extra_body
    return bool(
        _CHAT_ONLY_MODELS.search(settings.model)
        or _CHAT_ONLY_FIELDS & extra.keys()
        or any(isinstance(extra.get(field), dict) and key in extra[field] for field, key in _CHAT_ONLY_KEYS.items())
    )


class ChatModel(StreamingModel):
    path = "/chat/completions"
    optional_fields: ClassVar = {"stream_options": "stream_options"}
    refused_reasoning = r"(invalid|corrupted) thought.signature"

    def _draft(self, body: JsonObject) -> Draft:
        return _Draft()

    def _adapt(self, refusal: str) -> None:
        super()._adapt(refusal)
        if "max_completion_tokens" in refusal:
            self._profile = replace(self._profile, length_field="max_completion_tokens")
        if re.search(r"missing.{0,20}thought.signature", refusal):
            self._profile = replace(self._profile, needs_signatures=True)
        if re.search(r"reasoning.content.{0,60}(passed back|missing)|missing.{0,20}reasoning.content", refusal):
            self._profile = replace(self._profile, needs_reasoning=True)

    def _body(self, prompt: Prompt) -> JsonObject:
        system = [{"role": "system", "content": prompt.system}] if prompt.system.strip() else []
        history = _images_after_results(valid_history(prompt.messages, _ID))
        tools = [
            {"name": alias(tool.name), "description": tool.description, "parameters": tool.parameters}
            for tool in prompt.tools
        ]
        return {
            "model": self._settings.model,
            "messages": system + [self._message(message) for message in history],
            "tools": [{"type": "function", "function": tool} for tool in tools] or None,
            self._profile.length_field: self._profile.reply_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }

    def _message(self, message: Message) -> JsonObject:
        sent: JsonObject = {"role": message.role, "content": message.text or None}
        if message.role == "tool":
            return sent | {"tool_call_id": message.call_id}
        if message.role == "user":
            images = [chat_image(image) for image in message.images]
            return sent | ({"content": [{"type": "text", "text": message.text}, *images]} if images else {})
        reasoning = self._reasoning_of(message)
        sent |= {field: reasoning[field] for field in _REASONING if field in reasoning}
        if self._profile.needs_reasoning:
            # DeepSeek takes an empty text for a missing one.
            sent["reasoning_content"] = sent.get("reasoning_content") or " "
        signatures = reasoning.get("calls", {})
        is_unsigned = self._profile.needs_signatures and not signatures and "reasoning_details" not in reasoning
        for position, call in enumerate(message.calls):
            function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
            entry = {"id": call.id, "type": "function", "function": function}
            if extra := _NO_SIGNATURE if is_unsigned else signatures.get(str(position)):
                entry["extra_content"] = extra
            sent.setdefault("tool_calls", []).append(entry)
        return sent


def _images_after_results(history: list[Message]) -> list[Message]:
    """Only a user's message can hold images, and none may stand between the results of one reply."""
    moved: list[Message] = []
    images = []
    for message, following in zip(history, [*history[1:], None], strict=True):
        moved.append(message)
        images += message.images if message.role == "tool" else []
        if images and not (following and following.role == "tool"):
            paths = ", ".join(image.path for image in images)
            moved.append(Message("user", f"These are the images in the results above: {paths}", images=images))
            images = []
    return moved


@dataclass
class _Call:
    index: Json
    id: str
    name: str = ""
    arguments: str = ""
    extra: Json = None

    def repeats(self, call: "_Call") -> bool:
        """Some servers send a finished call once more, as a summary. One that gives ids gives each call its own."""
        same_place = call.id and (self.id == call.id if self.id else self.index == call.index)
        whole = same_place and self.name == call.name and _canonical(self.arguments)
        return bool(whole) and whole == _canonical(call.arguments)


class _Draft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._calls: list[_Call] = []
        self._reasoning: JsonObject = {}
        self._has_text = False

    def take(self, event: JsonObject) -> str:
        self.identify(event)
        usage = event.get("usage") or {}
        self.input_tokens = count_of(usage.get("prompt_tokens")) or self.input_tokens
        self.output_tokens = count_of(usage.get("completion_tokens")) or self.output_tokens
        choice: JsonObject = next((choice for choice in event.get("choices") or [] if not choice.get("index")), {})
        # Some servers say "stop" again with their usage, which must not hide that the reply was cut off.
        if self.stop_reason in ("", "stop", "tool_calls"):
            self.stop_reason = text_of(choice.get("finish_reason")) or self.stop_reason
        whole = "delta" not in choice and bool(choice.get("message"))
        self.ended = self.ended or (whole and event.get("object") != "chat.completion.chunk")
        delta = choice.get("message" if whole else "delta") or {}
        if whole and delta.get("tool_calls"):
            self._calls.clear()  # A whole message that follows the pieces repeats them.
        for position, piece in enumerate(delta.get("tool_calls") or []):
            self._take_call(piece | {"index": position} if whole else piece)
        if not (whole and self._reasoning):
            self._take_reasoning(delta)
        content = delta.get("content")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        text = "" if whole and self._has_text else text_of(content) + text_of(delta.get("refusal"))
        self._has_text = self._has_text or bool(text)
        return text

    def calls(self) -> list[tuple[str, str, Json]]:
        return [(call.id, call.name, call.arguments) for call in self._calls if call.id or call.name or call.arguments]

    def reasoning(self) -> JsonObject:
        extras = {str(position): call.extra for position, call in enumerate(self._calls) if call.extra}
        return self._reasoning | ({"calls": extras} if extras else {})

    def _take_call(self, piece: JsonObject) -> None:
        function = piece.get("function") or {}
        id, name, arguments = str(piece.get("id") or ""), text_of(function.get("name")), function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
        sent = _Call(piece.get("index"), id, name, arguments)
        if call := next((call for call in self._calls if sent.repeats(call)), None):
            arguments = ""
        elif not (call := self._continued(sent)):
            call = _Call(sent.index, id)
            self._calls.append(call)
        elif call.arguments == "{}" and arguments.lstrip().startswith("{"):
            call.arguments = ""  # Some gateways open every call with an empty object.
        call.id = call.id or id
        call.name += name if name != call.name else ""
        call.arguments += arguments
        call.extra = piece.get("extra_content") or call.extra

    def _continued(self, piece: _Call) -> _Call | None:
        """The call that a piece belongs to, if it does not start one. `index` may be missing or always 0."""
        for call in reversed(self._calls):
            if piece.index is not None and call.index is not None and piece.index != call.index:
                continue
            if piece.id and piece.id != call.id and (call.id or piece.name):
                continue
            another = piece.name and call.name and (piece.name != call.name or piece.arguments.lstrip().startswith("{"))
            return None if another and _canonical(call.arguments) else call
        return None

    def _take_reasoning(self, delta: JsonObject) -> None:
        for name in _REASONING_TEXTS:
            if isinstance(delta.get(name), str):
                self._reasoning[name] = self._reasoning.get(name, "") + delta[name]
        if delta.get("extra_content"):
            self._reasoning["extra_content"] = delta["extra_content"]
        for piece in delta.get("reasoning_details") or []:
            details = self._reasoning.setdefault("reasoning_details", [])
            field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type"))
            last = details[-1] if details else {}
            if (
                field
                and not last.get("signature")
                and all(last.get(key) == piece.get(key) for key in ("type", "index"))
            ):
                joined = text_of(last.get(field)) + text_of(piece.get(field))
                last |= {key: value for key, value in piece.items() if value} | {field: joined}
            else:
                details.append(piece)


def _canonical(arguments: str) -> str | None:
    """The same text however the JSON is spaced and ordered, and None while it is incomplete."""
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except ValueError:
        return None
