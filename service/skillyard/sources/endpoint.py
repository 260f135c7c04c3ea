"""A skill served by one HTTP endpoint, in any language."""

from secrets import token_hex
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from skillyard.core.skills import Skill
from skillyard.core.values import Json, JsonObject
from skillyard.sources.carrier import Carrier, carrier_of, needs_of
from skillyard.sources.outcomes import is_idempotent, leaves_unknown, passed_on, saved

if TYPE_CHECKING:
    import httpx

    from skillyard.context import Context


class Endpoint(Struct, frozen=True, forbid_unknown_fields=True):
    """A skill that runs by posting its arguments to `url`."""

    description: str
    parameters: JsonObject
    url: str
    returns: JsonObject | None = None
    timeout: float | None = None
    idempotent: bool = False
    sequential: bool = False
    approval: bool = False
    credential: Carrier | str | None = None


def endpoint_skill(name: str, endpoint: Endpoint, client: "httpx.AsyncClient") -> Skill:
    # The routes import `Endpoint` at start-up, which should not pay for httpx.
    import httpx

    from skillyard.sources.responses import exchange_for, http_url

    url, carrier = http_url(endpoint.url), carrier_of(endpoint.credential)

    async def run(arguments: JsonObject, ctx: "Context") -> Json:
        headers = {
            "content-type": "application/json",
            "accept": "application/json",
            "idempotency-key": ctx.idempotency_key,
            # An endpoint can count on this header: a call that is not being traced starts a trace of its own.
            "traceparent": f"00-{token_hex(16)}-{token_hex(8)}-01",
            **ctx.trace_headers(),
        }
        request = httpx.Request("POST", url, headers=headers, content=msgspec.json.encode(arguments))
        idempotent = is_idempotent(ctx)
        reply = await exchange_for(ctx, client, request, carrier, idempotent=idempotent)
        # Gateways also write their errors as a code and a message.
        is_unknown = leaves_unknown(reply.status, idempotent=idempotent)
        if reply.status >= 400 and (error := passed_on(reply.error_body, is_unknown=is_unknown)):
            raise error
        reply.raise_for_status(idempotent=idempotent)
        if reply.content and reply.media_type.startswith("image/"):
            return await saved(ctx, reply.content, "image", reply.media_type)
        return reply.json() if reply.content else None

    return Skill(
        name=name,
        description=endpoint.description,
        parameters=endpoint.parameters,
        run=run,
        returns=endpoint.returns,
        timeout=endpoint.timeout,
        idempotent=endpoint.idempotent,
        sequential=endpoint.sequential,
        approval=endpoint.approval,
        credentials=needs_of(carrier),
        source="endpoint",
    )
