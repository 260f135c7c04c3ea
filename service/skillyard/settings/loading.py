"""Reads settings: a flag beats a variable, which beats the file."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from skillyard.core.errors import SettingsError
from skillyard.core.text import decode_unicode
from skillyard.core.values import Json, JsonObject
from skillyard.settings.shape import Settings

PREFIX = "SKILLYARD_"
DEFAULT_FILE = "skillyard.toml"

# Kubernetes sets these in every pod beside a Service that is named skillyard.
_SERVICE_LINK = re.compile(r"SKILLYARD_(\w+_)?(SERVICE_(HOST|PORT\w*)=.*|PORT_\d+_\w+=.*|PORT=tcp://.*)")
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_BOOLEANS = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


def load_settings(flags: Mapping[str, Any] | None = None, defaults: Mapping[str, Any] | None = None) -> Settings:
    given = msgspec.to_builtins(
        {name: value for name, value in (flags or {}).items() if value is not None}, enc_hook=str
    )
    if isinstance(given.get("skills"), str):
        given["skills"] = [given["skills"]]
    chosen = _merged(_from_variables(), given)
    path = chosen.get("config") or (DEFAULT_FILE if Path(DEFAULT_FILE).is_file() else None)
    values = _merged(dict(defaults or {}), _merged(_from_file(Path(path)) if path else {}, chosen))
    values = _checked(values, _shape(), "", "")
    # msgspec does not say which of a section's named tables is wrong, so each is first tried alone.
    for section in _shape().fields:
        if isinstance(section.type, inspect.DictType) and isinstance(tables := values.get(section.name), dict):
            for name, table in tables.items():
                _converted({section.name: {name: table}}, name)
    return _converted(values | {"config": path})


def _converted(values: JsonObject, table: str = "") -> Settings:
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        fault = str(error).replace("$.", "").replace("[...]", f'."{table}"', 1)
        raise SettingsError(f"A setting is wrong: {fault}.") from None


def variables() -> Iterator[tuple[str, tuple[str, ...], inspect.Type]]:
    """Each variable's name, with the place and type of its setting. Named tables can be set only in the file."""
    for outer in _shape().fields:
        kind = _bare(outer.type)
        if isinstance(kind, inspect.StructType):
            for inner in kind.fields:
                yield f"{PREFIX}{outer.name}_{inner.name}".upper(), (outer.name, inner.name), _bare(inner.type)
        elif not isinstance(kind, inspect.DictType):
            yield f"{PREFIX}{outer.name}".upper(), (outer.name,), kind


@cache
def _shape() -> inspect.StructType:
    shape = inspect.type_info(Settings)
    assert isinstance(shape, inspect.StructType)
    return shape


def _bare(kind: inspect.Type) -> inspect.Type:
    if isinstance(kind, inspect.Metadata):
        return _bare(kind.type)
    return _bare(kind.types[0]) if isinstance(kind, inspect.UnionType) else kind


def _from_variables() -> JsonObject:
    known = {name: (place, kind) for name, place, kind in variables()}
    values: JsonObject = {}
    for name, text in os.environ.items():
        if not name.startswith(PREFIX) or not text or _SERVICE_LINK.fullmatch(f"{name}={text}"):
            continue
        if name not in known:
            raise SettingsError(f"The variable {name} is not a setting.{_suggestion(name, known)}")
        (*tables, key), kind = known[name]
        value: Json = text
        if isinstance(kind, inspect.CollectionType):
            separators = f"[,{os.pathsep}]" if key in ("skills", "shared_folders") else ","
            value = [item.strip() for item in re.split(separators, text) if item.strip()]
        elif isinstance(kind, inspect.BoolType):
            value = _BOOLEANS.get(text.strip().lower(), text)
        (values.setdefault(tables[0], {}) if tables else values)[key] = value
    return values


def _from_file(path: Path) -> JsonObject:
    try:
        values = tomllib.loads(re.sub(r"\r\n?", "\n", decode_unicode(path.read_bytes())))
    except OSError as error:
        raise SettingsError(f"The settings file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path} is not UTF-8 (see byte {error.start}). Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from None
    values = _checked(values, _shape(), "", f" in {path}")
    return _anchored(_expanded(values, path), path.resolve().parent)


def _checked(value: Json, kind: inspect.Type, place: str, where: str) -> Json:
    """Refuses what msgspec would explain badly, and takes a choice in any letter case."""
    kind = _bare(kind)
    if isinstance(kind, inspect.LiteralType):
        for choice in kind.values:
            if str(choice).lower() == str(value).lower():
                return choice
        raise SettingsError(f"{place[:-1]}{where} must be one of {', '.join(map(str, kind.values))}, not {value!r}.")
    if isinstance(value, dict) and isinstance(kind, inspect.DictType):
        return {name: _checked(inner, kind.value_type, f"{place}{name}.", where) for name, inner in value.items()}
    if not (isinstance(value, dict) and isinstance(kind, inspect.StructType)):
        return value
    fields = {field.name: field.type for field in kind.fields}
    for name in value.keys() - fields.keys():
        hint = _suggestion(name, fields)
        # In TOML a key belongs to the last table above it, which catches people who append a line.
        if place and name in Settings.__struct_fields__:
            hint = f" To set {name} itself, move it above the first [table]."
        raise SettingsError(f"There is no setting {place}{name}{where}.{hint}")
    return {name: _checked(inner, fields[name], f"{place}{name}.", where) for name, inner in value.items()}


def _suggestion(name: str, names: Iterable[str]) -> str:
    return "".join(f" Did you mean {near}?" for near in get_close_matches(name, list(names), 1, cutoff=0.3))


def _expanded(value: Json, path: Path) -> Json:
    """`${NAME}` stands for an environment variable, which keeps secrets out of the file."""

    def look_up(reference: re.Match[str]) -> str:
        if reference[1] not in os.environ:
            raise SettingsError(f"{path} uses {reference[0]}, and that environment variable is not set.")
        return os.environ[reference[1]]

    if isinstance(value, dict):
        return {key: _expanded(inner, path) for key, inner in value.items()}
    if isinstance(value, list):
        return [_expanded(inner, path) for inner in value]
    return _REFERENCE.sub(look_up, value) if isinstance(value, str) else value


def _anchored(values: JsonObject, folder: Path) -> JsonObject:
    """Paths in the file are relative to the file, wherever the command is run."""

    def anchor(path: Json) -> Json:
        return str(folder / Path(path).expanduser()) if isinstance(path, str) and "://" not in path else path

    if "data" in values:
        values["data"] = anchor(values["data"])
    if isinstance(vault := values.get("vault"), dict) and "key_file" in vault:
        vault["key_file"] = anchor(vault["key_file"])
    if isinstance(sandbox := values.get("sandbox"), dict) and isinstance(sandbox.get("shared_folders"), list):
        sandbox["shared_folders"] = [anchor(path) for path in sandbox["shared_folders"]]
    if isinstance(skills := values.get("skills"), str | list):
        values["skills"] = [anchor(path) for path in ([skills] if isinstance(skills, str) else skills)]
    for section, key in ("knowledge", "path"), ("openapi", "spec"), ("mcp", "cwd"):
        tables = values.get(section)
        for table in tables.values() if isinstance(tables, dict) else ():
            if isinstance(table, dict) and (key in table or "command" in table):
                table[key] = anchor(table.get(key, "."))
    return values


def _merged(lower: JsonObject, higher: JsonObject) -> JsonObject:
    both = {name for name in higher if isinstance(higher[name], dict) and isinstance(lower.get(name), dict)}
    return lower | higher | {name: _merged(lower[name], higher[name]) for name in both}
