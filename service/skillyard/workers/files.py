"""Skill files that only workers import. The service knows their skills from a worker's description."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from skillyard.core.errors import SkillError
from skillyard.core.policies import Approval, RemoteCondition
from skillyard.core.skills import Code, Loaded, Problem, Skill, checked_option
from skillyard.core.values import JsonObject, digest, encode
from skillyard.sources.functions import CHECKED_OPTIONS
from skillyard.sources.last_good import kept_skills
from skillyard.workers.messages import Description
from skillyard.workers.pool import Workers

logger = logging.getLogger("skillyard.skills")


class _Version(NamedTuple):
    code: Code
    description: Description
    loaded: Loaded


class IsolatedFiles:
    """A description is kept on disk, so after a restart the skills are there for the calls that are recovered."""

    def __init__(self, workers: Workers, cache: Path, publish: Callable[[str, Loaded], None]) -> None:
        """`publish` takes a file's path, and all that it now gives."""
        self._workers = workers
        self._cache = cache
        self._publish = publish
        self._current: dict[str, Code] = {}
        self._last_good: dict[str, _Version] = {}
        self._describing: dict[str, asyncio.Task[None]] = {}
        self._broken: set[str] = set()

    def follow(self, codes: Iterable[Code]) -> None:
        """Take these as the files that there are now. A changed one keeps its old skills until it has loaded."""
        earlier, self._current = self._current, {code.path: code for code in codes}
        for path in earlier.keys() - self._current.keys():
            self._last_good.pop(path, None)
            self._publish(path, Loaded())
        for path in list(self._describing):
            # What a broken file lacked may have come since, so saving any file tries it again.
            if earlier[path] != self._current.get(path) or (path in self._broken and self._describing[path].done()):
                self._describing.pop(path).cancel()
        for path, code in self._current.items():
            if path in self._describing:
                continue
            try:
                self._take(code, msgspec.json.decode(self._place(code).read_bytes(), type=Description))
            except (OSError, ValueError, TypeError, msgspec.DecodeError):
                self._keep_last_good(code, [])
            self._describing[path] = asyncio.create_task(self._describe(code))

    async def loaded(self, seconds: float | None = None) -> None:
        """With `seconds`, it waits that long at most, and not for a file whose description was kept."""
        tasks = [task for path, task in self._describing.items() if seconds is None or path not in self._last_good]
        if tasks:
            await asyncio.wait(tasks, timeout=seconds)

    async def aclose(self) -> None:
        tasks, self._describing = list(self._describing.values()), {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _describe(self, code: Code) -> None:
        self._broken.discard(code.path)
        try:
            description = await self._workers.describe(code)
        except SkillError as error:
            description = Description(problems=[Problem(code.path, f"The file cannot be loaded. {error.message}")])
        except ValueError as error:
            description = Description(problems=[Problem(code.path, f"Its script metadata is broken: {error}.")])
        for problem in description.problems:
            logger.warning("%s", problem)
        if description.problems:
            self._broken.add(code.path)
        else:
            with suppress(OSError):
                self._store(self._place(code), encode(description))
        if description.problems and code.path in self._last_good and self._last_good[code.path].loaded.skills:
            self._keep_last_good(code, description.problems)
        else:
            self._take(code, description)

    def _take(self, code: Code, description: Description) -> None:
        if self._last_good.get(code.path, ())[:2] != (code, description):
            skills = [self._skill(code, options) for options in description.skills]
            self._last_good[code.path] = _Version(code, description, Loaded(skills, problems=description.problems))
        self._publish(code.path, self._last_good[code.path].loaded)

    def _keep_last_good(self, code: Code, problems: list[Problem]) -> None:
        if code.path in self._last_good:
            good, _, loaded = self._last_good[code.path]
            skills, note = kept_skills(loaded.skills, dict(good.files)[code.path], dict(code.files)[code.path])
            noted = [Problem(problem.source, problem.message + note, problem.line) for problem in problems]
            self._publish(code.path, Loaded(skills, problems=noted))

    def _skill(self, code: Code, options: JsonObject) -> Skill:
        name, approval = options["name"], options["approval"]
        fields: dict[str, Any] = options | {"isolated": True}
        for option, kind in CHECKED_OPTIONS.items():
            fields[option] = options[option] and checked_option(name, option, options[option], kind)
        if isinstance(approval, dict):
            when = RemoteCondition(partial(self._workers.judge, code, name)) if approval["has_condition"] else None
            fields["approval"] = Approval(when, approval["editable"])

        async def run(arguments: JsonObject, context: Any) -> object:
            """A policy cannot bring it into the service."""
            return await self._workers.run(skill, arguments, context)

        skill = Skill(run=run, code=lambda: code, **fields)
        return skill

    def _place(self, code: Code) -> Path:
        return self._cache / f"{digest([ascii(code.path), [content for _, content in code.files]])}.json"

    def _store(self, place: Path, content: bytes) -> None:
        place.parent.mkdir(parents=True, exist_ok=True)
        (partly := place.with_suffix(f".{os.getpid()}")).write_bytes(content)
        partly.replace(place)
