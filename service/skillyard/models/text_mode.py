"""Skills for a model with no tool API: they are described in its prompt, and its calls are read from its text."""

import json
import re

from msgspec.structs import replace

from skillyard.core.calls import Call
from skillyard.core.models import Completion, Message, Model, Prompt, TextListener, Tool, info_of
from skillyard.core.names import alias
from skillyard.core.values import Json
from skillyard.models.draft import unreadable
from skillyard.models.history import valid_history
from skillyard.replies import read_reply

_GUIDE = """\
You can call these skills. Each line gives one's name, description and the JSON Schema of its arguments.
{skills}

To call a skill, write exactly this, once for each call, and then end your reply:
<tool_call>
{{"name": "the skill's name", "arguments": {{"argument": "value"}}}}
</tool_call>
Each result comes back in <tool_response>. Never write a result yourself. With no call to make, answer in words."""
_GUIDE_TOKENS = 160

# Every form of call, and reasoning, opens with one of these.
_MARKUP = re.compile(r"[<{\[`]")
_ANY_ID = re.compile(r".*", re.DOTALL)


class TextModeModel:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.name = model.name
        self.provider = model.provider
        self.max_tools = model.max_tools
        self.info = info_of(model)

    @property
    def prompt_window(self) -> int:
        return max(1, self._model.prompt_window - _GUIDE_TOKENS)

    async def complete(self, prompt: Prompt, on_text: TextListener) -> Completion:
        system = "\n\n".join(part for part in (prompt.system, _guide(prompt.tools)) if part)
        return await complete_in_text(self._model, Prompt(system, _as_text(prompt.messages)), on_text, prompt)

    async def aclose(self) -> None:
        await self._model.aclose()


async def complete_in_text(model: Model, sent: Prompt, on_text: TextListener, meant: Prompt) -> Completion:
    """Send one prompt, and read from the reply's text the calls of the skills that the other names."""
    prose = _Prose(on_text)
    completion = await model.complete(sent, prose)
    message = completion.message
    if completion.error:
        completion = replace(completion, message=replace(message, text=prose.shown))
    elif not message.calls:
        known = {tool.name for tool in meant.tools} | {call.name for it in meant.messages for call in it.calls}
        reply = read_reply(message.text, (known | set(map(alias, known))).__contains__)
        if reply.calls and "<tool_response" in reply.text:
            # Later calls may rest on the invented result.
            invented = unreadable("The reply holds a result that no call gave. End the reply after the calls.")
            completion = replace(completion, message=Message("assistant", prose.shown), error=invented)
        else:
            read = replace(message, text=reply.text, calls=[] if reply.error else list(reply.calls))
            completion = replace(completion, message=read, error=reply.error)
    prose.settle(completion.message.text)
    return completion


class _Prose:
    """Passes text on until something might be a call. The rest waits until the whole reply has been read."""

    def __init__(self, on_text: TextListener) -> None:
        self.shown = ""
        self._on_text = on_text
        self._holding = False

    def __call__(self, text: str, *, replace: bool = False) -> None:
        if replace:
            self._holding = False
            self.settle("")
        if not self._holding:
            markup = _MARKUP.search(text)
            self._holding = markup is not None
            self.settle(self.shown + text[: markup.start() if markup else None])

    def settle(self, text: str) -> None:
        if not text.startswith(self.shown):
            self._on_text(text, replace=True)
        elif text != self.shown:
            self._on_text(text[len(self.shown) :])
        self.shown = text


def _guide(tools: list[Tool]) -> str:
    skills = [
        _json({"name": alias(it.name), "description": it.description, "parameters": it.parameters}) for it in tools
    ]
    return _GUIDE.format(skills="\n".join(skills)) if tools else ""


def _as_text(messages: list[Message]) -> list[Message]:
    rendered = []
    names: dict[str, str] = {}
    for message in valid_history(messages, _ANY_ID):
        if message.role == "tool":
            # A result must not be able to close its own tag and go on as the user.
            result = message.text.replace("</tool_response", "<\\/tool_response")
            opening = f'<tool_response name="{names[message.call_id]}"{" failed" if message.is_error else ""}>'
            rendered.append(Message("user", f"{opening}\n{result}\n</tool_response>", images=message.images))
            continue
        names |= {call.id: call.name for call in message.calls}
        rendered.append(replace(message, text=text_with_calls(message.text, message.calls), calls=[]))
    return rendered


def text_with_calls(text: str, calls: list[Call]) -> str:
    tags = [f"<tool_call>\n{_json({'name': it.name, 'arguments': it.arguments})}\n</tool_call>" for it in calls]
    return "\n".join(filter(None, [text, *tags]))


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
