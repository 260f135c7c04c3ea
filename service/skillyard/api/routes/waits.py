"""Ending a call's wait from outside: by an answer, or by a POST to its callback."""

from typing import Annotated, Literal

from litestar import Response, post
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody
from msgspec import UNSET, Meta, Struct, UnsetType

from skillyard.api.replies import bytes_reply, json_reply
from skillyard.api.requests import ApiRequest, TheCaller, TheRuntime
from skillyard.api.views import Task, task_view
from skillyard.core.tasks import Step
from skillyard.core.values import Json, JsonObject
from skillyard.engine import Decision


class AnswerRequest(Struct):
    """`approve` answers a confirmation, and `submit` a choice, a form or a client skill. `deny` answers any."""

    action: Literal["approve", "deny", "submit"]
    values: Json = None
    reason: Annotated[str, Meta(max_length=10_000)] | UnsetType | None = UNSET
    arguments: Annotated[JsonObject, Meta(description="New values for editable arguments.")] | UnsetType | None = UNSET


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
    decision = Decision(data.action, data.values, data.reason or None, data.arguments or None)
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
    await runtime.engine.post_callback(task_id, token, await request.json())
    return CallbackReceipt("accepted")


routes = [answer_interaction, post_callback]
