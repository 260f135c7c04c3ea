"""Runs one script on a task's files."""

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skillyard.core.errors import Interrupted, SkillError
from skillyard.core.values import JsonObject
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


class Sandbox:
    """No script sees a `hidden` file or folder, even one that lies in its skill folder."""

    def __init__(self, settings: SandboxSettings, hidden: Sequence[Path] = ()) -> None:
        self.settings = settings
        self.hidden = tuple(path.resolve() for path in hidden)
        self._launcher: list[str] | None = None

    @property
    def call_timeout(self) -> float:
        """Longer than a script's time, so that the sandbox stops it first and can report what it printed."""
        return self.settings.timeout + _FILE_HANDLING_SECONDS

    async def run(
        self, interpreter: Sequence[str], folder: Path, script: str, args: Sequence[str], ctx: "Context"
    ) -> JsonObject:
        """Run `script`, a path in `folder`. Raises `SkillError` unless it exits with 0."""
        _check_arguments(args)
        launcher = await self._find_launcher()
        async with ctx.files.checkout() as checkout:
            # A caller with less time left than a script may take still gets the output, a second before its end.
            seconds = min(self.settings.timeout, max(ctx.remaining - 1, ctx.remaining / 2))
            outcome = await self._start(launcher, interpreter, folder, script, args, checkout.path, seconds)
            printed = {"exit_code": outcome.exit_code, "stdout": outcome.stdout, "stderr": outcome.stderr}
            if outcome.exit_code is None:
                # Raised in here so that half-written files never replace the task's own.
                raise _cut_short(outcome, seconds, {**printed, "files": []})
        result = {**printed, "files": sorted(checkout.written)}
        if outcome.exit_code:
            message = f"The script exited with code {outcome.exit_code}. {_last_line(outcome)}"
            raise SkillError(message.strip(), code="script_failed", details=result)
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
                    python = [sys.executable, "-S", "-c", ""]
                    outcome = await self._start(launcher, python, Path(empty), "", [], Path(empty), _PROBE_SECONDS)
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
        interpreter: Sequence[str],
        folder: Path,
        script: str,
        args: Sequence[str],
        workspace: Path,
        seconds: float,
    ) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="skillyard-", ignore_cleanup_errors=True) as home:
            prefix, scratch = [], Path(home)
            if launcher:
                mounts = bubblewrap.confinement(folder, workspace, self.hidden, self.settings.file_bytes)
                prefix, folder, scratch = [*launcher, *mounts, "--"], bubblewrap.SKILL, bubblewrap.SCRATCH
            environment = _environment(folder, scratch, confined=bool(launcher))
            command = [*prefix, _installed(interpreter[0], environment["PATH"]), *interpreter[1:]]
            command += [str(folder / script), *args]
            return await supervise(
                command, cwd=workspace, environment=environment, settings=self.settings, seconds=seconds
            )


def _environment(folder: Path, scratch: Path, *, confined: bool) -> dict[str, str]:
    programs = [str(Path(sys.executable).parent), "/usr/local/bin", "/usr/bin", "/bin"]
    return {
        "PATH": os.pathsep.join(programs if confined else [*programs, *os.get_exec_path()]),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "SKILL_DIR": str(folder),
        "PYTHONPATH": str(folder),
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
