"""Tells what skills a tree of files holds, by reading them and never by running them."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from skillyard.core.errors import DefinitionError
from skillyard.core.skills import Problem
from skillyard.core.text import decode_text
from skillyard.sources.flows import FlowFiles
from skillyard.sources.flows.flow import FlowSkill
from skillyard.sources.folders.files import find_manifest, is_private, list_files
from skillyard.sources.folders.manifest import load_manifest
from skillyard.sources.folders.scan import find_manifests
from skillyard.sources.sharing.archives import safe_parts


@dataclass(frozen=True)
class Package:
    """A skill folder, a Python file or a flow. `target` is its name in a skills directory."""

    name: str
    description: str
    path: Path
    target: str
    kind: Literal["folder", "python", "flow"] = "folder"
    version: str = ""
    warnings: Sequence[str] = ()

    def files(self) -> dict[str, Path]:
        """Each file by its path in a skills directory."""
        if self.kind != "folder":
            return {self.target: self.path}
        return {f"{self.target}/{name}": self.path / name for name in list_files(self.path)}


def locate_package(skill: str, directory: Path) -> Path:
    """`skill` is a name in the skills directory, or else a path."""
    if Path(skill).name == skill:
        module = skill.replace("-", "_").replace(".", "_")
        for name in (skill, f"{skill}.py", f"{module}.py"):
            if (directory / name).exists():
                return directory / name
        flows, faults = find_flows(directory)
        by_file_name = {path.name.rsplit(".", 2)[0]: path for path in [*faults, *(flow.path for flow in flows)]}
        return (by_file_name | {flow.name: flow.path for flow in flows}).get(skill, Path(skill))
    return Path(skill)


def read_package(path: Path) -> Package:
    """Raises `DefinitionError` unless `path` is a folder or flow that loads, or Python that uses Skillyard."""
    if path.is_file() and path.suffix == ".py":
        return _python_package(path)
    if path.is_file():
        flows, faults = find_flows(path.parent)
        if flow := next((flow for flow in flows if flow.path == path), None):
            return flow
        if path in faults:
            raise DefinitionError(faults[path])
    if (manifest := find_manifest(path) if path.is_dir() else None) is None:
        raise DefinitionError(f"{path} is neither a .py file, a flow nor a folder with a SKILL.md.")
    loaded = load_manifest(manifest, any_folder_name=True)
    if not loaded.folders:
        raise DefinitionError(f"{manifest.parent.name}/{manifest.name}: {loaded.problems[-1].message}")
    (folder,) = loaded.folders
    version = folder.metadata.get("version")
    return Package(
        folder.name,
        folder.description,
        path,
        _folder_name(folder.name),
        version=version if isinstance(version, str) else "",
        warnings=[problem.message for problem in loaded.problems],
    )


def find_packages(root: Path) -> tuple[list[Package], list[str]]:
    """Skill folders at any depth, and other skills at the top or in `skills/`. Also why some were skipped."""
    while len(children := list(root.iterdir())) == 1 and children[0].is_dir():
        root = children[0]
    problems: list[Problem] = []
    folders = {manifest.parent for manifest in find_manifests(root, problems)}
    places = (root, root / "skills")
    modules = [path for place in places for path in place.glob("*.py")]
    packages, skipped = [], [problem.message for problem in problems]
    for path in sorted([*folders, *modules]):
        if folders.isdisjoint(path.parents):
            try:
                packages.append(read_package(path))
            except DefinitionError as error:
                skipped.append(error.message)
    for place in places:
        if folders.isdisjoint([place, *place.parents]):
            flows, faults = find_flows(place)
            packages += flows
            skipped += faults.values()
    return packages, skipped


def find_flows(directory: Path) -> tuple[list[Package], dict[Path, str]]:
    """The flows that load, and why each of the others does not."""
    loaded = FlowFiles(directory).load()
    problems = {Path(problem.source): problem.message for problem in loaded.problems}
    flows = []
    for skill in loaded.skills:
        assert isinstance(skill, FlowSkill)
        path = Path(skill.flow.path)
        warnings = [problems.pop(path)] if path in problems else []
        flows.append(Package(skill.name, skill.description, path, path.name, "flow", warnings=warnings))
    return flows, {path: f"{path.name}: {message}" for path, message in problems.items()}


def _python_package(path: Path) -> Package:
    try:
        module = ast.parse(decode_text(path.read_bytes()))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise DefinitionError(f"{path.name} is not valid Python: {error}") from error
    imported = [node.module or "" for node in ast.walk(module) if isinstance(node, ast.ImportFrom)]
    imported += [name.name for node in ast.walk(module) if isinstance(node, ast.Import) for name in node.names]
    if not any(name.partition(".")[0] == "skillyard" for name in imported):
        raise DefinitionError(f"{path.name} does not import skillyard, so it defines no skill.")
    documented = [module, *(node for node in module.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))]
    description = next(filter(None, map(ast.get_docstring, documented)), "")
    return Package(path.stem, description.partition("\n\n")[0], path, path.name, "python")


def _folder_name(name: str) -> str:
    if safe_parts(name) != [name] or is_private(name) or name.endswith(".py"):
        raise DefinitionError(f"The skill's name, {name!r}, cannot be the name of a folder.")
    return name
