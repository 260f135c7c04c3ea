"""The task's workspace, as a skill sees it."""

import asyncio
import builtins
import os
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from skillyard.context.port import CopyIn, CopyOut, ListFiles, Port, ReadFile, WriteFile
from skillyard.core.errors import InvalidRequest, SkillError
from skillyard.core.tasks import Artifact

MAX_COLLECTED_FILES = 1000


@dataclass
class Checkout:
    path: Path
    written: list[str] = field(default_factory=list)


class Files:
    def __init__(self, port: Port) -> None:
        self._port = port

    async def list(self) -> builtins.list[Artifact]:
        """The newest version of each file, by path."""
        return await self._port.request(ListFiles())

    async def read(self, path: str) -> bytes:
        return await self._port.request(ReadFile(path))

    async def write(self, path: str, content: str | bytes) -> Artifact:
        """Store a new version of the file, as an artifact of the step."""
        return await self._port.request(WriteFile(path, content.encode() if isinstance(content, str) else content))

    @asynccontextmanager
    async def checkout(self) -> AsyncIterator[Checkout]:
        """The files in a real, temporary folder. Regular files that are new or changed on leaving are stored."""
        checkout = Checkout(Path(tempfile.mkdtemp(prefix="skillyard-")).resolve())
        try:
            for artifact in await self.list():
                target = checkout.path / artifact.path
                target.parent.mkdir(parents=True, exist_ok=True)
                await self._port.request(CopyOut(artifact.artifact_id, str(target)))
                # The clock may be too coarse to tell a quick rewrite from this write.
                os.utime(target, (0, artifact.created_at.timestamp() - 1))
            before = await asyncio.to_thread(_versions, checkout.path)
            yield checkout
            after = await asyncio.to_thread(_versions, checkout.path)
            await self._collect(checkout, sorted(path for path in after if after[path] != before.get(path)))
        finally:
            await asyncio.to_thread(shutil.rmtree, checkout.path, ignore_errors=True)

    async def _collect(self, checkout: Checkout, paths: builtins.list[str]) -> None:
        if len(paths) > MAX_COLLECTED_FILES:
            message = (
                f"It ran and wrote {len(paths)} files, but at most {MAX_COLLECTED_FILES} can be kept, so none was."
            )
            raise SkillError(message, "limit_exceeded")
        refusals = []
        for path in paths:
            try:
                artifact = await self._port.request(CopyIn(path, str(checkout.path / path)))
                checkout.written.append(artifact.path)
            except InvalidRequest as error:
                refusals.append(error.message)
        if refusals:
            raise SkillError(f"It ran, but not every file that it wrote could be kept. {refusals[0]}", "invalid_path")


def _versions(root: Path) -> dict[str, tuple[int, int, int]]:
    found = {}
    for folder, _, names in os.walk(root):
        for name in names:
            path = Path(folder, name)
            status = path.lstat()
            if stat.S_ISREG(status.st_mode):
                found[path.relative_to(root).as_posix()] = status.st_ino, status.st_size, status.st_mtime_ns
    return found
