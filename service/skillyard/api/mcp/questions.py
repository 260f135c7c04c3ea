"""A question as an elicitation, whose form may hold only flat fields of simple types, and the reply as its answer."""

from contextlib import suppress

from mcp import types

from skillyard.api.mcp.peer import Client, Peer
from skillyard.core.errors import Conflict
from skillyard.core.interactions import Interaction
from skillyard.core.tasks import Task
from skillyard.core.values import Json, JsonObject, encode
from skillyard.engine import APPROVAL, Decision, Input, read_answer, submit

ANSWER = "answer"
FIRST_REVISION_WITH_TITLES = "2025-11-25"

_NUMBER = ("minimum", "maximum")
_KEYWORDS = {
    "string": ("minLength", "maxLength", "enum", "enumNames"),
    "integer": _NUMBER,
    "number": _NUMBER,
    "boolean": (),
}
_FORMATS = ("date", "date-time", "email", "uri")


def why_not_ask(peer: Peer, client: Client, task: Task) -> str | None:
    if not client.can_ask:
        return "this MCP client does not support elicitation by form"
    if not peer.caller.may_approve and needs_approver(task):
        return "this API key may not approve calls"
    return None


def needs_approver(task: Task) -> bool:
    return any(asked.kind == "confirmation" for asked in task.progress.interactions)


def where_to_answer(peer: Peer, task: Task) -> str:
    asked, address = task.progress.interactions[0], peer.runtime.engine.services.address()
    page = f"{address.rstrip('/')}/#/tasks/{task.task_id}"
    return f"{asked.name} needs a person ({asked.title!r}), who can answer in the console: {page}"


def elicitation(asked: Interaction, revision: str, fault: str = "") -> JsonObject:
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
        if titled := _titled(schema):
            field["oneOf"] = [option | {"const": _text(option["const"])} for option in titled]
        elif asked.kind == "choice":
            field["enum"] = list(_choices(schema))
        else:
            message = asked.fallback_text
        form = {"type": "object", "properties": {ANSWER: field}, "required": [ANSWER]}
    if revision < FIRST_REVISION_WITH_TITLES:
        for field in form["properties"].values():
            if titled := field.pop("oneOf", None):
                field |= {"enum": [it["const"] for it in titled], "enumNames": [it["title"] for it in titled]}
    params = {"mode": "form", "message": f"{fault}\n{message}".lstrip(), "requestedSchema": form}
    return {"method": "elicitation/create", "params": params}


async def answer(peer: Peer, task: Task, asked: Interaction, reply: types.ElicitResult) -> None:
    """Raises `InvalidRequest` if it does not fit. Of two answers to one question, the first counts."""
    with suppress(Conflict):
        given = Input(answers={asked.interaction_id: Decision(*_answer_in(reply, asked))})
        await submit(peer.runtime.engine, peer.caller, given, task.task_id)


def _answer_in(reply: types.ElicitResult, asked: Interaction) -> tuple[str, Json]:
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
    if asked.kind == "choice" or _titled(asked.schema):
        return "submit", _choices(asked.schema).get(given, given)
    return read_answer(asked, given)


def _choices(schema: JsonObject) -> dict[str, Json]:
    return {_text(value): value for value in [option["const"] for option in _titled(schema)] or schema["enum"]}


def _text(value: Json) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def _titled(schema: JsonObject) -> list[JsonObject]:
    """The options of a `oneOf` or an `anyOf` of constants, each with a title."""
    options = schema.get("oneOf") or schema.get("anyOf") or []
    if not all(isinstance(option, dict) and "const" in option for option in options):
        return []
    return [{"const": option["const"], "title": option.get("title") or _text(option["const"])} for option in options]


def _flat_form(schema: JsonObject) -> JsonObject | None:
    fields = {name: _flat_field(field) for name, field in schema.get("properties", {}).items()}
    if not fields or not all(fields.values()):
        return None
    return {"type": "object", "properties": fields, "required": schema.get("required", [])}


def _flat_field(field: Json) -> JsonObject | None:
    if not isinstance(field, dict):
        return None
    shown = {word: field[word] for word in ("title", "description", "default") if field.get(word) is not None}
    if titled := _titled(field):
        is_text = all(isinstance(option["const"], str) for option in titled)
        return shown | {"type": "string", "oneOf": titled} if is_text else None
    kind = field.get("type", "string" if "enum" in field else None)
    if kind == "array":
        item = _flat_field(field.get("items")) or {}
        if not {"enum", "oneOf"} & item.keys():
            return None
        items = {"anyOf": item["oneOf"]} if "oneOf" in item else {"type": "string", "enum": item["enum"]}
        return shown | {"type": "array", "items": items} | {w: field[w] for w in ("minItems", "maxItems") if w in field}
    if not isinstance(kind, str) or kind not in _KEYWORDS or not all(isinstance(v, str) for v in field.get("enum", ())):
        return None
    if kind == "string" and field.get("format") in _FORMATS:
        shown["format"] = field["format"]
    return shown | {"type": kind} | {word: field[word] for word in _KEYWORDS[kind] if word in field}
