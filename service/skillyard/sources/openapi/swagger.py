"""Swagger 2.0, rewritten as OpenAPI 3 an operation at a time, so that a fault costs only that operation."""

from skillyard.core.errors import DefinitionError
from skillyard.core.values import JsonObject
from skillyard.sources.openapi.document import Document, field
from skillyard.sources.responses import essence

_MULTIPART, _FORM = "multipart/form-data", "application/x-www-form-urlencoded"
_STYLES = {"csv": None, "multi": None, "ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_NOT_OF_THE_SCHEMA = frozenset({"name", "in", "required", "allowEmptyValue", "collectionFormat", "schema"})


def modern_operation(document: Document, path_item: JsonObject, node: JsonObject, scheme: str) -> JsonObject:
    """With the path's parameters merged in. `scheme` is for a document that names none."""
    entries = [*field(path_item, "parameters", list), *field(node, "parameters", list)]
    resolved = [document.resolve(entry, "A parameter") for entry in entries]
    parameters = {(field(entry, "name", str), field(entry, "in", str)): entry for entry in resolved}.values()
    inherited = document.root | node
    consumes, produces, schemes = (_texts(inherited, key) for key in ("consumes", "produces", "schemes"))
    host = field(document.root, "host", str)
    scheme = next((known for known in ("https", "http") if known in schemes), scheme)
    base_path = "/" + field(document.root, "basePath", str).lstrip("/")
    return node | {
        "servers": [{"url": f"{scheme}://{host}{base_path}" if host else base_path}],
        "parameters": [_parameter(entry) for entry in parameters if entry.get("in") not in ("body", "formData")],
        "requestBody": _request_body(list(parameters), consumes),
        "responses": _responses(document, node, produces or ["application/json"]),
    }


def modern_schema(schema: JsonObject) -> JsonObject:
    """The keywords of one schema, and not of those inside it."""
    schema = dict(schema)
    if schema.get("type") == "file":
        schema |= {"type": "string", "format": "binary"}
    if schema.get("x-nullable") is True:
        schema["nullable"] = True
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", None)
    return schema


def _texts(node: JsonObject, key: str) -> list[str]:
    return [str(item) for item in field(node, key, list)]


def _schema(parameter: JsonObject) -> JsonObject:
    """A parameter is its own schema. Some documents give it one as well, as OpenAPI 3 would."""
    own = {key: value for key, value in parameter.items() if key not in _NOT_OF_THE_SCHEMA}
    if isinstance(items := own.get("items"), dict):
        if items.get("type") == "array":
            raise DefinitionError(f"The parameter {parameter.get('name')!r} is an array of arrays, which is not sent.")
        own["items"] = _schema(items)
    return field(parameter, "schema", dict) | own


def _style(parameter: JsonObject) -> JsonObject:
    if parameter.get("type") != "array":
        return {}
    written = field(parameter, "collectionFormat", str) or "csv"
    if written not in _STYLES:
        raise DefinitionError(f"`collectionFormat` must be one of {', '.join(_STYLES)}, not {written!r}.")
    return {"style": _STYLES[written], "explode": written == "multi"}


def _parameter(entry: JsonObject) -> JsonObject:
    kept = {key: entry.get(key) for key in ("name", "in", "required", "description")}
    return kept | {"schema": _schema(entry)} | _style(entry)


def _request_body(parameters: list[JsonObject], consumes: list[str]) -> JsonObject:
    for entry in reversed(parameters):
        if entry.get("in") == "body":
            media = {"schema": entry.get("schema")}
            return entry | {"content": dict.fromkeys(consumes or ["application/json"], media)}
    fields = {field(entry, "name", str): entry for entry in parameters if entry.get("in") == "formData"}
    if not fields:
        return {}
    properties = {name: _schema(entry) for name, entry in fields.items()}
    required = [name for name, entry in fields.items() if entry.get("required")]
    has_file = any("file" in (item.get("type"), field(item, "items", dict).get("type")) for item in properties.values())
    taken = {essence(media_type) for media_type in consumes}
    media = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {name: _style(entry) for name, entry in fields.items()},
    }
    is_multipart = has_file or (_MULTIPART in taken and _FORM not in taken)
    return {"required": bool(required), "content": {_MULTIPART if is_multipart else _FORM: media}}


def _responses(document: Document, node: JsonObject, produces: list[str]) -> JsonObject:
    """They only say what to accept and whether it is a file, so a fault here is no reason to lose the operation."""
    try:
        schemas = {
            status: modern_schema(field(document.resolve(response, "A response"), "schema", dict))
            for status, response in field(node, "responses", dict).items()
            if status.startswith("2")
        }
    except DefinitionError:
        return {}
    return {status: {"content": {kind: {"schema": schema} for kind in produces}} for status, schema in schemas.items()}
