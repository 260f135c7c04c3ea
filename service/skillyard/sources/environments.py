"""Python packages that a script or a skill file needs, installed once with uv and kept."""

import asyncio
import os
import re
import shutil
import sys
import sysconfig
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from skillyard.core.errors import SkillError
from skillyard.core.values import JsonObject, digest

INSTALL_SECONDS = 300.0

_METADATA = re.compile(r"^# /// script[ \t]*\n((?:#(?: (?!/// script).*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_QUOTED_CHARACTERS = 1000


def script_metadata(source: str) -> JsonObject:
    """A file's inline script metadata (PEP 723), always with `dependencies`. Raises `ValueError` if it is broken."""
    block = _METADATA.search(source.replace("\r\n", "\n"))
    metadata = {"dependencies": [], **tomllib.loads(re.sub(r"(?m)^# ?", "", block[1]) if block else "")}
    if not (isinstance(listed := metadata["dependencies"], list) and all(isinstance(item, str) for item in listed)):
        raise ValueError("dependencies must be a list of strings")
    return metadata


class Environments:
    """An environment is a folder of packages for this Python. First on PYTHONPATH, it adds to the service's own.

    It is no virtual environment, whose `.pth` files would run as it is compiled. With that, and with wheels only,
    installing runs none of a package's code.
    """

    def __init__(self, cache: Path) -> None:
        self._cache = cache.expanduser().resolve()
        self._installing: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, requirements: Iterable[str], seconds: float = INSTALL_SECONDS) -> Path:
        """The environment that has these requirements. Raises `SkillError` with the code `install_failed`."""
        wanted = sorted(set(requirements))
        place = self._cache / digest(ascii([sys.executable, sys.version, sysconfig.get_platform(), wanted]))[:32]
        try:
            async with asyncio.timeout(seconds), self._installing[place]:
                if not place.is_dir():
                    await self._install(wanted, place)
        except TimeoutError:
            raise _failure(wanted, f"It took over {seconds:.3g} seconds. What was downloaded is kept.", True) from None
        except OSError as error:
            raise _failure(wanted, f"{error.filename or self._cache} cannot be used: {error.strerror}.") from error
        return place

    async def _install(self, requirements: list[str], place: Path) -> None:
        """It appears by one rename, so neither a crash nor another process can leave half of one."""
        try:
            from uv import find_uv_bin
        except ImportError:
            raise _failure(requirements, "That needs an extra: install Skillyard with [code].") from None
        self._cache.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix="installing-", dir=self._cache))
        try:
            process = await asyncio.create_subprocess_exec(
                *(find_uv_bin(), "pip", "install", "--quiet", "--color=never", "--python", sys.executable),
                *("--only-binary=:all:", "--compile-bytecode", "--target=packages", "--requirements=-"),
                cwd=staging,
                env={"UV_CACHE_DIR": str(self._cache / "downloads"), **os.environ},
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.PIPE,
            )
            try:
                _, complaint = await process.communicate("\n".join(requirements).encode())
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
            if process.returncode:
                raise _failure(requirements, " ".join(complaint.decode(errors="replace").split())[:_QUOTED_CHARACTERS])
            try:
                (staging / "packages").rename(place)
            except OSError:
                if not place.is_dir():
                    raise
        finally:
            await asyncio.to_thread(shutil.rmtree, staging, ignore_errors=True)


def _failure(requirements: list[str], cause: str, retryable: bool = False) -> SkillError:
    names = ", ".join(requirements)[:200]
    return SkillError(f"Nothing ran, because {names} could not be installed. {cause}", "install_failed", retryable)
