"""Reading a whole task back."""

from typing import Annotated

from litestar import Response, get
from litestar.params import QueryParameter
from msgspec import Struct

from skillyard.api.replies import json_reply, stream_reply
from skillyard.api.requests import TheCaller, TheRuntime, TheTask
from skillyard.api.routes.tasks import TASK
from skillyard.catalog.listing import ToolFormat
from skillyard.core.values import JsonObject
from skillyard.trajectories.export import ExportedTask, export_task, read_state
from skillyard.trajectories.messages import Trajectory, read_trajectory


class TaskState(Struct):
    state: JsonObject


@get(f"{TASK}/messages", operation_id="getTaskMessages")
async def get_messages(
    runtime: TheRuntime,
    caller: TheCaller,
    task: TheTask,
    format: Annotated[ToolFormat, QueryParameter(description="Whose messages and tool definitions.")] = "openai",
) -> Response[Trajectory]:
    """Get a task's whole trajectory as a provider's messages, with the system prompt and the tools on offer."""
    return json_reply(await read_trajectory(runtime.engine.services, caller, task, format))


@get(f"{TASK}/export", operation_id="exportTask")
async def get_export(runtime: TheRuntime, caller: TheCaller, task: TheTask) -> Response[ExportedTask]:
    """Download a task whole, as one line of JSON that `skillyard replay` reads."""
    headers = {"content-disposition": f'attachment; filename="{task.task_id}.jsonl"'}
    return await stream_reply(export_task(runtime.engine.services, caller, task), headers=headers)


@get(f"{TASK}/state", operation_id="getTaskState")
async def get_state(runtime: TheRuntime, task: TheTask) -> Response[TaskState]:
    """Get a task's own state: its seed, as its skills have changed it."""
    return json_reply(TaskState(await read_state(runtime.engine.services, task)))


routes = [get_messages, get_state, get_export]
