"""The files that a call wrote, as resources, and its images as content."""

import base64
import mimetypes
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

from mcp import types

from skillyard.api.mcp.peer import Peer
from skillyard.core.errors import NotFound, TooLarge
from skillyard.core.images import StoredImage
from skillyard.core.tasks import Artifact
from skillyard.core.values import JsonObject
from skillyard.engine import Services, read_bytes, with_data

PREFIX = "skillyard://artifacts/"
TEMPLATE = types.ResourceTemplate(
    name="artifact",
    uri_template=PREFIX + "{task_id}/{artifact_id}/{file_name}",
    description="A file that a call wrote.",
)

Contents = types.TextResourceContents | types.BlobResourceContents


def text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def file_block(task_id: str, artifact: Artifact, as_link: bool) -> JsonObject:
    uri = _uri(task_id, artifact)
    if not as_link:
        return text_block(f"The file {artifact.path} is the resource {uri}")
    link = {"type": "resource_link", "uri": uri, "name": artifact.path, "size": artifact.size}
    return link | {"mimeType": media_type} if (media_type := _media_type(artifact)) else link


async def image_blocks(services: Services, task_id: str, images: Iterable[StoredImage]) -> list[JsonObject]:
    """An image that is lost, or does not fit in one message beside the others, is named in words."""
    blocks = []
    room = services.limits.body_bytes
    for image in images:
        data = (await with_data(services, task_id, image)).data
        if data is None or len(data) > room:
            reason = "it cannot be read" if data is None else "it does not fit in this message"
            blocks.append(text_block(f"The image {image.path} is not shown, since {reason}."))
        else:
            room -= len(data)
            blocks.append({"type": "image", "data": base64.b64encode(data).decode(), "mimeType": image.media_type})
    return blocks


async def read(peer: Peer, uri: str) -> Contents:
    engine = peer.runtime.engine
    task_id = (await engine.task(peer.caller, uri.removeprefix(PREFIX).partition("/")[0])).task_id
    stored = (await engine.services.store.artifacts([task_id]))[task_id]
    artifact = next((artifact for artifact in stored if _uri(task_id, artifact) == uri), None)
    if artifact is None:
        raise NotFound("The task has no such artifact.")
    if artifact.size > (limit := engine.services.limits.body_bytes):
        route = f"/ap/v1/agent/tasks/{task_id}/artifacts/{artifact.artifact_id}"
        raise TooLarge(f"{artifact.path} is larger than the {limit} bytes of one message. Download it from {route}.")
    return contents(uri, await read_bytes(engine.services, task_id, artifact.artifact_id), _media_type(artifact))


def contents(uri: str, data: str | bytes, media_type: str | None) -> Contents:
    if isinstance(data, bytes) and b"\0" not in data:
        with suppress(UnicodeDecodeError):
            data = data.decode()
    if isinstance(data, str):
        return types.TextResourceContents(uri=uri, mime_type=media_type, text=data)
    return types.BlobResourceContents(uri=uri, mime_type=media_type, blob=base64.b64encode(data).decode())


def _uri(task_id: str, artifact: Artifact) -> str:
    return f"{PREFIX}{task_id}/{artifact.artifact_id}/{quote(artifact.file_name, safe='')}"


def _media_type(artifact: Artifact) -> str | None:
    media_type, compression = mimetypes.guess_type(f"/{artifact.file_name}")
    return None if compression else media_type
