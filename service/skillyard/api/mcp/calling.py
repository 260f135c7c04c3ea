"""One `tools/call`, which is a task of one call. A retry that carries an answer goes back to that same task."""

import asyncio
import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.shared.message import ServerMessageMetadata

from skillyard.api.mcp import questions, results, tasks
from skillyard.api.mcp.peer import Client, Peer, Request
from skillyard.api.mcp.progress import Progress
from skillyard.api.mcp.request_state import read_state, write_state
from skillyard.api.requests import MAX_KEY_LENGTH
from skillyard.core.errors import Error, InvalidRequest, NotFound, SkillyardError
from skillyard.core.store import RequestKey
from skillyard.core.tasks import Task
from skillyard.core.values import JsonObject, digest
from skillyard.engine import APPROVAL, Submission, decode_step, is_at_rest, rejoin, safe_error

MAX_BAD_ANSWERS = 3
# A call that takes longer leaves the fast lane, since only the SDK keeps a silent connection alive.
QUICK_SECONDS = 3
# After this long, a client with the tasks extension is given the call's task.
TASK_SECONDS = 0.5
# How soon a client that is being asked notices that the question was closed elsewhere.
POLL_SECONDS = 1

_watching: set[asyncio.Task[None]] = set()


class ToolCall:
    def __init__(self, peer: Peer, client: Client, params: types.CallToolRequestParams) -> None:
        self._peer, self._client, self._params = peer, client, params
        self._engine, self._caller = peer.runtime.engine, peer.caller
        self._skill = peer.skill(params.name)
        self._calls = [{"name": params.name, "arguments": {"$literal": params.arguments or {}}}]
        self._quick_until = time.monotonic() + (TASK_SECONDS if client.has_tasks else QUICK_SECONDS)
        self._submission: Submission | None = None
        self._task_id: str | None = None
        self._seen = 0
        self._bad_answers = 0
        self._faults: dict[str, str] = {}

    async def quick_result(self, *interruptions: asyncio.Future[Any], seconds: float = math.inf) -> JsonObject | None:
        """Start the call, and give its result if it soon has one. Otherwise `reply` or `abandon` must follow."""
        try:
            job = self._start().job
            seconds = min(seconds, self._quick_until - time.monotonic())
            await asyncio.wait([job, *interruptions], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if job.done() and (step := decode_step(job.result())).is_last:
                return await results.result_of(self._peer, self._client, [step])
            return None
        except SkillyardError as error:
            return results.failed(self._skill, self._client, safe_error(error))

    async def reply(self, request: Request) -> JsonObject:
        progress = None if (request.meta or {}).get("progress_token") is None else Progress(request)
        if self._peer.is_task_only(self._skill):
            tasks.require_extension(self._client)
        try:
            if self._params.request_state is not None:
                task_id = await self._resume(self._params.request_state)
            elif progress is None and (result := await self.quick_result()):
                return result
            else:
                task_id = self._task_id = (await self._start().stored_place()).task_id
            return await self._carry_on(task_id, request, progress)
        except SkillyardError as error:
            return results.failed(self._skill, self._client, safe_error(error))
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                await self.abandon()
            raise

    async def abandon(self) -> None:
        """The client has gone. With a key it may come back for the result, so the call goes on."""
        with suppress(SkillyardError):
            task_id = self._task_id or (self._submission and (await self._submission.stored_place()).task_id)
            if self._client.key or not task_id:
                return
            # With sessions over HTTP, a closed connection is not a cancel. But nobody is left to answer a question.
            if self._peer.relay is None or self._client.is_modern:
                await self._engine.cancel(self._caller, task_id)
            elif not self._peer.settings.ask_in_console:
                # Apart from the request, whose stream must end now if it is the key or token that has ended.
                _watching.add(watching := asyncio.create_task(self._cancel_if_it_asks(task_id)))
                watching.add_done_callback(_watching.discard)

    async def _cancel_if_it_asks(self, task_id: str) -> None:
        with suppress(SkillyardError):
            if (await self._at_rest(task_id)).status == "waiting":
                await self._engine.cancel(self._caller, task_id)

    def _start(self) -> Submission:
        if self._submission is None:
            batch = {"calls": self._calls, **_sharing(self._client)}
            if self._peer.relay is None:
                _check_numbers(self._params.arguments)
            self._submission = self._engine.call(self._caller, batch, _request_key(self._client, batch))
            if self._peer.relay:
                self._peer.relay.submission = self._submission
        return self._submission

    async def _resume(self, state: str) -> str:
        task_id, self._bad_answers = await read_state(self._engine.services.entries, state)
        try:
            task = await self._engine.task(self._caller, task_id)
        except NotFound:
            task = None
        # An answer belongs to one call and its exact arguments.
        if task is None or digest(task.additional_input["calls"]) != digest(self._calls):
            message = "The requestState is not of a call with this name and these arguments."
            raise MCPError(types.INVALID_PARAMS, message)
        if self._skill is None and self._caller.allow is not None:
            raise SkillyardError(f"The skill {self._params.name!r} is not permitted here.", "permission_denied")
        self._task_id, self._seen = task_id, task.last_event
        await self._answer(task, self._params.input_responses or {})
        return task_id

    async def _carry_on(self, task_id: str, request: Request, progress: Progress | None) -> JsonObject:
        peer, client = self._peer, self._client
        while True:
            with anyio.move_on_after(self._quick_until - time.monotonic() if client.has_tasks else math.inf) as limit:
                task = await self._follow(task_id, progress)
            if limit.cancelled_caught and not is_at_rest(task := await self._engine.task(self._caller, task_id)):
                return await tasks.handle_of(peer, task)
            if task.status != "waiting":
                return await self._result(task)
            if (reason := questions.why_not_ask(peer, client, task)) and not peer.settings.ask_in_console:
                return await self._refuse(task, reason)
            # An approval may take days, and may be given by someone else.
            if client.has_tasks and (reason or questions.needs_approver(task)):
                return await tasks.handle_of(peer, task)
            if reason:
                return self._left_to_console(task)
            if self._bad_answers >= MAX_BAD_ANSWERS:
                return await self._refuse(task, f"{self._bad_answers} answers did not fit the question")
            forms = {
                it.interaction_id: questions.elicitation(it, client.revision, self._faults.get(it.interaction_id, ""))
                for it in task.progress.interactions
            }
            if client.is_modern:
                state = await write_state(self._engine.services.entries, task, self._bad_answers)
                return {"resultType": "input_required", "inputRequests": forms, "requestState": state}
            try:
                await self._answer(task, await self._elicit(request, task, *next(iter(forms.items()))))
            except (MCPError, ValueError) as error:
                if peer.settings.ask_in_console:
                    return self._left_to_console(task)
                return await self._refuse(task, f"the client failed to ask ({str(error)[:200]})")

    async def _follow(self, task_id: str, progress: Progress | None) -> Task:
        resting = asyncio.create_task(self._at_rest(task_id, progress))
        try:
            if self._submission:
                # Raises if the step broke off, which leaves the task running until it is recovered.
                await self._submission.reply()
            return await resting
        finally:
            resting.cancel()

    async def _at_rest(self, task_id: str, progress: Progress | None = None) -> Task:
        while True:
            async for event in await rejoin(self._engine, self._caller, task_id, self._seen):
                self._seen = event.id
                if progress:
                    await progress.forward(event)
            # Someone else may have answered meanwhile.
            if is_at_rest(task := await self._engine.task(self._caller, task_id)):
                return task

    async def _elicit(
        self, request: Request, task: Task, question_id: str, form: JsonObject
    ) -> dict[str, types.ElicitResult]:
        """Empty if the task moved on first, as when the question was answered in the console or expired."""
        relay, related = self._peer.relay, ServerMessageMetadata(related_request_id=request.request_id)
        asking = asyncio.create_task(
            relay.elicit(form)
            if relay
            else request.session.send_request(types.ElicitRequest(**form), types.ElicitResult, metadata=related)
        )
        try:
            while not (await asyncio.wait([asking], timeout=POLL_SECONDS))[0]:
                current = await self._engine.task(self._caller, task.task_id)
                still_open = [asked.interaction_id for asked in current.progress.interactions]
                if question_id not in still_open or not is_at_rest(current):
                    return {}
            return {question_id: asking.result()}
        finally:
            asking.cancel()

    async def _answer(self, task: Task, replies: Mapping[str, object]) -> None:
        for asked in task.progress.interactions:
            if isinstance(reply := replies.get(asked.interaction_id), types.ElicitResult):
                try:
                    await questions.answer(self._peer, task, asked, reply)
                except InvalidRequest as error:
                    self._bad_answers += 1
                    self._faults[asked.interaction_id] = error.message

    def _left_to_console(self, task: Task) -> JsonObject:
        where = questions.where_to_answer(self._peer, task)
        error = Error("awaiting_person", f"The call goes on once it is answered, so do not send it again. {where}")
        return results.with_task(results.failed(self._skill, self._client, error), task.task_id, "waiting")

    async def _refuse(self, task: Task, reason: str) -> JsonObject:
        asked = task.progress.interactions[0]
        await self._engine.cancel(self._caller, task.task_id)
        if (ended := await self._at_rest(task.task_id)).status == "waiting":
            # An undo asks, and no cancel ends that.
            return self._left_to_console(ended)
        is_unstarted = asked.number == APPROVAL and "/" not in asked.call_id
        effect = "Nothing ran." if is_unstarted else "The call was cancelled, and what it did before asking stays done."
        message = f"{asked.name} needs a person ({asked.title!r}), but {reason}. {effect}"
        return await self._result(ended, Error("wait_refused", message))

    async def _result(self, task: Task, refusal: Error | None = None) -> JsonObject:
        return await results.result_of(self._peer, self._client, await results.steps_of_call(self._peer, task), refusal)


def _sharing(client: Client) -> JsonObject:
    if client.conversation is None:
        return {}
    if not isinstance(client.conversation, str):
        raise InvalidRequest("A conversation's name is a string.")
    return dict.fromkeys(("conversation", "shared_workspace", "memory"), client.conversation)


def _request_key(client: Client, batch: JsonObject) -> RequestKey | None:
    if not client.key:
        return None
    if not isinstance(client.key, str) or len(client.key) > MAX_KEY_LENGTH:
        raise InvalidRequest(f"An idempotency key is a string of up to {MAX_KEY_LENGTH} characters.")
    return RequestKey("/mcp", client.key, digest(batch))


def _check_numbers(arguments: JsonObject | None) -> None:
    """The SDK's own reader, which stdio uses, lets these through."""
    try:
        json.dumps(arguments, allow_nan=False)
    except ValueError:
        raise InvalidRequest("The arguments hold NaN or Infinity, which JSON lacks.", "invalid_arguments") from None
