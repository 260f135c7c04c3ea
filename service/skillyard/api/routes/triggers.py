"""Webhooks: the triggers, their deliveries, and the secret that signs what the service sends."""

from functools import partial
from typing import Annotated

from litestar import delete, get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath, JSONBody, QueryParameter
from msgspec import Struct

from skillyard.api.bodies import parse_json
from skillyard.api.guards import Connection, caller_of, keys_only
from skillyard.api.requests import ApiRequest, TheCaller, TheRuntime
from skillyard.webhooks.mapping import NewTrigger, Trigger
from skillyard.webhooks.triggers import DELIVERY_PATH, CreatedTrigger, Receipt, require_whole_tenant

TRIGGER = "/v1/triggers/{trigger_id:str}"


class TriggerList(Struct):
    triggers: list[Trigger]


class Payload(Struct):
    """The event, as the sender writes it."""


class WebhookSecret(Struct, forbid_unknown_fields=True):
    """`whsec_` and then base64. A reply holds it only when the service made it."""

    secret: str | None = None


@post("/v1/triggers", operation_id="createTrigger", status_code=201, guards=[keys_only])
async def create_trigger(runtime: TheRuntime, caller: TheCaller, data: JSONBody[NewTrigger]) -> CreatedTrigger:
    """Make a trigger or schedule, whose tasks get this key's grants. With `repository`, GitHub gets its hook."""
    return await runtime.triggers.create(caller, data)


@get("/v1/triggers", operation_id="listTriggers", guards=[keys_only])
async def list_triggers(runtime: TheRuntime, caller: TheCaller) -> TriggerList:
    """List the tenant's triggers, oldest first."""
    return TriggerList(await runtime.triggers.list(caller))


@get(TRIGGER, operation_id="getTrigger", guards=[keys_only])
async def get_trigger(runtime: TheRuntime, caller: TheCaller, trigger_id: FromPath[str]) -> Trigger:
    """Get one trigger."""
    return await runtime.triggers.get(caller, trigger_id)


@delete(TRIGGER, operation_id="deleteTrigger", guards=[keys_only])
async def delete_trigger(
    runtime: TheRuntime,
    caller: TheCaller,
    trigger_id: FromPath[str],
    keep_hook: Annotated[bool, QueryParameter(description="Do not ask GitHub to remove the hook.")] = False,
) -> None:
    """Delete a trigger, and the hook that it registered at GitHub."""
    await runtime.triggers.delete(caller, trigger_id, keep_hook)


@post(
    DELIVERY_PATH.format(trigger_id="{trigger_id:str}"),
    operation_id="deliver",
    status_code=202,
    public=True,
    body=Payload,
)
async def deliver(request: ApiRequest, runtime: TheRuntime, trigger_id: FromPath[str]) -> Receipt:
    """Deliver an event to a trigger. Its signature stands in for a key, and a repeat starts nothing more."""
    headers = request.header_values
    parse = partial(parse_json, content_type=headers.get("content-type", ""), limits=runtime.settings.limits)
    return await runtime.triggers.receive(trigger_id, headers, await request.content(), parse)


async def may_change_secret(connection: Connection, _: BaseRouteHandler) -> None:
    require_whole_tenant(caller_of(connection), "change the tenant's webhook secret")


@post("/v1/webhook-secret", operation_id="setWebhookSecret", status_code=200, guards=[keys_only, may_change_secret])
async def set_webhook_secret(runtime: TheRuntime, caller: TheCaller, data: JSONBody[WebhookSecret]) -> WebhookSecret:
    """Set or rotate the secret that signs the tenant's notices. With no body a new one is made, and shown once."""
    secret = await runtime.outbox.set_secret(caller.tenant, data.secret)
    return WebhookSecret(secret if data.secret is None else None)


routes = [create_trigger, list_triggers, get_trigger, delete_trigger, deliver, set_webhook_secret]
