"""The bytes of artifacts, in a folder or in memory. Only ids name them, so no caller's path reaches a disk."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from skillyard.core.errors import Unavailable

CHUNK_BYTES = 256 * 1024
DRAFT = ".partial"


class FolderBlobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def write(self, task_id: str, artifact_id: str, chunks: AsyncIterable[bytes]) -> int:
        path, draft = self._folder / task_id / artifact_id, self._folder / f"{task_id}.{artifact_id}{DRAFT}"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
                size = file.tell()
                await asyncio.to_thread(_publish, file, draft, path)
            return size
        except BaseException as error:
            for leftover in draft, path:
                with suppress(OSError):
                    leftover.unlink()
            if isinstance(error, OSError):
                raise Unavailable(f"The file cannot be stored: {error.strerror}.", retryable=True) from error
            raise

    async def read(self, task_id: str, artifact_id: str) -> AsyncIterator[bytes]:
        try:
            with (self._folder / task_id / artifact_id).open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise Unavailable(f"The artifact {artifact_id} cannot be read: {error.strerror}.") from error

    async def artifact_ids(self, task_id: str) -> list[str]:
        try:
            return await asyncio.to_thread(os.listdir, self._folder / task_id)
        except FileNotFoundError:
            return []

    async def delete(self, task_id: str, artifact_id: str | None = None) -> None:
        if artifact_id:
            (self._folder / task_id / artifact_id).unlink(missing_ok=True)
        else:
            await asyncio.to_thread(shutil.rmtree, self._folder / task_id, ignore_errors=True)

    def delete_drafts(self, before: float) -> None:
        """Removes what killed processes were writing, if it has not changed since that time."""
        for draft in self._folder.glob(f"*{DRAFT}"):
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < before:
                    draft.unlink()


class MemoryBlobs:
    def __init__(self) -> None:
        self._tasks: dict[str, dict[str, bytes]] = {}

    async def write(self, task_id: str, artifact_id: str, chunks: AsyncIterable[bytes]) -> int:
        content = b"".join([chunk async for chunk in chunks])
        self._tasks.setdefault(task_id, {})[artifact_id] = content
        return len(content)

    async def read(self, task_id: str, artifact_id: str) -> AsyncIterator[bytes]:
        if artifact_id not in self._tasks.get(task_id, ()):
            raise Unavailable(f"The artifact {artifact_id} cannot be read: there is no such file.")
        yield self._tasks[task_id][artifact_id]

    async def artifact_ids(self, task_id: str) -> list[str]:
        return list(self._tasks.get(task_id, ()))

    async def delete(self, task_id: str, artifact_id: str | None = None) -> None:
        if artifact_id:
            self._tasks.get(task_id, {}).pop(artifact_id, None)
        else:
            self._tasks.pop(task_id, None)


def _publish(file: BinaryIO, draft: Path, path: Path) -> None:
    file.flush()
    os.fsync(file.fileno())
    file.close()
    path.parent.mkdir(exist_ok=True)
    draft.replace(path)
    if os.name == "posix":
        # A new file survives a power cut only once the folders that name it are synced too.
        for folder in path.parents[0], path.parents[1]:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
