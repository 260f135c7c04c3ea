"""The OpenAPI document: Litestar's, completed with what its signatures cannot say.

A handler declares that with options: `public`, `keyed` (it honours Idempotency-Key), `streams`, `takes_token`,
`conflicts` (it may answer 409), `can_be_off` (the settings may make it answer 404), and `body`, the struct, or `Json`,
of a body that it reads for itself.
"""

import inspect
import json
import re
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar, Router
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.spec import Schema
from litestar.plugins import OpenAPISchemaPlugin
from litestar.routes import HTTPRoute
from litestar.typing import FieldDefinition

from skillyard.api.requests import DEPENDENCIES, MAX_KEY_LENGTH, ApiRequest
from skillyard.api.routes import ROUTES
from skillyard.api.uploads import Upload
from skillyard.core.errors import Error
from skillyard.core.events import EVENT_DATA, Event
from skillyard.core.values import Json, JsonObject

SCHEMAS = "#/components/schemas/"
ABOUT = (
    "Validates, runs, stores and streams a model's skill calls, behind Agent Protocol v1. "
    "Once the service has API keys, send one with each request, as `Authorization: Bearer KEY` or `X-API-Key: KEY`."
)
KEY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A key from `skillyard keys create`."},
    "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key", "description": "The same key."},
}
REFUSALS = {
    401: "The service has API keys, and the request has no valid one.",
    403: "The Host or Origin is foreign, or the caller may not do this.",
    404: "There is no such thing.",
    409: "It cannot be done as things stand.",
    413: "The body is too large.",
    422: "The request is invalid. Nothing ran.",
    429: "Too much is in flight, or the key is past its rate. Nothing ran; see Retry-After.",
    503: "The store cannot be used, or the service is shutting down.",
}
# Said in words: given a second media type or a 204, generators lose the type of the JSON reply.
STREAMS = (
    "With `Accept: text/event-stream` the reply is a stream of server-sent events, each an `Event`, "
    "or a 204 if the stream had already ended at `Last-Event-ID`."
)
PARAMETERS = {
    "keyed": {
        "name": "Idempotency-Key",
        "in": "header",
        "description": "A repeat joins the first request.",
        "schema": {"type": "string", "maxLength": MAX_KEY_LENGTH},
    },
    "streams": {
        "name": "Last-Event-ID",
        "in": "header",
        "description": "A stream goes on after this event.",
        "schema": {"type": "integer", "minimum": 0},
    },
    "takes_token": {
        "name": "token",
        "in": "query",
        "description": "Stands in for a key. See the task's /token route.",
        "schema": {"type": "string"},
    },
}


@dataclass
class Reference(Schema):
    ref: str | None = None


class Structs(OpenAPISchemaPlugin):
    """Leaves structs to msgspec, whose schemas keep the descriptions and bounds that Litestar's lose."""

    def __init__(self) -> None:
        self.shapes: dict[Any, None] = {}

    def is_plugin_supported_field(self, field_definition: FieldDefinition) -> bool:
        return not field_definition.is_union and field_definition.is_subclass_of(msgspec.Struct)

    def to_openapi_schema(self, field_definition: FieldDefinition, schema_creator: object) -> Schema:
        return Reference(ref=self.refer_to(field_definition.annotation)["$ref"])

    def refer_to(self, shape: type) -> JsonObject:
        self.shapes[shape] = None
        return {"$ref": SCHEMAS + shape.__name__}

    def components(self) -> JsonObject:
        references, schemas = msgspec.json.schema_components(self.shapes, ref_template=SCHEMAS + "{name}")
        if renamed := [each["$ref"] for each in references if each not in map(self.refer_to, self.shapes)]:
            raise TypeError(f"Each struct of the API needs a name of its own: {renamed}")
        return dict(sorted(schemas.items()))


@cache
def openapi_document() -> JsonObject:
    """Made on an app of its own, so that the service's start pays nothing for it."""
    structs = Structs()
    config = OpenAPIConfig("Skillyard", version("skillyard"), description=ABOUT)
    app = Litestar(
        [Router("/", route_handlers=ROUTES)],
        request_class=ApiRequest,
        dependencies=DEPENDENCIES,
        openapi_config=config,
        plugins=[structs],
        logging_config=None,
    )
    document = app.openapi_schema.to_schema()
    operations = [
        _completed(document["paths"][route.path_format][method.lower()], route.path_format, handler, structs)
        for route in app.routes
        if isinstance(route, HTTPRoute)
        for method, (handler, _) in route.route_handler_map.items()
        if handler.resolve_include_in_schema()
    ]
    event = _event_union(structs)
    schemas = structs.components() | {"Event": event}
    _drop_defaults([operation.get("requestBody") for operation in operations], schemas)
    # The empty choice is for a service that has no keys.
    document["security"] = [*({name: []} for name in KEY_SCHEMES), {}]
    document["components"] = {"schemas": schemas, "securitySchemes": KEY_SCHEMES}
    # Without it, a client takes the address that it got the document from, also under a prefix.
    del document["servers"]
    return document


def _completed(operation: JsonObject, path: str, handler: HTTPRouteHandler, structs: Structs) -> JsonObject:
    options = handler.opt
    if not handler.deprecated:
        del operation["deprecated"]
    operation["summary"], _, description = (inspect.getdoc(handler.fn) or "").partition("\n\n")
    if description := f"{description} {STREAMS if options.get('streams') else ''}".strip():
        operation["description"] = description
    if options.get("public"):
        operation["security"] = []

    declared = sorted(
        operation.get("parameters", ()), key=lambda each: f"{path}{{{each['name']}}}".index(f"{{{each['name']}}}")
    )
    operation["parameters"] = [
        *map(_parameter, declared),
        *(PARAMETERS[name] for name in PARAMETERS if name in options),
    ]

    data = handler.parsed_fn_signature.parameters.get("data")
    if body := data.annotation if data else options.get("body"):
        operation["requestBody"] = _request_body(body, structs)

    # Litestar's own 400 is never sent.
    operation["responses"].pop("400", None)
    success = operation["responses"][str(handler.status_code)]
    success["description"] = "Done."
    success.pop("headers", None)
    if download := success.get("content", {}).get("application/octet-stream"):
        download["schema"]["format"] = "binary"
    applies = {
        401: not options.get("public"),
        404: "{" in path or options.get("can_be_off"),
        409: options.get("conflicts"),
        413: body,
        422: body or any(each["in"] != "path" for each in operation["parameters"]),
        429: not options.get("public"),
    }
    for status, meaning in REFUSALS.items():
        if applies.get(status, True):
            error = {"application/json": {"schema": structs.refer_to(Error)}}
            operation["responses"][str(status)] = {"description": meaning, "content": error}
    return operation


def _request_body(shape: Any, structs: Structs) -> JsonObject:
    if shape is Json:
        return {"content": {"application/json": {"schema": {}}}}
    media_type = "multipart/form-data" if shape is Upload else "application/json"
    required = any(field.required for field in msgspec.structs.fields(shape))
    return {"required": required, "content": {media_type: {"schema": structs.refer_to(shape)}}}


def _parameter(declared: JsonObject) -> JsonObject:
    """An optional parameter is left out, and is never null."""
    schema = declared["schema"]
    schema.pop("description", None)
    schema |= schema.pop("oneOf", [{}])[0]
    if "enum" in schema:
        schema |= {"type": "string", "enum": [choice for choice in schema["enum"] if choice is not None]}
    return {key: declared[key] for key in ("name", "in", "description", "required", "schema") if key in declared}


def _event_union(structs: Structs) -> JsonObject:
    envelope = [
        (field.name, field.type) for field in msgspec.structs.fields(Event) if field.name not in {"type", "data"}
    ]
    mapping = {}
    for name, data in EVENT_DATA.items():
        title = re.sub(r"[._]", "", name.title()) + "Event"
        mapping[name] = structs.refer_to(msgspec.defstruct(title, [*envelope, ("data", data)], tag=name))["$ref"]
    return {
        "description": "An entry of a task's log. Ignore types and fields that you do not know.",
        "oneOf": [{"$ref": reference} for reference in mapping.values()],
        "discriminator": {"propertyName": "type", "mapping": mapping},
    }


def _drop_defaults(bodies: object, schemas: JsonObject) -> None:
    """Generators take a field with a default for one that is always there, and would make every request give it."""
    reached: set[str] = set()
    unread = [bodies]
    while unread:
        for name in set(re.findall(f'{SCHEMAS}([^"]+)', json.dumps(unread.pop()))) - reached:
            reached.add(name)
            unread.append(schemas[name])
            for field in schemas[name].get("properties", {}).values():
                if (default := field.pop("default", None)) not in (None, "", [], {}):
                    field["description"] = f"{field.get('description', '')} By default `{json.dumps(default)}`.".strip()
