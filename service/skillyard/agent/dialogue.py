"""One agent's exchange with its model: the history goes in, and the next reply comes out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from skillyard.agent import wording
from skillyard.agent.archive import Archive
from skillyard.agent.facts import Memory
from skillyard.agent.finder import LOAD_SKILL, Finder, Reach
from skillyard.agent.offer import Offer, skill_name
from skillyard.agent.repeats import LAST_WARNING, Repeats
from skillyard.agent.sizes import as_json, cut, fitting, prompt_size, tool_size
from skillyard.agent.window import Window
from skillyard.core import telemetry
from skillyard.core.errors import ContextOverflow, Error, InvalidRequest, ModelError, SkillyardError
from skillyard.core.models import (
    NO_IMAGES,
    REFUSAL,
    Completion,
    Embedder,
    Message,
    Model,
    Prompt,
    TextListener,
    info_of,
    leave_out_images,
)
from skillyard.engine import ActiveStep, check_size, complete, current_files

EMPTY_REPLY = Error("unreadable_reply", "The reply was empty. Call a tool, or give the answer in words.", True)
_LEAST_ROOM = 1024
_NOTE_TOKENS = 4000
_NEWEST_FILES = 20


@dataclass(frozen=True)
class Resources:
    """What all dialogues share."""

    finder: Finder
    memory: Memory
    embedder: Embedder | None


class Dialogue:
    def __init__(self, resources: Resources, persona: wording.Persona, model: Model, with_facts: bool = True) -> None:
        self._memory = resources.memory if with_facts else None
        self._persona = persona
        self._model = model
        self._room = model.prompt_window
        self._archive = Archive(resources.embedder)
        self._window = Window(self._archive.add)
        self._offer = Offer(resources.finder)
        self._repeats = Repeats()
        self._first_files: list[str] | None = None
        self._has_replies = False
        self.on_prompt: Callable[[ActiveStep, Prompt], None] | None = None
        self._first_input = self._newest_input = self._newest_reply = ""

    def hear(self, texts: Sequence[str]) -> None:
        if texts := [text for text in texts if text.strip()]:
            self._window.add_input(texts)
            self._newest_input, self._newest_reply = "\n".join(texts), ""
            self._first_input = self._first_input or self._newest_input
            self._offer.note_input()
            self.forgive()

    def forgive(self) -> None:
        self._repeats = Repeats()

    def record(self, messages: Sequence[Message]) -> None:
        """Add a reply and its results in order, or what there is of an unreadable one and the complaint about it."""
        if not messages:
            return
        self._has_replies = True
        messages = [replace(message) for message in messages]
        if not info_of(self._model).image_bytes:
            # They must take no room in the window.
            messages = [leave_out_images(message, [NO_IMAGES] * len(message.images)) for message in messages]
        outcomes = list(zip(messages[0].calls, messages[1:], strict=False))
        instructions = []
        for call, result in outcomes:
            self._offer.note_call(call, result)
            loads = skill_name(call) == LOAD_SKILL and not result.is_error
            instructions += [(as_json(call.arguments), result)] if loads else []
            result.text = cut(result.text, self._room if loads else self._room // 4)
        if messages[-1].role == "user":
            self._repeats.note_unreadable(messages[-1].text)
        else:
            for result in self._repeats.note_calls(outcomes):
                result.text += f"\n{LAST_WARNING}"
        self._newest_reply = cut("\n".join(message.text for message in messages), 200)
        self._window.add_reply(messages, instructions)
        # Only to bound what is held while a long history is read: the next prompt trims it properly.
        self._window.trim(2 * self._room)

    def check_progress(self) -> None:
        self._repeats.check()

    async def reply(self, step: ActiveStep, reach: Reach, on_text: TextListener) -> Completion:
        try:
            completion = await self._ask(step, reach, on_text)
        except ContextOverflow:
            try:
                completion = await self._ask(step, reach, on_text)
            except ContextOverflow as overflow:
                advice = "A shorter prompt did not fit either. Set the model's window to its real size."
                raise ContextOverflow(f"{overflow.message} {advice}", None, True, overflow.details) from None
        if completion.error and completion.error.details == REFUSAL:
            on_text("", replace=True)
            raise ModelError(completion.error.message, details=REFUSAL)
        message = completion.message
        if completion.error is None and not message.calls and not message.text.strip():
            return Completion(Message("assistant"), completion.usage, EMPTY_REPLY)
        try:
            check_size(message.calls, step.services.limits)
        except InvalidRequest as error:
            return Completion(replace(message, calls=[]), completion.usage, Error("unreadable_reply", error.message))
        return completion

    @contextmanager
    def traced(self, step: ActiveStep) -> Iterator[None]:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self._persona.name,
            **telemetry.model_attributes(self._model),
            "gen_ai.conversation.id": step.task.conversation or step.task.task_id,
        }
        with telemetry.span(f"invoke_agent {self._persona.name}", attributes) as span:
            try:
                yield
            except SkillyardError as raised:
                telemetry.note_error(span, raised.error)
                raise

    async def aclose(self) -> None:
        await self._archive.aclose()

    async def _ask(self, step: ActiveStep, reach: Reach, on_text: TextListener) -> Completion:
        prompt = await self._prompt(step, reach)
        if self.on_prompt:
            self.on_prompt(step, prompt)
        try:
            return await complete(step, self._model, prompt, on_text)
        except ContextOverflow:
            # The real window is smaller than the settings say, so later turns keep to the smaller size too.
            self._room = min(self._room, max(prompt_size(prompt) // 2, _LEAST_ROOM))
            raise

    async def _prompt(self, step: ActiveStep, reach: Reach) -> Prompt:
        # A model may have learnt since the last turn that its server gives it less.
        room, files = min(self._room, self._model.prompt_window), dict(await current_files(step.writer))
        if self._first_files is None:
            # A history that is read again after a restart must get the system prompt that it had before.
            own = {
                path for path, file in files.items() if file.agent_created and file.created_at >= step.task.created_at
            }
            self._first_files = sorted(files.keys() - own if self._has_replies else files)
        query = "\n".join(dict.fromkeys([self._first_input, self._newest_input]))
        offered = await self._offer.choose(reach, query, self._model.max_tools, room)
        system = wording.system_prompt(self._persona, offered.folders, step.task.created_at, self._first_files, room)
        prompt = Prompt(cut(system, room * 3 // 4 - sum(map(tool_size, offered.tools))), [], offered.tools)
        left = room - prompt_size(prompt)
        spare = min(left * 3 // 10, _NOTE_TOKENS)
        self._window.trim(left - spare)

        facts = await self._memory.relevant(step, self._newest_input, spare // 3) if self._memory else []
        passages = await self._archive.recall(self._newest_input, self._newest_reply, spare // 2)
        unseen = [path for path in islice(reversed(files), _NEWEST_FILES) if path not in system]
        unseen = fitting(self._window.unmentioned(unseen), spare // 12)
        if self._memory and (noted := self._window.noted_facts) and await self._memory.has_forgotten(step, noted):
            self._window.clear_notes()
        self._window.add_notes(facts, passages, unseen, spare)
        prompt.messages = self._window.messages(left)
        return prompt
