"""The skills and skill folders within an agent's reach, and the search of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from skillyard.catalog.snapshot import Snapshot
from skillyard.context import Context
from skillyard.core.models import Tool
from skillyard.core.names import alias
from skillyard.core.permissions import Grants
from skillyard.core.skills import Skill, SkillFolder
from skillyard.core.values import JsonObject, shorten
from skillyard.engine import ActiveCall, ActiveStep, active_call
from skillyard.search import SkillSearch

SEARCH_SKILLS = "search_skills"
LOAD_SKILL = "load_skill"
FOLDER_SKILLS = (LOAD_SKILL, "read_skill_resource", "run_skill_script")
MEMORY_SKILLS = ("remember", "recall", "forget")
FOUND_AT_ONCE = 5
_DESCRIPTION_CHARACTERS = 300


@dataclass(frozen=True)
class Reach:
    """What a model is told of: the skills that are permitted, less those that could only fail or recurse."""

    catalog: Snapshot = field(compare=False)
    grants: Grants
    hidden: frozenset[str]
    client_tools: list[Tool] = field(default_factory=list, compare=False)

    @classmethod
    def of(cls, step: ActiveStep, call: ActiveCall | None = None) -> "Reach":
        catalog, grants = step.catalog, call.grants if call else step.grants
        useless = [
            *(MEMORY_SKILLS if step.task.additional_input.get("memory") is None else ()),
            *(() if catalog.folders else FOLDER_SKILLS),
        ]
        hidden = {name for name in useless if name in catalog.skills and catalog.skills[name].source == "bundled"}
        while call:
            hidden.add(call.name)
            call = call.parent
        # A key's globs guard what the service would run, and do not bear on a skill that the client runs.
        for_clients = grants.without_first(len(step.task.progress.allows))
        client_tools = [found.tool for name, found in step.client_skills.items() if for_clients.allows("skills", name)]
        return cls(catalog, grants, frozenset(hidden), client_tools)

    def allows(self, name: str) -> bool:
        return name in self.catalog.registered and name not in self.hidden and self.grants.allows("skills", name)

    @property
    def folders(self) -> Mapping[str, SkillFolder]:
        return self.catalog.folders if self.allows(LOAD_SKILL) else {}


class Finder:
    def __init__(self, search: SkillSearch) -> None:
        self._search = search

    async def skills(self, reach: Reach, query: str, limit: int) -> list[Skill]:
        return await self._search.search(
            reach.catalog.skills, query, limit, lambda name: name != SEARCH_SKILLS and reach.allows(name)
        )

    async def folders(self, reach: Reach, query: str, limit: int) -> list[SkillFolder]:
        return await self._search.folders.search(reach.folders, query, limit) if reach.folders else []

    def as_skill(self) -> Skill:
        query = {"type": "string", "minLength": 1, "description": "What you need to do, in a few words."}
        return Skill(
            name=SEARCH_SKILLS,
            description="Find more tools when none of yours can do the job. You can then call those that it finds.",
            parameters=one_argument("query", query),
            run=self._run,
            idempotent=True,
            examples=[{"arguments": {"query": "work out a sum"}, "type": "object"}],
            source="bundled",
        )

    async def _run(self, arguments: JsonObject, ctx: Context) -> JsonObject:
        call, query = active_call(ctx), arguments["query"]
        reach = Reach.of(call.step, call)
        skills = [_entry(alias(it.name), it.description) for it in await self.skills(reach, query, FOUND_AT_ONCE)]
        folders = [_entry(it.name, it.description) for it in await self.folders(reach, query, FOUND_AT_ONCE)]
        return {"skills": skills, "folders": folders} if folders else {"skills": skills}


def one_argument(name: str, schema: JsonObject) -> JsonObject:
    return {"type": "object", "properties": {name: schema}, "required": [name], "additionalProperties": False}


def _entry(name: str, description: str) -> JsonObject:
    return {"name": name, "description": shorten(description, _DESCRIPTION_CHARACTERS)}
