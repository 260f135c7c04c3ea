"""Other names for the parameters whose own names make a provider refuse a whole request, such as `$filter`."""

import re

from skillyard.core.names import alias
from skillyard.core.values import Json, JsonObject
from skillyard.schema.node import Node, members
from skillyard.schema.walk import map_subschemas, walk
from skillyard.schema.wording import Fault, Place, invalid_arguments, spell

# Anthropic's rule, which Bedrock shares.
_ACCEPTED = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def with_aliases(schema: JsonObject) -> JsonObject:
    """A simplified schema with its properties renamed at every depth."""
    renamed = map_subschemas(schema, with_aliases)
    if aliases := _aliases(schema):
        renamed["properties"] = {
            aliases.get(name, name): _described(part, name) if name in aliases else part
            for name, part in renamed["properties"].items()
        }
        if "required" in schema:
            renamed["required"] = [aliases.get(name, name) for name in schema["required"]]
    return renamed


def real_names(schema: JsonObject) -> dict[str, str]:
    """By alias, from anywhere in the schema."""
    return {other: name for _, part in walk(schema) for name, other in _aliases(part).items()}


def restore_names(value: Json, nodes: list[Node], names: dict[str, str], notes: list[str], place: Place = ()) -> Json:
    """A copy with the real name for each alias that stands where the schema declares that name."""
    if not nodes or not isinstance(value, dict | list):
        return value
    nodes = _with_branches(nodes)
    restored: dict[str | int, Json] = {}
    for given, member in members(value):
        key = given
        if isinstance(given, str) and given in names and _declared(names[given], nodes) and not _declared(given, nodes):
            key = names[given]
            notes.append(f"Read {spell((*place, given))} as the parameter {key!r}, whose alias it is.")
        if key in restored:
            raise invalid_arguments([Fault((*place, key), "one value", "one under its name and one under its alias")])
        inner = [child for node in nodes for child in node.children(key)] if isinstance(member, dict | list) else []
        restored[key] = restore_names(member, inner, names, notes, (*place, key))
    return restored if isinstance(value, dict) else list(restored.values())


def _aliases(schema: JsonObject) -> dict[str, str]:
    """An alias depends on the name alone, so it outlasts changes to the rest of the schema."""
    properties = schema.get("properties")
    return {name: alias(name) for name in properties if not _ACCEPTED.fullmatch(name)} if properties else {}


def _described(part: JsonObject, name: str) -> JsonObject:
    return {**part, "description": f"{part.get('description', '')} Stands for {name}".strip()}


def _declared(name: str, nodes: list[Node]) -> bool:
    return any(node.declares(name) for node in nodes)


def _with_branches(nodes: list[Node]) -> list[Node]:
    found = list(dict.fromkeys(nodes))
    for node in found:
        found += [branch for branches in node.unions for branch in branches if branch not in found]
    return found
