"""How a call's events add up to its one entry in the index."""

from datetime import datetime

import msgspec
from msgspec import Raw, Struct

from skillyard.core.calls import UNDO_FAILED
from skillyard.core.values import Json, JsonObject, digest, encode, shorten
from skillyard.store.index.terms import SEARCHED_CHARACTERS, field_term, json_words, position_of, words

CALL_EVENTS = ("call.started", "call.finished", "call.resolved")
VALUE_BYTES = 4096
PREVIEW_CHARACTERS = 500
LARGE_FIELDS = ("result", "error", "undo_error", "text", "repairs", "reason", "previous")
# These serve replay, and tell a reader nothing.
UNSHOWN_FIELDS = ("batch", "request_digest", "resume", "arguments")
KEPT_FIELDS = ("task_id", "step_id", "arguments", "idempotency_key", "started_at", "previous", "resolved_by", "reason")


class CallEvent(Struct):
    """Its data is read loosely, so that the index takes the events of every format, with whatever fields they have."""

    id: int
    type: str
    task_id: str
    step_id: str | None
    time: datetime
    data: JsonObject


class IndexedCall(Struct):
    """`terms` has the words of the arguments, then the fields' terms, then the words of the error."""

    position: bytes
    last_event: int
    terms: list[str]
    entry: JsonObject

    @classmethod
    def first_seen(cls, event: CallEvent, batch: int) -> "IndexedCall":
        key = digest([event.task_id, batch, event.data["id"]])
        entry = {"task_id": event.task_id, "arguments": None, "idempotency_key": key, "started_at": event.time}
        return cls(position_of(event.time, event.id, event.task_id), 0, [], entry)

    def take(self, event: CallEvent, task_terms: list[str]) -> None:
        data, earlier = event.data, self.entry
        if event.type == "call.started":
            entry = {"id": data["id"], "name": data["name"], "status": "running", "result": None, "error": None}
            entry |= {"repairs": [], "duration_ms": 0.0, "parent_id": data["parent_id"]}
            if data.get("attempt", 1) > 1:
                entry["attempts"] = data["attempt"]
        else:
            entry = {field: value for field, value in data.items() if field not in UNSHOWN_FIELDS}
        error_words = _error_words(entry.get("error")) + _error_words(entry.get("undo_error"))
        cut = [field for field in LARGE_FIELDS if entry.get(field) and _cut(entry, field)]
        entry |= {field: earlier[field] for field in KEPT_FIELDS if field in earlier and field not in entry}
        entry["step_id"] = event.step_id or earlier.get("step_id")
        if data.get("arguments") is None:
            terms = self.terms[: next((at for at, term in enumerate(self.terms) if ":" in term), 0)]
            cut += ["arguments"] * ("arguments" in earlier.get("cut", ()))
        else:
            entry["arguments"] = data["arguments"]
            whole = encode(data["arguments"])
            terms = json_words(whole)
            cut += ["arguments"] * _cut(entry, "arguments")
            if len(whole) > SEARCHED_CHARACTERS:
                # An id that follows a long text is still found.
                terms += json_words(encode(entry["arguments"]))
        if cut:
            entry["cut"] = cut
        terms += [*task_terms, f"task:{event.task_id}", field_term("skill", entry["name"]), f"status:{entry['status']}"]
        if entry.get("error"):
            terms.append(field_term("code", str(entry["error"]["code"])))
        if entry.get("undo_error"):
            terms.append(field_term("code", UNDO_FAILED))
        self.last_event, self.terms, self.entry = event.id, terms + error_words, entry


class _PlannedCall(Struct):
    id: str
    arguments: Raw = Raw(b"{}")


class StoredPlan(Struct):
    """Format 1 has a call's batch, and the arguments of one that never started, only in its step's plan."""

    since: int = 0
    calls: list[_PlannedCall] = []

    def arguments_of(self, call_id: str) -> Json:
        return next((msgspec.json.decode(call.arguments) for call in self.calls if call.id == call_id), None)


def _error_words(error: JsonObject | None) -> list[str]:
    if not error:
        return []
    return words(f"{error['code']} {error['message']}") + json_words(encode(error.get("details") or {}))


def _cut(entry: JsonObject, field: str) -> bool:
    """Shortens the field if it is large. An object keeps its small members whole, where there is room."""
    value = entry[field]
    if len(encode(value)) <= VALUE_BYTES:
        return False
    members = {key: _preview(member) for key, member in value.items()} if isinstance(value, dict) else None
    entry[field] = members if members and len(encode(members)) <= VALUE_BYTES * 2 else _preview(value)
    return True


def _preview(value: Json) -> Json:
    """A value of the same JSON type."""
    if isinstance(value, str):
        return shorten(value, PREVIEW_CHARACTERS)
    if len(encoded := encode(value)) <= PREVIEW_CHARACTERS:
        return value
    text = shorten(encoded.decode(), PREVIEW_CHARACTERS)
    return {"cut": text} if isinstance(value, dict) else [text]
