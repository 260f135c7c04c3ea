"""Merges what the sources yield into one snapshot."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple, TypeVar

from skillyard.catalog.policies import govern, policy_problems
from skillyard.catalog.snapshot import Registered, Snapshot
from skillyard.core.errors import DefinitionError
from skillyard.core.hooks import Hook
from skillyard.core.skills import Loaded, PolicyTable, Problem, Skill, SkillFolder

Named = TypeVar("Named", Skill, SkillFolder)


class Rank(IntEnum):
    """When sources claim one name, the lowest rank wins, and then the first origin in order."""

    PROGRAM = 0
    DIRECTORY = 1
    REMOTE = 2
    ENDPOINT = 3
    BUNDLED = 4


class Origin(NamedTuple):
    rank: Rank
    key: str


class Catalog:
    def __init__(self, checks: Iterable[Callable[[Snapshot], list[Problem]]] = ()) -> None:
        """`checks` find the problems that show only when all sources are together."""
        self.checks = list(checks)
        self._sources: dict[Origin, tuple[Loaded, dict[Skill, Registered], list[Problem]]] = {}
        self._tables: Sequence[PolicyTable] = ()
        # Kept between merges, since the search index knows an unchanged skill by its identity.
        self._governed: dict[Registered, Registered] = {}
        self._snapshot: Snapshot | None = None

    def set_policies(self, tables: Sequence[PolicyTable]) -> None:
        self._tables, self._governed, self._snapshot = tables, {}, None

    def publish(self, origin: Origin, loaded: Loaded) -> list[Problem]:
        """Replace all that `origin` gave before. Returns the problems of the skills whose schemas were refused."""
        earlier = self._sources[origin][1] if origin in self._sources else {}
        compiled, refused = {}, []
        for skill in loaded.skills:
            try:
                compiled[skill] = earlier.get(skill) or Registered(skill)
            except DefinitionError as error:
                refused.append(Problem(skill.source, f"The skill {skill.name} was skipped. {error.message}"))
        self._sources[origin] = loaded, compiled, refused
        self._snapshot = None
        return refused

    def withdraw(self, origin: Origin) -> None:
        self._sources.pop(origin, None)
        self._snapshot = None

    @property
    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            merged = self._merge()
            found = policy_problems(merged, list(self._governed), self._tables)
            found += [problem for check in self.checks for problem in check(merged)]
            self._snapshot = replace(merged, problems=[*merged.problems, *found])
        return self._snapshot

    def _merge(self) -> Snapshot:
        skills: dict[str, Skill] = {}
        folders: dict[str, SkillFolder] = {}
        registered: dict[Skill, Registered] = {}
        problems: list[Problem] = []
        hooks: list[Hook] = []
        for origin, (loaded, compiled, refused) in sorted(self._sources.items()):
            registered.update(compiled)
            clashes = _claim(skills, compiled) + _claim(folders, loaded.folders)
            # Replacing a bundled skill is what a user means to do, so it is no problem.
            problems += [*loaded.problems, *refused, *([] if origin.rank is Rank.BUNDLED else clashes)]
            hooks += [hook for hook in loaded.hooks if hook not in hooks]
        winners = [registered[skill] for skill in skills.values()]
        self._governed = {winner: self._governed.get(winner) or govern(winner, self._tables) for winner in winners}
        public = {each.skill.name: each for each in self._governed.values() if not each.skill.internal}
        internal = {each.skill.name: each for each in self._governed.values() if each.skill.internal}
        return Snapshot(public, folders, problems, hooks, internal)


def _claim(winners: dict[str, Named], claimants: Iterable[Named]) -> list[Problem]:
    return [
        Problem(claimant.source, f"The name {claimant.name} is already taken by {winner.source}, which is used.")
        for claimant in claimants
        if (winner := winners.setdefault(claimant.name, claimant)) is not claimant and winner != claimant
    ]
