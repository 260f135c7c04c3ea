"""The flow files of one directory, as skills."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from skillyard.core.limits import MIB
from skillyard.core.skills import Loaded, Problem
from skillyard.sources.flows.flow import FlowFault
from skillyard.sources.last_good import kept_skills
from skillyard.sources.text import read_authored

_FILE_NAME = re.compile(r"([^.].*)\.flow\.ya?ml", re.IGNORECASE)


@dataclass
class _File:
    content: bytes | None = None
    loaded: Loaded = field(default_factory=Loaded)
    last_good: "_File | None" = None


class FlowFiles:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._files: dict[Path, _File] = {}

    def load(self) -> Loaded:
        """Read the files that are new or changed. A broken one keeps its old skill."""
        names = {path: found[1] for path in self._directory.glob("*") if (found := _FILE_NAME.fullmatch(path.name))}
        self._files = {path: _refreshed(self._files.get(path, _File()), path, names[path]) for path in sorted(names)}
        return Loaded(
            skills=[skill for file in self._files.values() for skill in file.loaded.skills],
            problems=[problem for file in self._files.values() for problem in file.loaded.problems],
        )


def _refreshed(file: _File, path: Path, name: str) -> _File:
    # Imported here so that a service with no flows never loads the YAML parser.
    from skillyard.sources.flows.reader import read_flow

    content = None
    try:
        content = _read(path)
        if content == file.content:
            return file
        flow, authored = read_flow(content, str(path), name), read_authored(content)
        warnings = [Problem(str(path), authored.doubt, severity="warning")] if authored and authored.doubt else []
        return _File(content, Loaded([flow], problems=warnings))
    except FlowFault as fault:
        good = file.last_good or (file if file.loaded.skills else None)
        skills, note = kept_skills(good.loaded.skills, good.content or b"", content or b"") if good else ([], "")
        return _File(content, Loaded(skills, problems=[Problem(str(path), f"{fault}{note}", fault.line)]), good)


def _read(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise FlowFault("It is not a regular file.")
        if path.stat().st_size > MIB:
            raise FlowFault(f"It is larger than the {MIB} bytes that a flow may have.")
        return path.read_bytes()
    except OSError as error:
        raise FlowFault(f"It cannot be read: {error.strerror}.") from None
