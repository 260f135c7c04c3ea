"""The tasks extension, for calls that wait or run long. An MCP task is the call's own task, read from the record."""

from typing import Any

import anyio
import msgspec
from mcp import MCPError, Method, types

from skillyard.api.mcp import questions
from skillyard.api.mcp.peer import TASKS_EXTENSION, Client, Peer, Request
from skillyard.api.mcp.relay import dig
from skillyard.api.mcp.results import result_of, steps_of_call
from skillyard.core.errors import NotFound, SkillyardError
from skillyard.core.tasks import FINISHED, Task
from skillyard.core.values import JsonObject
from skillyard.core.waits import shown_waits
from skillyard.engine import decode_event, is_at_rest, rejoin

POLL_MILLISECONDS = 1000
# A poll follows the task for this long. In `skillyard mcp`, that is also what ends a wait that is due.
FOLLOW_SECONDS = 0.1
DAY_MILLISECONDS = 86_400_000


class TaskParams(types.RequestParams):
    task_id: str


class UpdateParams(TaskParams):
    input_responses: dict[str, Any]


def require_extension(client: Client) -> None:
    if not client.has_tasks:
        needed: JsonObject = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
        message = f"This needs a client with the extension {TASKS_EXTENSION}. Nothing ran."
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, needed)


async def handle_of(peer: Peer, task: Task) -> JsonObject:
    """What `tools/call` gives in place of a result."""
    (line,) = await peer.runtime.engine.services.store.events(task.task_id, task.last_event - 1, 1)
    days = peer.runtime.settings.retention_days
    return {
        "resultType": "task",
        "taskId": task.task_id,
        "status": "working",
        "createdAt": msgspec.to_builtins(task.created_at),
        "lastUpdatedAt": msgspec.to_builtins(decode_event(line).time),
        "ttlMs": days and int(days * DAY_MILLISECONDS),
        "pollIntervalMs": POLL_MILLISECONDS,
    }


async def get_task(peer: Peer, request: Request, params: TaskParams) -> JsonObject:
    client, engine = peer.client_of(request), peer.runtime.engine
    if not is_at_rest(task := await _find(peer, client, params)):
        with anyio.move_on_after(FOLLOW_SECONDS):
            async for _ in await rejoin(engine, peer.caller, task.task_id, task.last_event):
                pass
        task = await _find(peer, client, params)
    state = await _outcome(peer, client, task) if task.status in FINISHED else _waiting_for(peer, client, task)
    return await handle_of(peer, task) | {"resultType": "complete"} | state


async def update_task(peer: Peer, request: Request, params: UpdateParams) -> types.Result:
    task = await _find(peer, peer.client_of(request), params)
    for asked in task.progress.interactions:
        if (reply := params.input_responses.get(asked.interaction_id)) is not None:
            try:
                await questions.answer(peer, task, asked, types.ElicitResult.model_validate(reply))
            except (SkillyardError, ValueError) as error:
                raise MCPError(types.INVALID_PARAMS, str(error)) from None
    return types.Result()


async def cancel_task(peer: Peer, request: Request, params: TaskParams) -> types.Result:
    task = await _find(peer, peer.client_of(request), params)
    await peer.runtime.engine.cancel(peer.caller, task.task_id)
    return types.Result()


async def _find(peer: Peer, client: Client, params: TaskParams) -> Task:
    """Only a task of one call as this door makes it, of a skill that the caller may use."""
    require_extension(client)
    try:
        task = await peer.runtime.engine.task(peer.caller, params.task_id)
        match task.additional_input.get("calls"):
            case [{"name": str(name), "arguments": {"$literal": _}}] if peer.caller.allow is None or peer.skill(name):
                return task
    except NotFound:
        pass
    raise MCPError(types.INVALID_PARAMS, "There is no such task.")


def _waiting_for(peer: Peer, client: Client, task: Task) -> JsonObject:
    if not task.progress.interactions:
        waits = [f"a {wait.kind}, until {wait.until:%FT%TZ} at the latest" for wait in shown_waits(task.progress.waits)]
        return {"statusMessage": f"It waits for {waits[0]}."} if waits else {}
    if questions.why_not_ask(peer, client, task):
        return {"statusMessage": questions.where_to_answer(peer, task)}
    forms = {it.interaction_id: questions.elicitation(it, client.revision) for it in task.progress.interactions}
    return {"status": "input_required", "inputRequests": forms}


async def _outcome(peer: Peer, client: Client, task: Task) -> JsonObject:
    result = await result_of(peer, client, await steps_of_call(peer, task))
    status, error = result["_meta"]["skillyard/status"], dig(result, "_meta", "skillyard/error")
    if status == "cancelled" or (status == "unknown" and task.status == "cancelled"):
        return {"status": "cancelled", "statusMessage": error["message"]}
    if status == "unknown":
        # The tool gave no result, good or bad: the service lost track of it.
        failure = {"code": types.INTERNAL_ERROR, "message": error["message"], "data": result["_meta"]}
        return {"status": "failed", "statusMessage": error["message"], "error": failure}
    return {"status": "completed", "result": result}


METHODS: list[tuple[Method[Any, Any], Any]] = [
    (Method("tasks/get", TaskParams, types.Result, name_param="taskId"), get_task),
    (Method("tasks/update", UpdateParams, types.Result, name_param="taskId"), update_task),
    (Method("tasks/cancel", TaskParams, types.Result, name_param="taskId"), cancel_task),
]
