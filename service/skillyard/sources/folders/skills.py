"""The three skills through which a model uses skill folders."""

import asyncio
import os
import tempfile
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from skillyard.core.errors import DefinitionError, SkillError
from skillyard.core.skills import Skill, SkillFolder
from skillyard.core.values import JsonObject
from skillyard.sources.folders import files, links, scripts
from skillyard.sources.folders.requirements import declared_requirements
from skillyard.sources.sandbox import RUN_RESULT, Sandbox, Script
from skillyard.sources.text import read_authored

if TYPE_CHECKING:
    from skillyard.context import Context

MAX_LISTED_FILES = 200
MAX_RESOURCE_BYTES = 1 << 20


def folder_skills(folders: Callable[[], Mapping[str, SkillFolder]], sandbox: Sandbox) -> list[Skill]:
    """`folders` is asked at each call, so the skills follow a catalogue that reloads."""
    use = _Folders(folders, sandbox, files.Bounds(sandbox.hidden, sandbox.shared))
    path = {"type": "string", "description": "A path from the list of files that load_skill gives."}
    args = {"type": "array", "items": {"type": "string"}, "maxItems": 1024, "description": "Command-line arguments."}
    return [
        Skill(
            name="load_skill",
            description="Load a skill folder: get its instructions and the list of its files. Do this before using it.",
            parameters=_parameters({}),
            run=use.load,
            idempotent=True,
            examples=[_unknown_folder()],
            source="bundled",
        ),
        Skill(
            name="read_skill_resource",
            description="Read a text file of a skill folder, such as a reference that its instructions point to.",
            parameters=_parameters({"resource_name": path}),
            returns={"type": "string"},
            run=use.read,
            idempotent=True,
            examples=[_unknown_folder(resource_name="SKILL.md")],
            source="bundled",
        ),
        Skill(
            name="run_skill_script",
            description=(
                "Run a script of a skill folder and return what it prints. "
                "The task's files are in its working directory, and files that it writes there are kept."
            ),
            parameters=_parameters({"script_name": path}, args=args),
            returns=RUN_RESULT,
            run=use.run,
            timeout=sandbox.call_timeout,
            sequential=True,
            examples=[_unknown_folder(script_name="scripts/count.py")],
            source="bundled",
        ),
    ]


def _parameters(required: JsonObject, **optional: JsonObject) -> JsonObject:
    required = {"skill_name": {"type": "string", "description": "The name of the skill folder."}, **required}
    properties = required | optional
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _unknown_folder(**arguments: str) -> JsonObject:
    return {"arguments": {"skill_name": "no such folder", **arguments}, "error": "not_found"}


@dataclass(frozen=True)
class _Folders:
    current: Callable[[], Mapping[str, SkillFolder]]
    sandbox: Sandbox
    bounds: files.Bounds

    async def load(self, arguments: JsonObject, ctx: "Context") -> JsonObject:
        return await asyncio.to_thread(self._load, self._find(arguments["skill_name"]))

    async def read(self, arguments: JsonObject, ctx: "Context") -> str:
        root, name = Path(self._find(arguments["skill_name"]).source), arguments["resource_name"]
        data = await asyncio.to_thread(files.read_file, root, name, self.bounds, MAX_RESOURCE_BYTES)
        if (authored := await asyncio.to_thread(read_authored, data)) is None:
            raise SkillError(f"{name} is not text. Only the folder's scripts can use it.", code="not_text")
        if authored.doubt:
            ctx.note(authored.doubt)
        return authored.text

    async def run(self, arguments: JsonObject, ctx: "Context") -> JsonObject:
        root, args = Path(self._find(arguments["skill_name"]).source), arguments.get("args", [])
        name = await asyncio.to_thread(files.locate, root, arguments["script_name"], self.bounds)
        data = await asyncio.to_thread(files.read_file, root, name, self.bounds)
        interpreter = scripts.choose_interpreter(name, data)
        packages = await asyncio.to_thread(self._packages, root, name) if scripts.may_use_python(interpreter) else ()
        script = Script(interpreter, root, name, packages, home=root)
        if not scripts.needs_cleaning(interpreter, data):
            # By its real path, because a link that is absolute leads nowhere in the sandbox.
            if self.bounds.allows(root, real := (root / name).resolve()):
                script = replace(script, name=os.path.relpath(real, root))
            return await self.sandbox.run(script, args, ctx)
        with tempfile.TemporaryDirectory(prefix="skillyard-", ignore_cleanup_errors=True) as copy:
            await asyncio.to_thread(scripts.copy_cleaned, root, name, self.bounds, Path(copy))
            return await self.sandbox.run(replace(script, folder=Path(copy)), args, ctx)

    def _packages(self, root: Path, script: str) -> Sequence[str]:
        settings = self.sandbox.settings
        declared = declared_requirements(root, script, self.bounds) if settings.install_packages else []
        return declared or settings.packages

    def _find(self, name: str) -> SkillFolder:
        folders = self.current()
        if folder := folders.get(unicodedata.normalize("NFC", name)):
            return folder
        raise files.not_found("skill folder", name, files.nearest(name, folders))

    def _load(self, folder: SkillFolder) -> JsonObject:
        from skillyard.sources.folders.manifest import read_instructions

        root = Path(folder.source)
        try:
            if (manifest := files.find_manifest(root)) is None:
                raise DefinitionError("Its SKILL.md is gone.")
        except (OSError, DefinitionError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else error.message
            raise SkillError(f"{folder.name} can no longer be read. {cause}", code="unreadable") from error
        instructions = read_instructions(manifest, folder)
        linked = links.linked_paths(instructions)
        names = [name for name in files.list_files(root, *self.bounds) if name != manifest.name]
        names += [name for name in linked if name.startswith("../") and files.is_shared_file(root, name, self.bounds)]
        shown = _most_useful(names, set(linked))
        left_out = {"more_files": len(names) - len(shown)} if len(names) > len(shown) else {}
        return {"name": folder.name, "instructions": instructions, "files": shown, **left_out}


def _most_useful(names: list[str], linked: set[str]) -> list[str]:
    """Scripts and references come first, and neither kind can crowd the other out."""
    by_depth = sorted(names, key=lambda name: (name not in linked, name.count("/"), name))
    references = [name for name in by_depth if name.lower().startswith(("references/", "reference/"))]
    runnable = [name for name in by_depth if name.lower().startswith("scripts/") or scripts.has_script_suffix(name)]
    in_turn = filter(None, chain.from_iterable(zip_longest(runnable, references)))
    shown = list(dict.fromkeys([*in_turn, *by_depth]))[:MAX_LISTED_FILES]
    first = {*runnable, *references}
    return sorted(shown, key=lambda name: (name not in first, name))
