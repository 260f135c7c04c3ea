"""Tell a JSON value that is a call from one that is data. Calls are never looked for deeper inside data."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from skillyard.core.calls import Call
from skillyard.core.errors import InvalidRequest
from skillyard.core.skills import NAME
from skillyard.core.values import Json, JsonObject
from skillyard.replies.arguments import read_arguments
from skillyard.replies.cursor import holds, matches
from skillyard.replies.faults import Unreadable, excerpt
from skillyard.replies.providers import take_apart
from skillyard.replies.safety import storable_text

_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_WRAPPER_KEYS = ("function", "function_call", "tool_call", "command", "functionCall", "toolUse")
_REMARKS = {"id", "call_id", "tool_call_id", "toolUseId", "type", "index", "after", "thought", "thoughts", "reasoning"}
_MESSAGE_KEYS = {"tool_calls", "choices", "role", "candidates", "stopReason", "done_reason"}
_CALL_TYPES = ("function", "function_call", "tool_call", "tool_use")

_LIKE_NAME_KEY = re.compile(r"name|(?:tool|function|skill|action|recipient|api)(?:_?name)?", re.IGNORECASE)
_LIKE_ARGUMENTS_KEY = re.compile(
    r"(?:tool|function|action)?_?(?:(?:kw)?args|arguments|param(?:eter)?s|inputs?)", re.IGNORECASE
)
_NAMED = re.compile(rf"""["'“](?:{"|".join(_NAME_KEYS)})["'”]\s*+:\s*+["'“]({NAME.pattern})""")
_CALL_KEY = re.compile(r"""["'](?:arguments|action_input|tool_calls|function_?[cC]all|toolUse|thoughts)["']\s*+:""")


def resembles_call(text: str, is_skill: Callable[[str], bool]) -> bool:
    """Whether JSON that cannot be read was probably meant as a call."""
    return holds(_CALL_KEY, text) or any(map(is_skill, {found[1] for found in matches(_NAMED, text)}))


def make_call(name: str, arguments: Json, given_id: Json = None, *, encoded: bool = False) -> Call:
    arguments, repairs = read_arguments(arguments, encoded=encoded)
    return Call(given_id, storable_text(name), arguments, repairs=repairs)


@dataclass(frozen=True)
class Shapes:
    """`marked`: markup says that the value is a call. `leading`: no prose introduces it."""

    is_skill: Callable[[str], bool]
    marked: bool = False
    leading: bool = False

    def calls_in(self, value: Json) -> list[Call]:
        """No calls for data. Raises for a call that cannot be run as it stands."""
        found = [self._object(item) for item in (value if isinstance(value, list) else [value])]
        if self.marked and not (found and all(found)):
            raise Unreadable('a call is not an object with a "name" and "arguments"')
        if any(found) and not all(found):
            raise Unreadable("a list mixes calls with other values")
        return [call for calls in found for call in calls]

    def _object(self, value: Json) -> list[Call]:
        if not isinstance(value, dict):
            return []
        if value.keys() & _MESSAGE_KEYS or value.get("object") == "response":
            return self._message(value)
        if "thoughts" in value and value.get("command"):
            if not (calls := replace(self, marked=True)._call(value["command"], value)):
                raise Unreadable('"command" is not an object with a "name" and "args"')
            return calls
        rest = value.keys() - _REMARKS
        for key in _WRAPPER_KEYS:
            if rest == {key} and isinstance(value[key], dict):
                return self._call(value[key], value)
        return self._call(value, value)

    def _message(self, value: JsonObject) -> list[Call]:
        """A provider's message that was sent as text."""
        try:
            message = take_apart(value)
        except InvalidRequest:
            entries = value.get("tool_calls")
            if not (entries and isinstance(entries, list) and value.keys() - _REMARKS <= {"tool_calls", "content"}):
                return []
            if not all(found := [self._call(entry, entry) for entry in entries]):
                raise Unreadable('an entry of "tool_calls" is not a call') from None
            return [call for calls in found for call in calls]
        if message.cut_off:
            raise message.cut_off
        if not all(name and isinstance(name, str) for _, name, _ in message.calls):
            raise Unreadable("a call has no name")
        return [make_call(name, arguments, given_id, encoded=True) for given_id, name, arguments in message.calls]

    def _call(self, value: Json, outer: Json) -> list[Call]:
        if not isinstance(value, dict):
            return []
        name_key = next((key for key in _NAME_KEYS if value.get(key) and isinstance(value[key], str)), None)
        arguments_key = next((key for key in _ARGUMENT_KEYS if key in value), None)
        # Alone, "action" is a common key in data.
        if isinstance(value.get("action"), str) and "action_input" in value:
            name_key, arguments_key = "action", "action_input"
        if None in (name_key, arguments_key) and self._has_other_keys(value):
            raise Unreadable('a call does not have the keys "name" and "arguments"')
        if name_key is None:
            return []
        others = [key for key in value if key not in _REMARKS and key not in (name_key, arguments_key)]
        if outer.get("type", "function") not in _CALL_TYPES:
            others.append("type")
        if not (self.marked or self._is_call(value, name_key, arguments_key, others)):
            return []
        if others:
            raise Unreadable(f'a call has the key {excerpt(others[0])} outside its "arguments"')
        arguments = value[arguments_key] if arguments_key else {}
        given_id = next((outer[key] for key in ("call_id", "tool_call_id", "id") if key in outer), None)
        call = make_call(value[name_key], arguments, given_id, encoded=outer is not value)
        after = value.get("after") or outer.get("after") or []
        if not (isinstance(after, list) and all(isinstance(item, str) for item in after)):
            raise Unreadable('"after" is not a list of call ids')
        call.after = [storable_text(item) for item in after]
        return [call]

    def _has_other_keys(self, value: JsonObject) -> bool:
        """Whether it is a call such as {"function_name": "add", "params": {}}."""
        names = (name for key, name in value.items() if isinstance(name, str) and _LIKE_NAME_KEY.fullmatch(key))
        has_arguments = any(isinstance(it, dict) and _LIKE_ARGUMENTS_KEY.fullmatch(key) for key, it in value.items())
        return has_arguments and "description" not in value and any(map(self.is_skill, names))

    def _is_call(self, value: JsonObject, name_key: str, arguments_key: str | None, others: list[str]) -> bool:
        name = value[name_key]
        if not NAME.fullmatch(name):
            return False
        if arguments_key is None:
            return self.leading and len(value) == 1 and self.is_skill(name)
        arguments = value[arguments_key]
        is_schema = isinstance(arguments, dict) and arguments.get("type") == "object" and "properties" in arguments
        if arguments_key == "parameters" and (is_schema or "description" in others):
            return False
        if self.is_skill(name):
            return True
        if others:
            return False
        if arguments_key in ("arguments", "action_input"):
            return not isinstance(arguments, list)
        return (self.leading or name_key == "tool_name") and isinstance(arguments, dict)
