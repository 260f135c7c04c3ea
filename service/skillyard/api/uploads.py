"""A multipart upload, streamed to the store as it arrives."""

from collections.abc import AsyncIterator
from typing import Annotated, TypeAlias
from urllib.parse import unquote

from msgspec import Meta, Struct
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from skillyard.api.requests import ApiRequest
from skillyard.core.errors import InvalidRequest, TooLarge
from skillyard.core.paths import MAX_PATH_BYTES, clean_path
from skillyard.core.tasks import Artifact, Task

FORM_ALLOWANCE_BYTES = 64 * 1024
EXPECTED = "Send multipart/form-data with one file in the field 'file', as in curl -F file=@notes.txt."

Piece: TypeAlias = MultipartSegment | bytes | None


class Upload(Struct):
    """The form of an upload."""

    file: Annotated[str, Meta(description="The file, with its name.", extra_json_schema={"format": "binary"})]
    relative_path: Annotated[str, Meta(description="The folder to put it in.")] = ""


async def receive_upload(request: ApiRequest, task: Task, folder: str) -> Artifact:
    engine = request.runtime.engine
    pieces = _pieces(request)
    name, stored = "", None
    try:
        async for part in pieces:
            if not isinstance(part, MultipartSegment):
                continue
            if part.name == "relative_path":
                folder = await _text(pieces) or folder
            elif part.name == "file":
                if stored or not part.filename:
                    raise InvalidRequest(EXPECTED)
                name = clean_path(_decoded(part.filename))
                stored = await engine.store_upload(task, _content(pieces))
        if stored is None:
            raise InvalidRequest(EXPECTED)
        return await engine.add_upload(request.caller, task.task_id, stored, f"{folder}/{name}" if folder else name)
    except (InvalidRequest, TooLarge):
        if stored:
            await engine.services.blobs.delete(task.task_id, stored[0])
        raise


async def _pieces(request: ApiRequest) -> AsyncIterator[Piece]:
    """For each part: its headers, its content in chunks, and then None."""
    media_type, options = parse_options_header(request.header_values.get("content-type", ""))
    if media_type != "multipart/form-data":
        raise InvalidRequest(EXPECTED)
    limit = request.runtime.settings.limits.upload_bytes + FORM_ALLOWANCE_BYTES
    try:
        parser = PushMultipartParser(options.get("boundary", ""), max_segment_count=32)
        async for chunk in request.chunks(limit, "The upload, with its form,"):
            if chunk and not parser.closed:
                for piece in parser.parse(chunk):
                    yield piece
        parser.close()
    except (MultipartError, UnicodeError) as error:
        raise InvalidRequest(f"The form cannot be read: {error}. {EXPECTED}") from None


async def _content(pieces: AsyncIterator[Piece]) -> AsyncIterator[bytes]:
    async for piece in pieces:
        if piece is None:
            return
        assert not isinstance(piece, MultipartSegment)
        yield bytes(piece)


async def _text(pieces: AsyncIterator[Piece]) -> str:
    content = b""
    async for chunk in _content(pieces):
        content = (content + chunk)[: MAX_PATH_BYTES + 1]
    return content.decode(errors="surrogateescape")


def _decoded(name: str) -> str:
    try:
        return unquote(name, errors="strict")
    except UnicodeDecodeError:
        return name
