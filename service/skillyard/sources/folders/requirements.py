"""The Python packages that a skill folder declares for a script."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from skillyard.core.errors import SkillError
from skillyard.sources.environments import script_metadata
from skillyard.sources.folders.files import Bounds, list_files, read_file
from skillyard.sources.text import read_authored

# uv runs outside the sandbox, so a folder may name packages but never say where to get them.
_BY_NAME = re.compile(r"[A-Za-z0-9][\w.-]* *(\[[\w., -]*\])? *([(<>=!~;][\w.*+<>=!~;,()'\" -]*)?", re.ASCII)
_HASHES = re.compile(r"( +--hash[= ]\w+:\w+)+$")


def declared_requirements(folder: Path, script: str, bounds: Bounds) -> list[str]:
    """The script's inline dependencies, or else those of the nearest requirements.txt in the folder."""
    try:
        if inline := script_metadata(_text(folder, script, bounds))["dependencies"]:
            return _checked(inline, script)
    except ValueError as error:
        raise _refusal(f"the inline metadata of {script} is not valid: {error}") from error
    listed = list_files(folder, *bounds)
    for parent in PurePosixPath(script).parents:
        if (name := str(parent / "requirements.txt")) in listed:
            lines = re.sub(r"(?m)(^|[ \t])#.*", "", _text(folder, name, bounds)).replace("\\\n", " ").split("\n")
            return _checked(lines, name)
    return []


def _text(folder: Path, name: str, bounds: Bounds) -> str:
    authored = read_authored(read_file(folder, name, bounds))
    return authored.text if authored else ""


def _checked(lines: Sequence[str], source: str) -> list[str]:
    requirements = [" ".join(words) for line in lines if (words := line.split())]
    for requirement in requirements:
        if not _BY_NAME.fullmatch(_HASHES.sub("", requirement)):
            raise _refusal(
                f"{source} asks for {requirement[:200]!r}. "
                "Only packages given by name and version are installed, with no URL, path or option"
            )
    return requirements


def _refusal(cause: str) -> SkillError:
    return SkillError(f"Nothing ran, because {cause}.", "install_failed")
