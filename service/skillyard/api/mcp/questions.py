"""A question as an elicitation, whose form may hold only flat fields of simple types."""

from mcp import types

from skillyard.core.interactions import Interaction
from skillyard.core.values import Json, JsonObject, encode
from skillyard.engine import APPROVAL, read_answer

ANSWER = "answer"

_NUMBER = ("minimum", "maximum")
_KEYWORDS = {"string": ("minLength", "maxLength", "enum"), "integer": _NUMBER, "number": _NUMBER, "boolean": ()}
_FORMATS = ("date", "date-time", "email", "uri")


def elicitation(asked: Interaction, fault: str = "") -> types.ElicitRequest:
    """`fault` says what was wrong with the last answer."""
    message, schema = asked.title, asked.schema
    if schema is None:
        form: JsonObject = {"type": "object", "properties": {}}
        if asked.number == APPROVAL:
            message += f"\nArguments: {encode(asked.arguments).decode()}"
    elif flat := _flat_form(schema):
        form = flat
    else:
        field: JsonObject = {"type": "string"}
        if asked.kind == "choice":
            field["enum"] = list(_choices(schema))
        else:
            message = asked.fallback_text
        form = {"type": "object", "properties": {ANSWER: field}, "required": [ANSWER]}
    params = types.ElicitRequestFormParams(message=f"{fault}\n{message}".lstrip(), requested_schema=form)
    return types.ElicitRequest(params=params)


def answer_in(reply: types.ElicitResult, asked: Interaction) -> tuple[str, Json]:
    """The action and values. They are checked afterwards, like any answer."""
    if reply.action != "accept":
        return "deny", None
    if asked.schema is None:
        return "approve", None
    content = reply.content or {}
    if _flat_form(asked.schema):
        return "submit", content
    given = content.get(ANSWER)
    if not isinstance(given, str):
        return "submit", given
    if asked.kind == "choice":
        return "submit", _choices(asked.schema).get(given, given)
    return read_answer(asked, given)


def _choices(schema: JsonObject) -> dict[str, Json]:
    return {value if isinstance(value, str) else encode(value).decode(): value for value in schema["enum"]}


def _flat_form(schema: JsonObject) -> JsonObject | None:
    fields = {name: _flat_field(field) for name, field in schema.get("properties", {}).items()}
    if not fields or not all(fields.values()):
        return None
    return {"type": "object", "properties": fields, "required": schema.get("required", [])}


def _flat_field(field: Json) -> JsonObject | None:
    if not isinstance(field, dict):
        return None
    shown = {word: field[word] for word in ("title", "description", "default") if field.get(word) is not None}
    kind = field.get("type", "string" if "enum" in field else None)
    if kind == "array":
        items = _flat_field(field.get("items"))
        if items is None or "enum" not in items:
            return None
        return shown | {"type": "array", "items": {"type": "string", "enum": items["enum"]}}
    if not isinstance(kind, str) or kind not in _KEYWORDS or not all(isinstance(v, str) for v in field.get("enum", ())):
        return None
    if kind == "string" and field.get("format") in _FORMATS:
        shown["format"] = field["format"]
    return shown | {"type": kind} | {word: field[word] for word in _KEYWORDS[kind] if word in field}
