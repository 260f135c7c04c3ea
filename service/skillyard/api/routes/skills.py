"""The catalogue."""

from typing import Annotated
from weakref import WeakKeyDictionary

from litestar.types import ASGIApp
from msgspec import Meta, Struct

from skillyard.api.replies import bytes_reply, json_reply
from skillyard.api.routing import Exchange, Routes
from skillyard.catalog.listing import SkillInfo, SkillList, ToolFormat, list_skills, skill_info
from skillyard.catalog.snapshot import Snapshot
from skillyard.core.errors import NotFound
from skillyard.core.permissions import Grants
from skillyard.core.values import encode
from skillyard.sources.endpoint import Endpoint

routes = Routes()
_whole_lists: WeakKeyDictionary[Snapshot, dict[ToolFormat | None, bytes]] = WeakKeyDictionary()


class SkillQuery(Struct):
    q: Annotated[str, Meta(description="What the skill should do. The best matches come first.")] = ""
    limit: Annotated[int, Meta(ge=1, le=2**31 - 1, description="All by default, or 10 with `q`.")] | None = None
    format: Annotated[ToolFormat, Meta(description="Give that provider's tool definitions.")] | None = None


@routes.add("GET /v1/skills", "listSkills", query=SkillQuery, returns=SkillList)
async def get_skills(exchange: Exchange) -> ASGIApp:
    """List or search the skills, with the skill folders and whatever failed to load."""
    query, runtime = exchange.query(SkillQuery), exchange.runtime
    snapshot, caller = runtime.catalog.snapshot, exchange.caller
    # Clients fetch the whole list before each turn of their model, and a snapshot never changes.
    is_whole = not query.q and query.limit is None and caller.allow is None
    encoded = _whole_lists.setdefault(snapshot, {}) if is_whole else {}
    if query.format not in encoded:
        encoded[query.format] = encode(
            await list_skills(snapshot, runtime.search, caller, query.q, query.limit, query.format)
        )
    return bytes_reply(encoded[query.format])


@routes.add("GET /v1/skills/{name}", "getSkill", returns=SkillInfo)
async def get_skill(exchange: Exchange) -> ASGIApp:
    """Get one skill, by name or alias."""
    snapshot, name = exchange.runtime.catalog.snapshot, exchange.path["name"]
    found, grants = snapshot.find(name), Grants().only_skills(exchange.caller.allow)
    if found is None or not grants.allows("skills", found.skill.name):
        error = snapshot.unknown(name, grants)
        raise NotFound(error.message, details=error.details)
    return json_reply(skill_info(found.skill))


@routes.add("PUT /v1/skills/{name}", "putSkill", body=Endpoint, returns=SkillInfo, refusals=(409,), access="admin")
async def put_skill(exchange: Exchange) -> ASGIApp:
    """Register or replace a skill that an HTTP endpoint serves."""
    skill = await exchange.runtime.endpoints.put(exchange.path["name"], await exchange.body(Endpoint))
    return json_reply(skill_info(skill))


@routes.add("DELETE /v1/skills/{name}", "deleteSkill", returns=None, status=204, refusals=(409,), access="admin")
async def delete_skill(exchange: Exchange) -> ASGIApp:
    """Remove a skill that was registered here."""
    await exchange.runtime.endpoints.delete(exchange.path["name"])
    return bytes_reply(b"", 204)
