"""The default model's profile: the prompt, calls and results in the forms that it was trained on."""

import json

import msgspec
from msgspec.structs import replace

from skillyard.core.models import Message, Prompt
from skillyard.core.values import JsonObject
from skillyard.models.openai import ChatModel
from skillyard.models.text_mode import text_with_calls

_USES = {"write_file": "to create or save a file", "calculate": "for arithmetic"}
_GUIDANCE = "Answer general questions from your own knowledge, without tools. Paths have no leading slash."


class GraniteChat(ChatModel):
    """Its calls come back as text, for `complete_in_text` to read."""

    def _body(self, prompt: Prompt) -> JsonObject:
        body: JsonObject = super()._body(prompt) | {"temperature": 0}
        if not prompt.tools:
            return body
        # The template puts the tools after the first system message. With that empty, all tasks share their start.
        system = [{"role": "system", "content": text} for text in ("", _instructions(prompt))]
        return body | {
            "messages": system + [message for message in body["messages"] if message["role"] != "system"],
            # It guesses the arguments of calls that depend on others, so it gets one call a turn.
            "stop": ["</tool_call>"],
            # It writes arguments as a string, and garbles them when llama.cpp's grammar forces an object on it.
            # This turns the grammar off, and leaves the tools in its prompt.
            "tool_choice": "none",
        }

    def _message(self, message: Message) -> JsonObject:
        if message.role == "tool":
            return super()._message(message) | {"content": _result(message)}
        calls = [replace(call, arguments=_json(call.arguments, indent=2)) for call in message.calls]
        return {"role": message.role, "content": text_with_calls(message.text, calls)}


def _instructions(prompt: Prompt) -> str:
    """Skills are named only on the first turn, because later the model calls any skill that is named."""
    is_first_turn = all(message.role == "user" for message in prompt.messages)
    uses = [f"Use {tool.name} {_USES[tool.name]}." for tool in prompt.tools if is_first_turn and tool.name in _USES]
    return "\n\n".join(filter(None, [prompt.system, " ".join([*uses, _GUIDANCE])]))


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


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)
