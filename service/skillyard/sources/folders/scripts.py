"""Chooses a script's interpreter, and makes a script that was saved on Windows runnable."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from skillyard.core.errors import SkillError
from skillyard.core.text import decode_bytes
from skillyard.sources.folders.files import Bounds, list_files

_BY_SUFFIX = {
    ".py": sys.executable,
    ".sh": "bash",
    ".bash": "bash",
    ".js": "node",
    ".mjs": "node",
    ".cjs": "node",
    ".rb": "ruby",
    ".pl": "perl",
}


def choose_interpreter(script: str, data: bytes) -> list[str]:
    """A `#!` line names a program, not a place: the author's paths mean nothing on this machine."""
    suffix = PurePosixPath(script).suffix.lower()
    first_line = os.fsdecode(_cleaned(data)[:1024].partition(b"\n")[0])
    words = first_line[2:].split() if first_line.startswith("#!") and suffix != ".py" else []
    if words and PurePosixPath(words[0]).name == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    if words:
        program = PurePosixPath(words[0]).name
        return [sys.executable if re.fullmatch(r"python[\d.]*", program) else program, *words[1:]]
    if suffix in _BY_SUFFIX:
        return [_BY_SUFFIX[suffix]]
    message = f"{script} is not a script: it has no `#!` line, and its name ends in none of {', '.join(_BY_SUFFIX)}."
    raise SkillError(message, code="no_interpreter")


def has_script_suffix(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in _BY_SUFFIX


def may_use_python(interpreter: Sequence[str]) -> bool:
    return interpreter[0] in (sys.executable, "bash", "sh")


def needs_cleaning(interpreter: Sequence[str], data: bytes) -> bool:
    """Python and Node take any line ends and UTF-8's mark, but not UTF-16, which is full of NULs."""
    return (b"\0" in data or interpreter[0] not in (sys.executable, "node")) and _cleaned(data) != data


def copy_cleaned(folder: Path, script: str, bounds: Bounds, destination: Path) -> None:
    """The whole folder, since a script finds its data and the scripts that it sources by its own path."""
    for name in list_files(folder, *bounds):
        copy = destination / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, copy)
        if name == script or has_script_suffix(name):
            copy.write_bytes(_cleaned(copy.read_bytes()))
        copy.chmod(0o755)


def _cleaned(data: bytes) -> bytes:
    """Unicode becomes UTF-8. A script in a code page keeps its bytes, since it may name its encoding itself."""
    try:
        text, encoding = decode_bytes(data)
    except UnicodeDecodeError:
        return data
    if encoding.startswith("utf"):
        data = text.encode()
    return data.replace(b"\r\n", b"\n") if b"\n" in data else data.replace(b"\r", b"\n")
