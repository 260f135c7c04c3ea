"""Keeps the catalogue in step with the skills directories."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from skillyard.catalog.registry import Catalog, Origin, Rank
from skillyard.core.errors import SettingsError
from skillyard.core.skills import Code, Loaded, Problem
from skillyard.runtime.observability import configure_tracing
from skillyard.runtime.storage import private_paths
from skillyard.runtime.watching import changes, fingerprint
from skillyard.settings import Settings
from skillyard.sources.code import code_skills
from skillyard.sources.environments import Environments
from skillyard.sources.flows import FlowFiles
from skillyard.sources.folders import folder_skills, is_skill_folder, scan_folders
from skillyard.sources.functions import resources_of
from skillyard.sources.last_good import KEPT
from skillyard.sources.python_files import PythonFiles
from skillyard.sources.resources import follow_reload
from skillyard.sources.sandbox import Sandbox, run_python_skill
from skillyard.workers import IsolatedFiles, Workers

DEFAULT_DIRECTORY = Path("skills")
# An editor empties or removes a file before it writes it, so a loss is believed only once it has lasted this long.
LOSS_SECONDS = 0.3
SETTLE_SECONDS = 30

logger = logging.getLogger("skillyard.skills")


def bundled_directory() -> Path:
    package = Path(__file__).resolve().parents[1]
    # A wheel holds them inside the package. In a checkout they lie beside the source root.
    return package / "bundled" if (package / "bundled").is_dir() else package.parents[1] / "skills"


class Directory:
    def __init__(self, path: Path, hidden: Sequence[Path], shared: Sequence[Path] = ()) -> None:
        self.path = path
        self.loaded = Loaded()
        self._hidden, self._shared = hidden, shared
        self.python, self._flows = PythonFiles(path), FlowFiles(path)
        self._holds_scripts = False
        self._marks: list[object] = []
        self._losing_since: float | None = None

    def reload(self, is_reported: bool) -> None:
        marks = fingerprint([self.path, *(Path(folder.source) for folder in self.loaded.folders)])
        if is_reported or marks != self._marks or self._losing_since is not None:
            self._marks = marks
            self.load()

    def load(self) -> None:
        # The scripts in a skill folder are for the sandbox, and must never run here, even while its SKILL.md is away.
        self._holds_scripts |= is_skill_folder(self.path)
        # Copies, so that a load which is not believed does not become anyone's last good version.
        python, flows = copy(self.python), copy(self._flows)
        files = Loaded() if self._holds_scripts else python.load() + flows.load()
        found = files + self._folders()
        if _is_loss(self.loaded, found) or len(python.isolated) < len(self.python.isolated):
            self._losing_since = self._losing_since or time.monotonic()
            if time.monotonic() - self._losing_since < LOSS_SECONDS:
                return
        self.loaded, self.python, self._flows, self._losing_since = found, python, flows, None

    def has_replaced(self, code: Code) -> bool:
        return Path(code.path).parent == self.path and self.python.has_changed(code)

    def _folders(self) -> Loaded:
        found = scan_folders(self.path, self._hidden, self._shared)
        scanned = {folder.source for folder in found.folders}
        missing = {Path(folder.source): folder for folder in self.loaded.folders if folder.source not in scanned}
        folders, problems = list(found.folders), []
        for problem in found.problems:
            manifest = Path(problem.source)
            is_broken = problem.severity == "error" and manifest.name.lower() == "skill.md"
            if is_broken and (kept := missing.pop(manifest.parent.resolve(), None)):
                folders.append(kept)
                problem = Problem(problem.source, problem.message + KEPT, problem.line)
            problems.append(problem)
        return Loaded(folders=folders, problems=problems)


class Directories:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._catalog = catalog
        sandbox = self.sandbox = Sandbox(settings.sandbox, private_paths(settings), Path(settings.data))
        environments = Path(settings.data).expanduser() / "environments"
        self.workers = Workers(settings.isolation, settings.egress, Environments(environments), configure_tracing)
        self._isolated = IsolatedFiles(self.workers, environments / "descriptions", self._publish_isolated)
        self._directories = [
            Directory(path, sandbox.hidden, sandbox.shared) for path in dict.fromkeys(_chosen(settings))
        ]
        self._folder_skills = Loaded(folder_skills(lambda: catalog.snapshot.folders, sandbox))
        if settings.bundled:
            catalog.publish(Origin(Rank.BUNDLED, "files"), PythonFiles(bundled_directory()).load())
            catalog.publish(Origin(Rank.BUNDLED, "sandbox"), Loaded([run_python_skill(sandbox)]))
            catalog.publish(Origin(Rank.BUNDLED, "code"), Loaded(code_skills(settings.code)))
        for directory in self._directories:
            directory.load()
            self._publish(directory)

    async def start(self, waits_for_isolated_files: bool) -> None:
        self._follow_isolated()
        if waits_for_isolated_files:
            await self._isolated.loaded()

    async def settled(self) -> None:
        """A call that is recovered before its skill is there would fail, so recovery waits for this."""
        await self._isolated.loaded(SETTLE_SECONDS)

    async def aclose(self) -> None:
        await self._isolated.aclose()
        await self.workers.aclose()

    async def watch(self, stop: asyncio.Event) -> None:
        if not self._directories:
            return
        async for reported in changes([directory.path for directory in self._directories], self.sandbox.hidden, stop):
            for directory in self._directories:
                earlier = directory.loaded
                await _beside_the_loop(partial(directory.reload, directory.path in reported), stop)
                if directory.loaded is not earlier:
                    before = self._catalog.snapshot
                    self._publish(directory)
                    after = self._catalog.snapshot
                    self.workers.retire(directory.has_replaced)
                    self._follow_isolated()
                    follow_reload(resources_of(before.all_skills.values()), resources_of(after.all_skills.values()))
                    for problem in set(after.problems) - set(before.problems):
                        logger.warning("%s", problem)

    def _follow_isolated(self) -> None:
        self._isolated.follow(code for directory in self._directories for code in directory.python.isolated)

    def _publish_isolated(self, path: str, loaded: Loaded) -> None:
        place = [directory.path for directory in self._directories].index(Path(path).parent)
        self._catalog.publish(Origin(Rank.DIRECTORY, f"{place:04} {path}"), loaded)

    def _publish(self, directory: Directory) -> None:
        self._catalog.publish(Origin(Rank.DIRECTORY, f"{self._directories.index(directory):04}"), directory.loaded)
        has_folders = any(directory.loaded.folders for directory in self._directories)
        self._catalog.publish(Origin(Rank.BUNDLED, "folders"), self._folder_skills if has_folders else Loaded())


def _is_loss(before: Loaded, after: Loaded) -> bool:
    def names(loaded: Loaded) -> set[str]:
        return {skill.name for skill in loaded.skills} | {f"{folder.name}/" for folder in loaded.folders}

    return len(after.hooks) < len(before.hooks) or not names(before) <= names(after)


async def _beside_the_loop(work: Callable[[], None], stop: asyncio.Event) -> None:
    """In a daemon thread, so that a file that is slow to import holds up neither calls nor a shutdown."""
    done: Future[object] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
        except Exception:
            logger.exception("Reloading failed, and the skills stay as they were")
        done.set_result(None)

    threading.Thread(target=run, name="skillyard-reload", daemon=True).start()
    stopped = asyncio.create_task(stop.wait())
    waits: list[asyncio.Future[Any]] = [asyncio.wrap_future(done), stopped]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()


def _chosen(settings: Settings) -> list[Path]:
    if settings.skills is None:
        paths = [DEFAULT_DIRECTORY] if DEFAULT_DIRECTORY.is_dir() else []
    else:
        paths = [Path(path).expanduser() for path in settings.skills]
    for path in paths:
        if not path.is_dir():
            cause = "is a file. Give the directory that holds it" if path.exists() else "does not exist"
            raise SettingsError(f"The skills directory {path} {cause}.")
    return [path.resolve() for path in paths if not (settings.bundled and path.resolve() == bundled_directory())]
