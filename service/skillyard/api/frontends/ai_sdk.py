"""The Vercel AI SDK's UI message stream, which `useChat` speaks."""

from collections.abc import Container, Iterator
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
from skillyard.api.replies import Reply, bytes_reply
from skillyard.api.requests import ApiRequest
from skillyard.core.errors import InvalidRequest
from skillyard.core.interactions import Interaction
from skillyard.core.tasks import Artifact
from skillyard.core.values import Json, JsonObject
from skillyard.engine import Decision, Following, read_as
from skillyard.replies import result_text

DOOR = "/ai-sdk/chat"
HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
# The tool as which a choice or a form is shown. Its output is the answer.
QUESTION_TOOL = "question"
HAS_RESULT = frozenset({"output-available", "output-error", "output-denied"})


class Approval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class Part(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    output: Json = None
    error_text: str | None = None
    approval: Approval | None = None
    provider_executed: bool | None = None
    provider_metadata: dict[str, JsonObject] | None = None


class Message(Struct):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[Part]


class ChatRequest(Struct, rename={"message_id": "messageId"}):
    id: str
    messages: list[Message]
    trigger: str | None = None
    message_id: str | None = None
    additional_input: JsonObject = {}


async def send(request: ApiRequest) -> Reply:
    body = read_as(await request.json(), ChatRequest)
    if not body.messages:
        raise InvalidRequest("The request has no messages.")
    chat, last = Chat(request, DOOR, body.id), body.messages[-1]
    replies = [message for message in body.messages if message.role == "assistant"]
    named = [message for message in replies if message.id == body.message_id]
    # The stream adds to the message that is named, or else to the last one if that is the assistant's.
    continued = next(iter(named), last if last.role == "assistant" else None)
    answers = _Answers(continued.parts if continued else replies[-1].parts if replies else [])
    if continued:
        shown = _shown(continued)
        following = await chat.take(Turn(None, [continued.id, *answers.claims], answers, body.additional_input), shown)
        return _reply(chat, following, shown, continued.id, answers.denied)
    if last.role != "user":
        raise InvalidRequest("The last message must be the user's. Give instructions in additional_input.")
    is_retry = body.trigger == "regenerate-message"
    following = await chat.take(Turn(_user_message(last), [], answers, body.additional_input, (), is_retry), Shown())
    return _reply(chat, following, Shown(), await _message_id(chat, following))


async def resume(request: ApiRequest, chat_id: str) -> Reply:
    """The client rebuilds the message from nothing, so all of it is sent again."""
    chat = Chat(request, DOOR, chat_id)
    task = await chat.find_task()
    if task is None or task.status not in {"running", "waiting"}:
        return bytes_reply(b"", 204)
    following = await chat.latest_exchange(task)
    return _reply(chat, following, Shown(), await _message_id(chat, following))


async def stop(request: ApiRequest, chat_id: str) -> None:
    await Chat(request, DOOR, chat_id).stop()


def _user_message(message: Message) -> UserMessage:
    said = UserMessage(message.id, [part.text for part in message.parts if part.type == "text"])
    for part in message.parts:
        if part.type == "file":
            said.attach(part.url, part.media_type, part.filename)
    return said


def _shown(message: Message) -> Shown:
    shown = Shown()
    for part in message.parts:
        if part.tool_call_id:
            shown.calls[part.tool_call_id] = part.state in HAS_RESULT
        elif part.type == "text" and (text_id := (part.provider_metadata or {}).get("skillyard", {}).get("id")):
            shown.texts[str(text_id)] = shown.texts.get(str(text_id), "") + part.text
    return shown


class _Answers:
    def __init__(self, parts: list[Part]) -> None:
        self._approvals: dict[str, Decision] = {}
        self._outputs: dict[str, Decision] = {}
        self.denied = {part.tool_call_id or "" for part in parts if part.approval and part.approval.approved is False}
        for part in parts:
            if part.state == "approval-responded" and part.approval and part.approval.approved is not None:
                action = "approve" if part.approval.approved else "deny"
                self._approvals[part.approval.id] = Decision(action, reason=part.approval.reason)
            elif part.tool_call_id and part.state == "output-available" and not part.provider_executed:
                self._outputs[part.tool_call_id] = Decision("submit", part.output)
            elif part.tool_call_id and part.state == "output-error" and not part.provider_executed:
                self._outputs[part.tool_call_id] = Decision("deny", reason=part.error_text)
        self.claims: list[Json] = msgspec.to_builtins([self._approvals, self._outputs])

    def __call__(self, asked: Interaction, call_id: str) -> Decision | None:
        if asked.kind == "confirmation":
            return self._approvals.get(asked.interaction_id)
        return self._outputs.get(call_id if asked.kind == "client" else asked.interaction_id)


async def _message_id(chat: Chat, following: Following) -> str:
    return f"{following.task_id}-{await chat.exchange_start(following.task_id, following.taken)}"


def _reply(chat: Chat, following: Following, shown: Shown, message_id: str, denied: Container[str] = ()) -> Reply:
    opening = {"type": "start", "messageId": message_id, "messageMetadata": {"taskId": following.task_id}}
    return chat.reply(following, shown, opening, _Chunks(chat, following.task_id, shown, denied), HEADERS)


class _Chunks:
    def __init__(self, chat: Chat, task_id: str, shown: Shown, denied: Container[str]) -> None:
        self._denied = denied
        self._chat = chat
        self._task_id = task_id
        self._shown = shown
        self._in_step = False

    def __call__(self, item: Item) -> Iterator[JsonObject | str]:
        match item:
            case TurnBegan():
                yield from self._begin_step()
            case TextBegan():
                yield {"type": "text-start", "id": item.id, "providerMetadata": {"skillyard": {"id": item.id}}}
            case TextAdded():
                yield {"type": "text-delta", "id": item.id, "delta": item.text}
            case TextEnded():
                yield {"type": "text-end", "id": item.id}
            case CallBegan():
                yield _input(item) | {"providerExecuted": True}
            case CallEnded():
                yield _output(item, item.id in self._denied)
            case Artifact():
                file = self._chat.describe(self._task_id, item)
                yield {"type": "file", "providerMetadata": {"skillyard": {"path": file.pop("path")}}, **file}
            case Rest():
                yield from self._finish(item)

    def _begin_step(self) -> Iterator[JsonObject]:
        yield from self._end_step()
        self._in_step = True
        yield {"type": "start-step"}

    def _end_step(self) -> Iterator[JsonObject]:
        if self._in_step:
            yield {"type": "finish-step"}

    def _finish(self, rest: Rest) -> Iterator[JsonObject | str]:
        # The client sends its answers by itself once all the tools of the last step have one. So a call that is still
        # open must not be in that step, and nor must the answers that it has just sent, or it would never stop.
        if (rest.has_open_calls and any(map(self._is_new, rest.questions))) or not (rest.questions or self._in_step):
            yield from self._begin_step()
        for question in rest.questions:
            yield from self._ask(question)
        yield from self._end_step()
        if rest.error is None:
            yield {"type": "finish", "finishReason": "tool-calls" if rest.questions else "stop"}
        elif rest.error.code == "cancelled":
            yield {"type": "abort"}
        else:
            yield {"type": "error", "errorText": f"{rest.error.code}: {rest.error.message}"}
        yield "[DONE]"

    def _is_new(self, question: Question) -> bool:
        if question.asked.kind in {"choice", "form"}:
            return question.asked.interaction_id not in self._shown.calls
        return question.is_new

    def _ask(self, question: Question) -> Iterator[JsonObject]:
        asked, call = question.asked, question.call
        if asked.kind == "confirmation":
            if question.is_new:
                yield _input(call) | {"providerExecuted": True}
            request = {"toolCallId": call.id, "approvalId": asked.interaction_id}
            yield {"type": "tool-approval-request", **request}
        elif not self._is_new(question):
            # Each time that the client is shown a call, it runs it.
            return
        elif asked.kind == "client":
            yield _input(call) | {"providerMetadata": {"skillyard": {"idempotencyKey": asked.idempotency_key}}}
        else:
            yield _input(CallBegan(asked.interaction_id, QUESTION_TOOL, {"title": asked.title, "schema": asked.schema}))


def _input(call: CallBegan) -> JsonObject:
    return {"type": "tool-input-available", "toolCallId": call.id, "toolName": call.name, "input": call.arguments}


def _output(ended: CallEnded, was_denied: bool) -> JsonObject:
    entry = ended.entry
    if entry.status == "succeeded":
        return {"type": "tool-output-available", "toolCallId": ended.id, "output": entry.result}
    if was_denied and entry.error and entry.error.code == "denied":
        return {"type": "tool-output-denied", "toolCallId": ended.id}
    return {"type": "tool-output-error", "toolCallId": ended.id, "errorText": result_text(entry)}
