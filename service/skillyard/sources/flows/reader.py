"""A flow file's values as a skill."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, field

from skillyard.core.errors import DefinitionError
from skillyard.core.permissions import Permissions
from skillyard.core.policies import Approval, Limit, Retry
from skillyard.core.skills import NAME, SkillName
from skillyard.core.values import Json, JsonObject
from skillyard.schema import Validator
from skillyard.sources.flows.approvals import WrittenApproval, read_approval
from skillyard.sources.flows.document import read_document
from skillyard.sources.flows.flow import Flow, FlowFault, FlowSkill, Node, Place, line_of
from skillyard.sources.flows.links import Links, suggestion
from skillyard.sources.flows.run import run_flow
from skillyard.sources.flows.values import marker_of

Shape = TypeVar("Shape", bound=Struct)
_SCHEMA_KEYS = {"type", "properties", "required", "additionalProperties"}


class WrittenCall(Struct):
    name: str
    id: str | None = None
    arguments: JsonObject | None = None
    after: list[str] | str | None = None
    condition: Json = field(default=True, name="if")
    for_each: Json = UNSET


class WrittenFlow(Struct):
    description: Annotated[str, Meta(min_length=1)]
    calls: Annotated[list[Json], Meta(min_length=1)]
    name: str | None = None
    parameters: JsonObject | None = None
    returns: JsonObject | None = None
    output: Json = UNSET
    mode: Literal["concurrent", "sequential"] = "concurrent"
    timeout: Annotated[float, Meta(gt=0)] | None = None
    sequential: bool = False
    approval: WrittenApproval | bool = False
    retry: Retry | None = None
    limit: Limit | None = None
    reconcile: SkillName | None = None
    undo: SkillName | None = None
    on_failure: Literal["undo"] | None = None
    internal: bool = False
    permissions: Permissions | None = None
    examples: list[JsonObject] = []


def read_flow(content: bytes, path: str, default_name: str) -> FlowSkill:
    """Raises `FlowFault`, with the line."""
    document, lines = read_document(content)
    try:
        return _skill(_shaped(document, WrittenFlow, (), "A flow"), lines, path, default_name)
    except FlowFault as fault:
        fault.line = line_of(lines, fault.place)
        raise


def _skill(written: WrittenFlow, lines: Mapping[Place, int], path: str, default_name: str) -> FlowSkill:
    parameters = _parameters(written.parameters or {})
    _check_schema(written.returns or {}, ("returns",))
    properties = parameters["properties"]
    nodes = _nodes(written.calls, list(properties))
    ids = [node.id for node in nodes]
    output = {id: {"$result": id} for id in ids} if written.output is UNSET else written.output
    Links(properties, ids).check_value(output, ("output",))
    flow = Flow(path, lines, _defaults(parameters), nodes, written.mode == "sequential", output)
    approval: Approval | WrittenApproval | bool = written.approval
    if isinstance(approval, WrittenApproval):
        approval = read_approval(approval, properties)
    try:
        return FlowSkill(
            name=written.name or default_name,
            description=written.description.strip(),
            parameters=parameters,
            returns=written.returns,
            run=partial(run_flow, flow),
            timeout=written.timeout,
            sequential=written.sequential,
            approval=approval,
            retry=written.retry,
            limit=written.limit,
            reconcile=written.reconcile,
            undo=written.undo,
            on_failure=written.on_failure,
            internal=written.internal,
            replayable=True,
            permissions=written.permissions,
            examples=written.examples,
            source=path,
            flow=flow,
        )
    except DefinitionError as error:
        raise FlowFault(f"{error.message} Give the flow a `name` that is.", ("name",)) from None


def _parameters(written: JsonObject) -> JsonObject:
    schema = {"type": "object", "properties": {}, "additionalProperties": False} | written
    if schema["type"] != "object" or (written and written.keys().isdisjoint(_SCHEMA_KEYS)):
        raise FlowFault(
            "`parameters` is the JSON Schema of an object: list the parameters under `properties`.", ("parameters",)
        )
    _check_schema(schema, ("parameters",))
    return schema


def _defaults(parameters: JsonObject) -> JsonObject:
    declared = parameters["properties"].items()
    return {name: schema["default"] for name, schema in declared if isinstance(schema, dict) and "default" in schema}


def _check_schema(schema: JsonObject, place: Place) -> None:
    try:
        Validator(schema)
    except DefinitionError as error:
        inner = re.search(r" at #/(\S+):", error.message)
        keys = inner[1].split("/") if inner else ()
        raise FlowFault(f"In `{place[0]}`: {error.message}", (*place, *keys)) from None


def _nodes(entries: list[Json], parameters: list[str]) -> list[Node]:
    calls = [_shaped(entry, WrittenCall, ("calls", index), "A call") for index, entry in enumerate(entries)]
    ids = [call.id or call.name for call in calls]
    nodes = []
    for index, call in enumerate(calls):
        place, id = ("calls", index), ids[index]
        for key, text in ("name", call.name), ("id", id):
            if not NAME.fullmatch(text):
                raise FlowFault(f"The {key} {text!r} must be 1 to 128 of A-Z, a-z, 0-9, _, . and -.", (*place, key))
        if id in ids[:index]:
            raise FlowFault(f"The id {id!r} is already taken. Give each call an `id` of its own.", (*place, "id"))
        nodes.append(_node(call, id, Links(parameters, ids[:index], ids[index:]), place))
    return nodes


def _node(call: WrittenCall, id: str, links: Links, place: Place) -> Node:
    for index, awaited in enumerate([call.after] if isinstance(call.after, str) else call.after or ()):
        links.need(awaited, (*place, "after", index))
    if call.for_each is not UNSET:
        if not isinstance(call.for_each, list) and not marker_of(call.for_each):
            raise FlowFault("`for_each` takes a list, or a reference to one.", (*place, "for_each"))
        links.check_value(call.for_each, (*place, "for_each"))
        links.has_item = True
    links.check_condition(call.condition, (*place, "if"))
    filters = links.uses_item
    links.check_value(call.arguments, (*place, "arguments"))
    for_each = None if call.for_each is UNSET else call.for_each
    return Node(id, call.name, call.arguments or {}, links.needs, call.condition, filters, for_each, place)


def _shaped(value: Json, shape: type[Shape], place: Place, subject: str) -> Shape:
    keys = shape.__struct_encode_fields__
    if not isinstance(value, dict):
        raise FlowFault(f"{subject} is a mapping, with the keys {', '.join(keys)}.", place)
    for key in value:
        if key not in keys:
            hint = suggestion(key, keys) or f" It has: {', '.join(keys)}."
            raise FlowFault(f"{subject} has no key {key!r}.{hint}", (*place, key))
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        inner = re.search(r" - at `\$\.(\w+)", str(error))
        raise FlowFault(
            f"{subject} is invalid: {str(error).rstrip('.')}.", (*place, inner[1]) if inner else place
        ) from None
