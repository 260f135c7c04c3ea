"""Agent Protocol v1."""

from typing import Annotated

import msgspec
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from skillyard.api.replies import bytes_reply, download_reply, json_reply
from skillyard.api.routing import Exchange, Routes
from skillyard.api.uploads import receive_upload
from skillyard.api.views import StepRequest, Task, TaskRequest, task_view, task_views
from skillyard.core.errors import InvalidRequest, NotFound
from skillyard.core.tasks import Artifact, Step
from skillyard.core.values import is_id
from skillyard.engine import Request, has_batch, read_as

TASKS = "/ap/v1/agent/tasks"
TASK = f"{TASKS}/{{task_id}}"
DEFAULT_PAGE_SIZE = 10
MAX_PAGE_SIZE = 10_000

Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]

routes = Routes()


class Pagination(Struct):
    total_items: int
    total_pages: int
    current_page: int
    page_size: int

    @property
    def offset(self) -> int:
        return (self.current_page - 1) * self.page_size


class Paging(Struct):
    current_page: Count | None = None
    page_size: Annotated[Count, Meta(description="10 by default, and at most 10,000 are given.")] | None = None

    def of(self, total: int) -> Pagination:
        size = min(self.page_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
        return Pagination(total, -(-total // size), self.current_page or 1, size)


class UploadQuery(Struct):
    relative_path: Annotated[str, Meta(description="The folder to put it in, unless the form names one.")] = ""


class TaskList(Struct):
    tasks: list[Task]
    pagination: Pagination


class StepList(Struct):
    steps: list[Step]
    pagination: Pagination


class ArtifactList(Struct):
    artifacts: list[Artifact]
    pagination: Pagination


@routes.add(f"POST {TASKS}", "createAgentTask", body=TaskRequest, returns=Task, keyed=True)
async def create_task(exchange: Exchange) -> ASGIApp:
    """Create a task. Nothing runs until it is stepped."""
    request = await _request(exchange)
    task = await exchange.engine.create_task(exchange.caller, request, exchange.key(request))
    return json_reply(await task_view(exchange.services.store, task))


@routes.add(f"GET {TASKS}", "listAgentTasks", query=Paging, returns=TaskList)
async def list_tasks(exchange: Exchange) -> ASGIApp:
    """List tasks, oldest first."""
    store, tenant = exchange.services.store, exchange.caller.tenant
    page = exchange.query(Paging).of(await store.count_tasks(tenant))
    return json_reply(
        TaskList(await task_views(store, await store.oldest_tasks(tenant, page.offset, page.page_size)), page)
    )


@routes.add("GET /v1/tasks/{task_id}", "getTask", returns=Task)
@routes.add(f"GET {TASK}", "getAgentTask", returns=Task)
async def get_task(exchange: Exchange) -> ASGIApp:
    """Get a task, with its status, usage and open interactions."""
    return json_reply(await task_view(exchange.services.store, await exchange.task()))


@routes.add(
    f"POST {TASK}/steps",
    "executeAgentTaskStep",
    body=StepRequest,
    returns=Step,
    refusals=(409,),
    streams=True,
    keyed=True,
)
async def execute_step(exchange: Exchange) -> ASGIApp:
    """Take a step: run the given calls, the calls in a model's reply, or one turn of the service's model."""
    request = await _request(exchange)
    task_id, key = exchange.path["task_id"], exchange.key(request)
    return await exchange.step_reply(lambda: exchange.engine.step(exchange.caller, task_id, request, key))


@routes.add(f"GET {TASK}/steps", "listAgentTaskSteps", query=Paging, returns=StepList)
async def list_steps(exchange: Exchange) -> ASGIApp:
    """List a task's steps, oldest first."""
    task = await exchange.task()
    page = exchange.query(Paging).of(task.progress.steps)
    steps = await exchange.services.store.steps(task.task_id, page.offset, page.page_size)
    return json_reply({"steps": [msgspec.Raw(step.body) for step in steps], "pagination": page})


@routes.add(f"GET {TASK}/steps/{{step_id}}", "getAgentTaskStep", returns=Step)
async def get_step(exchange: Exchange) -> ASGIApp:
    """Get a step."""
    task, step_id = await exchange.task(), exchange.path["step_id"]
    step = await exchange.services.store.step(task.task_id, step_id) if is_id(step_id) else None
    if step is None:
        raise NotFound(f"The task has no step {step_id!r}.")
    return bytes_reply(step.body)


@routes.add(f"GET {TASK}/artifacts", "listAgentTaskArtifacts", query=Paging, returns=ArtifactList)
async def list_artifacts(exchange: Exchange) -> ASGIApp:
    """List a task's artifacts, oldest first. With no paging parameter, all of them."""
    artifacts, paging = await _artifacts(exchange), exchange.query(Paging)
    total = len(artifacts)
    page = (
        Pagination(total, min(total, 1), 1, max(total, DEFAULT_PAGE_SIZE)) if paging == Paging() else paging.of(total)
    )
    return json_reply(ArtifactList(artifacts[page.offset : page.offset + page.page_size], page))


@routes.add(
    f"POST {TASK}/artifacts",
    "uploadAgentTaskArtifacts",
    body="multipart/form-data",
    query=UploadQuery,
    returns=Artifact,
)
async def upload_artifact(exchange: Exchange) -> ASGIApp:
    """Put a file in the task's workspace."""
    return json_reply(await receive_upload(exchange, exchange.query(UploadQuery).relative_path))


@routes.add(f"GET {TASK}/artifacts/{{artifact_id}}", "downloadAgentTaskArtifact", returns="application/octet-stream")
async def download_artifact(exchange: Exchange) -> ASGIApp:
    """Download an artifact."""
    artifact_id = exchange.path["artifact_id"]
    for artifact in await _artifacts(exchange):
        if artifact.artifact_id == artifact_id:
            return await download_reply(artifact, exchange.services.blobs.read(exchange.path["task_id"], artifact_id))
    raise NotFound(f"The task has no artifact {artifact_id!r}.")


async def _request(exchange: Exchange) -> Request:
    body = await exchange.json()
    request = read_as(body, Request)
    # Other unknown keys are ignored, as clients need. These would turn a batch into "continue".
    if has_batch(body):
        raise InvalidRequest('Here "calls" and "model_output" go inside "additional_input". Nothing ran.')
    return request


async def _artifacts(exchange: Exchange) -> list[Artifact]:
    return (await task_view(exchange.services.store, await exchange.task())).artifacts
