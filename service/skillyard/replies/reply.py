"""A model's output, once read."""

from collections.abc import Callable

from msgspec import Struct

from skillyard.core.calls import Call
from skillyard.core.errors import Error
from skillyard.core.values import Json
from skillyard.replies.faults import unreadable_reply
from skillyard.replies.ids import settle_ids
from skillyard.replies.parts import judge, prose_of
from skillyard.replies.providers import Format, take_apart
from skillyard.replies.safety import storable_text
from skillyard.replies.scanner import Scanner
from skillyard.replies.structured import structured_calls


class Reply(Struct):
    """With an `error` nothing may run. `original` is what `history_messages` needs of the output."""

    format: Format
    text: str = ""
    calls: list[Call] = []
    error: Error | None = None
    original: Json = None


def read_reply(model_output: Json, is_skill: Callable[[str], bool]) -> Reply:
    """Read raw text or a provider's message, and raise `InvalidRequest` for anything else.

    `is_skill` only helps to tell data and code from a call in text that has no call markup.
    """
    if not isinstance(model_output, str):
        message = take_apart(model_output)
        calls, error = structured_calls(message.calls, bool(message.cut_off), message.cut_off)
        return Reply(message.format, message.text, calls, error, message.kept)
    parts = Scanner(model_output.removeprefix("\ufeff"), is_skill).scan()
    text = storable_text(prose_of(parts))
    if fault := judge(parts):
        return Reply("text", text, error=unreadable_reply(fault), original=storable_text(model_output))
    calls = [call for part in parts for call in part.calls]
    settle_ids(calls)
    return Reply("text", text, calls)
