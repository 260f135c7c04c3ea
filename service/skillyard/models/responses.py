"""OpenAI's Responses API. Nothing is stored there: each request has the whole history, with its encrypted reasoning."""

import json
import re
from typing import ClassVar

from skillyard.core.models import Message, Prompt
from skillyard.core.names import alias
from skillyard.core.values import Json, JsonObject
from skillyard.models.draft import Draft, count_of, text_of
from skillyard.models.history import Part, in_order, valid_history
from skillyard.models.streaming import StreamingModel
from skillyard.replies import responses_image

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")


class ResponsesModel(StreamingModel):
    path = "/responses"
    optional_fields: ClassVar = {"include": r"['\"`]include['\"`]|encrypted content is not supported"}
    refused_reasoning = r"encrypted.content|\brs_|type 'reasoning'"

    def _draft(self, body: JsonObject) -> Draft:
        return _Draft()

    def _body(self, prompt: Prompt) -> JsonObject:
        tools = [
            # Left unsaid, `strict` is on, and the model must then fill in every optional parameter.
            {"name": alias(tool.name), "description": tool.description, "parameters": tool.parameters, "strict": False}
            for tool in prompt.tools
        ]
        return {
            "model": self._settings.model,
            "instructions": prompt.system if prompt.system.strip() else None,
            "input": [item for message in valid_history(prompt.messages, _ID) for item in self._items(message)],
            "tools": [{"type": "function", **tool} for tool in tools] or None,
            "max_output_tokens": self._profile.reply_tokens,
            "include": ["reasoning.encrypted_content"],
            "store": False,
            "stream": True,
        }

    def _items(self, message: Message) -> list[JsonObject]:
        if message.role == "user":
            return [{"role": "user", "content": _content(message)}]
        if message.role == "tool":
            return [{"type": "function_call_output", "call_id": message.call_id, "output": _content(message)}]
        items = []
        for fields, content in in_order(message, self._reasoning_of(message).get("parts", [])):
            if content is None:
                items.append(fields)
            elif not isinstance(content, str):
                arguments = json.dumps(content.arguments, ensure_ascii=False)
                call = {"call_id": content.id, "name": content.name, "arguments": arguments}
                items.append({"type": "function_call", **call, **fields})
            elif "id" in fields:
                text = {"type": "output_text", "text": content, "annotations": []}
                items.append(
                    {"type": "message", "role": "assistant", "status": "completed", "content": [text], **fields}
                )
            else:
                items.append({"role": "assistant", "content": content, **fields})
        # Reasoning is refused unless the item that it led to follows it.
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        return items


def _content(message: Message) -> Json:
    images = [responses_image(image) for image in message.images]
    return [{"type": "input_text", "text": message.text}, *images] if images else message.text


class _Draft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int, JsonObject] = {}
        self._unfinished: set[int] = set()
        self._has_text = False

    def take(self, event: JsonObject) -> str:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._has_text = True
                return text_of(event["delta"])
            case "response.output_item.added":
                self._unfinished.add(event["output_index"])
            case "response.output_item.done":
                self._items[event["output_index"]] = event["item"]
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                return self._finish({"status": kind.removeprefix("response.")} | event["response"])
            case None if "output" in event:
                return self._finish(event)
        return ""

    def end(self) -> None:
        """Only the response's last event says that it is whole."""

    def calls(self) -> list[tuple[str, str, Json]]:
        return [
            (str(item.get("call_id") or ""), str(item.get("name") or ""), item.get("arguments"))
            for item in self._items.values()
            if item.get("type") == "function_call"
        ]

    def reasoning(self) -> JsonObject:
        items = self._items.values()
        has_reasoning = any(map(_is_usable_reasoning, items))
        # An item's id ties it to the reasoning before it, so it goes back only together with that.
        names = ("id", "phase") if has_reasoning else ("phase",)
        parts: list[Part] = []
        for item in items:
            if _is_usable_reasoning(item):
                parts.append(Part(kind="reasoning", fields={"summary": []} | _fields(item, _REASONING_FIELDS)))
            elif item.get("type") == "message":
                parts.append(Part(kind="text", fields=_fields(item, names), length=len(_text(item))))
            elif item.get("type") == "function_call":
                parts.append(Part(kind="call", fields=_fields(item, names)))
        return {"parts": parts} if any(part["fields"] for part in parts) else {}

    def _finish(self, response: JsonObject) -> str:
        self._items = dict(enumerate(response.get("output") or [])) or dict(sorted(self._items.items()))
        status, usage = text_of(response.get("status")) or "completed", response.get("usage") or {}
        self.ended = True
        self.identify(response)
        self.input_tokens = count_of(usage.get("input_tokens"))
        self.output_tokens = count_of(usage.get("output_tokens"))
        self.stop_reason = text_of((response.get("incomplete_details") or {}).get("reason")) or {
            "completed": "tool_calls" if self.calls() else "stop",
            "failed": "error",
        }.get(status, status)
        self.is_partial = (
            status != "completed"
            or bool(self._unfinished - self._items.keys())
            or any(item.get("status") == "incomplete" for item in self._items.values())
        )
        text = "".join(_text(item) for item in self._items.values() if item.get("type") == "message")
        return "" if self._has_text else text


def _is_usable_reasoning(item: JsonObject) -> bool:
    """With an id alone, the server would look for an item that it never stored."""
    return item.get("type") == "reasoning" and bool(item.get("encrypted_content") or item.get("content"))


def _fields(item: JsonObject, names: tuple[str, ...]) -> JsonObject:
    return {name: item[name] for name in names if item.get(name)}


def _text(message: JsonObject) -> str:
    return "".join(text_of(part.get("text")) + text_of(part.get("refusal")) for part in message.get("content") or [])
