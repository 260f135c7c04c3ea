"""A task's events as a chat shows them: text, calls and their results, files and questions."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import msgspec

from skillyard.core.calls import CallResult
from skillyard.core.errors import Error
from skillyard.core.events import CallFinished, CallStarted, Event, ReplyDelta
from skillyard.core.interactions import Interaction
from skillyard.core.store import Store
from skillyard.core.tasks import Artifact, Step
from skillyard.core.values import Json
from skillyard.engine import Following, Plan, Services, decode_plan, decode_step


@dataclass
class Shown:
    """What the client has already. This only spares it repeats, so its own word is good enough."""

    texts: dict[str, str] = field(default_factory=dict)
    # Whether each call has its result.
    calls: dict[str, bool] = field(default_factory=dict)


@dataclass
class TurnBegan:
    step_id: str


@dataclass
class TextBegan:
    id: str


@dataclass
class TextAdded:
    id: str
    text: str


@dataclass
class TextEnded:
    id: str


@dataclass
class CallBegan:
    id: str
    name: str
    arguments: Json


@dataclass
class CallEnded:
    id: str
    entry: CallResult


@dataclass
class Question:
    """`call` is the call that asks, and `is_new` whether the client has yet to be shown it."""

    asked: Interaction
    call: CallBegan
    is_new: bool


@dataclass
class Rest:
    """The last item. `has_open_calls` is whether a call that was shown still lacks its result."""

    questions: list[Question]
    error: Error | None
    has_open_calls: bool


Item: TypeAlias = TurnBegan | TextBegan | TextAdded | TextEnded | CallBegan | CallEnded | Artifact | Rest


def shown_id(call_id: str, plan: Plan) -> str:
    """A model may give one id to calls of different turns, which a client could not then tell apart."""
    return f"{call_id}-{plan.since}"


async def plan_of(store: Store, task_id: str, step_id: str) -> Plan:
    stored = await store.step(task_id, step_id)
    return decode_plan(stored.row.plan) if stored else Plan()


@dataclass
class _Reply:
    part_id: str
    text: str = ""
    is_open: bool = False


class Transcript:
    def __init__(self, services: Services, following: Following, shown: Shown) -> None:
        self._store = services.store
        self._catalog = services.catalog.snapshot
        self._following = following
        self._shown = shown
        self._replies: dict[str, _Reply] = {}
        # Calls of client skills. A client runs what it is shown, so one is held until it is asked for or has ended.
        self._held: dict[str, CallStarted] = {}
        self._step_id = ""
        self._plan = Plan()

    async def items(self) -> AsyncIterator[Item]:
        async for event in self._following:
            await self._enter(event.step_id)
            if event.type == "step.finished":
                # The model had not answered when the plan was first read.
                self._plan = await plan_of(self._store, event.task_id, self._step_id)
            for item in self._read(event):
                yield item
        step = self._following.step
        await self._enter(step.step_id if step else None)
        yield self._rest(step)

    async def _enter(self, step_id: str | None) -> None:
        if step_id and step_id != self._step_id:
            self._step_id, self._plan = step_id, await plan_of(self._store, self._following.task_id, step_id)

    def _read(self, event: Event[msgspec.Raw]) -> Iterator[Item]:
        match event.type:
            case "step.started" if self._plan.since == event.id:
                yield TurnBegan(self._step_id)
            case "reply.delta":
                yield from self._say(msgspec.json.decode(event.data, type=ReplyDelta), event.id)
            case "call.started":
                yield from self._call_started(msgspec.json.decode(event.data, type=CallStarted))
            case "call.finished":
                yield from self._call_finished(msgspec.json.decode(event.data, type=CallFinished))
            case "artifact.created":
                if (artifact := msgspec.json.decode(event.data, type=Artifact)).agent_created:
                    yield artifact
            case "step.finished":
                yield from self._end_step(decode_step(event.data), event.id)

    def _say(self, delta: ReplyDelta, event_id: int) -> Iterator[Item]:
        """Neither protocol can take text back, so a replacement that differs from what was shown is a new text."""
        reply = self._replies.setdefault(delta.reply_id, _Reply(delta.reply_id))
        reply.text = delta.text if delta.replace else reply.text + delta.text
        while not reply.text.startswith(shown := self._shown.texts.get(reply.part_id, "")):
            if shown.startswith(reply.text):
                return
            yield from _close(reply)
            reply.part_id = f"{reply.part_id}-{event_id}"
        if reply.text != shown:
            if not reply.is_open:
                reply.is_open = True
                yield TextBegan(reply.part_id)
            self._shown.texts[reply.part_id] = reply.text
            yield TextAdded(reply.part_id, reply.text[len(shown) :])

    def _call_started(self, started: CallStarted) -> Iterator[Item]:
        if started.parent_id is not None:
            return
        if self._catalog.find_for_code(started.name):
            yield from self._begin_call(started.id, started.name, started.arguments)
        else:
            self._held[started.id] = started

    def _call_finished(self, finished: CallFinished) -> Iterator[Item]:
        if finished.status != "waiting" and finished.parent_id is None:
            held = self._held.pop(finished.id, None)
            if (arguments := held.arguments if held else finished.arguments) is not msgspec.UNSET:
                yield from self._begin_call(finished.id, finished.name, arguments)
        yield from self._end_call(finished.entry)

    def _begin_call(self, call_id: str, name: str, arguments: Json) -> Iterator[Item]:
        if models_reply := self._replies.get(self._step_id):
            yield from _close(models_reply)
        if (known_as := shown_id(call_id, self._plan)) not in self._shown.calls:
            self._shown.calls[known_as] = False
            yield CallBegan(known_as, name, arguments)

    def _end_call(self, entry: CallResult) -> Iterator[Item]:
        if entry.status != "waiting" and (known_as := shown_id(entry.id, self._plan)) in self._shown.calls:
            self._shown.calls[known_as] = True
            yield CallEnded(known_as, entry)

    def _end_step(self, step: Step, event_id: int) -> Iterator[Item]:
        plan = self._plan
        for entry in step.additional_output.results:
            # It may have ended while no stream was open.
            if self._shown.calls.get(shown_id(entry.id, plan)) is False:
                yield from self._end_call(entry)
        if step.is_last and plan.message and plan.text != plan.message.text:
            # A skill ended the task with words of its own.
            yield from self._say(ReplyDelta(f"{step.step_id}-end", plan.text, replace=True), event_id)
        for reply in self._replies.values():
            yield from _close(reply)
        self._replies.clear()

    def _rest(self, step: Step | None) -> Rest:
        if step is None:
            return Rest([], None, has_open_calls=False)
        questions, known = [], set(self._shown.calls)
        for asked in step.additional_output.interactions:
            call = CallBegan(shown_id(asked.call_id, self._plan), asked.name, asked.arguments)
            questions.append(Question(asked, call, call.id not in known))
            known.add(call.id)
        error = step.additional_output.error if step.is_last else None
        return Rest(questions, error, has_open_calls=not all(self._shown.calls.values()))


def _close(reply: _Reply) -> Iterator[Item]:
    if reply.is_open:
        reply.is_open = False
        yield TextEnded(reply.part_id)
