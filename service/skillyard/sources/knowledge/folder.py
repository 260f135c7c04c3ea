"""Reading what has changed in a base's folder. It blocks, so it runs in a thread."""

import os
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from skillyard.core.skills import Problem
from skillyard.sources.knowledge.chunks import Chunk, chunks
from skillyard.sources.text import read_authored

MAX_BYTES = 10 * 2**20
_MARKDOWN = (".md", ".markdown", ".mdx")
_TEXT = (*_MARKDOWN, ".txt", ".text", ".rst")
_OTHER_DOCUMENTS = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".html", ".htm")
_CLOCK_TICK_SECONDS = 2


class File(NamedTuple):
    """With no `stamp`, it is read again on the next scan."""

    stamp: tuple[int, ...] | None
    chunks: list[Chunk]
    problem: Problem | None = None


def scan(root: Path, known: Mapping[str, File]) -> tuple[dict[str, File], list[Problem]]:
    """The files by their path in the folder; an unchanged one is the same object as in `known`.

    Raises `OSError` when the folder itself cannot be listed.
    """
    root = Path(os.path.realpath(root))
    os.scandir(root).close()
    files: dict[str, File] = {}
    problems: list[Problem] = []
    for path in _paths(root, problems):
        source = os.fsencode(path.relative_to(root).as_posix()).decode("utf-8", "backslashreplace")
        try:
            files[source] = _read(path, known.get(source))
        except OSError as error:
            problems.append(Problem(str(path), f"Skipped: {error.strerror}."))
    problems += [file.problem for file in files.values() if file.problem]
    if not files and not problems:
        problems.append(Problem(str(root), f"It holds no {', '.join(_TEXT)} files.", severity="warning"))
    return files, problems


def _paths(root: Path, problems: list[Problem]) -> Iterator[Path]:
    def skip(path: object, reason: str | None, severity: str = "warning") -> None:
        problems.append(Problem(str(path), f"Skipped: {reason}.", severity=severity))

    for folder, folders, names in os.walk(root, onerror=lambda error: skip(error.filename, error.strerror, "error")):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(folder, name) for name in folders):
            if path.is_symlink():
                skip(path, "links to folders are not followed")
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))):
            if path.suffix.lower() in _OTHER_DOCUMENTS:
                skip(path, "save it as text or Markdown")
            elif path.suffix.lower() not in _TEXT:
                continue
            elif os.path.islink(path) and not Path(os.path.realpath(path)).is_relative_to(root):  # noqa: PTH114
                skip(path, "it links to a file outside the knowledge base")
            else:
                yield path


def _read(path: Path, known: File | None) -> File:
    status = path.stat()
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if known and known.stamp == stamp:
        return known
    if not stat.S_ISREG(status.st_mode):
        return File(stamp, [], Problem(str(path), "Skipped: it is not a regular file."))
    if status.st_size > MAX_BYTES:
        return File(stamp, [], Problem(str(path), f"Skipped: it is over {MAX_BYTES >> 20} MiB. Split it."))
    # A second write within the file system's clock tick would leave the stamp as it is.
    trusted = stamp if abs(time.time() - status.st_mtime) > _CLOCK_TICK_SECONDS else None
    if (authored := read_authored(path.read_bytes())) is None:
        return File(trusted, [], Problem(str(path), "Skipped: it is not text."))
    text = authored.text.replace("\0", "").replace("\ufeff", "").replace("\r", "\n")
    problem = Problem(str(path), authored.doubt, severity="warning") if authored.doubt else None
    return File(trusted, list(chunks(text, path.suffix.lower() in _MARKDOWN)), problem)
