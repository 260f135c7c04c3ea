"""A server's elicitation, put to a person as an interaction.

Since revision 2026-07-28 a server that needs input ends the request with its questions, and is sent the request anew
with the answers. So nothing stays open while a person thinks. Before it, the server asks in the middle of the request.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal, TypeVar

import msgspec
from mcp import types

from skillyard.context import Context
from skillyard.core.errors import Interrupted, SkillError
from skillyard.core.store import task_space
from skillyard.core.values import JsonObject
from skillyard.engine import active_call

Result = TypeVar("Result")

ASKED_MIDWAY = (
    "The MCP server asked a person a question in the middle of a call, and was refused. Its revision of the protocol "
    "needs the request kept open until the answer comes, so the call cannot wait as stored data. "
    "A server on revision 2026-07-28 or later can ask."
)
CANNOT_WAIT = (
    "The MCP server needs a person's answer, and this call cannot wait for one. Waiting needs a served task, in which "
    "each skill above this one is declared idempotent or replayable."
)

_MAX_ROUNDS = 10
_POLL_SECONDS = 0.25
_ACTIONS: dict[str, Literal["decline", "cancel"]] = {"denied": "decline", "expired": "cancel"}
_may_wait = ContextVar("may_wait", default=True)


class _Round(msgspec.Struct):
    """A reply that asked for input."""

    questions: dict[str, JsonObject]
    state: str | None


async def offer_only_what_can_wait(message: Any, call_next: Callable[[Any], Awaitable[JsonObject]]) -> JsonObject:
    """Middleware. A server that is not offered elicitation can often do without it."""
    if message.method == "initialize":
        capabilities = _without_elicitation(message.params["capabilities"])
        message = replace(message, params={**message.params, "capabilities": capabilities})
    elif not _may_wait.get() and (offered := message.meta.get(types.CLIENT_CAPABILITIES_META_KEY)):
        message = message.with_meta({types.CLIENT_CAPABILITIES_META_KEY: _without_elicitation(offered)})
    return await call_next(message)


async def answering(
    ctx: Context,
    server: str,
    send: Callable[[types.InputResponses | None, str | None], Awaitable[Result | types.InputRequiredResult]],
) -> Result:
    """Send a request until it is complete. The rounds are stored, so a call that is entered again repeats none."""
    call = active_call(ctx)
    _may_wait.set(may_wait := call.may_wait and call.step.services.is_served)
    entries = call.step.services.entries
    place = call.step.task.tenant, task_space(ctx.task_id), f"mcp/{ctx.idempotency_key}"
    stored = await entries.get(*place) if call.was_entered else None
    rounds = msgspec.json.decode(stored.value, type=list[_Round]) if stored else []
    answers, state = None, None
    # `ctx.ask` knows a question by its position, so the earlier ones are asked again, and answered from the record.
    for earlier in rounds:
        answers, state = await _answers(ctx, server, earlier), earlier.state
    while isinstance(result := await send(answers, state), types.InputRequiredResult):
        latest = _Round(call.step.redactor.json(_questions(result, server)), result.request_state)
        rounds = [*(earlier for earlier in rounds if earlier.questions), latest]
        if len(rounds) > _MAX_ROUNDS:
            raise Interrupted(f"{server} still wants input after {_MAX_ROUNDS} rounds of questions.")
        if latest.questions and not may_wait:
            raise SkillError(CANNOT_WAIT, "wait_refused")
        await entries.put(*place, msgspec.json.encode(rounds))
        if not latest.questions:
            await asyncio.sleep(_POLL_SECONDS)
        answers, state = await _answers(ctx, server, latest), latest.state
    return result


def _questions(result: types.InputRequiredResult, server: str) -> dict[str, JsonObject]:
    questions = {}
    for key, request in (result.input_requests or {}).items():
        if not isinstance(request, types.ElicitRequest):
            raise SkillError(f"{server} asked for {request.method}, which is not offered to servers.", "mcp_error")
        questions[key] = request.params.model_dump(mode="json", by_alias=True, exclude_none=True)
    return questions


async def _answers(ctx: Context, server: str, asked: _Round) -> types.InputResponses | None:
    return {key: await _answer(ctx, server, question) for key, question in asked.questions.items()} or None


async def _answer(ctx: Context, server: str, question: JsonObject) -> types.ElicitResult:
    title = f"{server} asks: {question['message']}"
    schema = question.get("requestedSchema") or {}
    fields = schema.get("properties") or {}
    try:
        if "url" in question:
            await ctx.ask(f"{title}\nOpen {question['url']} and approve when you have finished there.")
            return types.ElicitResult(action="accept")
        if not fields:
            await ctx.ask(title)
            return types.ElicitResult(action="accept", content={})
        values = await ctx.ask(title, schema=schema | {"type": "object", "additionalProperties": False})
    except SkillError as error:
        if error.code not in _ACTIONS:
            raise
        return types.ElicitResult(action=_ACTIONS[error.code])
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return types.ElicitResult(action="accept", content=defaults | values)


def _without_elicitation(capabilities: JsonObject) -> JsonObject:
    return {name: value for name, value in capabilities.items() if name != "elicitation"}
