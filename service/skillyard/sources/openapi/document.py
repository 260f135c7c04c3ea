"""An OpenAPI document: its text read, and its references followed."""

import json
from pathlib import Path, PurePosixPath
from typing import TypeVar
from urllib.parse import quote, unquote

import yaml

from skillyard.core.errors import DefinitionError
from skillyard.core.pointers import locate, pointer_to
from skillyard.core.text import decode_text
from skillyard.core.values import Json, JsonObject
from skillyard.sources.yaml_values import read_yaml

T = TypeVar("T")

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}
_DATA = ("const", "enum", "default")
_NAMED_SCHEMAS = ("properties", "schemas", "definitions", "$defs")


class Unreadable(DefinitionError):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class Document:
    """`path` is where a local document lies. Its references may lead to the files in that folder and below."""

    def __init__(self, content: bytes, path: Path | None = None) -> None:
        root = _parse(content)
        version = str(root.get("openapi") or root.get("swagger")) if isinstance(root, dict) else ""
        self.is_swagger = version in ("2", "2.0")
        if not (self.is_swagger or version.startswith("3.")):
            raise Unreadable("The document is not OpenAPI 3 or Swagger 2.0: it has no such version at its top.")
        self.ignores_beside_references = self.is_swagger or version.startswith("3.0")
        self.root: JsonObject = root
        self._path = path.resolve() if path else None
        self._files: dict[str, Json] = {"": root}

    def canonical(self, reference: Json) -> str:
        """One spelling for each target: the file's path from the document's folder, if it is another, and `#…`."""
        if not isinstance(reference, str):
            raise DefinitionError(f"A $ref must be text, not {reference!r:.60}.")
        file, _, fragment = reference.partition("#")
        if not file:
            return f"#{fragment}"
        if self._path is None or _is_url(file):
            raise DefinitionError(f"The $ref {reference!r} is not a file beside a local document, and is not fetched.")
        try:
            path = (self._path.parent / unquote(file)).resolve()
            name = path.relative_to(self._path.parent).as_posix()
        except (OSError, RuntimeError, ValueError):
            raise DefinitionError(f"The $ref {reference!r} leads out of the document's folder.") from None
        return f"{'' if path == self._path else quote(name)}#{fragment}"

    def target(self, reference: Json) -> Json:
        file, _, fragment = self.canonical(reference).partition("#")
        pointer = unquote(fragment)
        if not (pointer.startswith("/") or (file and not pointer)):
            raise DefinitionError(f"The $ref {reference!r} is not a pointer, such as '#/components/schemas/Pet'.")
        try:
            return locate(self._file(file), pointer)[1]
        except LookupError:
            raise DefinitionError(f"The $ref {reference!r} points to nothing.") from None

    def _file(self, name: str) -> Json:
        if name not in self._files and self._path:
            try:
                if not (path := self._path.parent / unquote(name)).is_file():
                    raise Unreadable("There is no such file.")
                self._files[name] = _parse(read_file(path), name)
            except (Unreadable, OSError) as error:
                self._files[name] = Unreadable(f"A $ref leads to {unquote(name)}. {error}")
        if isinstance(content := self._files[name], Unreadable):
            raise DefinitionError(content.message)
        return content

    def resolve(self, node: Json, what: str) -> JsonObject:
        """The object that `node` is or refers to. Fields beside a `$ref` win over the target's."""
        seen = []
        while isinstance(node, dict) and "$ref" in node:
            reference = node["$ref"]
            if reference in seen:
                raise DefinitionError(f"The $ref {reference!r} only leads back to itself.")
            seen.append(reference)
            target = self.target(reference)
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            node = target | siblings if isinstance(target, dict) else target
        if not isinstance(node, dict):
            raise DefinitionError(f"{what} must be an object.")
        return node


def field(node: JsonObject, key: str, kind: type[T]) -> T:
    """Empty when it is left out or null."""
    value = node.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise DefinitionError(f"`{key}` must be {_KINDS[kind]}.")
    return value


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise Unreadable(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None


def _parse(content: bytes, file: str = "") -> Json:
    try:
        text = decode_text(content)
        value = _value_of(text)
        return _with_whole_references(value, file) if file or "$recursiveRef" in text else value
    except UnicodeDecodeError:
        raise Unreadable("The document is not valid YAML or JSON: it is not text.") from None
    except RecursionError:
        raise Unreadable("The document is nested too deeply.") from None


def _is_url(address: str) -> bool:
    return address.startswith("//") or ":" in address.partition("/")[0]


def _with_whole_references(node: Json, file: str, place: tuple[str | int, ...] = (), anchor: str = "") -> Json:
    """Each reference is made to count from the main document, so that its meaning does not depend on its place.

    `$recursiveRef` names the nearest schema with `$recursiveAnchor`, or else the named schema that holds it.
    """
    if isinstance(node, list):
        return [_with_whole_references(item, file, (*place, index), anchor) for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if node.get("$recursiveAnchor") is True or place[:-1] in (("components", "schemas"), ("definitions",)):
        anchor = quote(pointer_to(place))
    holds_names = not place or place[-1] in _NAMED_SCHEMAS
    node = {
        key: value if key in _DATA and not holds_names else _with_whole_references(value, file, (*place, key), anchor)
        for key, value in node.items()
    }
    if node.get("$recursiveRef") == "#":
        del node["$recursiveRef"]
        node["$ref"] = f"#{anchor}"
    if isinstance(reference := node.get("$ref"), str):
        address, _, fragment = reference.partition("#")
        if not _is_url(address):
            node["$ref"] = f"{PurePosixPath(file).parent / address if address else file}#{fragment}"
    return node


def _value_of(text: str) -> Json:
    json_fault = None
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            json_fault = Unreadable(f"The document is not valid JSON: {error}.", getattr(error, "lineno", None))
    try:
        return read_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise json_fault or Unreadable(f"The document is not valid YAML: {error.problem}.", line) from None
    except yaml.YAMLError as error:
        raise json_fault or Unreadable(f"The document is not valid YAML: {str(error).splitlines()[0]}.") from None
