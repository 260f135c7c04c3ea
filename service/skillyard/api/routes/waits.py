"""Moving a call on from outside: by an answer, by a POST to its callback, or by saying what an unknown one did."""

from typing import Annotated, Literal

from litestar import Response, post
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from skillyard.api.bodies import parse_json
from skillyard.api.replies import bytes_reply, json_reply
from skillyard.api.requests import ApiRequest, TheCaller, TheRuntime
from skillyard.api.routes.calls import FoundCall
from skillyard.api.views import Task, task_view
from skillyard.core.tasks import Step
from skillyard.core.values import Json, JsonObject
from skillyard.engine import Decision, Resolution, find_call


class AnswerRequest(Struct):
    """`approve` answers a confirmation, and `submit` a choice, a form or a client skill. `deny` answers any."""

    action: Literal["approve", "deny", "submit"]
    values: Json = None
    reason: Annotated[str, Meta(max_length=10_000)] | UnsetType | None = UNSET
    arguments: Annotated[JsonObject, Meta(description="New values for editable arguments.")] | UnsetType | None = UNSET


class Resolved(Struct):
    """`step` is the resume step, if one was asked for."""

    call: FoundCall
    step: Step | None


class CallbackReceipt(Struct):
    status: Literal["accepted"]


@post(
    "/v1/tasks/{task_id:str}/interactions/{interaction_id:str}",
    operation_id="answerInteraction",
    status_code=200,
    conflicts=True,
    keyed=True,
    responses={202: ResponseSpec(Task, description="With `Prefer: respond-async`.", generate_examples=False)},
)
async def answer_interaction(
    request: ApiRequest,
    runtime: TheRuntime,
    caller: TheCaller,
    task_id: FromPath[str],
    interaction_id: FromPath[str],
    data: JSONBody[AnswerRequest],
) -> Response[Step]:
    """Answer a question. The first answer counts, and the reply is the resume step that it starts.

    With the header `Prefer: respond-async`, the reply is the task, as soon as the answer is stored.
    """
    engine, key = runtime.engine, request.idempotency_key(data)
    unread = {name: value for name, value in (await _posted(request)).items() if name not in data.__struct_fields__}
    decision = Decision(data.action, data.values, data.reason or None, data.arguments or None, unread)
    if "respond-async" in request.header_values.get("prefer", "").lower():
        task = await engine.answer_at_once(caller, task_id, interaction_id, decision, key)
        return json_reply(await task_view(engine.services.store, task), 202)
    return bytes_reply(await (await engine.answer(caller, task_id, interaction_id, decision, key)).reply())


@post(
    "/v1/callbacks/{task_id:str}/{token:str}",
    operation_id="postCallback",
    status_code=202,
    public=True,
    conflicts=True,
    body=Json,
)
async def post_callback(
    request: ApiRequest, runtime: TheRuntime, task_id: FromPath[str], token: FromPath[str]
) -> CallbackReceipt:
    """Give a waiting call its result, at the address that `ctx.callback` made. The first body counts."""
    await runtime.engine.post_callback(task_id, token, await _posted(request))
    return CallbackReceipt("accepted")


@post("/v1/tasks/{task_id:str}/resolve", operation_id="resolveCall", status_code=200, conflicts=True, keyed=True)
async def resolve_call(
    request: ApiRequest, runtime: TheRuntime, caller: TheCaller, task_id: FromPath[str], data: JSONBody[Resolution]
) -> Response[Resolved]:
    """Settle a call whose status is `unknown`, once. With `resume`, the calls that were skipped for it run."""
    resumed = await runtime.engine.resolve(caller, task_id, data, request.idempotency_key(data))
    step = Raw(await resumed.reply()) if resumed else None
    place = await find_call(runtime.engine.services, task_id, data)
    return json_reply({"call": Raw(place.entry), "step": step})


async def _posted(request: ApiRequest) -> Json:
    content_type = request.header_values.get("content-type", "")
    return parse_json(await request.content(), content_type, request.runtime.settings.limits)


routes = [answer_interaction, post_callback, resolve_call]
