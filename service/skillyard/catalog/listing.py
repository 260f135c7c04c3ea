"""Skills as callers and model providers are shown them."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Literal, TypeAlias, get_args

import msgspec
from msgspec import Struct

from skillyard.catalog.snapshot import Snapshot
from skillyard.catalog.stubs import python_stub
from skillyard.core.errors import InvalidRequest
from skillyard.core.models import Tool
from skillyard.core.names import alias
from skillyard.core.permissions import Caller, Grants
from skillyard.core.policies import Approval, Condition, Limit, Retry
from skillyard.core.skills import Problem, Skill, SkillFolder
from skillyard.core.values import Json, JsonObject
from skillyard.search import SkillSearch

SEARCH_LIMIT = 10

ToolFormat: TypeAlias = Literal["openai", "responses", "anthropic", "gemini", "bedrock", "python"]


class ApprovalInfo(Struct):
    """`when` is true for every call, a flow's condition, or "function" for one that is written in Python."""

    when: Json
    editable: list[str]


class SkillInfo(Struct):
    """A skill's description, schemas and options. `approval` says whether it has any `approvals`."""

    name: str
    description: str
    parameters: JsonObject
    returns: JsonObject | None
    alias: str
    timeout: float | None
    idempotent: bool
    sequential: bool
    approval: bool
    replayable: bool
    source: str
    approvals: list[ApprovalInfo]
    retry: Retry | None
    limit: Limit | None
    reconcile: str | None
    undo: str | None
    on_failure: Literal["undo"] | None
    isolated: bool


class SkillList(Struct):
    """With a `format`, `skills` holds that provider's tool definitions. With `python`, each skill has a `stub`."""

    skills: list[JsonObject]
    folders: list[SkillFolder]
    problems: list[Problem]


async def list_skills(
    snapshot: Snapshot,
    search: SkillSearch,
    caller: Caller,
    query: str = "",
    limit: int | None = None,
    format: ToolFormat | None = None,
) -> SkillList:
    permitted = partial(Grants().only_skills(caller.allow).allows, "skills")
    folders = list(snapshot.folders.values()) if permitted("load_skill") else []
    if query.strip():
        limit = limit or SEARCH_LIMIT
        skills = await search.search(snapshot.skills, query, limit, None if caller.allow is None else permitted)
        folders = await search.folders.search(snapshot.folders, query, limit) if folders else []
    else:
        skills = list(islice((skill for name, skill in snapshot.skills.items() if permitted(name)), limit))
    # A problem may name a skill, so only a caller who may use them all is shown any.
    problems = list(snapshot.problems) if caller.allow is None and not caller.user else []
    return SkillList(definitions(snapshot, skills, format), folders, problems)


def skill_info(skill: Skill) -> SkillInfo:
    approvals = [_approval_info(approval) for approval in skill.approvals]
    fields = {name: getattr(skill, name) for name in SkillInfo.__struct_fields__ if name != "alias"}
    fields.update(approval=bool(approvals), approvals=approvals)
    return SkillInfo(alias=alias(skill.name), **fields)


def _approval_info(approval: Approval) -> ApprovalInfo:
    when = approval.when
    shown = True if when is None else when.written if isinstance(when, Condition) else "function"
    return ApprovalInfo(shown, list(approval.editable))


def definitions(snapshot: Snapshot, skills: Iterable[Skill], format: ToolFormat | None) -> list[JsonObject]:
    if format is None:
        return [msgspec.structs.asdict(skill_info(skill)) for skill in skills]
    if format == "python":
        return [msgspec.structs.asdict(skill_info(skill)) | {"stub": python_stub(skill)} for skill in skills]
    return tool_definitions([snapshot.registered[skill.name].tool for skill in skills], format)


def tool_definitions(tools: Iterable[Tool], format: ToolFormat) -> list[JsonObject]:
    if format == "openai":
        return [{"type": "function", "function": msgspec.structs.asdict(tool)} for tool in tools]
    if format == "responses":
        return [{"type": "function", **msgspec.structs.asdict(tool), "strict": False} for tool in tools]
    if format == "anthropic":
        return [{"name": tool.name, "description": tool.description, "input_schema": tool.parameters} for tool in tools]
    if format == "gemini":
        # Its `parameters` field takes only a subset of OpenAPI's schemas.
        return [{**_heading(tool), "parametersJsonSchema": tool.parameters} for tool in tools]
    if format == "bedrock":
        return [{"toolSpec": {**_heading(tool), "inputSchema": {"json": tool.parameters}}} for tool in tools]
    raise InvalidRequest(f"The format {format!r} is not one of {', '.join(get_args(ToolFormat))}.")


def _heading(tool: Tool) -> JsonObject:
    """Bedrock refuses an empty description."""
    return {"name": tool.name, "description": tool.description or tool.name}
