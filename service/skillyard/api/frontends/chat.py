"""A chat is one task. Of the history that its client sends, only the newest message and the answers count."""

import json
import mimetypes
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import PureWindowsPath
from typing import TypeAlias, cast
from urllib.parse import unquote_to_bytes

import msgspec
from litestar.types import ASGIApp
from sse_starlette import EventSourceResponse

from skillyard.api.bodies import from_base64
from skillyard.api.frontends.transcript import Item, Rest, Shown, Transcript, plan_of, shown_id
from skillyard.api.replies import Reply, until_revoked
from skillyard.api.requests import ApiRequest
from skillyard.core.errors import InvalidRequest, NotFound, SkillyardError
from skillyard.core.events import Event
from skillyard.core.interactions import Interaction
from skillyard.core.paths import clean_path
from skillyard.core.store import RequestKey
from skillyard.core.tasks import Artifact, Step, Task
from skillyard.core.values import Json, JsonObject, digest
from skillyard.engine import (
    Decision,
    Following,
    Input,
    decode_step,
    has_batch,
    named_task,
    one_chunk,
    read_log,
    safe_error,
    submit,
    task_name,
)

EVENTS_AT_ONCE = 256
WROTE_INSTEAD = Decision("deny", reason="The user wrote a new message instead of answering.")

# Gives the client's answer to a question, if it sent one. The text is the id by which it knows the asking call.
FindAnswer: TypeAlias = Callable[[Interaction, str], Decision | None]


@dataclass
class UserMessage:
    id: str
    lines: list[str] = field(default_factory=list)
    files: list[tuple[str, bytes]] = field(default_factory=list)

    def attach(self, url: str, media_type: str | None, name: str | None) -> None:
        """A `data:` URL becomes a file of the task. Any other is never fetched, and the model is only told of it."""
        if not url.startswith("data:"):
            self.lines.append(f"Attached: {url}")
            return
        head, _, payload = url.partition(",")
        content = unquote_to_bytes(payload)
        if head.lower().endswith(";base64"):
            content = from_base64(content, f"The attached file {name or len(self.files) + 1}")
        unnamed = f"attachment-{digest(url)[:8]}{mimetypes.guess_extension(media_type or '') or ''}"
        path = clean_path(PureWindowsPath(name or "").name or unnamed)
        if content != dict(self.files).get(path, content):
            path = f"{digest(url)[:8]}-{path}"
        self.files.append((path, content))
        self.lines.append(f"Attached, in the workspace: {path}")

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass
class Turn:
    """One request. `claims` is all that it says by way of answers, by which a repeat of it is known."""

    message: UserMessage | None
    claims: Sequence[Json]
    find_answer: FindAnswer
    additional_input: JsonObject
    context: Sequence[str] = ()
    is_retry: bool = False


class Chat:
    def __init__(self, request: ApiRequest, door: str, chat_id: str) -> None:
        if not chat_id:
            raise InvalidRequest("The chat's id is empty. Give each chat an id of its own.")
        if "/" in chat_id:
            raise InvalidRequest("A chat's id may not hold '/', since it is part of the path that stops the chat.")
        self._request = request
        self._engine = request.runtime.engine
        self._store = self._engine.services.store
        self._caller = request.caller
        self._door = door
        self._id = chat_id
        self._name = task_name(door, chat_id)

    async def find_task(self) -> Task | None:
        return await named_task(self._engine, self._caller, self._name)

    async def task(self) -> Task:
        if task := await self.find_task():
            return task
        raise NotFound(f"There is no chat {self._id!r}. One begins with a message from the user.")

    async def stop(self) -> None:
        await self._engine.cancel(self._caller, (await self.task()).task_id)

    async def take(self, turn: Turn, shown: Shown) -> Following:
        """The events that follow from the turn, beginning where the client left off."""
        if has_batch(turn.additional_input):
            raise InvalidRequest("A chat takes no calls or model_output. Send those to /v1/calls.")
        before = await self.find_task()
        if turn.message:
            following = await self._say(before, turn, turn.message)
        if turn.claims or not turn.message:
            following = await self._answer(await self.task(), turn, shown)
        if before and (turn.is_retry or before.progress.retryable) and await self._is_latest(following, before):
            # A model that failed is asked again. The calls that it has made stay made.
            task = await self._engine.run(self._caller, before.task_id)
            following.taken = before.last_event + (task.status == "running")
        return following

    async def latest_exchange(self, task: Task) -> Following:
        start = await self.exchange_start(task.task_id, task.last_event)
        return Following(self._engine, self._caller, task.task_id, start, task.last_event)

    async def exchange_start(self, task_id: str, event_id: int) -> int:
        """The event at which the user last spoke before this one, which is 0 for a task's own input."""
        async for event in self._exchange_backwards(task_id, event_id):
            if event.type == "task.steered":
                return event.id
        return 0

    def describe(self, task_id: str, artifact: Artifact) -> JsonObject:
        request, runtime = self._request, self._request.runtime
        url = f"{request.service_url}/ap/v1/agent/tasks/{task_id}/artifacts/{artifact.artifact_id}"
        if request.api_key:
            url += f"?token={runtime.keys.token(request.api_key, task_id)[0]}"
        media_type = mimetypes.guess_type(artifact.file_name)[0] or "application/octet-stream"
        return {"url": url, "mediaType": media_type, "path": artifact.path}

    def reply(
        self,
        following: Following,
        shown: Shown,
        opening: JsonObject,
        spell: Callable[[Item], Iterable[JsonObject | str]],
        headers: dict[str, str] | None = None,
    ) -> Reply:
        async def frames() -> AsyncIterator[bytes]:
            yield _frame(opening)
            async for item in self._items(following, shown):
                yield b"".join(map(_frame, spell(item)))

        limits = self._engine.services.limits
        response = EventSourceResponse(frames(), headers=headers, sep="\n", shutdown_grace_period=limits.drain_seconds)
        response.ping_interval = limits.heartbeat_seconds
        return until_revoked(self._request, cast(ASGIApp, response))

    async def _items(self, following: Following, shown: Shown) -> AsyncIterator[Item]:
        try:
            async for item in Transcript(self._engine.services, following, shown).items():
                yield item
        except SkillyardError as raised:
            yield Rest([], safe_error(raised), has_open_calls=False)

    async def _is_latest(self, following: Following, task: Task) -> bool:
        """Whether the request was a repeat, and the user has said nothing since."""
        return await self.exchange_start(task.task_id, task.last_event) <= following.taken <= task.last_event

    async def _answer(self, task: Task, turn: Turn, shown: Shown) -> Following:
        given = Input("", turn.additional_input, answers=await self._answers(task, turn))
        following = await submit(self._engine, self._caller, given, task.task_id, self._key(turn.claims))
        # Someone else may have answered first, or time may have run out, and the task gone on unseen.
        async for event in self._exchange_backwards(task.task_id, following.taken):
            if event.type == "step.finished" and (answered := await self._answered(decode_step(event.data), turn)):
                shown.calls = dict.fromkeys(answered, False) | shown.calls
                following.after = min(following.after, event.id)
                return following
        following.after = await self.exchange_start(task.task_id, following.taken)
        return following

    async def _say(self, task: Task | None, turn: Turn, message: UserMessage) -> Following:
        if not message.text.strip():
            raise InvalidRequest("The user's message is empty.")
        given = Input(
            "\n\n".join([message.text, *turn.context]),
            turn.additional_input,
            [(path, one_chunk(content)) for path, content in message.files],
            await self._answers(task, turn) if task else {},
            otherwise=WROTE_INSTEAD,
            revives=True,
        )
        key = self._key([message.id, message.text, *(sha256(content).hexdigest() for _, content in message.files)])
        return await submit(self._engine, self._caller, given, self._name, key)

    def _key(self, content: Json) -> RequestKey:
        return RequestKey(self._door, digest([self._id, content]), "")

    async def _answers(self, task: Task, turn: Turn) -> dict[str, Decision]:
        """Only to what the record says is open. Whatever else the client claims is passed over."""
        if not task.progress.interactions:
            return {}
        (latest,) = await self._store.steps(task.task_id, task.progress.steps - 1, 1)
        plan = await plan_of(self._store, task.task_id, latest.row.step_id)
        return {
            asked.interaction_id: decision
            for asked in task.progress.interactions
            if (decision := turn.find_answer(asked, shown_id(asked.call_id, plan)))
        }

    async def _answered(self, step: Step, turn: Turn) -> list[str]:
        """The calls of this step whose questions the client answers, and which it must therefore have been shown."""
        if not step.additional_output.interactions:
            return []
        plan = await plan_of(self._store, step.task_id, step.step_id)
        asking = [(asked, shown_id(asked.call_id, plan)) for asked in step.additional_output.interactions]
        return [call_id for asked, call_id in asking if turn.find_answer(asked, call_id)]

    async def _exchange_backwards(self, task_id: str, last: int) -> AsyncIterator[Event[msgspec.Raw]]:
        """From the event numbered `last` back to where the user last spoke."""
        for end in range(last, 0, -EVENTS_AT_ONCE):
            page = []
            async for event in read_log(self._store, task_id, max(end - EVENTS_AT_ONCE, 0)):
                if event.id > end:
                    break
                page.append(event)
            for event in reversed(page):
                yield event
                if event.type == "task.steered":
                    return


def _frame(chunk: JsonObject | str) -> bytes:
    # In ASCII, since some clients also split lines at Unicode's separators.
    return f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk, separators=(',', ':'))}\n\n".encode()
