"""One reply as it is read from a stream, and judged whole or cut off."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress

import httpx
from httpx_sse import EventSource

from skillyard.core.errors import Error
from skillyard.core.models import REFUSAL
from skillyard.core.values import Json, JsonObject
from skillyard.models.endpoint import Endpoint
from skillyard.replies.endings import is_broken, why_cut_off, why_withheld

_OUT_OF_TOKENS = ("length", "max_tokens", "max_output_tokens")


class Draft(ABC):
    """A reply as far as it has arrived."""

    def __init__(self) -> None:
        self.stop_reason = ""
        self.ended = False
        self.is_partial = False
        self.model = self.id = self.fingerprint = ""
        self.input_tokens = 0
        self.output_tokens = 0

    @abstractmethod
    def take(self, event: JsonObject) -> str:
        """Add a stream's event, or a whole reply from a server that does not stream. Returns the new text."""

    @abstractmethod
    def calls(self) -> list[tuple[str, str, Json]]:
        """Each call's id, name and arguments, as they were sent."""

    @abstractmethod
    def reasoning(self) -> JsonObject:
        """What this provider wants back with the message."""

    def end(self) -> None:
        """The stream has sent `[DONE]`."""
        self.ended = True

    def identify(self, response: JsonObject) -> None:
        self.model = str(response.get("model") or self.model)
        self.id = str(response.get("id") or self.id)
        self.fingerprint = str(response.get("system_fingerprint") or self.fingerprint)

    def why_unusable(self, text: str, reply_tokens: int) -> Error | None:
        reason, calls = self.stop_reason.lower(), self.calls()
        if why := why_withheld(reason):
            message = f"The reply was withheld: {why} ({self.stop_reason}). Nothing ran."
            return Error("unreadable_reply", message, False, REFUSAL)
        if reason in _OUT_OF_TOKENS:
            cause = "it reached the limit on its length" if text.strip() or calls else "reasoning used all of it up"
            return unreadable(f"The reply was cut off: {cause} (reply_tokens = {reply_tokens}).")
        if why := why_cut_off(reason):
            return unreadable(f"The reply was cut off: {why}.")
        if self.is_partial:
            return unreadable(f"The reply was cut off: the provider did not finish it ({self.stop_reason}).")
        if not all(name for _, name, _ in calls):
            # It may be a stray piece of another call's arguments, so no call can be trusted.
            return unreadable("A call in the reply has no name.")
        return None


async def read_into(
    endpoint: Endpoint,
    response: httpx.Response,
    draft: Draft,
    show: Callable[[str], None],
    still_alive: Callable[[], None],
) -> None:
    if "text/event-stream" not in response.headers.get("content-type", ""):
        await response.aread()
        if not response.text.lstrip().startswith("{"):
            what = f"sent no model's reply but {response.text!r}. Check its url"
            raise endpoint.failure(what, "malformed", retryable=False)
        show(_take(endpoint, draft, response.text))
    else:
        async with aclosing(EventSource(response).aiter_sse()) as events:
            async for event in events:
                data = event.data.strip()
                if event.event == "error" and not data.startswith("{"):
                    raise endpoint.refusal(data)
                if data == "[DONE]":
                    draft.end()
                elif data and event.event != "ping":
                    still_alive()
                    show(_take(endpoint, draft, data, failed=event.event == "error"))
                if draft.ended:
                    await _drain(events)
                    break
    if is_broken(draft.stop_reason):
        raise endpoint.failure(f"gave up in mid-reply ({draft.stop_reason})", "connection")
    if not draft.ended and not draft.stop_reason:
        raise endpoint.failure("stopped before the end of its reply", "connection")


def _take(endpoint: Endpoint, draft: Draft, data: str, *, failed: bool = False) -> str:
    try:
        event = json.loads(data)
        if failed or event.get("error") or event.get("object") == "error":
            raise endpoint.refusal(event)
        if event.get("type") == "response.failed" and event["response"].get("error"):
            raise endpoint.refusal(event["response"])
        return draft.take(event)
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
        # Skipping it could drop a piece from the middle of a call's arguments.
        raise endpoint.failure(f"sent something unreadable: {data}", "malformed") from None


async def _drain(events: AsyncIterator[object]) -> None:
    """Only a response that is read to its end leaves its connection for the next turn."""
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(0.1):
            async for _ in events:
                pass


def unreadable(why: str) -> Error:
    return Error("unreadable_reply", f"{why} Nothing ran.", retryable=True)


def mended(text: str) -> str:
    """Joins a surrogate pair that was split between two events, and replaces a half that stays alone."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def text_of(value: Json) -> str:
    """A field that should hold a string, or nothing."""
    if value is not None and not isinstance(value, str):
        raise TypeError(value)
    return value or ""


def count_of(value: Json) -> int:
    return value if isinstance(value, int) and value > 0 else 0
