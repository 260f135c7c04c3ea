"""The JSON-RPC methods. Each refuses before it replies, and then gives its results one by one."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeAlias, cast

from litestar.types import ASGIApp
from sse_starlette import EventSourceResponse

from skillyard.api.a2a.card import PROTOCOL_VERSION, agent_card
from skillyard.api.a2a.messages import Listing, OneTask, Sending, UnsupportedContent, as_input, read_params
from skillyard.api.a2a.tasks import INPUT_REQUIRED, STATES, WORKING, TaskView, context_of, state_of
from skillyard.api.replies import Reply, json_reply, stream_reply, until_revoked
from skillyard.api.requests import ApiRequest
from skillyard.core.errors import Conflict, InvalidRequest, NotFound, SkillyardError
from skillyard.core.store import RequestKey
from skillyard.core.tasks import FINISHED, Task
from skillyard.core.values import Json, JsonObject, digest, encode, shorten
from skillyard.engine import Following, Input, read_log, rejoin, safe_error, submit

Results: TypeAlias = AsyncIterator[JsonObject]

CODES = {
    "PARSE_ERROR": -32700,
    "INVALID_REQUEST": -32600,
    "METHOD_NOT_FOUND": -32601,
    "INVALID_PARAMS": -32602,
    "INTERNAL_ERROR": -32603,
    "TASK_NOT_FOUND": -32001,
    "TASK_NOT_CANCELABLE": -32002,
    "PUSH_NOTIFICATION_NOT_SUPPORTED": -32003,
    "UNSUPPORTED_OPERATION": -32004,
    "CONTENT_TYPE_NOT_SUPPORTED": -32005,
    "VERSION_NOT_SUPPORTED": -32009,
}
REASONS: dict[type[SkillyardError], str] = {
    UnsupportedContent: "CONTENT_TYPE_NOT_SUPPORTED",
    InvalidRequest: "INVALID_PARAMS",
    NotFound: "TASK_NOT_FOUND",
    Conflict: "UNSUPPORTED_OPERATION",
}
NO_PUSH = "The service sends no push notifications. Use SubscribeToTask."
# Some clients split lines at these as well, though the SSE standard does not.
LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
# Of each status, since the store cannot count a filtered list without reading it.
MOST_COUNTED = 1000


class Refusal(SkillyardError):
    """An error of A2A's own. Its code is a key of `CODES`."""


async def handle(request: ApiRequest) -> Reply:
    """A refusal of the caller, or for lack of room, keeps its HTTP status. Others are JSON-RPC errors."""
    request_id = None
    try:
        body = await _envelope(request)
        request_id = body.get("id")
        result = await _method(request, body)(request, body.get("params") or {})
    except (Refusal, InvalidRequest, NotFound, Conflict) as error:
        return json_reply(_error(request_id, error))
    if isinstance(result, dict):
        return json_reply({"jsonrpc": "2.0", "id": request_id, "result": result})
    replies = _encoded(request_id, result)
    if body["method"] == "SendMessage":
        # As a stream, so that the waiting ends when the client leaves.
        return until_revoked(request, (await stream_reply(_framed(replies, b"%s"))).app)
    limits = request.runtime.settings.limits
    grace = limits.drain_seconds if body["method"] == "SendStreamingMessage" else 0
    stream = EventSourceResponse(_framed(replies, b"data: %s\n\n"), sep="\n", shutdown_grace_period=grace)
    stream.ping_interval = limits.heartbeat_seconds
    return until_revoked(request, cast(ASGIApp, stream))


async def _envelope(request: ApiRequest) -> JsonObject:
    try:
        body = await request.json()
    except InvalidRequest as error:
        is_json = "json" in request.header_values.get("content-type", "json")
        raise Refusal(error.message, "PARSE_ERROR" if is_json else "CONTENT_TYPE_NOT_SUPPORTED") from None
    if not isinstance(body, dict) or not isinstance(body.get("id"), str | int | float | None):
        raise Refusal("The body must be one JSON-RPC request, whose id is text or a number.", "INVALID_REQUEST")
    return body


def _method(request: ApiRequest, body: JsonObject) -> Callable[[ApiRequest, Json], Awaitable[JsonObject | Results]]:
    name, asked = body.get("method"), request.header_values.get("a2a-version") or PROTOCOL_VERSION
    if body.get("jsonrpc") != "2.0" or not isinstance(name, str):
        raise Refusal('The request needs "jsonrpc": "2.0" and a "method".', "INVALID_REQUEST")
    # Before 1.0, clients sent no version, and methods such as message/send.
    if ".".join(asked.split(".")[:2]) != PROTOCOL_VERSION or name.startswith(("message/", "tasks/")):
        raise Refusal(f"The service speaks only A2A {PROTOCOL_VERSION}.", "VERSION_NOT_SUPPORTED")
    if "PushNotificationConfig" in name:
        raise Refusal(NO_PUSH, "PUSH_NOTIFICATION_NOT_SUPPORTED")
    if name not in METHODS:
        raise Refusal(f"There is no method {shorten(name, 50)!r}. They are {', '.join(METHODS)}.", "METHOD_NOT_FOUND")
    return METHODS[name]


async def _encoded(request_id: Json, results: Results) -> AsyncIterator[bytes]:
    try:
        async for result in results:
            yield encode({"jsonrpc": "2.0", "id": request_id, "result": result})
    except SkillyardError as error:
        yield encode(_error(request_id, error))


async def _framed(replies: AsyncIterator[bytes], frame: bytes) -> AsyncIterator[bytes]:
    # The headers go out with the first chunk, which must not wait for the task.
    yield b""
    async for reply in replies:
        yield frame % reply.decode().translate(LINE_BREAKS).encode()


def _error(request_id: Json, raised: SkillyardError) -> JsonObject:
    error = safe_error(raised)
    reason = error.code if isinstance(raised, Refusal) else REASONS.get(type(raised), "INTERNAL_ERROR")
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "a2a-protocol.org"}
    shown = {"code": CODES[reason], "message": error.message, "data": [info]}
    return {"jsonrpc": "2.0", "id": request_id, "error": shown}


async def _view(request: ApiRequest, task: Task, until: int | None = None, after: int = 0) -> TaskView:
    """The task as it stands or, with `until`, as it went to work after that event."""
    view = TaskView(task, request.service_url)
    async for event in read_log(request.runtime.engine.services.store, task.task_id, after):
        if event.id > (task.last_event if until is None else until):
            break
        view.take(event)
    if view.status["state"] != (state := state_of(task) if until is None else WORKING):
        view.set_state(state, view.report if task.status == "idle" and until is None else None)
    return view


async def _task(request: ApiRequest, task_id: str) -> Task:
    return await request.runtime.engine.task(request.caller, task_id)


async def _submit(request: ApiRequest, sending: Sending) -> Following:
    """It follows the task to where it next rests, also if the message is a repeat and the task has gone on since."""
    engine, caller, message = request.runtime.engine, request.caller, sending.message
    if sending.configuration.task_push_notification_config:
        raise Refusal(NO_PUSH, "PUSH_NOTIFICATION_NOT_SUPPORTED")
    task = await _task(request, message.task_id) if message.task_id else None
    if task and message.context_id not in ("", context_of(task)):
        raise InvalidRequest(f"The task's contextId is {context_of(task)!r}, not {message.context_id!r}.")
    # A2A reopens no task. A finished one is given nothing, but a repeat still finds where its first was taken.
    is_finished = task is not None and task.status in FINISHED
    key = RequestKey("/a2a", message.message_id, digest([message.parts, None if task else message.context_id]))
    try:
        taken = await submit(
            engine, caller, Input() if is_finished else as_input(message), message.task_id or None, key
        )
    except NotFound as error:
        raise InvalidRequest(error.message) from None
    if task and is_finished and taken.after >= task.last_event:
        raise Conflict(f"The task is {task.status}. Start another, with its contextId and no taskId.")
    return await rejoin(engine, caller, taken.task_id, taken.after)


async def send_message(request: ApiRequest, params: Json) -> Results:
    sending = read_params(params, Sending)
    following, configuration = await _submit(request, sending), sending.configuration

    async def result() -> Results:
        if not configuration.return_immediately:
            async for _ in following:
                pass
        view = await _view(request, await _task(request, following.task_id))
        yield {"task": view.shown(configuration.history_length)}

    return result()


async def send_streaming_message(request: ApiRequest, params: Json) -> Results:
    sending = read_params(params, Sending)
    following = await _submit(request, sending)
    view = await _view(request, await _task(request, following.task_id), until=following.after)

    async def results() -> Results:
        yield {"task": view.shown(sending.configuration.history_length)}
        async for event in following:
            for update in view.take(event):
                # Clients stop at any other state, and a repeat passes questions that have been answered since.
                if "artifactUpdate" in update or view.status["state"] == WORKING:
                    yield update
        yield view.set_state(INPUT_REQUIRED, view.report) if view.status["state"] == WORKING else view.status_update()

    return results()


async def subscribe_to_task(request: ApiRequest, params: Json) -> Results:
    task = await _task(request, read_params(params, OneTask).id)
    if task.status in FINISHED:
        raise Conflict(f"The task is {task.status}, so no update is coming. Use GetTask.")
    view = await _view(request, task)

    async def results() -> Results:
        yield {"task": view.shown(None)}
        async for events in request.runtime.engine.follow(task.task_id, task.last_event):
            for event in events:
                for update in view.take(event):
                    yield update

    return results()


async def get_task(request: ApiRequest, params: Json) -> JsonObject:
    asked = read_params(params, OneTask)
    return (await _view(request, await _task(request, asked.id))).shown(asked.history_length)


async def cancel_task(request: ApiRequest, params: Json) -> JsonObject:
    task = await request.runtime.engine.cancel(request.caller, read_params(params, OneTask).id)
    if task.status in FINISHED - {"cancelled"}:
        raise Refusal(f"The task is {task.status}, so there is nothing to cancel.", "TASK_NOT_CANCELABLE")
    return (await _view(request, task)).shown(None)


async def list_tasks(request: ApiRequest, params: Json) -> JsonObject:
    asked, store = read_params(params, Listing), request.runtime.engine.services.store
    statuses: list[str | None] = [None]
    if is_filtered := asked.status != "TASK_STATE_UNSPECIFIED":
        if not asked.status.startswith("TASK_STATE_"):
            raise InvalidRequest(f"The status must be a task's state, such as {WORKING}.")
        statuses = [status for status, state in STATES.items() if state == asked.status]
        statuses += ["waiting"] if asked.status == INPUT_REQUIRED else []

    async def newest(limit: int, before: str | None) -> list[Task]:
        found = [
            task
            for status in statuses
            for task in await store.newest_tasks(
                request.caller.account, limit, status, asked.context_id or None, before
            )
        ]
        return sorted(found, key=lambda task: task.task_id, reverse=True)

    def fits(task: Task) -> bool:
        return not is_filtered or state_of(task) == asked.status

    tasks, views = await newest(asked.page_size + 1, asked.page_token or None), []
    for task in filter(fits, tasks[: asked.page_size]):
        # The status alone needs only the latest step.
        is_brief = asked.history_length == 0 and not asked.include_artifacts and task.progress.steps > 1
        latest = await store.steps(task.task_id, task.progress.steps - 1, 1) if is_brief else []
        view = await _view(request, task, after=latest[0].row.first_event - 1 if latest else 0)
        if asked.status_timestamp_after is None or view.changed_at >= asked.status_timestamp_after:
            views.append(view)
    views.sort(key=lambda view: view.changed_at, reverse=True)
    if is_filtered or asked.context_id:
        total = sum(map(fits, await newest(MOST_COUNTED, None)))
    else:
        total = await store.count_tasks(request.caller.account)
    return {
        "tasks": [view.shown(asked.history_length, asked.include_artifacts) for view in views],
        "nextPageToken": tasks[asked.page_size - 1].task_id if len(tasks) > asked.page_size else "",
        "pageSize": asked.page_size,
        "totalSize": total,
    }


async def get_extended_card(request: ApiRequest, _: Json) -> JsonObject:
    return await agent_card(request, request.caller)


METHODS: dict[str, Callable[[ApiRequest, Json], Awaitable[JsonObject | Results]]] = {
    "SendMessage": send_message,
    "SendStreamingMessage": send_streaming_message,
    "GetTask": get_task,
    "ListTasks": list_tasks,
    "CancelTask": cancel_task,
    "SubscribeToTask": subscribe_to_task,
    "GetExtendedAgentCard": get_extended_card,
}
