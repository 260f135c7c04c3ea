"""One operation of a document, read into a skill."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import httpx

from skillyard.core.errors import DefinitionError
from skillyard.core.skills import Skill
from skillyard.core.values import JsonObject
from skillyard.sources.carrier import HEADER_NAME, needs_of
from skillyard.sources.openapi.bodies import Bodies, is_binary, is_text
from skillyard.sources.openapi.document import Document, field
from skillyard.sources.openapi.operation import Api, Operation, fixed_query
from skillyard.sources.openapi.parameters import Parameter
from skillyard.sources.openapi.paths import PLACEHOLDER, route
from skillyard.sources.openapi.schemas import Schemas
from skillyard.sources.openapi.swagger import modern_operation
from skillyard.sources.responses import essence, http_url, is_json

_MANAGED_HEADERS = frozenset(
    {"accept", "content-type", "authorization", "proxy-authorization", "cookie", "traceparent", "tracestate"}
    | {"host", "content-length", "transfer-encoding", "accept-encoding", "connection", "upgrade", "expect", "te"}
)


@dataclass(frozen=True)
class Listed:
    """An operation as the document has it."""

    method: str
    template: str
    path_item: JsonObject
    node: JsonObject

    @property
    def id(self) -> str:
        return str(self.node.get("operationId") or "")

    @property
    def label(self) -> str:
        return f"{self.method} {self.template}"


@dataclass(frozen=True)
class _Declared:
    parameter: Parameter
    schema: JsonObject
    required: bool


class OperationReader:
    def __init__(
        self, document: Document, api: Api, source: str, base_url: httpx.URL | None, spec_url: httpx.URL | None
    ) -> None:
        self._document = document
        self._schemas = Schemas(document)
        self._api = api
        self._source = source
        self._base_url = base_url
        self._spec_url = spec_url

    def skill(self, name: str, listed: Listed) -> Skill:
        template, path_item, node = listed.template, listed.path_item, listed.node
        if self._document.is_swagger:
            scheme = self._spec_url.scheme if self._spec_url else "https"
            node = modern_operation(self._document, path_item, node, scheme)
            path_item = path_item | {"parameters": []}
        server = self._base_url or self._server(node, path_item, self._document.root)
        request_body = self._document.resolve(field(node, "requestBody", dict), "`requestBody`")
        content = field(request_body, "content", dict)
        body = Bodies.described(content, listed.method, self._schemas) if content else None
        configured = self._configured(server, template)
        declared = [
            item for item in self._declared(template, path_item, node) if _identity(item.parameter) not in configured
        ]
        arguments = _by_argument_name(declared, reserved=["body"] if body else [])

        properties = {argument: item.schema for argument, item in arguments.items()}
        required = [argument for argument, item in arguments.items() if item.required]
        if body:
            properties["body"] = _described(body.schema, request_body, overriding=not body.is_file)
            required += ["body"] if request_body.get("required") else []
        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

        parameters = {argument: item.parameter for argument, item in arguments.items()}
        operation = Operation(self._api, listed.method, server, template, parameters, body, *self._replies(node))
        return Skill(
            name=name,
            description=_description(node, path_item) or listed.label,
            parameters=self._schemas.with_definitions(schema),
            run=operation.run,
            idempotent=operation.idempotent,
            lane=self._source,
            read_only=operation.idempotent,
            credentials=needs_of(self._api.carrier),
            source=self._source,
        )

    def _server(self, *nearest_first: JsonObject) -> httpx.URL:
        servers = next(filter(None, (field(node, "servers", list) for node in nearest_first)), [{"url": "/"}])
        server = self._document.resolve(servers[0], "A server")
        variables = field(server, "variables", dict)
        url = PLACEHOLDER.sub(
            lambda match: str(field(variables, match[1], dict).get("default", match[0])), field(server, "url", str)
        )
        try:
            if "{" not in url:
                return http_url(str(self._spec_url.join(url)) if self._spec_url else url)
        except (httpx.InvalidURL, ValueError):
            pass
        raise NoServer("The document gives no whole server URL. Set `base_url`.")

    def _configured(self, server: httpx.URL, template: str) -> set[tuple[str, str]]:
        """Parameters that the operator or the protocol has set, and which are therefore not arguments."""
        headers = {name.lower(): value for name, value in self._api.headers.items()}
        carrier = self._api.carrier
        carried = {("header", carrier.header_name or ""), ("query", carrier.query or "")} if carrier else set()
        return (
            carried
            | {("header", name) for name in _MANAGED_HEADERS.union(headers)}
            | {("cookie", pair.partition("=")[0].strip()) for pair in headers.get("cookie", "").split(";")}
            | {("query", name) for name in (*server.params, *httpx.QueryParams(fixed_query(template)))}
        )

    def _declared(self, template: str, path_item: JsonObject, node: JsonObject) -> Iterator[_Declared]:
        placeholders = PLACEHOLDER.findall(route(template))
        undeclared = [{"name": name, "in": "path", "schema": {"type": "string"}} for name in placeholders]
        found: dict[tuple[str, str], tuple[Parameter, JsonObject, JsonObject]] = {}
        for entry in (*undeclared, *field(path_item, "parameters", list), *field(node, "parameters", list)):
            entry = self._document.resolve(entry, "A parameter")
            name, location = field(entry, "name", str), field(entry, "in", str)
            if not name or (location == "header" and not HEADER_NAME.fullmatch(name)):
                raise DefinitionError(f"{name!r} cannot be the name of a {location} parameter.")
            content = field(entry, "content", dict)
            media_type = next(iter(content), "")
            parameter = Parameter.described(name, location, entry, as_json=is_json(essence(media_type)))
            found[_identity(parameter)] = parameter, entry, field(content, media_type, dict) or entry
        for parameter, entry, holder in found.values():
            in_path = parameter.location == "path"
            if not in_path or parameter.name in placeholders:
                schema = self._schemas.convert({} if holder.get("schema") is None else holder["schema"])
                yield _Declared(parameter, _described(schema, entry), in_path or bool(entry.get("required")))

    def _replies(self, node: JsonObject) -> tuple[str, bool]:
        """The `Accept` header, and whether every success is a file. A fault here is no reason to lose the operation."""
        content: JsonObject = {}
        try:
            for status, response in field(node, "responses", dict).items():
                if status.startswith("2"):
                    content |= field(self._document.resolve(response, "A response"), "content", dict)
            files = [
                is_binary(field(content, name, dict).get("schema"))
                or not (is_json(essence(name)) or is_text(essence(name)) or name == "*/*")
                for name in content
            ]
        except DefinitionError:
            files = []
        json_types = [essence(name) for name in content if is_json(essence(name)) and "*" not in name]
        downloads = bool(files) and all(files)
        return "*/*" if downloads else f"{next(iter(json_types), 'application/json')}, */*;q=0.8", downloads


class NoServer(DefinitionError):
    """One cause for all of a document's operations, so it is reported once."""


def _identity(parameter: Parameter) -> tuple[str, str]:
    return parameter.location, parameter.name.lower() if parameter.location == "header" else parameter.name


def _by_argument_name(declared: list[_Declared], reserved: list[str]) -> dict[str, _Declared]:
    uses = Counter([*reserved, *(item.parameter.name for item in declared)])
    arguments: dict[str, _Declared] = {}
    for item in declared:
        name = item.parameter.name
        if uses[name] > 1:
            while name in uses or name in arguments:
                name += f"_{item.parameter.location}"
        arguments[name] = item
    return arguments


def _described(schema: JsonObject, node: JsonObject, *, overriding: bool = True) -> JsonObject:
    if not (description := str(node.get("description") or "").strip()):
        return schema
    return schema | {"description": description if overriding else f"{description} {schema['description']}"}


def _description(node: JsonObject, path_item: JsonObject) -> str:
    described = node if node.get("summary") or node.get("description") else path_item
    texts = [str(described.get(key) or "").strip() for key in ("summary", "description")]
    return "\n\n".join(filter(None, dict.fromkeys([*texts, "Deprecated." if node.get("deprecated") else ""])))
