"""Reading a skill folder as a person does, with no task. A key sees what `load_skill` would show its model."""

import asyncio
from pathlib import Path
from typing import Annotated

from litestar import Response, get
from litestar.params import FromPath, QueryParameter
from msgspec import Meta, Struct

from skillyard.api.replies import bytes_reply
from skillyard.api.requests import TheCaller, TheRuntime
from skillyard.core.errors import Forbidden, NotFound, SkillError, TooLarge
from skillyard.core.permissions import Caller, Grants
from skillyard.core.skills import SkillFolder
from skillyard.core.values import JsonObject, shorten
from skillyard.runtime import Runtime
from skillyard.sources.folders.files import Bounds, list_files, read_file

FOLDER = "/v1/folders/{name:str}"
NEVER_A_PAGE = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox"}


class OpenedFolder(Struct):
    """A skill folder with its contents."""

    name: str
    description: str
    source: str
    metadata: JsonObject
    instructions: Annotated[str, Meta(description="The Markdown of its SKILL.md.")]
    files: Annotated[list[str], Meta(description="Empty unless the key may use `read_skill_resource`.")]


@get(FOLDER, operation_id="getFolder")
async def get_folder(runtime: TheRuntime, caller: TheCaller, name: FromPath[str]) -> OpenedFolder:
    """Get a skill folder's instructions and the paths of its files."""
    # It brings in YAML, which would slow the start.
    from skillyard.sources.folders.manifest import read_instructions

    folder, sandbox = _folder(runtime, caller, name), runtime.directories.sandbox

    def read() -> OpenedFolder:
        root = Path(folder.source)
        files = list_files(root, sandbox.hidden, sandbox.shared)
        manifest = next((path for path in files if path.lower() == "skill.md"), "SKILL.md")
        instructions = read_instructions(root / manifest, folder)
        shown = files if _may_use(caller, "read_skill_resource") else []
        return OpenedFolder(folder.name, folder.description, folder.source, folder.metadata, instructions, shown)

    return await asyncio.to_thread(read)


@get(f"{FOLDER}/file", operation_id="downloadFolderFile", media_type="application/octet-stream")
async def get_file(
    runtime: TheRuntime,
    caller: TheCaller,
    name: FromPath[str],
    path: Annotated[str, QueryParameter(description="One of the folder's `files`.")],
) -> Response[bytes]:
    """Download a file of a skill folder."""
    folder, sandbox = _folder(runtime, caller, name), runtime.directories.sandbox
    if not _may_use(caller, "read_skill_resource"):
        raise Forbidden(f"{caller.noun} may not use read_skill_resource, and so may not read a folder's files.")
    try:
        content = await asyncio.to_thread(read_file, Path(folder.source), path, Bounds(sandbox.hidden, sandbox.shared))
    except SkillError as error:
        raise (TooLarge if error.code == "too_large" else NotFound)(error.message) from None
    return bytes_reply(content, 200, NEVER_A_PAGE, "application/octet-stream")


routes = [get_folder, get_file]


def _may_use(caller: Caller, skill: str) -> bool:
    return Grants().only_skills(caller.allow).allows("skills", skill)


def _folder(runtime: Runtime, caller: Caller, name: str) -> SkillFolder:
    folder = runtime.catalog.snapshot.folders.get(name)
    if folder is None or not _may_use(caller, "load_skill"):
        raise NotFound(f"There is no skill folder named {shorten(name, 200)!r}.")
    return folder
