"""The skills as a list of tools."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from weakref import WeakKeyDictionary

from mcp_types.methods import serialize_server_result

from skillyard.agent.finder import FOLDER_SKILLS, MEMORY_SKILLS
from skillyard.api.mcp.peer import Client, Peer
from skillyard.catalog.snapshot import Snapshot
from skillyard.core.skills import Skill
from skillyard.core.values import JsonObject, encode
from skillyard.runtime.directories import bundled_directory
from skillyard.schema import normalise

# How long a client may keep the list. Over HTTP nothing tells it of a change.
FRESH_MILLISECONDS = 10_000
# Outside a conversation, each call has an empty workspace and no memory.
NEED_A_CONVERSATION = (*MEMORY_SKILLS, "read_file", "list_files")

_lists: WeakKeyDictionary[Snapshot, dict[str, JsonObject]] = WeakKeyDictionary()


def list_tools(peer: Peer, client: Client) -> JsonObject:
    """The whole list is made once for each catalogue and revision, and each caller gets their part of it."""
    snapshot = peer.runtime.catalog.snapshot
    made = _lists.setdefault(snapshot, {})
    if (whole := made.get(client.revision)) is None:
        tools = [_as_tool(skill, client.is_modern) for skill in snapshot.skills.values()]
        ttl = 0 if peer.runtime.settings.reload else FRESH_MILLISECONDS
        listing = {"tools": tools, "resultType": "complete", "ttlMs": ttl, "cacheScope": "private"}
        whole = made[client.revision] = serialize_server_result("tools/list", client.revision, listing)
    offered = {skill.name for skill in snapshot.visible(peer.grants) if _can_work(skill, peer, client)}
    return whole | {"tools": [tool for tool in whole["tools"] if tool["name"] in offered]}


def _can_work(skill: Skill, peer: Peer, client: Client) -> bool:
    if not client.has_tasks and peer.is_task_only(skill):
        return False
    has_console = peer.settings.ask_in_console
    if not (peer.caller.may_approve or has_console) and _always_asks(skill, peer.runtime.settings.approval):
        return False
    is_useless = (
        (skill.name in NEED_A_CONVERSATION and client.conversation is None)
        or (skill.name in FOLDER_SKILLS and not peer.runtime.catalog.snapshot.folders)
        or (skill.name == "ask_user" and not (client.can_ask or has_console))
    )
    # A user's own skill may have the same name.
    return not (is_useless and (skill.source == "bundled" or Path(skill.source).is_relative_to(bundled_directory())))


def _always_asks(skill: Skill, globs: Sequence[str]) -> bool:
    return any(rule.when is None for rule in skill.approvals) or any(fnmatchcase(skill.name, glob) for glob in globs)


def _as_tool(skill: Skill, modern: bool) -> JsonObject:
    return {
        "name": skill.name,
        "description": normalise(skill.description),
        "inputSchema": {**skill.parameters, "type": "object"},
        "outputSchema": output_schema(skill, modern),
        "annotations": {"idempotentHint": skill.idempotent},
    }


def output_schema(skill: Skill, modern: bool) -> JsonObject | None:
    """Before 2026-07-28 structured content must be an object, so anything else is put under `result`."""
    if modern or is_object(skill.returns):
        return skill.returns or None
    # One level down, its references would lead astray and its draft would be misread.
    if not skill.returns or any(word in encode(skill.returns) for word in (b'"$ref"', b'"$dynamicRef"', b'"$schema"')):
        return None
    return {"type": "object", "properties": {"result": skill.returns}, "required": ["result"]}


def is_object(schema: JsonObject | None) -> bool:
    return schema is not None and schema.get("type") == "object"
