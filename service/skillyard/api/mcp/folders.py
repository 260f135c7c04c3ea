"""Skill folders through the skills extension, `io.modelcontextprotocol/skills`. Files are read afresh each time."""

import asyncio
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from mcp import MCPError, types
from mcp.extensions.skills import types as extension
from mcp.extensions.skills.catalog import SkillCatalog, SkillDefinition

from skillyard.api.mcp.artifacts import Contents, contents
from skillyard.api.mcp.peer import Peer, Request
from skillyard.core.errors import DefinitionError, SkillyardError, TooLarge
from skillyard.core.skills import SkillFolder
from skillyard.core.values import digest
from skillyard.sources.folders.files import find_manifest, list_files
from skillyard.sources.folders.manifest import read_instructions

Found = TypeVar("Found")
SCHEME = "skill://"
MANIFEST = "SKILL.md"
MAX_DESCRIPTION = 1024

_NOT_IN_A_URI = re.compile(r"[\\\x00-\x1f]")

logger = logging.getLogger("skillyard.mcp")


async def list_resources(peer: Peer, *_: object) -> types.ListResourcesResult:
    """Only each SKILL.md, as a model is first shown only names and descriptions."""
    return types.ListResourcesResult(
        resources=[
            types.Resource(uri=_root(name), name=name, description=folder.description, mime_type="text/markdown")
            for name, folder in _folders(peer).items()
        ]
    )


async def list_skills(peer: Peer, *_: object) -> extension.ListSkillsResult:
    skills = []
    for name in _folders(peer):
        try:
            skills.append((await _catalog(peer, _root(name))).skills[_root(name)])
        except MCPError as error:
            logger.warning("%s", error.message)
    return extension.ListSkillsResult(skills=skills)


async def get_skill(peer: Peer, _: Request, params: extension.GetSkillRequestParams) -> extension.GetSkillResult:
    return extension.GetSkillResult(skill=_find((await _catalog(peer, params.uri)).skills, params.uri))


async def read_directory(
    peer: Peer, _: Request, params: extension.ReadResourceDirectoryRequestParams
) -> extension.ReadResourceDirectoryResult:
    children = _find((await _catalog(peer, params.uri)).directories, params.uri)
    return extension.ReadResourceDirectoryResult(resources=list(children))


async def read(peer: Peer, uri: str) -> Contents:
    catalog = await _catalog(peer, uri)
    media_type = _find(catalog.resources, uri).mime_type
    return contents(uri, catalog.files[unquote(uri.removeprefix(SCHEME))], media_type)


def _folders(peer: Peer) -> dict[str, SkillFolder]:
    folders = peer.runtime.catalog.snapshot.folders.values() if peer.grants.allows("skills", "load_skill") else ()
    return {_served_name(folder.name): folder for folder in folders}


def _served_name(name: str) -> str:
    if extension.is_skill_name(name):
        return name
    words = "-".join(re.findall("[a-z0-9]+", name.lower()))[:55].strip("-")
    return f"{words or 'skill'}-{digest(name)[:8]}"


def _root(name: str) -> str:
    return f"{SCHEME}{name}/{MANIFEST}"


def _find(known: Mapping[str, Found], uri: str, key: str | None = None) -> Found:
    if (found := known.get(uri if key is None else key)) is None:
        raise MCPError(types.INVALID_PARAMS, f"There is no such resource: {uri[:200]}", {"uri": uri})
    return found


async def _catalog(peer: Peer, uri: str) -> SkillCatalog:
    name = uri.removeprefix(SCHEME).partition("/")[0]
    folder = _find(_folders(peer), uri, name)
    try:
        return await asyncio.to_thread(_read_folder, peer, name, folder)
    except (OSError, ValueError, SkillyardError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"The skill folder {folder.name} can be used only through load_skill: {cause}"
        raise MCPError(types.INVALID_PARAMS, message, {"uri": uri}) from None


def _read_folder(peer: Peer, name: str, folder: SkillFolder) -> SkillCatalog:
    root = Path(folder.source)
    if (manifest := find_manifest(root)) is None:
        raise DefinitionError(f"Its {MANIFEST} is gone.")
    may_read = peer.grants.allows("skills", "read_skill_resource")
    sandbox = peer.runtime.directories.sandbox
    listed = list_files(root, sandbox.hidden, sandbox.shared) if may_read else []
    paths = [path for path in listed if path != manifest.name and not _NOT_IN_A_URI.search(path)]
    size = sum((root / path).stat().st_size for path in [manifest.name, *paths])
    if len(paths) >= extension.MAX_RESOURCES_PER_SKILL or size > extension.MAX_TOTAL_SIZE:
        raise TooLarge("It is past the extension's limit of 512 files or 16 MiB.")
    files = {path: (root / path).read_bytes() for path in paths}
    try:
        as_written = files | {MANIFEST: manifest.read_bytes()}
        return SkillCatalog({f"{name}/{path}": data for path, data in as_written.items()})
    except ValueError:
        # Hosts refuse what our loader mends, so they are given the mended SKILL.md.
        metadata = {key: value for key, value in folder.metadata.items() if isinstance(value, str)}
        mended = SkillDefinition(
            name=name,
            description=folder.description[:MAX_DESCRIPTION],
            instructions=read_instructions(manifest, folder),
            files=files,
            frontmatter={"metadata": metadata} if metadata else None,
        )
        return SkillCatalog(mended)
