"""Requests that are safe to repeat, and event streams that resume."""

import random
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx
import msgspec
from httpx_sse import EventSource
from msgspec.structs import asdict

from skillyard.core import errors
from skillyard.core.events import EVENT_DATA, Event
from skillyard.core.values import shorten

FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 5
REFUSALS: dict[int, type[errors.SkillyardError]] = {
    401: errors.Unauthorized,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.TooLarge,
    422: errors.InvalidRequest,
}
RETRIED = {429, 502, 503, 504}
EVENTS = {name: Event[data] for name, data in EVENT_DATA.items()}  # type: ignore[valid-type]


class Connection:
    def __init__(self, http: httpx.AsyncClient, retries: int, sleep: Callable[[float], Awaitable[None]]) -> None:
        self.http = http
        self._retries = retries
        self._sleep = sleep

    async def send(self, request: httpx.Request, stream: bool = False) -> httpx.Response:
        """A successful response. Each try sends the same request, with the same Idempotency-Key."""
        retry = 0
        while True:
            pause = min(FIRST_PAUSE_SECONDS * 2**retry, LONGEST_PAUSE_SECONDS) * random.uniform(0.75, 1)
            try:
                response = await self.http.send(request, stream=stream)
                if response.is_success:
                    return response
                await response.aread()
            except httpx.TransportError as failure:
                reason = repr(failure)
            else:
                error = _error_in(response)
                if response.status_code not in RETRIED:
                    raise REFUSALS.get(response.status_code, errors.SkillyardError)(**asdict(error))
                reason = error.message
                with suppress(ValueError):
                    pause = max(pause, int(response.headers.get("retry-after", "")))
            if retry >= self._retries:
                raise _unanswered(request, reason)
            await self._sleep(pause)
            retry += 1

    async def events(self, request: httpx.Request) -> AsyncGenerator[Event[Any]]:
        """The request is repeated from the last event seen, until the service says by a 204 that the stream is over."""
        request.headers["accept"] = "text/event-stream"
        while True:
            seen = request.headers.get("last-event-id")
            async with aclosing(await self.send(request, stream=True)) as response:
                if response.status_code == 204:
                    return
                if not response.headers.get("content-type", "").startswith("text/event-stream"):
                    raise _unanswered(request, "the reply is not an event stream")
                with suppress(httpx.TransportError):
                    async for message in EventSource(response).aiter_sse():
                        if message.data:
                            request.headers["last-event-id"] = message.id
                            yield msgspec.json.decode(message.data, type=EVENTS.get(message.event, Event[Any]))
            if request.headers.get("last-event-id") == seen:
                await self._sleep(FIRST_PAUSE_SECONDS)


def _error_in(response: httpx.Response) -> errors.Error:
    try:
        return msgspec.json.decode(response.content, type=errors.Error)
    except ValueError:
        # A proxy's, or another server's.
        return errors.Error("http_error", f"{response.url} gave {response.status_code}: {shorten(response.text, 200)}")


def _unanswered(request: httpx.Request, reason: str) -> errors.Unavailable:
    """It is never `retryable`, since an earlier try may have reached the service."""
    message = f"Gave up on {request.method} {request.url}: {reason}"
    if key := request.headers.get("idempotency-key"):
        message += f"\nIt may have been carried out. To have it run only once, repeat it with idempotency_key={key!r}."
    return errors.Unavailable(message, details={"idempotency_key": key} if key else None)
