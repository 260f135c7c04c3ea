"""Agent Protocol v1."""

from collections.abc import AsyncIterator
from typing import Annotated, Self

from litestar import Response, get, post
from litestar.params import FromPath, QueryParameter
from msgspec import Struct

from skillyard.api.fast_lane import fast_lane
from skillyard.api.replies import bytes_reply, download_reply, step_reply, stream_reply
from skillyard.api.requests import ApiRequest, TheCaller, TheRuntime, TheTask
from skillyard.api.uploads import Upload, receive_upload
from skillyard.api.views import StepRequest, Task, TaskRequest, task_view, task_views
from skillyard.core.errors import InvalidRequest, NotFound
from skillyard.core.store import Store
from skillyard.core.tasks import Artifact, Step
from skillyard.core.values import encode, is_id
from skillyard.engine import Request, find_artifact, has_batch, listed_files, read_as, read_chunks

TASKS = "/ap/v1/agent/tasks"
TASK = f"{TASKS}/{{task_id:str}}"
DEFAULT_PAGE_SIZE = 10
MAX_PAGE_SIZE = 10_000
STEPS_PER_READ = 8

CurrentPage = Annotated[int | None, QueryParameter(ge=1, le=2**31 - 1)]
PageSize = Annotated[
    int | None, QueryParameter(ge=1, le=2**31 - 1, description="10 by default, and at most 10,000 are given.")
]


class Pagination(Struct):
    total_items: int
    total_pages: int
    current_page: int
    page_size: int

    @classmethod
    def of(cls, total: int, current_page: int | None, page_size: int | None) -> Self:
        size = min(page_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
        return cls(total, -(-total // size), current_page or 1, size)

    @property
    def offset(self) -> int:
        return (self.current_page - 1) * self.page_size


class TaskList(Struct):
    tasks: list[Task]
    pagination: Pagination


class StepList(Struct):
    steps: list[Step]
    pagination: Pagination


class ArtifactList(Struct):
    artifacts: list[Artifact]
    pagination: Pagination


@post(TASKS, operation_id="createAgentTask", status_code=200, body=TaskRequest, keyed=True)
async def create_task(request: ApiRequest, runtime: TheRuntime, caller: TheCaller) -> Task:
    """Create a task. Nothing runs until it is stepped."""
    asked = await _read_request(request)
    task = await runtime.engine.create_task(caller, asked, request.idempotency_key(asked))
    return await task_view(runtime.engine.services.store, task)


@get(TASKS, operation_id="listAgentTasks")
async def list_tasks(
    runtime: TheRuntime, caller: TheCaller, current_page: CurrentPage = None, page_size: PageSize = None
) -> TaskList:
    """List tasks, oldest first."""
    store = runtime.engine.services.store
    page = Pagination.of(await store.count_tasks(caller.account), current_page, page_size)
    return TaskList(
        await task_views(store, await store.oldest_tasks(caller.account, page.offset, page.page_size)), page
    )


@get(TASK, operation_id="getAgentTask")
async def get_task(runtime: TheRuntime, task: TheTask) -> Task:
    """Get a task, with its status, usage and open interactions."""
    return await task_view(runtime.engine.services.store, task)


@post(
    f"{TASK}/steps",
    operation_id="executeAgentTaskStep",
    status_code=200,
    middleware=[fast_lane],
    body=StepRequest,
    conflicts=True,
    streams=True,
    keyed=True,
)
async def execute_step(request: ApiRequest) -> Response[Step]:
    """Take a step: run the given calls, the calls in a model's reply, or one turn of the service's model."""
    asked = await _read_request(request)
    task_id, key = request.path_params["task_id"], request.idempotency_key(asked)
    return await step_reply(request, lambda: request.runtime.engine.step(request.caller, task_id, asked, key))


@get(f"{TASK}/steps", operation_id="listAgentTaskSteps")
async def list_steps(
    runtime: TheRuntime, task: TheTask, current_page: CurrentPage = None, page_size: PageSize = None
) -> Response[StepList]:
    """List a task's steps, oldest first."""
    page = Pagination.of(task.progress.steps, current_page, page_size)
    return await stream_reply(_step_list(runtime.engine.services.store, task.task_id, page))


@get(f"{TASK}/steps/{{step_id:str}}", operation_id="getAgentTaskStep")
async def get_step(runtime: TheRuntime, task: TheTask, step_id: FromPath[str]) -> Response[Step]:
    """Get a step."""
    step = await runtime.engine.services.store.step(task.task_id, step_id) if is_id(step_id) else None
    if step is None:
        raise NotFound(f"The task has no step {step_id!r}.")
    return bytes_reply(step.body)


@get(f"{TASK}/artifacts", operation_id="listAgentTaskArtifacts", takes_token=True)
async def list_artifacts(
    runtime: TheRuntime, task: TheTask, current_page: CurrentPage = None, page_size: PageSize = None
) -> ArtifactList:
    """List a task's artifacts, oldest first. With no paging parameter, all of them."""
    artifacts = await listed_files(runtime.engine.services, task)
    total = len(artifacts)
    if current_page is None and page_size is None:
        return ArtifactList(artifacts, Pagination(total, min(total, 1), 1, max(total, DEFAULT_PAGE_SIZE)))
    page = Pagination.of(total, current_page, page_size)
    return ArtifactList(artifacts[page.offset : page.offset + page.page_size], page)


@post(f"{TASK}/artifacts", operation_id="uploadAgentTaskArtifacts", status_code=200, body=Upload)
async def upload_artifact(
    request: ApiRequest,
    task: TheTask,
    relative_path: Annotated[
        str, QueryParameter(description="The folder to put it in, unless the form names one.")
    ] = "",
) -> Artifact:
    """Put a file in the task's workspace. Send it in the form's field `file`."""
    return await receive_upload(request, task, relative_path)


@get(
    f"{TASK}/artifacts/{{artifact_id:str}}",
    operation_id="downloadAgentTaskArtifact",
    media_type="application/octet-stream",
    takes_token=True,
)
async def download_artifact(runtime: TheRuntime, task: TheTask, artifact_id: FromPath[str]) -> Response[bytes]:
    """Download an artifact."""
    services = runtime.engine.services
    if artifact := await find_artifact(services, task, artifact_id):
        return await download_reply(artifact, read_chunks(services, task.task_id, artifact_id))
    raise NotFound(f"The task has no artifact {artifact_id!r}.")


routes = [
    create_task,
    list_tasks,
    get_task,
    execute_step,
    list_steps,
    get_step,
    list_artifacts,
    upload_artifact,
    download_artifact,
]


async def _read_request(request: ApiRequest) -> Request:
    """`additional_input` stays as it was given, though the document names the keys that are read."""
    body = await request.json()
    asked = read_as(body, Request)
    # Other unknown keys are ignored, as clients need. These would turn a batch into "continue".
    if has_batch(body):
        raise InvalidRequest('Here "calls" and "model_output" go inside "additional_input". Nothing ran.')
    return asked


async def _step_list(store: Store, task_id: str, page: Pagination) -> AsyncIterator[bytes]:
    """A `StepList` in pieces, since a page of large steps may not fit in memory."""
    end = min(page.offset + page.page_size, page.total_items)
    before = b'{"steps":['
    for offset in range(page.offset, end, STEPS_PER_READ):
        count = min(STEPS_PER_READ, end - offset)
        steps = await store.steps(task_id, offset, count)
        if len(steps) < count:
            raise NotFound("The task was deleted while its steps were read.")
        for step in steps:
            yield before + step.body
            before = b","
    yield b'%s],"pagination":%s}' % (before.rstrip(b","), encode(page))
