"""Finds the skill folders in a directory."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from skillyard.core.skills import Loaded, Problem, SkillFolder
from skillyard.sources.folders.files import Bounds, find_manifest, is_private, is_unicode

MAX_FOLDERS = 10_000
# A SKILL.md in these parts of a skill folder is that skill's sample or template.
_RESOURCES = frozenset({"assets", "examples", "references", "scripts", "templates"})


def scan_folders(directory: Path, hidden: Sequence[Path] = (), shared: Sequence[Path] = ()) -> Loaded:
    """Every skill folder in or below `directory`. Whatever is skipped or mended is among the problems."""
    problems: list[Problem] = []
    folders: list[SkillFolder] = []
    for manifest in find_manifests(directory, problems, hidden):
        # Imported here so that a service with no skill folder never loads YAML.
        from skillyard.sources.folders.manifest import load_manifest

        loaded = load_manifest(manifest, bounds=Bounds(hidden, shared))
        folders += loaded.folders
        problems += loaded.problems
    winners: dict[str, SkillFolder] = {}
    for folder in sorted(folders, key=lambda folder: Path(folder.source).name != folder.name):
        if (winner := winners.setdefault(folder.name, folder)) is not folder:
            problems.append(Problem(folder.source, f"Skipped. The name {folder.name!r} is taken by {winner.source}."))
    return Loaded(folders=[winners[name] for name in sorted(winners)], problems=problems)


def find_manifests(directory: Path, problems: list[Problem], hidden: Sequence[Path] = ()) -> Iterator[Path]:
    """Breadth first, so that one huge folder cannot use up the bound before its neighbours are seen."""
    pending = [directory]
    seen: set[str] = set()
    for folder in pending:
        real = os.path.realpath(folder)
        if real in seen or (folder != directory and Path(real) in hidden):
            continue
        if len(seen) == MAX_FOLDERS:
            problems.append(_problem(folder, f"The search stopped here, after {MAX_FOLDERS} folders."))
            return
        seen.add(real)
        try:
            manifest = find_manifest(folder)
            children = _subfolders(folder, problems)
        except OSError as error:
            problems.append(_problem(folder, f"Skipped. It cannot be read: {error.strerror}."))
            continue
        pending += [child for child in children if not (manifest and child.name in _RESOURCES)]
        if manifest and not is_unicode(f"{folder}{real}"):
            problems.append(_problem(manifest, "Skipped. Its path is not UTF-8: rename the folder."))
        elif manifest:
            yield manifest


def _subfolders(folder: Path, problems: list[Problem]) -> list[Path]:
    paths = sorted(path for path in folder.iterdir() if not is_private(path.name))
    if folder / "pyvenv.cfg" in paths:
        return []
    found = []
    for path in paths:
        try:
            if path.is_dir():
                found.append(path)
            elif path.is_symlink():
                path.stat()
        except OSError as error:
            problems.append(_problem(path, f"Skipped. The link cannot be followed: {error.strerror}."))
    return found


def _problem(path: Path, message: str) -> Problem:
    return Problem(os.fsencode(path).decode("utf-8", "replace"), message)
