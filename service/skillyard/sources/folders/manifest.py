"""Turns one SKILL.md into a `SkillFolder`, and says where it departs from the format."""

import re
import unicodedata
from pathlib import Path

from skillyard.core.errors import DefinitionError
from skillyard.core.skills import Loaded, Problem, SkillFolder
from skillyard.core.values import Json, JsonObject
from skillyard.sources.folders import front_matter
from skillyard.sources.folders.files import Bounds
from skillyard.sources.folders.front_matter import Warn
from skillyard.sources.folders.links import link_warnings
from skillyard.sources.text import read_authored

MAX_BYTES = 1 << 20
_MAX_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}
_FIELDS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
# A tool's brackets can hold spaces and commas, as in `Bash(git add:*)`.
_TOOL = re.compile(r"(?:[^\s,()]|\([^()]*\))+")


class _LoadedFolder(SkillFolder, frozen=True, dict=True):
    """It keeps its `instructions` as an attribute that is no field, so that no listing carries them."""


def load_manifest(path: Path, *, any_folder_name: bool = False, bounds: Bounds | None = None) -> Loaded:
    """One folder and its warnings, or no folder and an error.

    `any_folder_name` is for one that will be renamed. With `bounds`, its links are checked too.
    """
    problems: list[Problem] = []

    def warn(message: str, line: int | None = None) -> None:
        problem = Problem(str(path), message, line, "warning")
        if problem not in problems:
            problems.append(problem)

    try:
        fields, instructions = _read(path, warn)
        folder = _describe(path.parent, fields, warn)
        vars(folder)["instructions"] = instructions
    except (OSError, DefinitionError) as error:
        cause = f"It cannot be read: {error.strerror}." if isinstance(error, OSError) else error.message
        return Loaded(problems=[*problems, Problem(str(path), f"Skipped. {cause}")])
    if not any_folder_name and folder.name not in _folder_names(path.parent):
        warn(f"The name {folder.name!r} is not the folder's name, {Path(folder.source).name!r}.")
    for message in link_warnings(Path(folder.source), instructions, bounds) if bounds is not None else ():
        warn(message)
    return Loaded(folders=[folder], problems=problems)


def read_instructions(path: Path, folder: SkillFolder) -> str:
    """As they are now, or as they were loaded while the file is broken or half written."""
    return str(vars(next(iter(load_manifest(path).folders), folder))["instructions"])


def is_valid_name(name: str) -> bool:
    """Lower-case words of any script, joined by single hyphens. Marks count: Hindi and Thai need them."""
    return name == name.lower() and all(
        word and all(unicodedata.category(character)[0] in "LNM" for character in word) for word in name.split("-")
    )


def _read_text(path: Path, warn: Warn) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise DefinitionError(f"The file is larger than {MAX_BYTES} bytes. Move the details into other files.")
    if (authored := read_authored(data)) is None:
        raise DefinitionError("The file is not text. Save it as UTF-8.")
    if authored.doubt:
        warn(authored.doubt, None)
    return authored.text


def _read(path: Path, warn: Warn) -> tuple[JsonObject, str]:
    source, first_line, body = front_matter.split(_read_text(path, warn))
    if source is not None:
        return front_matter.parse(source, first_line, warn), body.strip("\n")
    if body.lstrip("\n").startswith("---"):
        raise DefinitionError("The front matter must open and close with a line that holds only `---`.")
    raise DefinitionError("The file must start with front matter: `---`, a name and a description, and `---`.")


def _describe(folder: Path, fields: JsonObject, warn: Warn) -> SkillFolder:
    for key in [key for key in fields if key not in _FIELDS]:
        known = key.lower().replace("_", "-")
        if known in _FIELDS and known not in fields:
            fields[known] = fields.pop(key)
            warn(f"The field {key!r} was read as {known!r}.", None)
        else:
            warn(f"The field {key!r} is not in the Agent Skills format. Move it under 'metadata'.", None)
    for key, limit in _MAX_LENGTHS.items():
        if isinstance(value := fields.get(key), str) and (length := len(_normal(value))) > limit:
            warn(f"The {key} has {length} characters, and the format allows {limit}.", None)
    description = fields.pop("description", "")
    if not isinstance(description, str) or not description.strip():
        raise DefinitionError("It has no description, so a model could not tell when to use it.")
    name = _name(fields.pop("name", ""), folder, warn)
    if "allowed-tools" in fields:
        fields["allowed-tools"] = _tools(fields["allowed-tools"], warn)
    metadata = fields.pop("metadata", "") or {}
    if not isinstance(metadata, dict):
        warn("The field 'metadata' should hold `key: value` lines.", None)
        metadata = {"metadata": metadata}
    return _LoadedFolder(name, description.strip(), str(folder.resolve()), metadata | fields)


def _name(given: Json, folder: Path, warn: Warn) -> str:
    name = " ".join(_normal(given).split()) if isinstance(given, str) else ""
    if not name:
        warn("It has no name, so the folder's name is used.", None)
        return _folder_names(folder)[0]
    if not is_valid_name(name):
        warn(f"The name {name!r} should be lower-case letters and digits, with single hyphens between them.", None)
    return name


def _folder_names(folder: Path) -> list[str]:
    """A linked folder goes by the link's name or by its own."""
    return [_normal(name) for name in (folder.name, folder.resolve().name) if name not in ("", "..")] or ["skill"]


def _tools(value: Json, warn: Warn) -> list[str]:
    if isinstance(value, str):
        return _TOOL.findall(value.strip("[]") if value.startswith("[") else value)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return value
    warn("The field 'allowed-tools' should be a string or a list of strings, and was left out.", None)
    return []


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())
