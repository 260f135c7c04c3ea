"""What the revisions with sessions need over HTTP, with no session kept: any process can serve any request.

The session id itself says whether the client can ask a person, and its reply to a question travels through the store.
"""

import asyncio
from secrets import token_hex
from typing import ClassVar

import msgspec
from litestar.types import Message, Send
from mcp import MCPError, types

from skillyard.api.requests import ApiRequest
from skillyard.core.values import Json, JsonObject, encode, is_id, new_id
from skillyard.engine import Submission

SESSION_HEADER = "mcp-session-id"
CAN_ASK = "ask-"
SPACE = "mcp-replies"
# Only a reply that reached another process has to wait for it.
POLL_SECONDS = 0.5


class Relay:
    _in_flight: ClassVar[dict[tuple[str, str, bytes], "Relay"]] = {}

    def __init__(self, request: ApiRequest, message: JsonObject) -> None:
        self._engine, self._caller = request.runtime.engine, request.caller
        self._message = message
        self._session = request.header_values.get(SESSION_HEADER, "")
        self._stream: asyncio.Future[Send] = asyncio.get_running_loop().create_future()
        self.can_ask = self._session.startswith(CAN_ASK)
        self.submission: Submission | None = None

    def __enter__(self) -> None:
        if self._session and self._message.get("method") == "tools/call":
            self._in_flight[self._slot(self._message.get("id"))] = self

    def __exit__(self, *_: object) -> None:
        if self._in_flight.get(slot := self._slot(self._message.get("id"))) is self:
            del self._in_flight[slot]

    def sending(self, send: Send) -> Send:
        async def relayed(message: Message) -> None:
            if message["type"] == "http.response.start" and self._message.get("method") == "initialize":
                declared = dig(self._message, "params", "capabilities", "elicitation")
                session = f"{CAN_ASK if offers_forms(declared) else ''}{token_hex(16)}"
                message["headers"] = [*message["headers"], (SESSION_HEADER.encode(), session.encode())]
            await send(message)
            if message["type"] == "http.response.start":
                self._stream.set_result(send)

        return relayed

    async def pass_on(self) -> None:
        """If this message is about another request, as a reply to a question or a cancel is, tell that request."""
        message = self._message
        if message.get("method") == "notifications/cancelled":
            other = self._in_flight.get(self._slot(dig(message, "params", "requestId")))
            if other and other.submission:
                await self._engine.cancel(self._caller, (await other.submission.stored_place()).task_id)
        elif "method" not in message and is_id(asked := str(message.get("id"))):
            account, entries = self._caller.account, self._engine.services.entries
            slot = await entries.get(account, SPACE, asked)
            if slot and slot.value == self._expected_sender():
                await entries.swap(account, SPACE, asked, encode(message), slot.version)
                self._engine.services.wakeups.ring(asked)

    async def elicit(self, request: JsonObject) -> types.ElicitResult:
        account, services = self._caller.account, self._engine.services
        asked, unanswered = new_id(), self._expected_sender()
        question = {"jsonrpc": "2.0", "id": asked, **request}
        try:
            await services.entries.put(account, SPACE, asked, unanswered)
            with services.wakeups.watch(asked) as wakeup:
                send = await asyncio.shield(self._stream)
                frame = b"event: message\r\ndata: %s\r\n\r\n" % encode(question)
                await send({"type": "http.response.body", "body": frame, "more_body": True})
                while not (slot := await services.entries.get(account, SPACE, asked)) or slot.value == unanswered:
                    await wakeup.wait(POLL_SECONDS)
        finally:
            await services.entries.delete(account, SPACE, asked)
        reply = msgspec.json.decode(slot.value)
        if "result" not in reply:
            raise MCPError(types.INTERNAL_ERROR, str(dig(reply, "error", "message")))
        return types.ElicitResult.model_validate(reply["result"])

    def _expected_sender(self) -> bytes:
        return encode([self._session, self._caller.may_approve])

    def _slot(self, request_id: Json) -> tuple[str, str, bytes]:
        return self._caller.account, self._session, encode(request_id)


def offers_forms(elicitation: Json) -> bool:
    """An empty capability means forms, which were the only mode at first."""
    return isinstance(elicitation, dict) and ("form" in elicitation or "url" not in elicitation)


def dig(value: Json, *keys: str) -> Json:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
