"""The catalogue."""

from typing import Annotated
from weakref import WeakKeyDictionary

from litestar import Response, delete, get, put
from litestar.params import FromPath, JSONBody, QueryParameter

from skillyard.api.guards import admin_only
from skillyard.api.replies import bytes_reply
from skillyard.api.requests import TheCaller, TheRuntime
from skillyard.catalog.listing import SkillInfo, SkillList, ToolFormat, list_skills, skill_info
from skillyard.catalog.snapshot import Snapshot
from skillyard.core.errors import NotFound
from skillyard.core.permissions import Grants
from skillyard.core.values import encode
from skillyard.sources.endpoint import Endpoint

SKILL = "/v1/skills/{name:str}"

_whole_lists: WeakKeyDictionary[Snapshot, dict[ToolFormat | None, bytes]] = WeakKeyDictionary()


@get("/v1/skills", operation_id="listSkills")
async def get_skills(
    runtime: TheRuntime,
    caller: TheCaller,
    q: Annotated[str, QueryParameter(description="What the skill should do. The best matches come first.")] = "",
    limit: Annotated[
        int | None, QueryParameter(ge=1, le=2**31 - 1, description="All by default, or 10 with `q`.")
    ] = None,
    format: Annotated[ToolFormat | None, QueryParameter(description="Give that provider's tool definitions.")] = None,
) -> Response[SkillList]:
    """List or search the skills, with the skill folders and whatever failed to load."""
    snapshot = runtime.catalog.snapshot
    # Clients fetch the whole list before each turn of their model, and a snapshot never changes.
    is_whole = not q and limit is None and caller.allow is None
    encoded = _whole_lists.setdefault(snapshot, {}) if is_whole else {}
    if format not in encoded:
        encoded[format] = encode(await list_skills(snapshot, runtime.search, caller, q, limit, format))
    return bytes_reply(encoded[format])


@get(SKILL, operation_id="getSkill")
async def get_skill(runtime: TheRuntime, caller: TheCaller, name: FromPath[str]) -> SkillInfo:
    """Get one skill, by name or alias."""
    snapshot = runtime.catalog.snapshot
    found, grants = snapshot.find(name), Grants().only_skills(caller.allow)
    if found is None or not grants.allows("skills", found.skill.name):
        error = snapshot.unknown(name, grants)
        raise NotFound(error.message, details=error.details)
    return skill_info(found.skill)


@put(SKILL, operation_id="putSkill", guards=[admin_only], conflicts=True)
async def put_skill(runtime: TheRuntime, name: FromPath[str], data: JSONBody[Endpoint]) -> SkillInfo:
    """Register or replace a skill that an HTTP endpoint serves."""
    return skill_info(await runtime.endpoints.put(name, data))


@delete(SKILL, operation_id="deleteSkill", guards=[admin_only], conflicts=True)
async def delete_skill(runtime: TheRuntime, name: FromPath[str]) -> None:
    """Remove a skill that was registered here."""
    await runtime.endpoints.delete(name)


routes = [get_skills, get_skill, put_skill, delete_skill]
