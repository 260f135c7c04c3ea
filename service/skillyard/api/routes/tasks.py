"""Skillyard's own routes for calls, tasks and their events."""

from typing import Annotated, Literal

import msgspec
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from skillyard.api.replies import bytes_reply, event_reply, json_reply
from skillyard.api.routing import Exchange, Routes
from skillyard.api.views import Task, task_view, task_views
from skillyard.core.errors import InvalidRequest
from skillyard.core.events import Event
from skillyard.core.tasks import Step, TaskStatus
from skillyard.core.values import Json, JsonObject
from skillyard.engine import Name, TaskInput, decode_event

TASK = "/v1/tasks/{task_id}"

routes = Routes()


class TaskQuery(Struct):
    status: TaskStatus | None = None
    conversation: Name | None = None
    before: Annotated[Name, Meta(description="The id of the last task of the page before.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 50


class TaskPage(Struct):
    tasks: list[Task]
    has_more: bool


class EventQuery(Struct):
    after: Annotated[int, Meta(ge=0, le=2**62, description="The id of the last event already seen.")] = 0
    limit: Annotated[int, Meta(ge=1, le=10_000, description="For JSON pages.")] = 1000


class EventPage(Struct):
    events: list[Event[JsonObject]]
    has_more: bool


class Steering(Struct):
    input: Annotated[str, Meta(min_length=1)]


class AnswerRequest(Struct):
    """`approve` answers a confirmation, and `submit` a choice or a form. `deny` answers any."""

    action: Literal["approve", "deny", "submit"]
    values: Json = None


@routes.add("POST /v1/calls", "runCalls", body=TaskInput, returns=Step, streams=True, keyed=True)
async def run_calls(exchange: Exchange) -> ASGIApp:
    """Run one batch as a task of its own, from `calls` or from a model's reply in `model_output`."""
    body = await exchange.json()
    if not isinstance(body, dict):
        raise InvalidRequest('The body must be an object, such as {"calls": [{"name": "current_time"}]}.')
    return await exchange.step_reply(lambda: exchange.engine.call(exchange.caller, body, exchange.key(body)))


@routes.add("GET /v1/tasks", "listTasks", query=TaskQuery, returns=TaskPage)
async def list_tasks(exchange: Exchange) -> ASGIApp:
    """List tasks, newest first."""
    query, store = exchange.query(TaskQuery), exchange.services.store
    tasks = await store.newest_tasks(
        exchange.caller.tenant, query.limit + 1, query.status, query.conversation, query.before
    )
    return json_reply(TaskPage(await task_views(store, tasks[: query.limit]), len(tasks) > query.limit))


@routes.add(f"GET {TASK}/events", "listTaskEvents", query=EventQuery, returns=EventPage, streams=True)
async def list_events(exchange: Exchange) -> ASGIApp:
    """Read a task's event log, in pages or as a stream that goes on live."""
    task, query, services = await exchange.task(), exchange.query(EventQuery), exchange.services
    if not exchange.wants_events:
        lines = await services.store.events(task.task_id, query.after, query.limit)
        has_more = query.after + len(lines) < task.last_event
        return json_reply({"events": [msgspec.Raw(line) for line in lines], "has_more": has_more})
    # A browser reconnects to the same address, so its header is newer than the query.
    after = query.after if exchange.last_event_id is None else exchange.last_event_id
    if after >= task.last_event > 0:
        *_, last = await services.store.events(task.task_id, task.last_event - 1, 2)
        if decode_event(last).type == "task.finished" and decode_event(last).id <= after:
            return bytes_reply(b"", 204)
    return event_reply(
        exchange.engine.follow(task.task_id, min(after, task.last_event)), services.limits.heartbeat_seconds
    )


@routes.add(f"POST {TASK}/run", "runTask", returns=Task, status=202, keyed=True)
async def run_task(exchange: Exchange) -> ASGIApp:
    """Let the task step by itself, in the background, until it ends."""
    task = await exchange.engine.run(exchange.caller, exchange.path["task_id"], exchange.key(None))
    return json_reply(await task_view(exchange.services.store, task), 202)


@routes.add(f"POST {TASK}/cancel", "cancelTask", returns=Task)
async def cancel_task(exchange: Exchange) -> ASGIApp:
    """Cancel a task, with its model turn and its calls. A finished task stays as it is."""
    task = await exchange.engine.cancel(exchange.caller, exchange.path["task_id"])
    return json_reply(await task_view(exchange.services.store, task))


@routes.add(f"POST {TASK}/steer", "steerTask", body=Steering, returns=Task, refusals=(409,), keyed=True)
async def steer_task(exchange: Exchange) -> ASGIApp:
    """Queue text for the model's next turn."""
    text = (await exchange.body(Steering)).input
    task = await exchange.engine.steer(exchange.caller, exchange.path["task_id"], text, exchange.key(text))
    return json_reply(await task_view(exchange.services.store, task))


@routes.add(
    f"POST {TASK}/interactions/{{interaction_id}}",
    "answerInteraction",
    body=AnswerRequest,
    returns=Step,
    refusals=(409,),
    keyed=True,
)
async def answer_interaction(exchange: Exchange) -> ASGIApp:
    """Answer a question. The first answer counts, and the reply is the resume step that it starts."""
    answer, path = await exchange.body(AnswerRequest), exchange.path
    ticket = await exchange.engine.answer(
        exchange.caller, path["task_id"], path["interaction_id"], answer.action, answer.values, exchange.key(answer)
    )
    return bytes_reply(await ticket.reply())
