"""AG-UI 1.0. A thread is a chat, its `tools` are client skills, and any other interaction is an interrupt."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from skillyard.api.frontends.chat import Chat, Turn, UserMessage
from skillyard.api.frontends.transcript import (
    CallBegan,
    CallEnded,
    Item,
    Question,
    Rest,
    Shown,
    TextAdded,
    TextBegan,
    TextEnded,
    TurnBegan,
)
from skillyard.api.replies import Reply
from skillyard.api.requests import ApiRequest
from skillyard.core.interactions import Interaction
from skillyard.core.tasks import Artifact
from skillyard.core.values import Json, JsonObject, encode, json_equal
from skillyard.engine import Decision, read_as
from skillyard.replies import result_text

DOOR = "/ag-ui"
VERSION = "1.0"
APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}, "editedArgs": {"type": "object"}},
    "required": ["approved"],
}


class Source(Struct, rename="camel"):
    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class Part(Struct):
    type: Literal["text", "image", "audio", "video", "document"]
    text: str = ""
    source: Source | None = None
    metadata: Json = None


class ToolCall(Struct):
    id: str


class Message(Struct, rename="camel"):
    id: str
    role: str
    # Read only where it counts, so that an old message of an unknown shape does not close the thread.
    content: Json = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None


class Tool(Struct):
    name: str
    description: str = ""
    parameters: JsonObject | None = None


class Context(Struct):
    description: str
    value: str


class Resume(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Json = None


class ApprovalPayload(Struct, rename="camel"):
    approved: bool
    reason: str | None = None
    edited_args: JsonObject | None = None
    # The name that the other doors use.
    arguments: JsonObject | None = None


class RunInput(Struct, rename="camel"):
    thread_id: str
    run_id: str
    messages: list[Message]
    tools: list[Tool] | None = None
    context: list[Context] | None = None
    forwarded_props: Json = None
    resume: list[Resume] | None = None


async def run(request: ApiRequest) -> Reply:
    body = read_as(await request.json(), RunInput)
    chat = Chat(request, DOOR, body.thread_id)
    messages = [message for message in body.messages if message.role in {"user", "assistant", "tool"}]
    results = {message.tool_call_id: message for message in messages if message.tool_call_id}
    shown, answers = _shown(messages, results), _Answers(body.resume or [], results)
    said = _user_message(messages[-1]) if messages and messages[-1].role == "user" else None
    claims = msgspec.to_builtins([*(body.resume or ()), *(() if said else [*messages[-1:], *results.values()])])
    context = [f"{entry.description}: {entry.value}" for entry in body.context or ()]
    following = await chat.take(Turn(said, claims, answers, _additional_input(body), context), shown)
    ids = {"threadId": body.thread_id, "runId": body.run_id}
    opening = {"type": "RUN_STARTED", **ids, "protocolVersion": VERSION, "metadata": {"taskId": following.task_id}}
    return chat.reply(following, shown, opening, _Events(chat, following.task_id, ids, results))


async def stop(request: ApiRequest, thread_id: str) -> None:
    await Chat(request, DOOR, thread_id).stop()


def _additional_input(body: RunInput) -> JsonObject:
    given = body.forwarded_props.get("additional_input") if isinstance(body.forwarded_props, dict) else None
    skills = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters or {"type": "object"}}
        for tool in body.tools or ()
    ]
    return read_as(given or {}, JsonObject, "additional_input") | {"client_skills": skills}


def _user_message(message: Message) -> UserMessage:
    if isinstance(message.content, str):
        return UserMessage(message.id, [message.content])
    parts = read_as(message.content, list[Part], "user's message")
    said = UserMessage(message.id, [part.text for part in parts if part.type == "text"])
    for part in parts:
        if source := part.source:
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            url = f"data:;base64,{source.value}" if source.type == "data" else source.value
            said.attach(url, source.mime_type, name if isinstance(name, str) else None)
    return said


def _shown(messages: list[Message], results: dict[str, Message]) -> Shown:
    replies = [message for message in messages if message.role == "assistant"]
    return Shown(
        {reply.id: reply.content for reply in replies if isinstance(reply.content, str)},
        {call.id: call.id in results for reply in replies for call in reply.tool_calls or ()},
    )


class _Answers:
    def __init__(self, resume: list[Resume], results: dict[str, Message]) -> None:
        self._resume = {entry.interrupt_id: entry for entry in resume}
        self._results = results

    def __call__(self, asked: Interaction, call_id: str) -> Decision | None:
        if asked.kind == "client" and (result := self._results.get(call_id)):
            return Decision("deny", reason=result.error) if result.error else Decision("submit", result.content)
        entry = self._resume.get(asked.interaction_id)
        if entry is None:
            return None
        if entry.status == "cancelled":
            return Decision("deny")
        if asked.kind != "confirmation":
            return Decision("submit", entry.payload)
        payload = read_as(entry.payload, ApprovalPayload, "approval's payload")
        edits = {
            name: value
            for name, value in ((payload.arguments or {}) | (payload.edited_args or {})).items()
            if name not in asked.arguments or not json_equal(value, asked.arguments[name])
        }
        unread = {name: value for name, value in entry.payload.items() if name not in payload.__struct_encode_fields__}
        return Decision("approve" if payload.approved else "deny", None, payload.reason, edits or None, unread)


class _Events:
    def __init__(self, chat: Chat, task_id: str, ids: JsonObject, results: dict[str, Message]) -> None:
        self._chat = chat
        self._task_id = task_id
        self._ids = ids
        self._results = results
        self._parent: JsonObject = {}

    def __call__(self, item: Item) -> Iterator[JsonObject]:
        match item:
            case TurnBegan():
                self._parent = {"parentMessageId": item.step_id}
            case TextBegan():
                yield {"type": "TEXT_MESSAGE_START", "messageId": item.id, "role": "assistant"}
            case TextAdded():
                yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": item.id, "delta": item.text}
            case TextEnded():
                yield {"type": "TEXT_MESSAGE_END", "messageId": item.id}
            case CallBegan():
                yield from self._call(item)
            case CallEnded():
                yield self._result(item)
            case Artifact():
                yield {"type": "CUSTOM", "name": "file", "value": self._chat.describe(self._task_id, item)}
            case Rest(error=error) if error and error.code != "cancelled":
                yield {"type": "RUN_ERROR", "message": error.message, "code": error.code}
            case Rest():
                for question in item.questions:
                    yield from self._call(question.call) if question.is_new else ()
                yield {"type": "RUN_FINISHED", **self._ids, "outcome": _outcome(item)}

    def _call(self, call: CallBegan) -> Iterator[JsonObject]:
        arguments = call.arguments if isinstance(call.arguments, str) else encode(call.arguments).decode()
        yield {"type": "TOOL_CALL_START", "toolCallId": call.id, "toolCallName": call.name, **self._parent}
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": call.id, "delta": arguments}
        yield {"type": "TOOL_CALL_END", "toolCallId": call.id}

    def _result(self, ended: CallEnded) -> JsonObject:
        # Under the id of a result that the client has, this replaces that one.
        own = self._results.get(ended.id)
        return {
            "type": "TOOL_CALL_RESULT",
            "messageId": own.id if own else f"{ended.id}-result",
            "toolCallId": ended.id,
            "role": "tool",
            "content": result_text(ended.entry),
            "metadata": {"status": ended.entry.status},
        }


def _outcome(rest: Rest) -> JsonObject:
    if rest.error:
        return {"type": "cancelled"}
    if interrupts := [_interrupt(question) for question in rest.questions if question.asked.kind != "client"]:
        return {"type": "interrupt", "interrupts": interrupts}
    pending = [question.call.id for question in rest.questions]
    return {"type": "success"} | ({"pendingToolCallIds": pending} if pending else {})


def _interrupt(question: Question) -> JsonObject:
    asked = question.asked
    return {
        "id": asked.interaction_id,
        "reason": "tool_call" if asked.kind == "confirmation" else "input_required",
        "message": asked.title,
        "toolCallId": question.call.id,
        "responseSchema": asked.schema or APPROVAL_SCHEMA,
        "expiresAt": asked.expires_at.isoformat(),
    }
