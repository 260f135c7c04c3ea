"""What a confined script can see, as arguments for bubblewrap."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

SKILL = Path("/skill")
WORKSPACE = Path("/workspace")
SCRATCH = Path("/tmp")
PACKAGES = Path("/packages")

# Containers that mask parts of /proc refuse both of the first set, and the sandbox holds without them.
HARDENINGS = (("--disable-userns", "--proc", "/proc"), ())

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64")
# Not all of /etc, which holds keys and passwords.
_ETC = ("alternatives", "fonts", "java-*", "ld.so.cache", "localtime", "mime.types", "ssl/openssl.cnf")
# Not the whole prefix, which can be a project's folder or a home.
_PYTHON = ("bin", "lib", "lib64", "pyvenv.cfg")


def among_shared(path: Path) -> Path:
    """Shared folders and a skill folder lie to each other as they do outside, so relative paths between them hold."""
    return Path("/shared", *path.parts[1:])


def confinement(
    given: Sequence[tuple[Path, Path]], workspace: Path, hidden: Sequence[Path], scratch_bytes: int
) -> list[str]:
    """`given` holds the folders that it may read beside the system's, each with its place inside.

    No `--new-session`: the supervisor has no terminal, and the sandbox's first process must stay in its group.
    """
    words = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--hostname", "sandbox"]
    words += ["--dev", "/dev"]
    for scratch in (SCRATCH, "/dev/shm"):
        words += ["--size", str(scratch_bytes), "--tmpfs", str(scratch)]
    installed = _installed()
    mounts = [
        *((path.resolve(), path) for path in installed),
        *((source.resolve(), target) for source, target in given),
    ]
    for source, target in mounts:
        words += ["--ro-bind", str(source), str(target)]
    for link in _interpreter_links():
        if not any(link.is_relative_to(path) for path in installed):
            words += ["--symlink", str(link.resolve()), str(link)]
    words += _masks(mounts, hidden)
    words += ["--bind", str(workspace), str(WORKSPACE), "--chdir", str(WORKSPACE)]
    return [*words, "--remount-ro", "/dev", "--remount-ro", "/"]


def _installed() -> list[Path]:
    prefixes = {path for prefix in (sys.prefix, sys.base_prefix) for path in (Path(prefix), Path(prefix).resolve())}
    return _outermost(
        [
            *(Path("/", name) for name in _SYSTEM),
            *(path for pattern in _ETC for path in Path("/etc").glob(pattern)),
            *(prefix / name for prefix in prefixes for name in _PYTHON),
        ]
    )


def _interpreter_links() -> Iterator[Path]:
    """A virtual environment can reach its interpreter through links that lie in neither installation."""
    path = Path(sys.executable)
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _masks(mounts: Sequence[tuple[Path, Path]], hidden: Sequence[Path]) -> Iterator[str]:
    for source, target in mounts:
        for secret in _outermost([path for path in hidden if path.is_relative_to(source)]):
            place = str(target / secret.relative_to(source))
            yield from (
                ("--tmpfs", place, "--remount-ro", place) if secret.is_dir() else ("--ro-bind", os.devnull, place)
            )


def _outermost(paths: Sequence[Path]) -> list[Path]:
    present = {path for path in paths if path.exists()}
    return sorted(path for path in present if present.isdisjoint(path.parents))
