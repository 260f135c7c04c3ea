"""Whom a request is from, and what their client can do."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from skillyard.api.mcp.relay import Relay, dig, offers_forms
from skillyard.core.permissions import Caller, Grants
from skillyard.core.skills import Skill
from skillyard.core.values import Json
from skillyard.runtime import Runtime
from skillyard.settings.mcp_server import McpServerSettings

Request: TypeAlias = ServerRequestContext[Any, Any]

CONVERSATION_META = "skillyard/conversation"
KEY_META = "skillyard/idempotency_key"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"


class Client(NamedTuple):
    """What one request says. `conversation` and `key` are as they were sent, and may be no strings."""

    revision: str
    conversation: Json
    key: Json
    can_ask: bool
    has_tasks: bool

    @property
    def is_modern(self) -> bool:
        """Whether it speaks a revision with no sessions: 2026-07-28 or later."""
        return self.revision in MODERN_PROTOCOL_VERSIONS


@dataclass(frozen=True)
class Peer:
    """`conversation` and `key` come from the transport, and a request's `_meta` beats them. Only HTTP has a `relay`."""

    runtime: Runtime
    caller: Caller
    conversation: str | None = None
    key: str | None = None
    relay: Relay | None = None

    @property
    def settings(self) -> McpServerSettings:
        return self.runtime.settings.mcp_server

    @property
    def grants(self) -> Grants:
        return Grants().only_skills(self.caller.allow)

    def skill(self, name: str) -> Skill | None:
        found = self.runtime.catalog.snapshot.find(name)
        return found.skill if found and self.grants.allows("skills", found.skill.name) else None

    def is_task_only(self, skill: Skill | None) -> bool:
        return skill is not None and any(fnmatchcase(skill.name, glob) for glob in self.settings.task_only)

    def client_of(self, request: Request) -> Client:
        declared = request.session.client_capabilities
        return self.client(
            request.protocol_version, request.params, declared and declared.model_dump(exclude_none=True)
        )

    def client(self, revision: str, params: Mapping[str, Any] | None, handshake: Json = None) -> Client:
        meta, is_modern = dig(params, "_meta") or {}, revision in MODERN_PROTOCOL_VERSIONS
        declared = meta.get(types.CLIENT_CAPABILITIES_META_KEY) if is_modern else handshake
        named = meta.get(CONVERSATION_META)
        return Client(
            revision,
            conversation=self.conversation if named in (None, "") else named,
            key=meta.get(KEY_META) or self.key,
            can_ask=self.relay.can_ask if self.relay and not is_modern else offers_forms(dig(declared, "elicitation")),
            has_tasks=is_modern and dig(declared, "extensions", TASKS_EXTENSION) is not None,
        )
