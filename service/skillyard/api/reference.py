"""The API reference: one page made from the OpenAPI document, with no script and nothing to fetch."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from litestar import get

from skillyard.api.openapi import openapi_document
from skillyard.api.replies import Reply, bytes_reply, json_reply
from skillyard.core.values import JsonObject

STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
details { border-top: 1px solid #8884; padding: .5rem 0; overflow-x: auto } summary { cursor: pointer }
summary b { display: inline-block; width: 4.2rem } summary span { opacity: .75; margin-left: .6rem }
table { border-collapse: collapse; margin: .5rem 0 } td { padding: .15rem 1.2rem .15rem 0; vertical-align: top }
h3 { margin: 1.6rem 0 .2rem } h4 { margin: .8rem 0 0 } :target { background: #fc04 }
"""
POLICY = {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'"}


@get("/openapi.json", public=True)
async def get_document() -> Reply:
    return json_reply(openapi_document())


@get("/docs", public=True)
async def get_page() -> Reply:
    return bytes_reply("\n".join(_page(openapi_document())).encode(), 200, POLICY, "text/html; charset=utf-8")


routes = [get_document, get_page]


def _page(document: JsonObject) -> Iterator[str]:
    yield '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    yield f"<title>Skillyard API</title><style>{STYLE}</style><h1>Skillyard API</h1>"
    yield f'<p>{_prose(document["info"]["description"])} Also as <a href="openapi.json">openapi.json</a>.'
    yield "<h2>Routes</h2>"
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"<details><summary><b>{method.upper()}</b><code>{escape(path)}</code>"
            yield f"<span>{_prose(operation['summary'])}</span></summary><p>{_prose(operation.get('description', ''))}"
            yield from _operation(operation)
            yield "</details>"
    yield "<h2>Shapes</h2>"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield f'<h3 id="{escape(name)}">{escape(name)}</h3>{_prose(schema.get("description", ""))}'
        if "oneOf" in schema:
            yield f"<p>{_type(schema)}"
        required = schema.get("required", ())
        yield _table(
            (f"<code>{escape(field)}</code>", _type(inner), "required" if field in required else "", _about(inner))
            for field, inner in schema.get("properties", {}).items()
        )


def _operation(operation: JsonObject) -> Iterator[str]:
    if parameters := operation.get("parameters"):
        yield "<h4>Parameters</h4>" + _table(
            (f"<code>{escape(each['name'])}</code>", each["in"], _type(each["schema"]), _about(each))
            for each in parameters
        )
    if body := operation.get("requestBody"):
        yield f"<h4>Body</h4>{_content(body)}"
    yield "<h4>Replies</h4>" + _table(
        (status, _content(reply), _prose(reply["description"])) for status, reply in operation["responses"].items()
    )


def _content(holder: JsonObject) -> str:
    return " or ".join(
        _type(media["schema"]) if kind == "application/json" else f"<code>{escape(kind)}</code>"
        for kind, media in holder.get("content", {}).items()
    )


def _type(schema: JsonObject) -> str:
    if reference := schema.get("$ref"):
        name = escape(reference.rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(_type, options))
    if "enum" in schema:
        return ", ".join(f"<code>{escape(json.dumps(value))}</code>" for value in schema["enum"])
    return f"array of {_type(schema['items'])}" if "items" in schema else escape(schema.get("type", "any"))


def _about(schema: JsonObject) -> str:
    return _prose(" ".join(option.get("description", "") for option in (schema, *schema.get("anyOf", ()))))


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _table(rows: Iterable[Sequence[str]]) -> str:
    return f"<table>{''.join('<tr><td>' + '<td>'.join(row) for row in rows)}</table>"
