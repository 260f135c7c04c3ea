"""The language models and the reranker, as a skill uses them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from skillyard.core.errors import PartFailed, SkillError
from skillyard.core.models import Message, Prompt, Usage, estimate_tokens
from skillyard.core.values import digest
from skillyard.engine.context.scope import Scope, task_space
from skillyard.engine.step.model import choose_model, complete

RERANKER = "reranker"


class TextSink(Protocol):
    def append(self, text: str) -> None: ...

    def replace(self, text: str) -> None:
        """After a retry: `text` stands for all so far."""


class Models:
    def __init__(self, scope: Scope, new_reply: Callable[[], TextSink]) -> None:
        self._scope = scope
        self._new_reply = new_reply
        self._asked: Counter[str] = Counter()
        self._usage = Usage()

    @property
    def names(self) -> list[str]:
        call = self._scope.call
        return [name for name in call.step.services.models if call.grants.allows("models", name)]

    @property
    def usage(self) -> Usage:
        """The tokens that this call has used since it was entered. The task's record has the total."""
        return self._usage

    def count_tokens(self, text: str) -> int:
        """An estimate that errs on the high side, whichever the model."""
        return estimate_tokens(text)

    async def invoke(self, prompt: str | Sequence[Message], *, system: str = "", model: str | None = None) -> str:
        """The whole reply. A call that is entered again gets the reply it got before, so it can act the same."""
        return await self._scope.bound(self._reply(prompt, system, model, None))

    async def stream(
        self, prompt: str | Sequence[Message], *, system: str = "", model: str | None = None, to: TextSink | None = None
    ) -> str:
        """As `invoke`, and the text goes to `to` as it is written. By default that is a new reply to the user."""
        return await self._scope.bound(self._reply(prompt, system, model, self._new_reply() if to is None else to))

    async def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        """One score for each text, higher for a better match."""
        call = self._scope.call
        call.grants.require("models", RERANKER)
        reranker = call.step.services.reranker
        if reranker is None:
            raise SkillError("The service has no reranker.", "no_model")
        return await reranker.rerank(call.step.clean(query), call.step.clean(list(texts))) if texts else []

    async def _reply(self, asked: str | Sequence[Message], system: str, name: str | None, sink: TextSink | None) -> str:
        call = self._scope.call
        step, entries = call.step, call.step.services.entries
        model = choose_model(step, call.grants, name)
        messages = [Message("user", step.clean(asked))] if isinstance(asked, str) else list(asked)
        if not messages or not all(isinstance(message, Message) for message in messages):
            raise SkillError("A prompt is a text, or a list of at least one Message.", "invalid_arguments")
        prompt = Prompt(step.clean(system), messages)
        request = digest([model.name, step.clean(prompt)])
        self._asked[request] += 1
        place = step.task.tenant, task_space(step.task), f"model/{self._scope.key}/{request}/{self._asked[request]}"
        if call.was_entered and (stored := await entries.get(*place)):
            if sink is not None:
                sink.append(stored.value.decode())
            return stored.value.decode()

        def on_text(text: str, *, replace: bool = False) -> None:
            if sink is not None:
                (sink.replace if replace else sink.append)(text)

        completion = await complete(step, model, prompt, on_text)
        self._usage += completion.usage
        if error := completion.error:
            raise PartFailed(f"The model's reply cannot be used. {error.message}", "model_error", error.retryable)
        text: str = step.clean(completion.message.text)
        if call.may_wait:
            # The key names the step, so the step must be on disk, and still this process's, before the reply is.
            await step.writer.commit()
            await entries.put(*place, text.encode())
        return text
