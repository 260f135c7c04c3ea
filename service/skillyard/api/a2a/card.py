"""The agent card."""

from email.utils import formatdate
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from litestar import Response

from skillyard.api.replies import bytes_reply
from skillyard.api.requests import ApiRequest
from skillyard.catalog.listing import list_skills
from skillyard.core.permissions import Caller
from skillyard.core.values import JsonObject, digest, encode

PROTOCOL_VERSION = "1.0"
SKILLYARD_VERSION = version("skillyard")
BATCHES = 'Runs skills. Send a data part such as {"calls": [{"name": SKILL_ID, "arguments": {}}]}.'
CACHING = {"Cache-Control": "private, max-age=60", "Vary": "Authorization, X-API-Key"}
SECURITY = {
    "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
    "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
}


async def agent_card(request: ApiRequest, caller: Caller | None) -> JsonObject:
    runtime = request.runtime
    skills = (await list_skills(runtime.catalog.snapshot, runtime.search, caller)).skills if caller else []
    has_model = runtime.engine.agent is not None
    return {
        "name": "Skillyard",
        "description": f"{BATCHES} Or say in text what you need." if has_model else BATCHES,
        "version": SKILLYARD_VERSION,
        "supportedInterfaces": [
            {"url": f"{request.service_url}/a2a", "protocolBinding": "JSONRPC", "protocolVersion": PROTOCOL_VERSION}
        ],
        "capabilities": {"streaming": True, "pushNotifications": False, "extendedAgentCard": True},
        "defaultInputModes": ["text/plain", "application/json", "*/*"],
        "defaultOutputModes": ["text/plain", "application/json", "*/*"],
        "skills": [
            {"id": each["name"], "name": each["name"], "description": each["description"], "tags": ["skill"]}
            for each in skills
        ],
        **(SECURITY if runtime.keys.required else {}),
    }


async def card_reply(request: ApiRequest, caller: Caller | None) -> Response[Any]:
    card = await agent_card(request, caller)
    tag = f'"{digest(card)}"'
    headers = {**CACHING, "ETag": tag, "Last-Modified": _first_served(tag)}
    if tag in request.header_values.get("if-none-match", ""):
        return Response(b"", status_code=304, headers=headers)
    return bytes_reply(encode(card), headers=headers)


@lru_cache
def _first_served(tag: str) -> str:
    return formatdate(usegmt=True)
