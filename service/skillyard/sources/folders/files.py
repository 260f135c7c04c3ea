"""The files of one skill folder. Nothing outside the resolved folder and the shared ones is listed or read."""

import difflib
import os
import posixpath
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from skillyard.core.errors import SkillError

MAX_FILES = 10_000
MAX_READ_BYTES = 16 << 20

_TOOLING = frozenset(
    {".git", ".hg", ".svn", ".venv", ".tox", ".env", ".DS_Store", "__MACOSX", "__pycache__", "node_modules"}
)


def is_private(name: str) -> bool:
    """Whether a file or folder of this name is a tool's own or holds secrets, and so is no part of a skill."""
    return (
        name in _TOOLING
        or name.startswith((".skillyard", "._", ".#"))
        or (name.startswith(".") and name.endswith("_cache"))
        or (name.startswith(".env.") and not name.endswith((".example", ".sample", ".template")))
    )


def find_manifest(folder: Path) -> Path | None:
    """The folder's SKILL.md in any letter case, upper case first. Raises `OSError`."""
    return min((path for path in folder.iterdir() if path.name.lower() == "skill.md" and path.is_file()), default=None)


def is_skill_folder(path: Path) -> bool:
    try:
        return find_manifest(path) is not None
    except OSError:
        return False


class Bounds(NamedTuple):
    """Resolved paths: what is `hidden` is never read, and `shared` folders may be read from any skill folder."""

    hidden: Sequence[Path] = ()
    shared: Sequence[Path] = ()

    def allows(self, root: Path, real: Path) -> bool:
        """Whether the skill folder `root` may read `real`. Both are resolved."""
        # A hidden folder around one of these hides nothing in it: the operator named the inner one itself.
        return any(
            real.is_relative_to(top)
            and not any(map(is_private, real.relative_to(top).parts))
            and not any(secret.is_relative_to(top) and real.is_relative_to(secret) for secret in self.hidden)
            for top in (root, *self.shared)
        )


ALONE = Bounds()


class Contents(NamedTuple):
    """`other_links` are the symbolic links that were not followed."""

    files: list[str]
    other_links: list[str]


def list_files(folder: Path, hidden: Sequence[Path] = (), shared: Sequence[Path] = ()) -> list[str]:
    """The paths of up to `MAX_FILES` files, SKILL.md among them."""
    return walk(folder.resolve(), Bounds(hidden, shared)).files


def read_file(folder: Path, name: str, bounds: Bounds = ALONE, limit: int = MAX_READ_BYTES) -> bytes:
    """Raises `SkillError`: `not_found`, `too_large` or `unreadable`."""
    found = locate(folder, name, bounds)
    try:
        with (folder / found).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise SkillError(f"{found} cannot be read: {error.strerror}.", code="unreadable") from error
    if len(data) > limit:
        raise SkillError(f"{found} is larger than the {limit} bytes that can be read at once.", code="too_large")
    return data


def locate(folder: Path, name: str, bounds: Bounds) -> str:
    """The path that `name` means. Only such a path is ever opened, which is what confines a read."""
    files = list_files(folder, *bounds)
    wanted = name if name in files else posixpath.normpath(name.replace("\\", "/"))
    if wanted in files:
        return wanted
    if wanted.startswith("../") and is_shared_file(folder.resolve(), wanted, bounds):
        return wanted
    alike = [path for path in files if _fold(path) == _fold(wanted)]
    if len(alike) == 1:
        return alike[0]
    same_file_name = [path for path in files if _fold(path).rpartition("/")[2] == _fold(wanted).rpartition("/")[2]]
    kind = "file in this skill folder"
    if wanted.startswith("../"):
        kind += ", or in those that the operator lists as `shared_folders` under [sandbox],"
    raise not_found(kind, name, alike or same_file_name or nearest(wanted, files))


def is_shared_file(root: Path, name: str, bounds: Bounds) -> bool:
    """Whether `name`, a path such as ../common/rules.md, leads to a file that may be read."""
    if "\0" in name or not is_unicode(name):
        return False
    real = Path(os.path.realpath(root / name))
    return bounds.allows(root, real) and os.path.isfile(real)  # noqa: PTH113 - unlike Path.is_file, it never raises


def nearest(name: str, known: Iterable[str]) -> list[str]:
    by_fold = {_fold(item): item for item in known}
    return [by_fold[match] for match in difflib.get_close_matches(_fold(name[:256]), by_fold)]


def not_found(kind: str, name: str, suggestions: Sequence[str]) -> SkillError:
    shown = list(suggestions[:5])
    hint = f" Did you mean {' or '.join(map(repr, shown))}?" if shown else ""
    return SkillError(f"No {kind} is named {name[:256]!r}.{hint}", code="not_found", details={"suggestions": shown})


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def walk(root: Path, bounds: Bounds) -> Contents:
    """`root` is resolved. It is breadth first, so the bound leaves out the deepest files."""
    files: list[str] = []
    other_links: list[str] = []
    pending: list[tuple[str, tuple[Path, ...]]] = [] if root in bounds.hidden else [("", (root,))]
    for prefix, ancestors in islice(pending, MAX_FILES):
        if len(files) >= MAX_FILES:
            break
        try:
            entries = sorted(os.scandir(ancestors[-1]), key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            if is_private(entry.name) or not is_unicode(entry.name):
                continue
            name, real = prefix + entry.name, Path(os.path.realpath(entry) if entry.is_symlink() else entry)
            if real in bounds.hidden:
                continue
            if entry.is_symlink() and name.lower() != "skill.md" and not bounds.allows(root, real):
                other_links.append(name)
            elif os.path.isfile(real):  # noqa: PTH113
                files.append(name)
            elif real not in ancestors and os.path.isdir(real):  # noqa: PTH112
                pending.append((f"{name}/", (*ancestors, real)))
    return Contents(sorted(files[:MAX_FILES]), other_links)


def is_unicode(name: str) -> bool:
    """Bytes of a path that are not UTF-8 arrive as lone surrogates, which JSON cannot carry."""
    return not any("\ud800" <= character <= "\udfff" for character in name)
