"""The API reference: one page made from the OpenAPI document, with no script and nothing to fetch."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from litestar import get

from skillyard.api.openapi import openapi_document
from skillyard.api.replies import Reply, bytes_reply, json_reply
from skillyard.core.values import JsonObject

STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
details { border-top: 1px solid #8884; padding: .5rem 0 } summary { cursor: pointer }
summary b { display: inline-block; width: 4.8rem } summary span { opacity: .75; margin-left: .6rem }
pre { padding: .6rem .8rem; border-radius: 6px; background: #8882; font-size: .85rem; white-space: pre-wrap }
table { border-collapse: collapse; margin: .5rem 0 } td { padding: .15rem 1.2rem .15rem 0; vertical-align: top }
h3 { margin: 1.6rem 0 .2rem } h4 { margin: .8rem 0 0 } :target { background: #fc04 }
@media (width > 46rem) { td:not(:last-child) { overflow-wrap: normal } }
@media (width <= 46rem) {
  tr, summary span { display: block; margin: 0 0 .5rem } td { display: inline; padding-right: .6rem }
}
"""
START = """
<h2>Start here</h2>
<p>The examples are for a POSIX shell. Set <code>URL</code> to this page's address without <code>/docs</code>. If the
service has API keys, set <code>KEY</code> to one. Its operator makes them with <code>skillyard keys create NAME</code>.
Each request sends it as <code>Authorization: Bearer KEY</code>. A service with no keys ignores that header.
<pre>URL=http://127.0.0.1:8000
KEY=your-key</pre>
<p>List the skills, and call one. The reply is a step, and its <code>additional_output.results</code> has each call's
<code>status</code>, with its <code>result</code> or its <code>error</code>.
{listSkills}{runCalls}
<p>For work of several steps, create a task and put the reply's <code>task_id</code> in <code>TASK_ID</code>. Upload a
file to it in the form's field <code>file</code>, and then take a step. A step with no calls is a turn of the
service's model.
{createAgentTask}{uploadAgentTaskArtifacts}{executeAgentTaskStep}
<p>A call that needs approval is <code>waiting</code>, and the step lists it in
<code>additional_output.interactions</code>. Answer it by its <code>interaction_id</code>.
{answerInteraction}
<p>Every refusal is an <a href="#Error">Error</a>. To send a request again safely after a lost reply, give it the same
<code>Idempotency-Key</code> header both times.
"""
# By operation: the query or the body of its example.
QUERIES = {"listSkills": "q=calculate", "listCalls": "status=failed", "downloadFolderFile": "path=SKILL.md"}
BODIES: dict[str, JsonObject] = {
    "runCalls": {"calls": [{"name": "calculate", "arguments": {"expression": "6 * 7"}}]},
    "createAgentTask": {"input": "Sum up my notes."},
    "executeAgentTaskStep": {
        "additional_input": {"calls": [{"name": "read_file", "arguments": {"path": "notes.txt"}}]}
    },
    "answerInteraction": {"action": "approve", "reason": "The order was checked."},
    "steerTask": {"input": "Keep it short."},
    "resolveCall": {"call_id": "charge", "status": "failed", "reason": "The bank has no such charge."},
    "postCallback": {"frames": 24},
    "readReply": {"model_output": '<tool_call>{"name": "current_time", "arguments": {}}</tool_call>'},
    "readMarkdown": {"texts": ["It is **done**."]},
    "putSkill": {
        "description": "Charge a card.",
        "parameters": {"type": "object"},
        "url": "https://example.com/charge",
    },
    "putCredential": {"secret": "the-providers-key"},
    "createTrigger": {"scheme": "schedule", "cron": "30 2 * * *", "skill": "current_time"},
    "serveA2a": {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}},
}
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
    schemas = document["components"]["schemas"]
    listed = [(path, *each) for path, operations in document["paths"].items() for each in operations.items()]
    examples = {operation["operationId"]: _example(path, method, operation) for path, method, operation in listed}
    yield START.format_map(examples)
    yield "<h2>Routes</h2>"
    for path, method, operation in listed:
        yield f"<details><summary><b>{method.upper()}</b><code>{escape(path)}</code>"
        yield f"<span>{_prose(operation['summary'])}</span></summary><p>{_prose(operation.get('description', ''))}"
        yield examples[operation["operationId"]]
        yield from _operation(operation, schemas)
        yield "</details>"
    yield "<h2>Shapes</h2>"
    for name, schema in sorted(schemas.items()):
        yield f'<h3 id="{escape(name)}" tabindex="-1">{escape(name)}</h3>{_prose(schema.get("description", ""))}'
        if "oneOf" in schema:
            yield f"<p>{_type(schema)}"
        yield _fields(schema)


def _example(path: str, method: str, operation: JsonObject) -> str:
    name, content = operation["operationId"], operation.get("requestBody", {}).get("content", {})
    address = re.sub(r"\{(\w+)\}", lambda match: f"${match[1].upper()}", path)
    query = f"?{QUERIES[name]}" if name in QUERIES else ""
    lines = [f'curl{"" if method == "get" else f" -X {method.upper()}"} "$URL{address}{query}"']
    if operation.get("security") != []:
        lines.append('-H "Authorization: Bearer $KEY"')
    if "multipart/form-data" in content:
        lines.append("-F file=@notes.txt")
    elif content:
        lines += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(json.dumps(BODIES.get(name, {})))}"]
    command = " \\\n  ".join(lines)
    return f"<pre>{escape(command)}</pre>"


def _fields(schema: JsonObject) -> str:
    required = schema.get("required", ())
    return _table(
        (f"<code>{escape(field)}</code>", _type(inner), "required" if field in required else "", _about(inner))
        for field, inner in schema.get("properties", {}).items()
    )


def _operation(operation: JsonObject, schemas: JsonObject) -> Iterator[str]:
    if parameters := operation.get("parameters"):
        yield "<h4>Parameters</h4>" + _table(
            (f"<code>{escape(each['name'])}</code>", each["in"], _type(each["schema"]), _about(each))
            for each in parameters
        )
    if body := operation.get("requestBody"):
        yield f"<h4>Body</h4>{_content(body)}"
        for media in body["content"].values():
            yield _fields(schemas.get(media["schema"].get("$ref", "").rpartition("/")[2], {}))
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
