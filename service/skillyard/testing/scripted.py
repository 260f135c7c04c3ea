"""A model whose replies are written in advance."""

import copy
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import msgspec

from skillyard.core.calls import Call
from skillyard.core.errors import ModelError
from skillyard.core.models import Completion, Message, Prompt, TextListener, Usage, estimate_tokens
from skillyard.core.values import Json

Reply: TypeAlias = str | Mapping[str, Json] | Sequence[str | Mapping[str, Json]] | Completion | BaseException
Turn: TypeAlias = Reply | Callable[[Prompt], Reply]


class ScriptedModel:
    """Plays one turn for each request, and keeps the requests in `prompts`.

    A turn is a text, a call such as `{"name": "add", "arguments": {"a": 1, "b": 2}}`, a list of calls and texts,
    a whole `Completion`, an exception to raise, or a function of the `Prompt` that returns one of those.
    """

    provider = "scripted"

    def __init__(self, *turns: Turn, name: str = "scripted", prompt_window: int = 32_000, max_tools: int = 32) -> None:
        self.name = name
        self.prompt_window = prompt_window
        self.max_tools = max_tools
        self.prompts: list[Prompt] = []
        self._turns = deque(turns)

    async def complete(self, prompt: Prompt, on_text: TextListener) -> Completion:
        self.prompts.append(copy.deepcopy(prompt))
        if not self._turns:
            raise ModelError(f"The scripted model has no reply left for request {len(self.prompts)}.")
        turn = self._turns.popleft()
        reply = turn(prompt) if callable(turn) else turn
        if isinstance(reply, BaseException):
            raise reply
        if not isinstance(reply, Completion):
            message = self._message([reply] if isinstance(reply, str | Mapping) else reply)
            read = {"system": prompt.system, "messages": prompt.messages, "tools": prompt.tools}
            reply = Completion(message, Usage(_tokens(read), _tokens(message)))
        for word in re.findall(r"\s*\S+|\s+", reply.message.text):
            on_text(word)
        return reply

    async def aclose(self) -> None:
        pass

    def _message(self, parts: Sequence[str | Mapping[str, Json]]) -> Message:
        calls = [
            msgspec.convert({"id": f"call_{len(self.prompts)}_{position}", **part}, Call)
            for position, part in enumerate(parts, 1)
            if not isinstance(part, str)
        ]
        return Message("assistant", "".join(part for part in parts if isinstance(part, str)), calls)


def _tokens(value: object) -> int:
    return estimate_tokens(str(msgspec.to_builtins(value)))
