"""Questions and answers as plain text, for clients that can show nothing else."""

import json

import msgspec

from skillyard.core.errors import SkillError
from skillyard.core.interactions import Interaction, InteractionKind
from skillyard.core.values import Json, JsonObject
from skillyard.schema import Validator


def fallback_text(kind: InteractionKind, title: str, schema: JsonObject | None, arguments: Json) -> str:
    if kind == "client":
        return f"{title}\nText cannot answer this. Submit the result to the interaction."
    if schema is None:
        shown = "" if arguments is None else f"\nArguments: {_json(arguments)}"
        return f"{title}{shown}\nReply approve or deny."
    if kind == "choice":
        # A bare y means "continue" to the protocol's clients, so it is given in quotes.
        labels = ", ".join(_json(label) if label == "y" else label for label in _choices(schema))
        return f"{title}\nReply with one of: {labels}. Or reply deny."
    if _takes_one_value(schema):
        return f"{title}\nReply with your answer, or deny."
    return f"{title}\nReply with JSON that fits this schema, or deny: {_json(schema)}"


def read_answer(asked: Interaction, text: str) -> tuple[str, Json]:
    """The action and values that a person's text stands for. They are checked afterwards, like any answer."""
    word = text.strip().lower().rstrip(".!")
    if asked.schema is None:
        return word, None
    if asked.kind == "choice":
        choices = _choices(asked.schema)
        exact = [value for label, value in choices.items() if text.strip() in (label, _json(value))]
        loose = [value for label, value in choices.items() if label.lower().rstrip(".!") == word]
        if len(matches := exact or loose) == 1:
            return "submit", matches[0]
    if word == "deny":
        return "deny", None
    return "submit", _form_values(asked.schema, text)


def _form_values(schema: JsonObject, text: str) -> Json:
    try:
        parsed = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        parsed = text
    fields = list(schema.get("properties", ()))
    if len(fields) == 1 and not isinstance(parsed, dict):
        try:
            return Validator(schema).accept({fields[0]: text})[0]
        except SkillError:
            return {fields[0]: parsed}
    return text if Validator(schema).explain(text) is None else parsed


def _takes_one_value(schema: JsonObject) -> bool:
    return schema.get("type") in ("string", "integer", "number") or len(schema.get("properties", ())) == 1


def _choices(schema: JsonObject) -> dict[str, Json]:
    return {value if isinstance(value, str) else _json(value): value for value in schema["enum"]}


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
