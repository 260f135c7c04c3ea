"""One `tools/call`, which is a task of one call. A retry that carries an answer goes back to that same task."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress

import anyio
from mcp import MCPError, types
from mcp.shared.message import ServerMessageMetadata

from skillyard.api.mcp import artifacts, questions, tools
from skillyard.api.mcp.peer import Peer, Request, is_modern
from skillyard.api.mcp.progress import Progress
from skillyard.api.mcp.relay import offers_forms
from skillyard.api.requests import MAX_KEY_LENGTH
from skillyard.core.errors import Conflict, Error, InvalidRequest, NotFound, SkillyardError
from skillyard.core.interactions import Interaction
from skillyard.core.store import RequestKey
from skillyard.core.tasks import Artifact, Step, Task
from skillyard.core.values import Json, digest
from skillyard.engine import APPROVAL, Decision, Submission, decode_step, safe_error, whole_result

KEY_META = "skillyard/idempotency_key"
MAX_BAD_ANSWERS = 3
# Only a write by another process has to wait for it.
POLL_SECONDS = 1

Reply = types.CallToolResult | types.InputRequiredResult


class ToolCall:
    def __init__(self, peer: Peer, request: Request, params: types.CallToolRequestParams) -> None:
        self._peer, self._request, self._params = peer, request, params
        self._engine, self._caller = peer.runtime.engine, peer.caller
        self._skill, self._modern = peer.skill(params.name), is_modern(request)
        self._batch = {"calls": [{"name": params.name, "arguments": {"$literal": params.arguments or {}}}]}
        self._key: Json = (request.meta or {}).get(KEY_META) or peer.key
        self._progress = Progress(request, self._engine.services.store)
        self._ticket: Submission | None = None
        self._task_id: str | None = None
        self._bad_answers = 0
        self._faults: dict[str, str] = {}

    async def reply(self) -> Reply:
        try:
            return await (self._start() if self._params.request_state is None else self._resume())
        except SkillyardError as error:
            return tools.failed(self._skill, self._modern, safe_error(error))
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True), suppress(SkillyardError):
                await self._abandon()
            raise

    async def _start(self) -> Reply:
        try:
            json.dumps(self._params.arguments, allow_nan=False)
        except ValueError:
            raise InvalidRequest("The arguments hold NaN or Infinity, which JSON lacks.", "invalid_arguments") from None
        if self._key and not (isinstance(self._key, str) and len(self._key) <= MAX_KEY_LENGTH):
            raise InvalidRequest(f"An idempotency key is a string of up to {MAX_KEY_LENGTH} characters.")
        key = RequestKey("/mcp", self._key, digest(self._batch)) if self._key else None
        ticket = self._ticket = self._engine.call(self._caller, self._batch, key)
        if self._peer.relay:
            self._peer.relay.ticket = ticket
        if not self._progress.is_wanted and (step := decode_step(await ticket.reply())).is_last:
            return await self._result(step, step.artifacts)
        return await self._carry_on((await ticket.stored_place()).task_id)

    async def _resume(self) -> Reply:
        task_id, _, bad_answers = (self._params.request_state or "").partition("!")
        try:
            task = await self._engine.task(self._caller, task_id)
        except NotFound:
            task = None
        # An answer belongs to one call and its exact arguments.
        if task is None or digest(task.additional_input) != digest(self._batch):
            raise MCPError(
                types.INVALID_PARAMS, "The requestState is not of a call with this name and these arguments."
            )
        if self._skill is None and self._caller.allow is not None:
            raise SkillyardError(f"The skill {self._params.name!r} is not permitted here.", "permission_denied")
        self._task_id, self._bad_answers = task_id, len(bad_answers)
        self._progress.skip_to(task.last_event)
        await self._answer(task, self._params.input_responses or {})
        return await self._carry_on(task_id)

    async def _carry_on(self, task_id: str) -> Reply:
        self._task_id = task_id
        while (task := await self._at_rest(task_id)).status == "waiting":
            open_questions = task.progress.interactions
            if reason := self._why_not_ask(open_questions):
                return await self._refuse(task, reason)
            forms = {
                asked.interaction_id: questions.elicitation(asked, self._faults.get(asked.interaction_id, ""))
                for asked in open_questions
            }
            if self._modern:
                state = f"{task_id}!{'x' * self._bad_answers}"
                return types.InputRequiredResult(input_requests=dict(forms), request_state=state)
            try:
                await self._answer(task, await self._elicit(task, *next(iter(forms.items()))))
            except (MCPError, ValueError) as error:
                return await self._refuse(task, f"the client failed to ask ({str(error)[:200]})")
        return await self._last_result(task)

    async def _at_rest(self, task_id: str) -> Task:
        with self._engine.services.wakeups.watch(task_id) as wakeup:
            while True:
                task = await self._engine.task(self._caller, task_id)
                await self._progress.forward(task_id)
                # The service ends any other wait by itself.
                if task.status != "running" and (task.status != "waiting" or task.progress.interactions):
                    return task
                if self._ticket and self._ticket.job.done():
                    # Raises if the step broke off, which leaves the task running until it is recovered.
                    await self._ticket.reply()
                await wakeup.wait(POLL_SECONDS)

    def _why_not_ask(self, open_questions: list[Interaction]) -> str | None:
        if self._peer.relay and not self._modern:
            can_ask = self._peer.relay.can_ask
        else:
            declared = self._request.session.client_capabilities
            can_ask = offers_forms(declared and declared.model_dump(exclude_none=True).get("elicitation"))
        if not can_ask:
            return "this MCP client does not support elicitation by form"
        if not self._caller.may_approve and any(asked.kind == "confirmation" for asked in open_questions):
            return "this API key may not approve calls"
        if self._bad_answers >= MAX_BAD_ANSWERS:
            return f"{self._bad_answers} answers did not fit the question"
        return None

    async def _elicit(self, task: Task, question_id: str, form: types.ElicitRequest) -> dict[str, types.ElicitResult]:
        """Empty if the task moved on first, as when the question was answered in the console or expired."""
        relay, related = self._peer.relay, ServerMessageMetadata(related_request_id=self._request.request_id)
        asking = asyncio.create_task(
            relay.elicit(form)
            if relay
            else self._request.session.send_request(form, types.ElicitResult, metadata=related)
        )
        try:
            while not (await asyncio.wait([asking], timeout=POLL_SECONDS))[0]:
                current = await self._engine.task(self._caller, task.task_id)
                if all(asked.interaction_id != question_id for asked in current.progress.interactions):
                    return {}
            return {question_id: asking.result()}
        finally:
            asking.cancel()

    async def _answer(self, task: Task, replies: Mapping[str, object]) -> None:
        for asked in task.progress.interactions:
            if not isinstance(reply := replies.get(asked.interaction_id), types.ElicitResult):
                continue
            try:
                answer = questions.answer_in(reply, asked)
                self._ticket = await self._engine.answer(
                    self._caller, task.task_id, asked.interaction_id, Decision(*answer)
                )
            except Conflict:
                # The first answer counts, and this request reports what came of that one.
                continue
            except InvalidRequest as error:
                self._bad_answers += 1
                self._faults[asked.interaction_id] = error.message

    async def _refuse(self, task: Task, reason: str) -> types.CallToolResult:
        asked = task.progress.interactions[0]
        ended = await self._engine.cancel(self._caller, task.task_id)
        if ended.status != "cancelled":
            return await self._last_result(ended)
        is_unstarted = asked.number == APPROVAL and "/" not in asked.call_id
        effect = "Nothing ran." if is_unstarted else "The call was cancelled, and what it did before asking stays done."
        message = f"{asked.name} needs a person ({asked.title!r}), but {reason}. {effect}"
        return await self._last_result(ended, Error("wait_refused", message))

    async def _abandon(self) -> None:
        """With a key, the client may come back for the result. Otherwise nobody is left to answer a question."""
        task_id = self._task_id or (self._ticket and (await self._ticket.stored_place()).task_id)
        if self._key or not task_id:
            return
        self._progress.is_wanted = False
        # With sessions over HTTP, a closed connection is not a cancel.
        runs_on = self._peer.relay is not None and not self._modern
        if not runs_on or (await self._at_rest(task_id)).status == "waiting":
            await self._engine.cancel(self._caller, task_id)

    async def _last_result(self, task: Task, refusal: Error | None = None) -> types.CallToolResult:
        store = self._engine.services.store
        steps = [decode_step(stored.body) for stored in await store.steps(task.task_id, 0, task.progress.steps)]
        # The task may since have been reopened through another door, with calls that are not this one.
        last = next(step for step in steps if step.is_last)
        return await self._result(last, [file for step in steps for file in step.artifacts], refusal)

    async def _result(self, step: Step, written: list[Artifact], refusal: Error | None = None) -> types.CallToolResult:
        (entry,) = step.additional_output.results
        if entry.error:
            error = refusal if refusal and entry.status == "cancelled" else entry.error
            result = tools.failed(self._skill, self._modern, error)
        else:
            whole = await whole_result(self._engine.services, step.task_id, entry)
            result = tools.succeeded(self._skill, self._modern, entry.result, whole.result)
        newest = {artifact.path: artifact for artifact in written}.values()
        links = [artifacts.link(step.task_id, artifact, self._request.protocol_version) for artifact in newest]
        images = await artifacts.image_blocks(self._engine.services, step.task_id, entry.images or ())
        return tools.with_record(result, step.task_id, entry, [*images, *links])
