"""Runs one script on a task's files."""

import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from skillyard.core.errors import Interrupted, SettingsError, SkillError
from skillyard.core.values import JsonObject
from skillyard.sources.environments import INSTALL_SECONDS, Environments
from skillyard.sources.sandbox import bubblewrap
from skillyard.sources.sandbox.process import Outcome, supervise
from skillyard.sources.sandbox.settings import SandboxSettings

if TYPE_CHECKING:
    from skillyard.context import Context

logger = logging.getLogger(__name__)

RUN_RESULT: JsonObject = {
    "type": "object",
    "properties": {
        "exit_code": {"type": "integer"},
        "stdout": {"type": "string"},
        "stderr": {"type": "string"},
        "files": {"type": "array", "items": {"type": "string"}, "description": "The files written or changed."},
    },
    "required": ["exit_code", "stdout", "stderr", "files"],
}

_MAX_ARGUMENT_BYTES = 100_000
_FILE_HANDLING_SECONDS = 30.0
_PROBE_SECONDS = 10.0
_MISSING_PACKAGE = re.compile(r"(?:No module named|pip3? install(?: -[\w-]+)*) ['\"]?(\w[\w-]*)")


@dataclass(frozen=True)
class Script:
    """`name` is a path in `folder`. `home` is the skill folder that it belongs to, of which `folder` may be a copy."""

    interpreter: Sequence[str]
    folder: Path
    name: str
    packages: Sequence[str] = ()
    home: Path | None = None
    imports_from: str | None = None


class Sandbox:
    """No script sees a `hidden` file or folder, even one that lies in its skill folder. Packages are kept in `data`."""

    def __init__(self, settings: SandboxSettings, hidden: Sequence[Path] = (), data: Path = Path(".skillyard")) -> None:
        self.settings = settings
        self.hidden = tuple(path.resolve() for path in hidden)
        self.shared = tuple(sorted(Path(folder).expanduser().resolve() for folder in settings.shared_folders))
        for folder in self.shared:
            if not folder.is_dir():
                raise SettingsError(f"sandbox.shared_folders lists {folder}, which is not a folder.")
        self._environments = Environments(data / "environments")
        self._launcher: list[str] | None = None

    @property
    def call_timeout(self) -> float:
        """Longer than a script's time, so that the sandbox stops it first and can report what it printed."""
        may_install = self.settings.install_packages or self.settings.packages
        return self.settings.timeout + _FILE_HANDLING_SECONDS + (INSTALL_SECONDS if may_install else 0)

    async def run(self, script: Script, args: Sequence[str], ctx: "Context") -> JsonObject:
        """Raises `SkillError` unless the script exits with 0."""
        _check_arguments(args)
        launcher, packages = await self._find_launcher(), None
        if script.packages:
            packages = await self._environments.get(script.packages, _within(INSTALL_SECONDS, ctx))
        async with ctx.files.checkout() as checkout:
            seconds = _within(self.settings.timeout, ctx)
            outcome = await self._start(launcher, script, args, packages, checkout.path, seconds)
            printed = {"exit_code": outcome.exit_code, "stdout": outcome.stdout, "stderr": outcome.stderr}
            if outcome.exit_code is None:
                # Raised in here so that half-written files never replace the task's own.
                raise _cut_short(outcome, seconds, {**printed, "files": []})
        result = {**printed, "files": sorted(checkout.written)}
        if outcome.exit_code:
            message = f"The script exited with code {outcome.exit_code}. {_last_line(outcome)}".strip()
            raise SkillError(message + _package_advice(outcome), code="script_failed", details=result)
        return result

    async def _find_launcher(self) -> list[str]:
        """How to start bubblewrap, or nothing to run unconfined. A refusal is not kept, so installing it suffices."""
        if self._launcher is None:
            try:
                self._launcher = await self._probe()
            except SkillError as refusal:
                if not self.settings.unconfined or os.name != "posix":
                    raise
                logger.warning("Scripts run unconfined, with this service's own access: %s", refusal.details["cause"])
                self._launcher = []
        return self._launcher

    async def _probe(self) -> list[str]:
        cause = "bubblewrap (bwrap) is not installed"
        if program := shutil.which("bwrap"):
            for hardening in bubblewrap.HARDENINGS:
                launcher = [program, *hardening]
                with tempfile.TemporaryDirectory(prefix="skillyard-") as empty:
                    nothing = Script([sys.executable, "-S", "-c", ""], Path(empty), "")
                    outcome = await self._start(launcher, nothing, [], None, Path(empty), _PROBE_SECONDS)
                if outcome.exit_code == 0:
                    return launcher
                cause = f"bubblewrap cannot run here ({_last_line(outcome) or 'it gave no reason'})"
        raise SkillError(
            f"Nothing ran, because {cause}. Scripts need bubblewrap 0.8 or newer, on Linux with user namespaces. "
            "To run them with no isolation instead, the operator can set `unconfined = true` under [sandbox].",
            code="sandbox_unavailable",
            details={"cause": cause},
        )

    async def _start(
        self,
        launcher: Sequence[str],
        script: Script,
        args: Sequence[str],
        packages: Path | None,
        workspace: Path,
        seconds: float,
    ) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="skillyard-", ignore_cleanup_errors=True) as home:
            prefix, folder, scratch = [], script.folder, Path(home)
            if launcher:
                folder, scratch = bubblewrap.SKILL, bubblewrap.SCRATCH
                given = [(script.folder, folder)]
                if script.home and self.shared:
                    folder = bubblewrap.among_shared(script.home)
                    given += [*((path, bubblewrap.among_shared(path)) for path in self.shared), (script.folder, folder)]
                if packages:
                    given.append((packages, bubblewrap.PACKAGES))
                    packages = bubblewrap.PACKAGES
                mounts = bubblewrap.confinement(given, workspace, self.hidden, self.settings.file_bytes)
                prefix = [*launcher, *mounts, "--"]
            environment = _environment(script, folder, scratch, packages, confined=bool(launcher))
            program, *options = script.interpreter
            command = [*prefix, _installed(program, environment["PATH"]), *options, str(folder / script.name), *args]
            return await supervise(
                command, cwd=workspace, environment=environment, settings=self.settings, seconds=seconds
            )


def _within(seconds: float, ctx: "Context") -> float:
    """A caller with less time left than that still learns what happened, a second before its end."""
    return min(seconds, max(ctx.remaining - 1, ctx.remaining / 2))


def _environment(
    script: Script, folder: Path, scratch: Path, packages: Path | None, *, confined: bool
) -> dict[str, str]:
    programs = [str(Path(sys.executable).parent), "/usr/local/bin", "/usr/bin", "/bin"]
    modules = [script.imports_from or str(folder)]
    if packages:
        programs.insert(1, str(packages / "bin"))
        modules.append(str(packages))
    return {
        "PATH": os.pathsep.join(programs if confined else [*programs, *os.get_exec_path()]),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "SKILL_DIR": str(folder),
        "PYTHONPATH": os.pathsep.join(modules),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        # NumPy otherwise reserves memory for every core on import, which alone can pass the limit.
        "OPENBLAS_NUM_THREADS": "1",
    }


def _installed(program: str, search_path: str) -> str:
    if found := shutil.which(program, path=search_path):
        return found
    raise SkillError(f"The script needs {program}, which is not installed in {search_path}.", code="no_interpreter")


def _check_arguments(args: Sequence[str]) -> None:
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for arg in args for character in arg):
        raise SkillError("An argument of a script cannot hold a NUL or a lone surrogate.", code="invalid_arguments")
    if sum(len(arg.encode()) for arg in args) > _MAX_ARGUMENT_BYTES:
        message = f"A script's arguments may take {_MAX_ARGUMENT_BYTES} bytes. Write a file and pass its name."
        raise SkillError(message, code="invalid_arguments")


def _cut_short(outcome: Outcome, seconds: float, details: JsonObject) -> Interrupted:
    if outcome.timed_out:
        message = f"The script was stopped after {seconds:.3g} seconds. Its files were not kept."
        return Interrupted(message, code="timeout", details=details)
    message = f"{_last_line(outcome) or 'The script was killed.'} Its files were not kept."
    return Interrupted(message, code="script_stopped", details=details)


def _last_line(outcome: Outcome) -> str:
    return outcome.stderr.strip().rpartition("\n")[2][-300:]


def _package_advice(outcome: Outcome) -> str:
    """Many scripts catch the `ImportError`, and print their own `pip install` line."""
    if not (missing := _MISSING_PACKAGE.search(f"{outcome.stderr[-2000:]}\n{outcome.stdout[-2000:]}")):
        return ""
    declare = "declare it in the script's inline metadata or its skill folder's requirements.txt"
    return (
        f"\nThe Python package for {missing[1]!r} is missing, and a script cannot install it. The operator can "
        f"{declare}, with `install_packages = true` under [sandbox], or else list it there in `packages`."
    )
