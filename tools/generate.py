"""Writes the files that are made from the code: `make generate`."""

import inspect
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from skillyard.api.openapi import openapi_document
from skillyard.core.events import EVENT_DATA, Event
from skillyard.core.values import JsonObject
from skillyard.engine import TaskInput
from skillyard.settings import Settings
from skillyard.settings.loading import variables

ROOT = Path(__file__).resolve().parents[1]
DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
NOTICE = "<!-- Made from the code by `make generate`. Do not edit. -->"

SETTINGS_INTRODUCTION = """\
A flag beats a `SKILLYARD_*` variable, which beats `skillyard.toml`. An unknown setting is an error that suggests the
nearest. In a variable, a list is separated by commas. In the file, `${NAME}` stands for an environment variable, and
paths are relative to the file. [settings.json](../../schemas/settings.json) is its JSON Schema."""

EVENTS_INTRODUCTION = """\
Each task has one log of events, numbered from 1 with no gap. [The HTTP API](../http-api.md#streams) tells how to read
it, and [event.json](../../schemas/event.json) is its JSON Schema. Ignore types and fields that you do not know."""


def generated_files() -> dict[str, str]:
    documents = {
        "openapi/skillyard.json": openapi_document(),
        "schemas/settings.json": DRAFT | msgspec.json.schema(Settings),
        "schemas/calls.json": DRAFT | msgspec.json.schema(TaskInput),
        "schemas/event.json": DRAFT | _event_schema(),
    }
    pages = {"docs/reference/settings.md": _settings_page(), "docs/reference/events.md": _events_page()}
    return {name: json.dumps(document, indent=2, ensure_ascii=False) + "\n" for name, document in documents.items()} | {
        name: "\n\n".join(filter(None, [NOTICE, *blocks])) + "\n" for name, blocks in pages.items()
    }


def _event_schema() -> JsonObject:
    (envelope, *shapes), definitions = msgspec.json.schema_components([Event, *EVENT_DATA.values()])
    cases = [
        {"if": {"properties": {"type": {"const": name}}}, "then": {"properties": {"data": shape}}}
        for name, shape in zip(EVENT_DATA, shapes, strict=True)
    ]
    return {**definitions.pop(_name(envelope)), "allOf": cases, "$defs": definitions}


def _events_page() -> Iterator[str]:
    schema = _event_schema()
    yield from ("# Events", EVENTS_INTRODUCTION, _fields(schema), "## Types")
    yield _table(["Type", "Its `data`"], ([f"`{name}`", _link(shape.__name__)] for name, shape in EVENT_DATA.items()))
    yield "## Shapes"
    for name, shape in sorted(schema["$defs"].items()):
        yield from (f"### {name}", _about(shape), _fields(shape))


def _fields(shape: JsonObject) -> str:
    return _table(["Field", "Type"], ([f"`{name}`", _type(inner)] for name, inner in shape["properties"].items()))


def _settings_page() -> Iterator[str]:
    definitions = msgspec.json.schema(Settings)["$defs"]
    names = {place: f"`{name}`" for name, place, _ in variables()}

    def section(shape: JsonObject, place: tuple[str, ...]) -> Iterator[str]:
        rows, tables = [], []
        for name, schema in shape["properties"].items():
            bare = next(option for option in schema.get("anyOf", [schema]) if option != {"type": "null"})
            entry = bare.get("additionalProperties") or bare.get("items") or {}
            if "$ref" in bare or "$ref" in entry:
                inner = (*place, name, "NAME") if "$ref" in entry and "items" not in bare else (*place, name)
                heading = f"[[{'.'.join(inner)}]]" if "items" in bare else f"[{'.'.join(inner)}]"
                tables.append((heading, inner, _about(schema), definitions[_name(entry or bare)]))
                continue
            required = name in shape.get("required", ())
            default = "required" if required else _value(schema.get("default"))
            rows.append([f"`{name}`", names.get((*place, name), ""), _type(bare), default, _about(schema)])
        yield _table(["Setting", "Variable", "Type", "Default", "Meaning"], rows)
        for heading, inner, about, table in tables:
            yield from (f"## `{heading}`", about or _about(table), *section(table, inner))

    yield from ("# Settings", SETTINGS_INTRODUCTION, *section(definitions["Settings"], ()))


def _type(schema: JsonObject) -> str:
    if "$ref" in schema:
        return _link(_name(schema))
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return ", ".join(map(_value, schema["enum"]))
    return f"list of {_type(schema['items'])}" if schema.get("items") else str(schema.get("type", "any"))


def _about(schema: JsonObject) -> str:
    text = " ".join(inspect.cleandoc(option.get("description", "")) for option in (schema, *schema.get("anyOf", ())))
    return " ".join(text.split())


def _value(value: object) -> str:
    return "" if value in (None, [], {}, (), "") else f"`{json.dumps(value)}`"


def _name(reference: JsonObject) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def _link(name: str) -> str:
    return f"[{name}](#{name.lower()})"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column that is empty throughout is left out."""
    columns = [(head, "---", *cells) for head, *cells in zip(headings, *rows, strict=True) if any(cells)]
    lines = zip(*columns, strict=True)
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    for name, content in generated_files().items():
        (ROOT / name).parent.mkdir(exist_ok=True)
        (ROOT / name).write_text(content, encoding="utf-8", newline="\n")
