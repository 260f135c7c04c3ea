"""A skill's signature as Python, the way that code in `run_code` calls it."""

import builtins
import re
from collections.abc import Iterable
from keyword import iskeyword
from typing import Protocol

from skillyard.core.values import Json, JsonObject

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_TAKEN = {"Any", "Literal", "NotRequired", "TypedDict", "call", *vars(builtins)}


class Described(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def parameters(self) -> JsonObject: ...
    @property
    def returns(self) -> JsonObject | None: ...


def python_stub(skill: Described) -> str:
    """The classes that it needs, and then the function. Other names are those of `typing`."""
    prefix = _class_name(skill.name)
    given, returned = _Types(skill.parameters, set(_TAKEN)), skill.returns or {}
    schema = given.resolved(skill.parameters)
    properties, required = schema.get("properties", {}), schema.get("required", ())
    if skill.name not in _TAKEN and all(map(_is_name, [skill.name, *properties])):
        name, parameters = skill.name, ["*"] if properties else []
        for key, part in properties.items():
            default = repr(part["default"]) if isinstance(part, dict) and "default" in part else "..."
            kind = given.of(part, prefix + _class_name(key))
            parameters.append(f"{key}: {kind}" if key in required else f"{key}: {kind} = {default}")
        if schema.get("additionalProperties", not properties) is not False:
            parameters.append(f"**{'_' * sum(key.endswith('more') for key in properties)}more: Any")
    else:
        name = "call"
        parameters = [f"name: Literal[{skill.name!r}]", f"arguments: {given.of(schema, f'{prefix}Arguments')}"]
    result = _Types(returned, given.taken)
    signature = f"async def {name}({', '.join(parameters)}) -> {result.of(returned, f'{prefix}Result')}:"
    notes = [f"{key}: {note}" for key, part in properties.items() if (note := _note(part))]
    text = "\n\n".join(filter(None, [skill.description, "\n".join(notes)]))
    return "\n\n".join([*given.classes, *result.classes, f"{signature}\n{_docstring(text)}"]) + "\n"


class _Types:
    def __init__(self, root: JsonObject, taken: set[str]) -> None:
        self.classes: list[str] = []
        self.taken = taken
        self._root = root
        self._seen: dict[int, str] = {}

    def resolved(self, schema: Json) -> JsonObject:
        followed = set()
        while isinstance(schema, dict) and isinstance(reference := schema.get("$ref"), str):
            if reference in followed or not reference.startswith("#"):
                return {}
            followed.add(reference)
            schema = self._root
            for key in reference.split("/")[1:]:
                schema = schema.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(schema, dict) else None
        return schema if isinstance(schema, dict) else {}

    def of(self, given: Json, name: str) -> str:
        """Its annotation. An object with known fields becomes a class of about that name."""
        schema = self.resolved(given)
        if not schema:
            return "Any"
        if schema is not given and given["$ref"] != "#":
            name = _class_name(given["$ref"].rpartition("/")[2])
        if id(schema) not in self._seen:
            # What refers to itself is `Any` inside, unless it is a class.
            self._seen[id(schema)] = "Any"
            self._seen[id(schema)] = self._annotation(schema, name)
        return self._seen[id(schema)]

    def _annotation(self, schema: JsonObject, name: str) -> str:
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if values and all(isinstance(value, str | int | None) for value in values):
            return f"Literal[{', '.join(map(repr, values))}]"
        if "properties" not in schema and (options := schema.get("anyOf") or schema.get("oneOf")):
            return _union(self.of(option, name) for option in options)
        if len(schema.get("allOf", ())) == 1 and "properties" not in schema:
            return self.of(schema["allOf"][0], name)
        kinds = schema.get("type", "object" if "properties" in schema else [])
        return _union(self._of_kind(kind, schema, name) for kind in (kinds if isinstance(kinds, list) else [kinds]))

    def _of_kind(self, kind: str, schema: JsonObject, name: str) -> str:
        if kind == "array":
            items = [*schema.get("prefixItems", ()), *filter(None, [schema.get("items")])]
            return f"list[{_union(self.of(item, f'{name}Item') for item in items)}]"
        if kind != "object":
            return _SCALARS.get(kind, "Any")
        if not schema.get("properties"):
            return f"dict[str, {self.of(schema.get('additionalProperties'), f'{name}Value')}]"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        self._seen[id(schema)] = name
        fields, required = {}, schema.get("required", ())
        for key, part in schema["properties"].items():
            annotation = self.of(part, name + _class_name(key))
            fields[key] = annotation if key in required else f"NotRequired[{annotation}]"
        if all(map(_is_name, fields)):
            notes = {key: f"  # {note}" for key, part in schema["properties"].items() if (note := _note(part))}
            body = "".join(f"\n    {key}: {annotation}{notes.get(key, '')}" for key, annotation in fields.items())
            self.classes.append(f"class {name}(TypedDict):{body}")
        else:
            body = ", ".join(f"{key!r}: {annotation}" for key, annotation in fields.items())
            self.classes.append(f"{name} = TypedDict({name!r}, {{{body}}})")
        return name


def _union(members: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(members))
    return "Any" if "Any" in distinct or not distinct else " | ".join(distinct)


def _is_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name)


def _class_name(name: str) -> str:
    joined = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", name))
    return joined if _is_name(joined) else f"_{joined}"


def _note(schema: Json) -> str:
    text = str(schema.get("description", "")) if isinstance(schema, dict) else ""
    return " ".join(text.replace("\0", " ").split())


def _docstring(text: str) -> str:
    lines = text.replace("\0", " ").replace("\\", "\\\\").strip().splitlines()
    body = re.sub(r'"(?=""|"?\Z)', r'\\"', "\n".join(f"    {line}".rstrip() for line in lines).lstrip())
    end = "\n    " if len(lines) > 1 else ""
    return f'    """{body}{end}"""' if body else "    ..."
