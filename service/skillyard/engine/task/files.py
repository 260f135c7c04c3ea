"""A task's files. The workspace is no folder: each path names its newest artifact, so no path can leave it.

A task's own workspace is in its entries. A shared one is read from the store each time, since other tasks change it.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path, PurePosixPath

import msgspec

from skillyard.core.errors import InvalidRequest, TooLarge, Unavailable
from skillyard.core.images import StoredImage
from skillyard.core.paths import clean_path
from skillyard.core.store import workspace_space
from skillyard.core.tasks import Artifact, Task
from skillyard.core.values import encode, new_id, now
from skillyard.engine.services import Services
from skillyard.engine.task.writer import TaskWriter

FILE_KEY = "file/"
FILE, FOLDER = b"file", b"folder"
CHUNK_BYTES = 1024 * 1024


def new_artifact(artifact_id: str, path: str, size: int, agent_created: bool) -> Artifact:
    folder, _, name = clean_path(path).rpartition("/")
    return Artifact(artifact_id, agent_created, name, folder or None, now(), size)


async def store_bytes(services: Services, task_id: str, chunks: AsyncIterable[bytes]) -> tuple[str, int]:
    """The id and size of what was stored. It is in no workspace until it is added."""
    limit = services.limits.upload_bytes

    async def bounded() -> AsyncIterator[bytes]:
        size = 0
        async for chunk in chunks:
            size += len(chunk)
            if size > limit:
                raise TooLarge(f"The file is larger than the limit of {limit} bytes.")
            yield chunk

    artifact_id = new_id()
    return artifact_id, await services.blobs.write(task_id, artifact_id, bounded())


async def current_files(writer: TaskWriter) -> dict[str, Artifact]:
    if workspace := writer.task.workspace:
        await _join(writer)
        return {file.path: file for file in await writer.services.store.holds.current_files(workspace)}
    if writer.files is None:
        async with writer.changing_entries:
            await _load_files(writer)
    assert writer.files is not None
    return writer.files


async def find_file(writer: TaskWriter, path: str) -> Artifact | None:
    if workspace := writer.task.workspace:
        await _join(writer)
        return await writer.services.store.holds.current_file(workspace, path)
    if writer.files is not None or not writer.task.progress.files_indexed:
        return (await current_files(writer)).get(path)
    entry = await writer.entry(FILE_KEY + path)
    return None if entry is None else msgspec.json.decode(entry, type=Artifact)


async def listed_files(services: Services, task: Task) -> list[Artifact]:
    """The task's own artifacts, and the current files that others wrote to its workspace. Oldest first."""
    own = await _own_artifacts(services, task)
    if task.workspace is None:
        return own
    return sorted({*own, *await services.store.holds.current_files(task.workspace)}, key=lambda file: file.created_at)


async def find_artifact(services: Services, task: Task, artifact_id: str) -> Artifact | None:
    """Any version that the task can read."""
    shared = await services.store.holds.versions(task.workspace) if task.workspace else []
    files = *await _own_artifacts(services, task), *shared
    return next((file for file in files if file.artifact_id == artifact_id), None)


async def _own_artifacts(services: Services, task: Task) -> list[Artifact]:
    return (await services.store.artifacts([task.task_id]))[task.task_id] if task.progress.artifacts else []


async def add_artifact(writer: TaskWriter, artifact: Artifact, step_id: str | None) -> None:
    if workspace := writer.task.workspace:
        await _join(writer)
        await _claim_path(writer, workspace, artifact.path)
        _record(writer, artifact, step_id)
        return
    progress, path = writer.task.progress, artifact.path
    async with writer.changing_entries:
        if not progress.files_indexed:
            # Format 1 has no entries for files.
            files = await _load_files(writer)
            writer.change.entries |= {FILE_KEY + name: encode(old) for name, old in files.items()}
            progress.files_indexed = True
            if progress.artifacts:
                await writer.commit()
        if progress.artifacts and (other := await _clash(writer, path)):
            raise _clashes(path, other)
        if writer.files is not None:
            writer.files[path] = artifact
        writer.change.entries[FILE_KEY + path] = encode(artifact)
        _record(writer, artifact, step_id)


def _record(writer: TaskWriter, artifact: Artifact, step_id: str | None) -> None:
    writer.task.progress.artifacts += 1
    writer.change.artifacts[writer.emit("artifact.created", artifact, step_id)] = artifact


async def _join(writer: TaskWriter) -> None:
    """A task is in its workspace from its first commit, which its first calls need not have waited for."""
    if not writer.has_stored_step:
        await writer.flush()


async def _claim_path(writer: TaskWriter, workspace: str, path: str) -> None:
    """The first task to use a name decides whether it is a file or a folder, since no lock spans them all."""
    entries, place = writer.services.entries, (writer.task.tenant, workspace_space(workspace))
    folders = [(str(folder), FOLDER) for folder in reversed(PurePosixPath(path).parents[:-1])]
    for name, kind in *folders, (path, FILE):
        while (claim := await entries.get(*place, name)) is None:
            await entries.swap(*place, name, kind, None)
        if claim.value != kind:
            raise _clashes(path, name if claim.value == FILE else f"{name}/")


def _clashes(path: str, other: str) -> InvalidRequest:
    message = f"The path {path!r} clashes with {other!r}: a name cannot be both a file and a folder."
    return InvalidRequest(message, "invalid_path")


async def _load_files(writer: TaskWriter) -> dict[str, Artifact]:
    task = writer.task
    if writer.files is None and task.progress.artifacts:
        await writer.flush()
        stored = await writer.services.store.artifacts([task.task_id])
        writer.files = {artifact.path: artifact for artifact in stored[task.task_id]}
    elif writer.files is None:
        writer.files = {}
    return writer.files


async def _clash(writer: TaskWriter, path: str) -> str | None:
    for folder in map(str, PurePosixPath(path).parents[:-1]):
        if await writer.entry(FILE_KEY + folder):
            return folder
    inside = await writer.entries(f"{FILE_KEY}{path}/", "", 1)
    return inside[0].key.removeprefix(FILE_KEY) if inside else None


async def file_chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            yield chunk


async def one_chunk(content: bytes) -> AsyncIterator[bytes]:
    yield content


async def read_chunks(services: Services, task_id: str, artifact_id: str) -> AsyncIterator[bytes]:
    """The bytes of an artifact that the task wrote, inherited or shares."""
    async for chunk in services.blobs.read(await services.store.holds.home(task_id, artifact_id), artifact_id):
        yield chunk


async def read_bytes(services: Services, task_id: str, artifact_id: str) -> bytes:
    return b"".join([chunk async for chunk in read_chunks(services, task_id, artifact_id)])


async def with_data(services: Services, task_id: str, image: StoredImage) -> StoredImage:
    """The image with its bytes, or as it was if they cannot be read."""
    try:
        return msgspec.structs.replace(image, data=await read_bytes(services, task_id, image.artifact_id))
    except Unavailable:
        return image
