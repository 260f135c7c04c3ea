"""Forking a task."""

from typing import Annotated

from litestar import post
from msgspec import Meta, Struct

from skillyard.api.requests import ApiRequest, TheCaller, TheRuntime, TheTask
from skillyard.api.views import Task, task_view
from skillyard.engine import read_as


class ForkRequest(Struct, forbid_unknown_fields=True):
    step_id: Annotated[str, Meta(max_length=512, description="The latest step by default.")] | None = None


@post(
    "/v1/tasks/{task_id:str}/fork",
    operation_id="forkTask",
    status_code=200,
    body=ForkRequest,
    conflicts=True,
    keyed=True,
)
async def fork_task(request: ApiRequest, runtime: TheRuntime, caller: TheCaller, task: TheTask) -> Task:
    """Make a new task with the history, files and state that stood at the end of a step. Nothing runs."""
    step_id = read_as(await request.json(), ForkRequest).step_id
    fork = await runtime.engine.fork(caller, task.task_id, step_id, request.idempotency_key(step_id))
    return await task_view(runtime.engine.services.store, fork)


routes = [fork_task]
