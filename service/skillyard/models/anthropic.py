"""Anthropic's messages."""

import hashlib
import json
import re
from typing import ClassVar
from urllib.parse import urlsplit

from skillyard.core.models import Message, Prompt
from skillyard.core.names import alias
from skillyard.core.values import Json, JsonObject
from skillyard.models.draft import Draft, count_of, text_of
from skillyard.models.history import Part, in_order, valid_history
from skillyard.models.profiles import ANTHROPIC
from skillyard.models.settings import ModelSettings, api_key, base_url
from skillyard.models.streaming import StreamingModel
from skillyard.replies import anthropic_image

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_FIELD_OF_DELTA = {
    "text_delta": "text",
    "input_json_delta": "partial_json",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}


def open_anthropic(name: str, settings: ModelSettings) -> "AnthropicModel":
    url = base_url(settings, "https://api.anthropic.com/v1")
    return AnthropicModel(name, settings, ANTHROPIC, url, api_key(settings, "ANTHROPIC_API_KEY"))


class AnthropicModel(StreamingModel):
    """A thinking block is valid only after the very system prompt, tools and messages that it was written after.

    So each reply is stored with a digest of that prefix, and its thinking goes back only while the digest matches.
    """

    optional_fields: ClassVar = {"cache_control": "cache_control"}
    refused_reasoning = r"signature|thinking.? block|expected .thinking"

    def _path(self, url: str) -> str:
        # Anthropic's own clients are given the address without its version, and people copy it from there.
        return "/messages" if urlsplit(url).path.rstrip("/").endswith("/v1") else "/v1/messages"

    def _headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def _draft(self, body: JsonObject) -> Draft:
        prefix = _Prefix(body.get("system"), body.get("tools"))
        for message in body["messages"]:
            prefix.add(message["role"], message["content"])
        return _Draft(prefix.digest())

    def _request(self, prompt: Prompt, restart: bool) -> JsonObject:
        body = super()._request(prompt, restart)
        if restart and body.get("thinking", {}).get("type") == "enabled":
            # With a thinking budget, a turn that is under way must have begun with a thinking block.
            del body["thinking"]
        return body

    def _body(self, prompt: Prompt) -> JsonObject:
        system = prompt.system if prompt.system.strip() else None
        tools = [
            {"name": alias(tool.name), "description": tool.description, "input_schema": tool.parameters}
            for tool in prompt.tools
        ]
        head = {"system": system, "tools": tools or None} | self._settings.extra_body
        prefix = _Prefix(head["system"], head["tools"])
        messages: list[JsonObject] = []
        for message in valid_history(prompt.messages, _ID):
            role = "assistant" if message.role == "assistant" else "user"
            blocks = self._reply_blocks(message, prefix) if role == "assistant" else _user_blocks(message)
            prefix.add(role, blocks)
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += blocks
        return {
            "model": self._settings.model,
            **head,
            "messages": messages,
            "max_tokens": self._profile.reply_tokens,
            "cache_control": {"type": "ephemeral"},
            "stream": True,
        }

    def _reply_blocks(self, message: Message, prefix: "_Prefix") -> list[JsonObject]:
        stored = self._reasoning_of(message)
        blocks = []
        for fields, content in in_order(message, stored.get("parts", [])):
            if isinstance(content, str):
                blocks.append({"type": "text", "text": content})
            elif content:
                blocks.append({"type": "tool_use", "id": content.id, "name": content.name, "input": content.arguments})
            elif stored["prefix"] == prefix.digest():
                blocks.append(fields)
        return blocks


def _user_blocks(message: Message) -> list[JsonObject]:
    blocks = [{"type": "text", "text": message.text}, *map(anthropic_image, message.images)]
    if message.role == "user":
        return blocks
    content = blocks if message.images else message.text
    return [{"type": "tool_result", "tool_use_id": message.call_id, "content": content, "is_error": message.is_error}]


class _Prefix:
    def __init__(self, system: Json, tools: Json) -> None:
        self._hash = hashlib.sha256()
        self.add("system", [system, tools])

    def add(self, role: str, blocks: list[Json]) -> None:
        for block in blocks:
            self._hash.update(json.dumps([role, block], sort_keys=True).encode())

    def digest(self) -> str:
        return self._hash.hexdigest()[:32]


class _Draft(Draft):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix
        self._blocks: list[JsonObject] = []
        self._open: dict[Json, JsonObject] = {}
        self._usage: dict[str, int] = {}

    def take(self, event: JsonObject) -> str:
        match event.get("type"):
            case "message":
                self.ended, self.stop_reason = True, text_of(event.get("stop_reason"))
                self.identify(event)
                self._count(event)
                return "".join(self._start(index, block) for index, block in enumerate(event["content"]))
            case "message_start":
                self.identify(event.get("message") or {})
                self._count(event.get("message") or {})
            case "content_block_start":
                return self._start(event.get("index"), event["content_block"])
            case "content_block_delta" if field := _FIELD_OF_DELTA.get(event["delta"].get("type")):
                block, piece = self._open[event.get("index")], text_of(event["delta"][field])
                block[field] = text_of(block.get(field)) + piece
                return piece if field == "text" else ""
            case "message_delta":
                self.stop_reason = text_of((event.get("delta") or {}).get("stop_reason")) or self.stop_reason
                self._count(event)
            case "message_stop":
                self.ended = True
        return ""

    def calls(self) -> list[tuple[str, str, Json]]:
        return [
            (str(block.get("id") or ""), str(block.get("name") or ""), block.get("partial_json") or block.get("input"))
            for block in self._blocks
            if block.get("type") == "tool_use"
        ]

    def reasoning(self) -> JsonObject:
        parts: list[Part] = []
        for block in self._blocks:
            match block.get("type"):
                case "thinking" | "redacted_thinking":
                    parts.append(Part(kind="reasoning", fields=block))
                case "text":
                    parts.append(Part(kind="text", fields={}, length=len(text_of(block.get("text")))))
                case "tool_use":
                    parts.append(Part(kind="call", fields={}))
        kinds = [part["kind"] for part in parts]
        is_plain = "reasoning" not in kinds and "text" not in kinds[1:]
        return {} if is_plain else {"parts": parts, "prefix": self._prefix}

    def _start(self, index: Json, block: JsonObject) -> str:
        self._blocks.append(block)
        self._open[index] = block
        return text_of(block.get("text")) if block.get("type") == "text" else ""

    def _count(self, holder: JsonObject) -> None:
        """Counts are running totals, and a later event may leave some out."""
        self._usage |= {name: count for name, count in (holder.get("usage") or {}).items() if count_of(count)}
        self.input_tokens = sum(self._usage.get(name, 0) for name in _INPUT_COUNTS)
        self.output_tokens = self._usage.get("output_tokens", 0)
