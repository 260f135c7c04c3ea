"""The replies that are more than a struct: JSON that is already encoded, files, and event streams."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, cast
from urllib.parse import quote

import msgspec
from litestar import Response
from litestar.response.streaming import ASGIStreamingResponse
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from skillyard.api.requests import ApiRequest
from skillyard.core.events import Event
from skillyard.core.tasks import Artifact
from skillyard.core.values import encode
from skillyard.engine import Submission

JSON = "application/json"
# Some clients split lines at these as well, though the SSE standard does not.
_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}


class Reply(Response[Any]):
    """A response that sends itself. A handler that returns one is annotated `Response[Shape]`, for the document."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    def to_asgi_response(self, *_: Any, **__: Any) -> Any:
        return self.app


async def send_bytes(
    send: Send, status: int, body: bytes, headers: Mapping[str, str] | None = None, media_type: str = JSON
) -> None:
    fields = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(body))] if status != 204 else []
    if headers:
        fields += [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": fields})
    await send({"type": "http.response.body", "body": body, "more_body": False})


def bytes_reply(
    body: bytes, status: int = 200, headers: Mapping[str, str] | None = None, media_type: str = JSON
) -> Reply:
    async def reply(scope: Scope, receive: Receive, send: Send) -> None:
        await send_bytes(send, status, body, headers, media_type)

    return Reply(reply)


def json_reply(value: object, status: int = 200) -> Reply:
    return bytes_reply(encode(value), status)


async def stream_reply(
    chunks: AsyncIterator[bytes], media_type: str = JSON, headers: dict[str, str] | None = None
) -> Reply:
    # Read before the status is sent, so that a source that is missing is an error and not a short body.
    first = await anext(chunks, b"")

    async def content() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return Reply(ASGIStreamingResponse(iterator=content(), headers=headers, media_type=media_type))


async def download_reply(artifact: Artifact, chunks: AsyncIterator[bytes]) -> Reply:
    plain_name = re.sub(r'[^ -~]|["\\%;]', "_", artifact.file_name)
    disposition = f"attachment; filename=\"{plain_name}\"; filename*=UTF-8''{quote(artifact.file_name, safe='')}"
    headers = {
        "content-disposition": disposition,
        "content-length": str(artifact.size),
        "x-content-type-options": "nosniff",
        "content-security-policy": "sandbox",
    }
    return await stream_reply(chunks, "application/octet-stream", headers)


def event_reply(request: ApiRequest, pages: AsyncIterator[list[Event[msgspec.Raw]]], grace: float = 0) -> Reply:
    """`grace` is how long the stream may go on once the service is shutting down."""
    # It brings in Starlette, which would slow the start.
    from sse_starlette import EventSourceResponse

    async def frames() -> AsyncIterator[bytes]:
        async for events in pages:
            chunk = b"".join(b"id: %d\nevent: %s\ndata: %s\n\n" % (e.id, e.type.encode(), encode(e)) for e in events)
            for character, escape in _LINE_BREAKS.items():
                chunk = chunk.replace(character, escape)
            yield chunk

    response = EventSourceResponse(frames(), sep="\n", shutdown_grace_period=grace)
    response.ping_interval = request.runtime.settings.limits.heartbeat_seconds
    return until_revoked(request, cast(ASGIApp, response))


def until_revoked(request: ApiRequest, stream: ASGIApp) -> Reply:
    """A stream that ends once the request's key is revoked, or its user's access token expires."""

    async def reply(scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def noting(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            async with request.runtime.keys.while_valid(request.api_key):
                await stream(scope, receive, noting)
        except TimeoutError:
            if not has_begun:
                # Not a 401: the work has begun, and a client would send it again with a new token.
                headers = [(b"content-type", b"text/event-stream")]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": b"", "more_body": False})

    return Reply(reply)


async def step_reply(request: ApiRequest, submit: Callable[[], Submission]) -> Reply:
    """The step once it has finished, or its events as they happen."""
    if not request.wants_events:
        return bytes_reply(await submit().reply())
    engine = request.runtime.engine
    # Read first, so that a bad header refuses the request before anything runs.
    seen = request.last_event_id or 0
    task_id, step_id, first_event = await submit().stored_place()
    if seen >= first_event:
        stored = await engine.services.store.step(task_id, step_id)
        if stored and first_event < stored.row.last_event <= seen:
            return bytes_reply(b"", 204)
        seen = min(seen, (await engine.task(request.caller, task_id)).last_event)
    pages = engine.follow(task_id, max(seen, first_event - 1), step_id)
    return event_reply(request, pages, engine.services.limits.drain_seconds)
