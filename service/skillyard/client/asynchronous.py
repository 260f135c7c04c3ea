"""Every operation of the client. The blocking form runs these same coroutines."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

import httpx
import msgspec
from msgspec import UNSET

from skillyard.api.views import Task
from skillyard.catalog.listing import ToolFormat
from skillyard.client.connection import Connection
from skillyard.client.in_process import App, AppTransport
from skillyard.core.calls import CallResult, error_of
from skillyard.core.errors import InvalidRequest, NotFound, SkillError
from skillyard.core.events import Event
from skillyard.core.interactions import Interaction
from skillyard.core.tasks import Artifact, Step, TaskStatus
from skillyard.core.values import Json, JsonObject, encode, new_id
from skillyard.schema import normalise

Shape = TypeVar("Shape")

TASKS = "/v1/tasks"
AGENT_TASKS = "/ap/v1/agent/tasks"
CONNECT_SECONDS = 10
STEPS_PER_PAGE = 1000


class InputRequired(SkillError):
    """A call waits for an answer. It has not failed: answer its `interactions`, and do not send it again."""

    code = "input_required"

    def __init__(self, task_id: str, interactions: list[Interaction]) -> None:
        titles = " ".join(asked.title for asked in interactions)
        super().__init__(f"The task {task_id} waits for an answer: {titles}", details={"task_id": task_id})
        self.task_id = task_id
        self.interactions = interactions


class AsyncClient:
    """A client of the service at `url`, or of an app from `create_app`, which it then runs in this process."""

    def __init__(self, url: str | App, key: str | None = None, *, retries: int = 8, timeout: float = 300) -> None:
        """A request is repeated up to `retries` times, also when no byte has come for `timeout` seconds."""
        if isinstance(url, str):
            _check_address(url)
        http = httpx.AsyncClient(
            base_url=url if isinstance(url, str) else "http://localhost",
            headers={b"authorization": b"Bearer " + _header("key", key)} if key else None,
            timeout=httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS), pool=None),
            # Calls that wait must not use up the connections that their answers need.
            limits=httpx.Limits(max_connections=None),
            transport=self._transport(url),
        )
        self._connection = Connection(http, retries, self._sleep)

    _sleep: Callable[[float], Awaitable[None]] = staticmethod(asyncio.sleep)

    def _transport(self, url: str | App) -> httpx.AsyncBaseTransport | None:
        return None if isinstance(url, str) else AppTransport(url)

    async def __aenter__(self) -> Self:
        await self._connection.http.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the connections. Work that the service has taken goes on."""
        await self._connection.http.aclose()

    async def skills(self, query: str = "", *, format: ToolFormat | None = None) -> list[JsonObject]:
        """The skills that the key may use, or the best matches. With a format, that provider's tool definitions."""
        return await self._list(self._request("GET", "/v1/skills", q=query, format=format), "skills", JsonObject)

    async def call(
        self,
        name: str,
        arguments: JsonObject | None = None,
        *,
        wait_for_answers: bool = False,
        idempotency_key: str | None = None,
    ) -> Json:
        """Run one call. Returns its result, or raises its `SkillError`. It waits as `wait` does."""
        calls = [{"name": name, "arguments": {"$literal": arguments or {}}}]
        (entry,) = await self.batch(calls, wait_for_answers=wait_for_answers, idempotency_key=idempotency_key)
        if error := error_of(entry):
            raise error
        return entry.result

    async def batch(
        self,
        calls: Sequence[JsonObject],
        *,
        sequential: bool = False,
        on_failure: Literal["undo"] | None = None,
        wait_for_answers: bool = False,
        idempotency_key: str | None = None,
    ) -> list[CallResult]:
        """Run calls as a task of their own. A failure is in its call's entry. It waits as `wait` does."""
        body = {"calls": calls, "mode": "sequential" if sequential else None, "on_failure": on_failure}
        step = await self._read(self._keyed("/v1/calls", body, idempotency_key), Step)
        if not step.is_last:
            step = await self.wait(step.task_id, wait_for_answers=wait_for_answers)
        return await self.results(step)

    async def wait(self, task_id: str, *, wait_for_answers: bool = False) -> Step:
        """The task's last step, once it has finished. A question raises `InputRequired`, unless `wait_for_answers`."""
        async with aclosing(self.events(task_id)) as events:
            async for event in events:
                if event.type != "step.finished":
                    continue
                step: Step = event.data
                # The log also has questions that are closed by now.
                asks = step.additional_output.interactions and not wait_for_answers
                if asks and (still_open := (await self.task(task_id)).interactions):
                    raise InputRequired(task_id, still_open)
        return step

    async def results(self, step: Step) -> list[CallResult]:
        """The step's entries, with each result that was too large for it fetched."""
        entries = []
        for entry in step.additional_output.results:
            if entry.artifact_id is not UNSET:
                result = msgspec.json.decode(await self.download(step.task_id, entry.artifact_id))
                entry = msgspec.structs.replace(entry, result=result, artifact_id=UNSET)
            entries.append(entry)
        return entries

    async def create_task(
        self, /, input: str = "", *, idempotency_key: str | None = None, **additional_input: Json
    ) -> Task:
        """Create a task. Nothing runs until `step` or `run`."""
        body = {"input": input, "additional_input": additional_input}
        return await self._read(self._keyed(AGENT_TASKS, body, idempotency_key), Task)

    async def task(self, task_id: str) -> Task:
        """The task as it stands, with its artifacts and open interactions."""
        return await self._read(self._request("GET", _path(TASKS, task_id)), Task)

    async def tasks(
        self,
        query: str = "",
        *,
        status: TaskStatus | None = None,
        conversation: str | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> list[Task]:
        """Tasks, newest first. `query` holds words of the input, and `before` is the last id of the page before."""
        request = self._request(
            "GET", TASKS, q=query, status=status, conversation=conversation, before=before, limit=limit
        )
        return await self._list(request, "tasks", Task)

    async def run(self, task_id: str, *, idempotency_key: str | None = None) -> Task:
        """Let the task step by itself, in the background."""
        return await self._read(self._keyed(_path(TASKS, task_id, "run"), {}, idempotency_key), Task)

    async def steer(self, task_id: str, input: str, *, idempotency_key: str | None = None) -> Task:
        """Queue text for the model's next turn."""
        return await self._read(self._keyed(_path(TASKS, task_id, "steer"), {"input": input}, idempotency_key), Task)

    async def cancel(self, task_id: str) -> Task:
        """Cancel the task, with its calls. A finished task stays as it is."""
        return await self._read(self._request("POST", _path(TASKS, task_id, "cancel")), Task)

    async def delete(self, task_id: str) -> None:
        """Delete a task that neither runs nor waits."""
        await self._connection.send(self._request("DELETE", _path(TASKS, task_id)))

    async def step(
        self, /, task_id: str, input: str = "", *, idempotency_key: str | None = None, **additional_input: Json
    ) -> Step:
        """Take a step: run `calls=` or `model_output=`, or with neither, one turn of the service's model."""
        return await self._read(self._step_request(task_id, input, additional_input, idempotency_key), Step)

    def stream_step(
        self, /, task_id: str, input: str = "", *, idempotency_key: str | None = None, **additional_input: Json
    ) -> AsyncGenerator[Event[Any]]:
        """As `step`, but gives the step's events as they happen. The last one's `data` is the step."""
        return self._connection.events(self._step_request(task_id, input, additional_input, idempotency_key))

    async def steps(self, task_id: str) -> list[Step]:
        """All of the task's steps, oldest first."""
        path = _path(AGENT_TASKS, task_id, "steps")
        steps: list[Step] = []
        while True:
            request = self._request(
                "GET", path, current_page=len(steps) // STEPS_PER_PAGE + 1, page_size=STEPS_PER_PAGE
            )
            steps += (page := await self._list(request, "steps", Step))
            if len(page) < STEPS_PER_PAGE:
                return steps

    def events(self, task_id: str, after: int = 0) -> AsyncGenerator[Event[Any]]:
        """The task's events after that id, old and then live, until it has finished."""
        return self._connection.events(self._request("GET", _path(TASKS, task_id, "events"), after=after))

    async def answer(
        self,
        task_id: str,
        interaction_id: str,
        action: Literal["approve", "deny", "submit"],
        values: Json = None,
        *,
        reason: str | None = None,
        arguments: JsonObject | None = None,
        idempotency_key: str | None = None,
    ) -> Step:
        """Answer a question, or give a client skill's result. Returns the resume step."""
        body = {"action": action, "values": values, "reason": reason, "arguments": arguments}
        path = _path(TASKS, task_id, "interactions", interaction_id)
        return await self._read(self._keyed(path, body, idempotency_key), Step)

    async def upload(self, task_id: str, path: str, content: bytes | str) -> Artifact:
        """Put a file at that path in the task's workspace."""
        folder, _, name = path.rpartition("/")
        request = self._connection.http.build_request(
            "POST",
            _path(AGENT_TASKS, task_id, "artifacts"),
            data={"relative_path": folder},
            # The service percent-decodes the name.
            files={"file": (quote(name, safe=""), content.encode() if isinstance(content, str) else content)},
        )
        return await self._read(request, Artifact)

    async def download(self, task_id: str, artifact_id: str) -> bytes:
        """The bytes of one of the task's artifacts."""
        request = self._request("GET", _path(AGENT_TASKS, task_id, "artifacts", artifact_id))
        return (await self._connection.send(request)).content

    def _request(self, method: str, path: str, **query: str | int | None) -> httpx.Request:
        return self._connection.http.build_request(method, path, params=query)

    def _keyed(self, path: str, body: JsonObject, key: str | None) -> httpx.Request:
        try:
            content = encode(normalise(body))
        except ValueError as error:
            raise InvalidRequest(f"The request cannot be made JSON: {error}") from None
        headers = {
            b"content-type": b"application/json",
            b"idempotency-key": _header("idempotency key", key or new_id()),
        }
        return self._connection.http.build_request("POST", path, content=content, headers=headers)

    def _step_request(self, task_id: str, input: str, additional_input: JsonObject, key: str | None) -> httpx.Request:
        body = {"input": input, "additional_input": additional_input}
        return self._keyed(_path(AGENT_TASKS, task_id, "steps"), body, key)

    async def _read(self, request: httpx.Request, shape: type[Shape]) -> Shape:
        return msgspec.json.decode((await self._connection.send(request)).content, type=shape)

    async def _list(self, request: httpx.Request, field: str, shape: type[Shape]) -> list[Shape]:
        page = await self._read(request, JsonObject)
        return [msgspec.convert(item, shape) for item in page[field]]


def _check_address(url: str) -> None:
    if not url.startswith(("http://", "https://")):
        raise InvalidRequest(f"The address {url!r} must start with http:// or https://.")
    try:
        host = httpx.URL(url).host
    except httpx.InvalidURL as error:
        raise InvalidRequest(f"The address {url!r} cannot be read: {error}") from None
    if not host:
        raise InvalidRequest(f"The address {url!r} has no host.")


def _header(subject: str, value: str) -> bytes:
    """As bytes, since httpx takes only ASCII text. It would report a value that it cannot send as a lost request."""
    content = value.encode().strip()
    if not content or min(content) < ord(" "):
        raise InvalidRequest(f"The {subject} is blank or has a control character, such as a line break.")
    return content


def _path(collection: str, *segments: str) -> str:
    for segment in segments:
        # In an address, these would name another route.
        if segment in ("", ".", ".."):
            raise NotFound(f"Nothing has the id {segment!r}.")
    return "/".join([collection, *(quote(segment, safe="") for segment in segments)])
