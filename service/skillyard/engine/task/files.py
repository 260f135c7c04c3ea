"""A task's files. The workspace is no folder: each path names its newest artifact, so no path can leave it."""

from collections.abc import AsyncIterable, AsyncIterator

import msgspec

from skillyard.core.errors import InvalidRequest, TooLarge, Unavailable
from skillyard.core.images import StoredImage
from skillyard.core.paths import clean_path
from skillyard.core.tasks import Artifact
from skillyard.core.values import new_id, now
from skillyard.engine.services import Services
from skillyard.engine.task.writer import TaskWriter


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
    if writer.files is None:
        task = writer.task
        stored = await writer.services.store.artifacts([task.task_id] if task.progress.artifacts else [])
        if writer.files is None:
            writer.files = {artifact.path: artifact for artifact in stored.get(task.task_id, [])}
    return writer.files


async def add_artifact(writer: TaskWriter, artifact: Artifact, step_id: str | None) -> None:
    files, path = await current_files(writer), artifact.path
    if path not in files:
        for other in files:
            if other.startswith(f"{path}/") or path.startswith(f"{other}/"):
                raise InvalidRequest(
                    f"The path {path!r} clashes with {other!r}: a name cannot be both a file and a folder.",
                    "invalid_path",
                )
    files[path] = artifact
    writer.task.progress.artifacts += 1
    writer.change.artifacts[writer.emit("artifact.created", artifact, step_id)] = artifact


async def one_chunk(content: bytes) -> AsyncIterator[bytes]:
    yield content


async def read_bytes(services: Services, task_id: str, artifact_id: str) -> bytes:
    return b"".join([chunk async for chunk in services.blobs.read(task_id, artifact_id)])


async def with_data(services: Services, task_id: str, image: StoredImage) -> StoredImage:
    """The image with its bytes, or as it was if they cannot be read."""
    try:
        return msgspec.structs.replace(image, data=await read_bytes(services, task_id, image.artifact_id))
    except Unavailable:
        return image
