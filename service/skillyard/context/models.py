"""The language models, the reranker and the knowledge bases, as a skill uses them."""

from collections.abc import Callable, Sequence
from typing import Protocol

from skillyard.context.port import AskModel, ListKnowledge, ListModels, Port, Rerank, Retrieve
from skillyard.core.errors import SkillError
from skillyard.core.knowledge import Passage
from skillyard.core.models import Message, Usage, estimate_tokens
from skillyard.schema import normalise


class TextSink(Protocol):
    def append(self, text: str) -> None: ...

    def replace(self, text: str) -> None:
        """After a retry: `text` stands for all so far."""


class Models:
    def __init__(self, port: Port, new_reply: Callable[[], TextSink]) -> None:
        self._port = port
        self._new_reply = new_reply
        self._usage = Usage()

    @property
    def names(self) -> list[str]:
        return self._port.query(ListModels())

    @property
    def usage(self) -> Usage:
        """The tokens that this call has used since it was entered. The task's record has the total."""
        return self._usage

    def count_tokens(self, text: str) -> int:
        """An estimate that errs on the high side, whichever the model."""
        return estimate_tokens(text)

    async def invoke(self, prompt: str | Sequence[Message], *, system: str = "", model: str | None = None) -> str:
        """The whole reply. A call that is entered again gets the reply it got before, so it can act the same."""
        return await self._reply(prompt, system, model, None)

    async def stream(
        self, prompt: str | Sequence[Message], *, system: str = "", model: str | None = None, to: TextSink | None = None
    ) -> str:
        """As `invoke`, and the text goes to `to` as it is written. By default that is a new reply to the user."""
        sink = self._new_reply() if to is None else to
        return await self._reply(
            prompt, system, model, lambda text, replace: (sink.replace if replace else sink.append)(text)
        )

    async def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        """One score for each text, higher for a better match."""
        return await self._port.request(Rerank(normalise(query), normalise(list(texts))))

    async def _reply(
        self,
        prompt: str | Sequence[Message],
        system: str,
        model: str | None,
        on_text: Callable[[str, bool], None] | None,
    ) -> str:
        messages = [Message("user", normalise(prompt))] if isinstance(prompt, str) else list(prompt)
        if not messages or not all(isinstance(message, Message) for message in messages):
            raise SkillError("A prompt is a text, or a list of at least one Message.", "invalid_arguments")
        text, usage = await self._port.request(AskModel(messages, normalise(system), model), on_text)
        self._usage += usage
        return text


class Knowledge:
    def __init__(self, port: Port) -> None:
        self._port = port

    @property
    def names(self) -> dict[str, str]:
        """Each base's description, by name."""
        return self._port.query(ListKnowledge())

    async def retrieve(
        self, query: str, *, bases: Sequence[str] | None = None, source: str | None = None, limit: int = 5
    ) -> list[Passage]:
        """The best passages first. `source` is a glob on the file's path in its base."""
        chosen = None if bases is None else [bases] if isinstance(bases, str) else list(bases)
        return await self._port.request(Retrieve(normalise(query), chosen, source, limit))
