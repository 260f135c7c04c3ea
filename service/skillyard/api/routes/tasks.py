"""Skillyard's own routes for calls, tasks and their events."""

from functools import partial
from typing import Annotated

import msgspec
from litestar import Response, delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec import Meta, Struct

from skillyard.api.fast_lane import fast_lane
from skillyard.api.replies import bytes_reply, event_reply, json_reply, step_reply
from skillyard.api.requests import ApiRequest, TheCaller, TheRuntime, TheTask
from skillyard.api.views import Task, task_view, task_views
from skillyard.core.errors import Forbidden, InvalidRequest
from skillyard.core.events import Event
from skillyard.core.tasks import Step, TaskStatus
from skillyard.engine import TaskInput, decode_event

TASK = "/v1/tasks/{task_id:str}"

name_parameter = partial(QueryParameter, max_length=512, pattern="^[^\\x00]*$")


class TaskPage(Struct):
    tasks: list[Task]
    has_more: bool


class EventPage(Struct):
    events: list[Event]  # type: ignore[type-arg]  # The document makes it a union by type.
    has_more: bool


class Steering(Struct):
    input: Annotated[str, Meta(min_length=1)]


@post(
    "/v1/calls",
    operation_id="runCalls",
    status_code=200,
    middleware=[fast_lane],
    body=TaskInput,
    streams=True,
    keyed=True,
)
async def run_calls(request: ApiRequest) -> Response[Step]:
    """Run one batch as a task of its own, from `calls` or from a model's reply in `model_output`."""
    body, engine = await request.json(), request.runtime.engine
    if not isinstance(body, dict):
        raise InvalidRequest('The body must be an object, such as {"calls": [{"name": "current_time"}]}.')
    return await step_reply(request, lambda: engine.call(request.caller, body, request.idempotency_key(body)))


@get("/v1/tasks", operation_id="listTasks")
async def list_tasks(
    runtime: TheRuntime,
    caller: TheCaller,
    status: FromQuery[TaskStatus | None] = None,
    conversation: Annotated[str | None, name_parameter()] = None,
    before: Annotated[str | None, name_parameter(description="The id of the last task of the page before.")] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=10_000)] = 50,
    q: Annotated[str | None, name_parameter(description="Words that the task's input must have.")] = None,
) -> TaskPage:
    """List tasks, newest first."""
    store = runtime.engine.services.store
    tasks = await store.newest_tasks(caller.account, limit + 1, status, conversation, before, q)
    return TaskPage(await task_views(store, tasks[:limit]), len(tasks) > limit)


@get(TASK, operation_id="getTask")
async def get_task(runtime: TheRuntime, task: TheTask) -> Task:
    """Get a task, with its status, usage, open interactions and counts of calls."""
    return await task_view(runtime.engine.services.store, task)


@delete(TASK, operation_id="deleteTask", conflicts=True)
async def delete_task(runtime: TheRuntime, caller: TheCaller, task: TheTask) -> None:
    """Delete a task that neither runs nor waits, with its log, calls, files, state and idempotency keys."""
    if not caller.user and caller.allow is not None and caller.allow not in task.progress.allows:
        raise Forbidden("This key is limited to some skills, so it may delete only tasks that are limited to the same.")
    await runtime.retention.delete(task)
    runtime.engine.services.wakeups.ring(task.task_id)


@get(f"{TASK}/events", operation_id="listTaskEvents", streams=True, takes_token=True)
async def list_events(
    request: ApiRequest,
    task: TheTask,
    after: Annotated[int, QueryParameter(ge=0, le=2**62, description="The id of the last event already seen.")] = 0,
    limit: Annotated[int, QueryParameter(ge=1, le=10_000, description="For JSON pages.")] = 1000,
) -> Response[EventPage]:
    """Read a task's event log, in pages or as a stream that goes on live."""
    engine = request.runtime.engine
    if not request.wants_events:
        lines = await engine.services.store.events(task.task_id, after, limit)
        has_more = after + len(lines) < task.last_event
        return json_reply({"events": [msgspec.Raw(line) for line in lines], "has_more": has_more})
    # A browser reconnects to the same address, so its header is newer than the query.
    after = after if request.last_event_id is None else request.last_event_id
    if after >= task.last_event > 0:
        *_, last = await engine.services.store.events(task.task_id, task.last_event - 1, 2)
        if decode_event(last).type == "task.finished" and decode_event(last).id <= after:
            return bytes_reply(b"", 204)
    return event_reply(request, engine.follow(task.task_id, min(after, task.last_event)))


@post(f"{TASK}/run", operation_id="runTask", status_code=202, keyed=True)
async def run_task(request: ApiRequest, runtime: TheRuntime, caller: TheCaller, task_id: FromPath[str]) -> Task:
    """Let the task step by itself, in the background, until it ends."""
    task = await runtime.engine.run(caller, task_id, request.idempotency_key(None))
    return await task_view(runtime.engine.services.store, task)


@post(f"{TASK}/cancel", operation_id="cancelTask", status_code=200)
async def cancel_task(runtime: TheRuntime, caller: TheCaller, task_id: FromPath[str]) -> Task:
    """Cancel a task, with its model turn and its calls. A finished task stays as it is."""
    return await task_view(runtime.engine.services.store, await runtime.engine.cancel(caller, task_id))


@post(f"{TASK}/steer", operation_id="steerTask", status_code=200, conflicts=True, keyed=True)
async def steer_task(
    request: ApiRequest, runtime: TheRuntime, caller: TheCaller, task_id: FromPath[str], data: JSONBody[Steering]
) -> Task:
    """Queue text for the model's next turn."""
    task = await runtime.engine.steer(caller, task_id, data.input, request.idempotency_key(data.input))
    return await task_view(runtime.engine.services.store, task)


routes = [run_calls, list_tasks, get_task, delete_task, list_events, run_task, cancel_task, steer_task]
