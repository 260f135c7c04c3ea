"""How the default model is prompted. At its size, no one prompt serves both for starting a task and for finishing it.

Urged to go on, it calls tools for plain questions. Shown how to answer those, it stops after the first of two steps.
"""

import json
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from skillyard.core.calls import Call
from skillyard.core.models import Completion, Message, Prompt, TextListener
from skillyard.core.names import alias
from skillyard.core.values import JsonObject
from skillyard.models.local.copying import recopying
from skillyard.models.local.naming import renaming
from skillyard.models.openai import OpenAIModel
from skillyard.models.streaming import unreadable
from skillyard.models.text_mode import text_with_calls
from skillyard.replies import read_reply

_EXAMPLE = [Message("user", "Is the sea salty?"), Message("assistant", "Yes, the sea is salty.")]
_EXAMPLE_WORD = "salty"
_NO_MORE_CALLS = "Your last call has succeeded. Do not repeat it. Give the answer in words."
_RECITED_CHARACTERS = 40
# A stop text is not returned, so stopping at the end of the opening tag leaves its start to be seen.
_TAG_START, _TAG_END = "<", "tool_call>"
_GO_ON = (
    "You are an agent. The user's request may have several steps. "
    "Call one tool for each step, in order, until every step is done. Only then answer."
)


class CoachedModel(OpenAIModel):
    """Its calls come back as text, for `complete_in_text` to read."""

    async def complete(self, prompt: Prompt, on_text: TextListener) -> Completion:
        if not prompt.tools:
            return await super().complete(prompt, on_text)
        # After the example it would answer a question about a file without reading the file.
        if _is_first_turn(prompt) and not prompt.has_files:
            completion = await super().complete(replace(prompt, messages=_EXAMPLE + prompt.messages), on_text)
            # It copies from the example into arguments, so a call is written afresh without it.
            if _holds_call(completion.message) or _EXAMPLE_WORD in completion.message.text.lower():
                completion = await self._instead(completion, prompt, on_text)
        else:
            completion = await super().complete(prompt, on_text)
        # Spelt anew, a repeat would pass for another call.
        if not _repeats_call(prompt, completion.message):
            completion = await self._corrected(completion, prompt)
        if _repeats_call(prompt, completion.message) or _recites(prompt, completion.message):
            completion = await self._instead(completion, replace(prompt, tools=[]), on_text)
            if _holds_call(completion.message):
                return Completion(Message("assistant"), completion.usage, unreadable(_NO_MORE_CALLS))
        return completion

    async def _corrected(self, first: Completion, prompt: Prompt) -> Completion:
        calls = _calls(first.message)
        # After an error the model may be departing from the request's spelling on purpose.
        if first.error or len(calls) != 1 or prompt.messages[-1].is_error:
            return first
        retry = renaming(prompt, calls[0]) or recopying(prompt, calls[0])
        if retry.prompt == prompt:
            return first
        second = await super().complete(retry.prompt, _unheard)
        again = _calls(second.message)
        usable = not second.error and [it.name for it in again] == [calls[0].name]
        # The quotes that were added to the request must not get into the user's text.
        better = usable and _quotes(again[0]) <= _quotes(calls[0]) and retry.is_better(again[0])
        return replace(second if better else first, usage=first.usage + second.usage)

    async def _instead(self, dropped: Completion, prompt: Prompt, on_text: TextListener) -> Completion:
        on_text("", replace=True)
        completion = await super().complete(prompt, on_text)
        return replace(completion, usage=dropped.usage + completion.usage)

    def _body(self, prompt: Prompt) -> JsonObject:
        body: JsonObject = super()._body(prompt) | {"temperature": 0}
        if not prompt.tools:
            return body
        history = [message for message in body["messages"] if message["role"] != "system"]
        system, with_example = prompt.system, bool(prompt.messages) and prompt.messages[0] is _EXAMPLE[0]
        if prompt.guidance and not (with_example or _is_first_turn(prompt)):
            # Once it is at work, the mere mention of a tool makes it call that tool.
            system = system.replace(f" {prompt.guidance}", "", 1)
        if history[-1]["role"] == "tool":
            history = _urged(history)
        return body | {
            # The template puts the tools after the first system message. With that empty, all tasks share their start.
            "messages": [_system(""), *([_system(system)] if system.strip() else []), *history],
            # It guesses the arguments of calls that depend on others, so it gets one call a turn.
            "stop": [_TAG_END if with_example else "</tool_call>"],
            # It was trained to write arguments as a string. llama.cpp's grammar forces an object on it, and it then
            # garbles the values. With this the tools are still in its prompt.
            "tool_choice": "none",
        }

    def _message(self, message: Message) -> JsonObject:
        """Calls and results in the forms that it was trained on."""
        if message.role == "tool":
            return super()._message(message) | {"content": _result(message)}
        calls = [replace(call, arguments=_json(call.arguments, indent=2)) for call in message.calls]
        return {"role": message.role, "content": text_with_calls(message.text, calls)}


def _unheard(text: str, *, replace: bool = False) -> None:
    """Whichever try is kept, `complete_in_text` shows its text at the end."""


def _calls(message: Message) -> Sequence[Call]:
    return read_reply(message.text, lambda _: True).calls


def _quotes(call: Call) -> int:
    return _json(call.arguments).count('\\"')


def _holds_call(message: Message) -> bool:
    reply = read_reply(message.text, lambda _: True)
    return bool(message.text.endswith(_TAG_START) or message.calls or reply.calls or reply.error)


def _repeats_call(prompt: Prompt, message: Message) -> bool:
    """Whether it makes the call that has just succeeded. Urged on with nothing left to do, it often does."""
    if len(prompt.messages) < 2 or prompt.messages[-1].role != "tool" or prompt.messages[-1].is_error:
        return False
    done = [(alias(call.name), call.arguments) for call in prompt.messages[-2].calls]
    return any((alias(call.name), call.arguments) in done for call in _calls(message))


def _recites(prompt: Prompt, message: Message) -> bool:
    start = " ".join(message.text.split())[:_RECITED_CHARACTERS]
    return len(start) == _RECITED_CHARACTERS and start in " ".join(f"{prompt.system} {_GO_ON}".split())


def _is_first_turn(prompt: Prompt) -> bool:
    return all(message.role == "user" for message in prompt.messages)


def _urged(history: list[JsonObject]) -> list[JsonObject]:
    """The urging goes before the request. After the results, it makes the model repeat what it has done."""
    newest = max(position for position, message in enumerate(history) if message["role"] == "user")
    request = {"role": "user", "content": f"Complete all the steps of this task:\n{history[newest]['content']}"}
    return [*history[:newest], _system(_GO_ON), request, *history[newest + 1 :]]


def _result(message: Message) -> str:
    """Always an object: it misreads a bare number or text."""
    try:
        value = msgspec.json.decode(message.text)
    except (ValueError, RecursionError):
        shown = _json({"error" if message.is_error else "result": message.text})
    else:
        shown = message.text if isinstance(value, dict) else f'{{"result": {message.text}}}'
    # A result must not be able to end its turn and go on as the user. The JSON means the same with these escapes.
    return shown.replace("<|", "<\\u007c").replace("</tool_response", "<\\/tool_response")


def _system(text: str) -> JsonObject:
    return {"role": "system", "content": text}


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)
