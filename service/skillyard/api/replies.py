"""Replies as plain ASGI apps: JSON that is often already encoded, files, and event streams."""

import re
from collections.abc import AsyncIterator, Mapping
from typing import cast
from urllib.parse import quote

import msgspec
from litestar.response.streaming import ASGIStreamingResponse
from litestar.types import ASGIApp, Receive, Scope, Send
from sse_starlette import EventSourceResponse

from skillyard.core.events import Event
from skillyard.core.tasks import Artifact
from skillyard.core.values import encode

JSON = "application/json"
# Some clients split lines at these as well, though the SSE standard does not.
_LINE_BREAKS = {character.encode(): b"\\u%04x" % ord(character) for character in "\x85\u2028\u2029"}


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
) -> ASGIApp:
    async def reply(scope: Scope, receive: Receive, send: Send) -> None:
        await send_bytes(send, status, body, headers, media_type)

    return reply


def json_reply(value: object, status: int = 200) -> ASGIApp:
    return bytes_reply(encode(value), status)


async def download_reply(artifact: Artifact, chunks: AsyncIterator[bytes]) -> ASGIApp:
    # Read before the status is sent, so that missing bytes are an error and not a short file.
    first = await anext(chunks, b"")

    async def content() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    plain_name = re.sub(r'[^ -~]|["\\%;]', "_", artifact.file_name)
    disposition = f"attachment; filename=\"{plain_name}\"; filename*=UTF-8''{quote(artifact.file_name, safe='')}"
    headers = {
        "content-disposition": disposition,
        "content-length": str(artifact.size),
        "x-content-type-options": "nosniff",
        "content-security-policy": "sandbox",
    }
    return ASGIStreamingResponse(iterator=content(), headers=headers, media_type="application/octet-stream")


def event_reply(pages: AsyncIterator[list[Event[msgspec.Raw]]], heartbeat: float, grace: float = 0) -> ASGIApp:
    """`grace` is how long the stream may go on once the service is shutting down."""

    async def frames() -> AsyncIterator[bytes]:
        async for events in pages:
            chunk = b"".join(b"id: %d\nevent: %s\ndata: %s\n\n" % (e.id, e.type.encode(), encode(e)) for e in events)
            for character, escape in _LINE_BREAKS.items():
                chunk = chunk.replace(character, escape)
            yield chunk

    response = EventSourceResponse(frames(), sep="\n", shutdown_grace_period=grace)
    response.ping_interval = heartbeat
    return cast(ASGIApp, response)
