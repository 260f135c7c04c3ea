"""A task's steps as the messages of a conversation."""

import re
import unicodedata
from collections.abc import AsyncIterator

import msgspec

from skillyard.context.port import History, PastMessage
from skillyard.core.calls import CallResult
from skillyard.core.errors import SkillError
from skillyard.core.models import Message
from skillyard.core.store import Store, StoredStep
from skillyard.core.tasks import Step, Task
from skillyard.engine.step.plan import decode_plan
from skillyard.replies import result_text

TASKS_PER_READ = 50
STEPS_PER_READ = 20
_CURSOR = re.compile(r"([0-9a-f-]{36}):([0-9]{9}):[0-9]{6}")

decode_step = msgspec.json.Decoder(Step).decode


def result_message(call_id: str, entry: CallResult) -> Message:
    return Message(
        "tool", result_text(entry), call_id=call_id, is_error=entry.error is not None, images=entry.images or []
    )


def step_messages(stored: StoredStep) -> list[Message]:
    """What the user said, what was chosen and what came of it. A paused step gives none: its resume step has it all."""
    step, plan = decode_step(stored.body), decode_plan(stored.row.plan)
    results, error = step.additional_output.results, step.additional_output.error
    if plan.paused or any(entry.status == "waiting" for entry in results):
        return []
    messages = [Message("user", text) for text in plan.said]
    if step.status == "running":
        return messages
    if plan.revises:
        # Each call already has its one result in the history, so this comes as news.
        lines = [f"{entry.name} ({entry.id}): {result_text(entry)}" for entry in results]
        return [Message("user", "\n".join(["An unknown call was settled. The results are now:", *lines]))]
    if plan.calls or plan.text:
        opaque = plan.message.opaque if plan.message else {}
        messages.append(Message("assistant", plan.text, plan.calls, opaque=opaque))
    messages += [result_message(entry.id, entry) for entry in results]
    if error and error.code == "unreadable_reply" and not results:
        messages.append(Message("user", error.message))
    return messages


async def read_history(store: Store, task: Task, query: str, before: str | None, limit: int) -> History:
    words, found = _folded(query).split(), list[PastMessage]()
    async for message in _messages(store, task, before):
        if (before is None or message.cursor < before) and _has_words(message, words):
            if len(found) == limit:
                return History(found, found[-1].cursor)
            found.append(message)
    return History(found, None)


async def _messages(store: Store, own: Task, before: str | None) -> AsyncIterator[PastMessage]:
    start, last_step = None, None
    if before is not None:
        place = _CURSOR.fullmatch(str(before))
        start = await store.task(own.tenant, place[1]) if place else None
        if not (place and start and _same_conversation(start, own)):
            raise SkillError(f"{before!r} is not a cursor of this conversation's history.", "invalid_arguments")
        last_step = min(int(place[2]), start.progress.steps)
    async for task in _tasks(store, own, start):
        steps = last_step if task is start and last_step is not None else task.progress.steps
        async for number, messages in _steps(store, task, steps):
            for index, message in reversed(list(enumerate(messages))):
                cursor = f"{task.task_id}:{number:09}:{index:06}"
                yield PastMessage(cursor, task.task_id, message.role, message.text, message.calls)


async def _tasks(store: Store, own: Task, start: Task | None) -> AsyncIterator[Task]:
    if start or not own.conversation:
        yield start or own
    before = start.task_id if start else None
    while own.conversation and (
        tasks := await store.newest_tasks(own.account, TASKS_PER_READ, None, own.conversation, before)
    ):
        before = tasks[-1].task_id
        for task in tasks:
            yield task


async def _steps(store: Store, task: Task, last: int) -> AsyncIterator[tuple[int, list[Message]]]:
    for end in range(last, 0, -STEPS_PER_READ):
        count = min(end, STEPS_PER_READ)
        for stored in reversed(await store.steps(task.task_id, end - count, count)):
            yield stored.row.number, step_messages(stored)
    if task.input:
        yield 0, [Message("user", task.input)]


def _same_conversation(task: Task, own: Task) -> bool:
    is_named_alike = bool(own.conversation) and (task.account, task.conversation) == (own.account, own.conversation)
    return task.task_id == own.task_id or is_named_alike


def _has_words(message: PastMessage, words: list[str]) -> bool:
    if not words:
        return True
    calls = (f"{call.name} {msgspec.json.encode(call.arguments).decode()}" for call in message.calls)
    text = _folded(" ".join([message.text, *calls]))
    return all(word in text for word in words)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
