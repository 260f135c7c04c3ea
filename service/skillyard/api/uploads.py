"""A multipart upload, streamed to the store as it arrives."""

from collections.abc import AsyncIterator
from typing import TypeAlias
from urllib.parse import unquote

from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from skillyard.api.routing import Exchange
from skillyard.core.errors import InvalidRequest, TooLarge
from skillyard.core.paths import MAX_PATH_BYTES, clean_path
from skillyard.core.tasks import Artifact

FORM_ALLOWANCE_BYTES = 64 * 1024
EXPECTED = "Send multipart/form-data with one file in the field 'file', as in curl -F file=@notes.txt."

Piece: TypeAlias = MultipartSegment | bytes | None


async def receive_upload(exchange: Exchange, folder: str) -> Artifact:
    engine, task = exchange.engine, await exchange.task()
    pieces = _pieces(exchange)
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
        return await engine.add_upload(exchange.caller, task.task_id, stored, f"{folder}/{name}" if folder else name)
    except (InvalidRequest, TooLarge):
        if stored:
            await exchange.services.blobs.delete(task.task_id, stored[0])
        raise


async def _pieces(exchange: Exchange) -> AsyncIterator[Piece]:
    """For each part: its headers, its content in chunks, and then None."""
    media_type, options = parse_options_header(exchange.headers.get("content-type", ""))
    if media_type != "multipart/form-data":
        raise InvalidRequest(EXPECTED)
    limit = exchange.services.limits.upload_bytes + FORM_ALLOWANCE_BYTES
    try:
        parser = PushMultipartParser(options.get("boundary", ""), max_segment_count=32)
        async for chunk in exchange.chunks(limit, "The upload, with its form,"):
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
