"""Adds skills to a skills directory and takes them out again, keeping a receipt for each."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec import Struct

from skillyard.core.errors import SettingsError
from skillyard.core.values import now
from skillyard.sources.folders.files import nearest, not_found
from skillyard.sources.folders.scan import scan_folders
from skillyard.sources.sharing.archives import safe_parts
from skillyard.sources.sharing.fetch import Origin
from skillyard.sources.sharing.packages import Package, find_flows

RECEIPTS = ".skillyard-installed"


class Receipt(Struct, frozen=True):
    """`files` holds the SHA-256 of each installed file, by its path in the skills directory."""

    name: str
    target: str
    origin: Origin
    installed_at: datetime
    files: dict[str, str]


class SkillsDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._receipts = self.path / RECEIPTS

    def holds(self, package: Package) -> bool:
        """Whether exactly this package is installed, and untouched."""
        receipt = self._receipt(package.target)
        return receipt is not None and receipt.files == _digests(package.files()) == self._present(package.target)

    def check_room(self, packages: Sequence[Package], *, replace: bool) -> None:
        """Raises `SettingsError` if installing would cost a file or clash with a name."""
        taken = {("folder", folder.name): Path(folder.source) for folder in scan_folders(self.path).folders}
        taken |= {("flow", flow.name): flow.path.resolve() for flow in find_flows(self.path)[0]}
        targets = [package.target.casefold() for package in packages]
        for package in packages:
            place = self.path / package.target
            if targets.count(package.target.casefold()) > 1:
                raise SettingsError(f"The source holds more than one skill named {package.name!r}.")
            if (holder := taken.setdefault((package.kind, package.name), place.resolve())) != place.resolve():
                raise SettingsError(f"The name {package.name!r} is taken by {holder}.")
            if not os.path.lexists(place):
                continue
            if (receipt := self._receipt(package.target)) is None:
                raise SettingsError(
                    f"{place} exists, and `skillyard install` did not put it there. Move it away first."
                )
            if changes := sorted(name for name, _ in self._present(package.target).items() - receipt.files.items()):
                raise SettingsError(f"{place} has local changes, in {', '.join(changes)}. Move it away first.")
            if not replace:
                raise SettingsError(f"{package.name} is installed, from {receipt.origin.source}. Add --replace.")

    def install(self, packages: Sequence[Package], origin: Origin, *, replace: bool = False) -> None:
        """All of the packages or none. Each appears by one rename, so a running service never sees part of one."""
        with self._staging() as staging:
            self.check_room(packages, replace=replace)
            moves = []
            for package in packages:
                files = package.files()
                for name, source in files.items():
                    (staging / "new" / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(source, staging / "new" / name)
                receipt = Receipt(package.name, package.target, origin, now(), _digests(files))
                (staging / f"{package.target}.json").write_bytes(msgspec.json.format(msgspec.json.encode(receipt)))
                # The receipt first: after a crash, one without its files is harmless, but not the other way round.
                moves.append((staging / f"{package.target}.json", self._receipt_path(package.target)))
                moves.append((staging / "new" / package.target, self.path / package.target))
            _move_all(moves, staging)

    def uninstall(self, name: str, *, force: bool = False) -> tuple[list[str], list[str]]:
        """Returns what was removed, and the files that stay because they were not installed."""
        targets = [receipt.target for receipt in self._named(name)]
        with self._staging():
            receipts = [receipt for target in targets if (receipt := self._receipt(target))]
            present = {path: found for target in targets for path, found in self._present(target).items()}
            expected = {path: digest for receipt in receipts for path, digest in receipt.files.items()}
            ours = [path for path in present if path in expected]
            if not force and (edited := [path for path in ours if present[path] != expected[path]]):
                raise SettingsError(f"{', '.join(edited)} changed after installing. Add --force to lose the changes.")
            for path in ours:
                (self.path / path).unlink()
            for target in targets:
                _prune(self.path / target)
                self._receipt_path(target).unlink(missing_ok=True)
        return targets, [path for path in present if path not in expected]

    def _named(self, name: str) -> list[Receipt]:
        targets = sorted(path.stem for path in self._receipts.glob("*.json"))
        receipts: list[Receipt] = []
        for target in targets:
            try:
                receipts += filter(None, [self._receipt(target)])
            except SettingsError:
                if name in (target, target.removesuffix(".py")):
                    raise
        exact = [receipt for receipt in receipts if receipt.target == name]
        if found := exact or [receipt for receipt in receipts if name in (receipt.name, receipt.origin.index_name)]:
            return found
        raise SettingsError(not_found(f"skill installed in {self.path}", name, nearest(name, targets)).message)

    def _receipt_path(self, target: str) -> Path:
        return self._receipts / f"{target}.json"

    def _receipt(self, target: str) -> Receipt | None:
        path = self._receipt_path(target)
        try:
            receipt = msgspec.json.decode(path.read_bytes(), type=Receipt)
            if receipt.target != target or safe_parts(target) != [target]:
                raise ValueError("it is for another skill")
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, ValueError) as error:
            raise SettingsError(f"The receipt {path} is damaged ({error}). Remove it and the skill by hand.") from error
        return receipt

    def _present(self, target: str) -> dict[str, str]:
        """Everything now under `target` but Python's caches. A link is never followed, and has no digest."""
        place = self.path / target
        paths = [place] if os.path.lexists(place) else []
        for path in paths:
            if path.is_dir() and not path.is_symlink() and path.name != "__pycache__":
                paths += sorted(path.iterdir())
        files = [path for path in paths if path.is_symlink() or not path.is_dir()]
        return _digests({path.relative_to(self.path).as_posix(): path for path in files})

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Path]:
        """A scratch folder on the same file system, which no scan enters, and the right to change the directory."""
        self._receipts.mkdir(parents=True, exist_ok=True)
        with FileLock(self._receipts / "lock"), tempfile.TemporaryDirectory(dir=self._receipts) as staging:
            yield Path(staging)


def _digests(files: Mapping[str, Path]) -> dict[str, str]:
    return {
        name: hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() and not path.is_symlink() else ""
        for name, path in files.items()
    }


def _move_all(moves: Sequence[tuple[Path, Path]], staging: Path) -> None:
    with contextlib.ExitStack() as undo:
        for number, (source, target) in enumerate(moves):
            if os.path.lexists(target):
                undo.callback(target.rename(staging / f"old-{number}").rename, target)
            undo.callback(source.rename(target).rename, source)
        undo.pop_all()


def _prune(folder: Path) -> None:
    """Removes the folders that are empty but for Python's caches."""
    if folder.is_symlink():
        return
    for parent, _, _ in os.walk(folder, topdown=False):
        shutil.rmtree(Path(parent, "__pycache__"), ignore_errors=True)
        with contextlib.suppress(OSError):
            Path(parent).rmdir()
