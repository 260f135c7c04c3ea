"""Choosing the skills and skill folders that one turn shows the model."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import msgspec

from skillyard.agent.finder import FOLDER_SKILLS, LOAD_SKILL, SEARCH_SKILLS, Finder, Reach
from skillyard.agent.sizes import fitting, tool_size
from skillyard.core.calls import Call
from skillyard.core.models import Message, Tool
from skillyard.core.skills import SkillFolder

# Requests that need these seldom resemble their descriptions.
_EVERYDAY = ("remember", "calculate", "write_file", "read_file", "list_files", "ask_user")
_REMEMBERED_NAMES = 256
_RANKED_FOLDERS = 50


class Offered(NamedTuple):
    tools: list[Tool]
    folders: list[str]


class _Named(msgspec.Struct):
    name: str


class _Found(msgspec.Struct):
    skills: list[_Named]


class Offer:
    """It changes only when the model or new input calls for a skill that it lacks, so that prompts keep their start."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        # Skills that were used or found since the newest input, and before it. The most recent come first.
        self._fresh: list[str] = []
        self._earlier: list[str] = []
        self._offered: list[str] = []
        self._basis: tuple[Reach, str] | None = None
        self._best: list[str] | None = None
        self._best_folders: list[SkillFolder] | None = None

    def note_input(self) -> None:
        self._fresh, self._earlier = [], _distinct(self._fresh + self._earlier)

    def note_call(self, call: Call, result: Message) -> None:
        name, names = skill_name(call), [call.name]
        if name == LOAD_SKILL and not result.is_error:
            names = list(FOLDER_SKILLS)
        elif name == SEARCH_SKILLS:
            with suppress(msgspec.DecodeError):
                names = [found.name for found in msgspec.json.decode(result.text, type=_Found).skills]
        self._fresh = _distinct(names + self._fresh)

    async def choose(self, reach: Reach, query: str, max_tools: int, room: int) -> Offered:
        if self._basis != (reach, query) or self._basis[0].catalog is not reach.catalog:
            self._basis, self._best, self._best_folders = (reach, query), None, None
        folders = await self._folders(reach, query, room // 6)
        # Client skills cannot be searched for, so all are offered. Two places stay for searching and a find.
        clients = reach.client_tools
        max_tools = max(max_tools - len(clients), min(max_tools, 2))
        tokens = max(room // 2 - sum(map(tool_size, clients)), room // 8)
        permitted = (name for name in reach.catalog.skills if name != SEARCH_SKILLS and reach.allows(name))
        names = list(islice(permitted, max_tools + 1))
        if len(folders) < len(reach.folders) and reach.allows(SEARCH_SKILLS):
            names.append(SEARCH_SKILLS)
        tools = _tools(reach, names, max_tools, tokens)
        if len(tools) < len(names):
            if self._best is None:
                best = await self._finder.skills(reach, query, max_tools + 1)
                self._best = [skill.name for skill in best]
            needed = chain(self._by_need(reach, self._best, max_tools), reach.catalog.skills)
            tools = _tools(reach, needed, max_tools, tokens)
        self._offered = [tool.name for tool in tools]
        return Offered(clients + sorted(tools, key=lambda tool: tool.name), folders)

    def _by_need(self, reach: Reach, best: list[str], max_tools: int) -> Iterator[str]:
        ways_to_more = [name for name in (SEARCH_SKILLS, LOAD_SKILL) if reach.allows(name)][: max_tools - 1]
        nearest = best[: max_tools // 2]
        return chain(ways_to_more, self._fresh, nearest, self._earlier, _EVERYDAY, self._offered, best)

    async def _folders(self, reach: Reach, query: str, tokens: int) -> list[str]:
        lines = fitting(map(_line, reach.folders.values()), tokens)
        if len(lines) == len(reach.folders):
            return lines
        if self._best_folders is None:
            self._best_folders = await self._finder.folders(reach, query, _RANKED_FOLDERS)
        return fitting(dict.fromkeys([*map(_line, self._best_folders), *lines]), tokens)


def skill_name(call: Call) -> str:
    return call.name.removeprefix("functions.")


def _tools(reach: Reach, names: Iterable[str], most: int, tokens: int) -> list[Tool]:
    """The first that fit. A skill too large to fit is passed over."""
    tools: dict[str, Tool] = {}
    passed_over = 0
    for name in names:
        if len(tools) == most or passed_over > most:
            break
        found = reach.catalog.find(name)
        if found is None or found.skill.name in tools or not reach.allows(found.skill.name):
            continue
        if (cost := tool_size(found.tool)) > tokens:
            passed_over += 1
            continue
        tools[found.skill.name] = found.tool
        tokens -= cost
    return list(tools.values())


def _distinct(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))[:_REMEMBERED_NAMES]


def _line(folder: SkillFolder) -> str:
    return f"{folder.name}: {' '.join(folder.description.split())}"
