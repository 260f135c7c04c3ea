"""A tool that runs only as a task, as revision 2025-11-25 allows. The call waits for it like any other."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from mcp import Client, ClientSession, MCPError, types

from skillyard.core.errors import Interrupted
from skillyard.core.values import JsonObject

_CANCEL_SECONDS = 2


def needs_task(tool: types.Tool) -> bool:
    return tool.execution is not None and tool.execution.task_support == "required"


async def call_as_task(
    client: Client, name: str, arguments: JsonObject, meta: types.RequestParamsMeta, progress: Any
) -> types.CallToolResult:
    params = types.CallToolRequestParams(name=name, arguments=arguments, task=types.TaskMetadata(), _meta=meta)
    request = types.CallToolRequest(params=params)
    return await client.session.send_request(request, types.CallToolResult, progress_callback=progress)


async def wait_for_tasks(
    message: Any, call_next: Callable[[Any], Awaitable[JsonObject]]
) -> JsonObject | types.CallToolResult:
    """Middleware, since the SDK takes nothing but a tool's result as the reply to a call."""
    reply = await call_next(message)
    if message.method == "tools/call" and "task" in message.params and "task" in reply:
        return await _result(message.context, types.CreateTaskResult.model_validate(reply).task.task_id)
    return reply


async def _result(session: ClientSession, task_id: str) -> types.CallToolResult:
    try:
        wanted = types.GetTaskPayloadRequest(params=types.GetTaskPayloadRequestParams(task_id=task_id))
        return await session.send_request(wanted, types.CallToolResult)
    except MCPError as error:
        raise Interrupted(f"The MCP server began the work, and gave no result: {error.message}") from error
    except anyio.get_cancelled_exc_class():
        cancel = types.CancelTaskRequest(params=types.CancelTaskRequestParams(task_id=task_id))
        with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(MCPError, ValueError):
            await session.send_request(cancel, types.CancelTaskResult)
        raise
