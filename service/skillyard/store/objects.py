"""The bytes of artifacts, in S3-compatible storage, laid out as they are in a folder."""

import asyncio
import logging
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from skillyard.core.errors import SettingsError, Unavailable

# The smallest part that S3 accepts.
PART_BYTES = 5 * 1024 * 1024
RETRIES = 3
ENDPOINT_VARIABLES = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"

logger = logging.getLogger("skillyard.store")


class ObjectBlobs:
    def __init__(self, bucket: str, prefix: str) -> None:
        endpoint = next(filter(None, map(os.environ.get, ENDPOINT_VARIABLES)), "https://")
        if not endpoint.startswith(("http://", "https://")):
            raise SettingsError("The endpoint of the artifact storage (AWS_ENDPOINT_URL) must start with http(s)://.")
        try:
            self._store = S3Store(
                bucket,
                prefix=prefix or None,
                client_options={"allow_http": endpoint.startswith("http://")},
                retry_config={"max_retries": RETRIES, "retry_timeout": timedelta(seconds=10)},
            )
        except (BaseError, ValueError) as error:
            raise SettingsError(f"The artifact storage is set up wrongly: {_first_line(error)}.") from None

    async def write(self, task_id: str, artifact_id: str, chunks: AsyncIterable[bytes]) -> int:
        path, parts = f"{task_id}/{artifact_id}", _parts(chunks)
        first = await anext(parts)
        try:
            if len(first) >= PART_BYTES:
                return await self._write_in_parts(path, first, parts)
            with _as_outage("The file cannot be stored"):
                await self._store.put_async(path, first, use_multipart=False)
            return len(first)
        except Unavailable:
            # It may be only the answer that was lost.
            with suppress(Unavailable):
                await self.delete(task_id, artifact_id)
            raise

    async def read(self, task_id: str, artifact_id: str) -> AsyncIterator[bytes]:
        path = f"{task_id}/{artifact_id}"
        with _as_outage(f"The artifact {artifact_id} cannot be read"):
            size = (await self._store.head_async(path))["size"]
            # A request has a time limit, which one long response would pass on to a slow reader.
            for start in range(0, size, PART_BYTES):
                yield bytes(await self._store.get_range_async(path, start=start, end=min(start + PART_BYTES, size)))

    async def artifact_ids(self, task_id: str) -> list[str]:
        with _as_outage("The files cannot be listed"):
            return [found["path"].rpartition("/")[2] async for page in self._store.list(task_id) for found in page]

    async def delete(self, task_id: str, artifact_id: str | None = None) -> None:
        with _as_outage("The files cannot be deleted"):
            if artifact_id:
                await self._store.delete_async(f"{task_id}/{artifact_id}")
                return
            async for page in self._store.list(task_id):
                await self._store.delete_async([found["path"] for found in page])

    async def _write_in_parts(self, path: str, first: bytes, rest: AsyncIterator[bytes]) -> int:
        """obstore discards the parts of an upload whose source raises, but not of one that is cancelled. So the
        upload is never cancelled: its source is, and raises."""
        size, is_abandoned = 0, False
        reading: asyncio.Future[bytes] | None = None

        async def source() -> AsyncIterator[bytes]:
            nonlocal size, reading
            part = first
            while part:
                size += len(part)
                yield part
                if not is_abandoned:
                    reading = asyncio.ensure_future(anext(rest, b""))
                    await asyncio.wait([reading])
                if reading is None or is_abandoned or reading.exception():
                    raise EOFError("The upload was abandoned.")
                part = reading.result()

        upload = asyncio.ensure_future(self._store.put_async(path, source(), chunk_size=PART_BYTES, max_concurrency=2))
        try:
            await asyncio.wait([upload])
        except asyncio.CancelledError:
            is_abandoned = True
            if reading:
                reading.cancel()
            upload.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            raise
        if upload.exception() and reading and reading.done():
            reading.result()
        with _as_outage("The file cannot be stored"):
            upload.result()
        return size


async def _parts(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Only the last is short, and it may be empty."""
    part = bytearray()
    async for chunk in chunks:
        part += chunk
        if len(part) >= PART_BYTES:
            yield bytes(part)
            part.clear()
    yield bytes(part)


@contextmanager
def _as_outage(what: str) -> Iterator[None]:
    """The storage's own words name its address and the bucket, so they go to the log alone."""
    try:
        yield
    except (BaseError, OSError) as error:
        logger.warning("%s: %s", what, _first_line(error))
        if isinstance(error, FileNotFoundError):
            raise Unavailable(f"{what}: the artifact storage has no such bucket or object.") from error
        if isinstance(error, PermissionDeniedError | UnauthenticatedError):
            raise Unavailable(f"{what}: the artifact storage refused the service's keys.") from error
        raise Unavailable(f"{what}: the artifact storage is out of reach, or failing.", retryable=True) from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
