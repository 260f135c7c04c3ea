"""What a skill's `examples` may hold."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field

from skillyard.core.calls import Call
from skillyard.core.errors import DefinitionError, SkillError, SkillyardError
from skillyard.core.paths import clean_path
from skillyard.core.skills import Problem, Skill
from skillyard.core.values import Json, JsonObject
from skillyard.schema import Validator, normalise

TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")


class HttpMock(Struct):
    url: str
    method: str = "GET"
    status: Annotated[int, Meta(ge=200, le=599)] = 200
    json: Json = UNSET
    text: str | None = None
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if self.json is not UNSET and self.text is not None:
            raise ValueError("Give `json` or `text`, not both")
        url = urlsplit(self.url)
        if "*" not in self.url and (url.scheme not in ("http", "https") or not url.hostname):
            raise ValueError("`url` must be whole, as in https://example.com/path, or a pattern with *")


class ErrorMock(Struct, forbid_unknown_fields=True):
    code: str = "skill_error"
    message: str = "The mocked call failed."
    retryable: bool = False
    details: Json = None


class Mocks(Struct):
    calls: JsonObject = {}
    http: list[HttpMock] = []
    model: list[Json] = []
    answers: list[Json] = []

    def __post_init__(self) -> None:
        for mock in self.calls.values():
            mocked_outcome(mock)
        for turn in self.model:
            for part in turn if isinstance(turn, list) else [turn]:
                if not isinstance(part, str) and not _is_call(part):
                    raise ValueError(
                        'A model\'s turn is a text, a call such as {"name", "arguments"}, or a list of them'
                    )


class Example(Struct):
    arguments: JsonObject = {}
    result: Json = UNSET
    type: str | JsonObject | UnsetType = UNSET
    error: str | UnsetType = UNSET
    name: str = ""
    files: dict[str, Any] = {}
    mocks: Mocks = field(default_factory=Mocks)
    credentials: dict[str, str] = {}

    def __post_init__(self) -> None:
        if sum(expected is not UNSET for expected in (self.result, self.type, self.error)) != 1:
            raise ValueError("It must say what to expect with exactly one of `result`, `type` and `error`")
        if isinstance(self.type, str) and self.type not in TYPES:
            raise ValueError(f"`type` is a JSON Schema or one of {', '.join(TYPES)}, not {self.type!r}")
        if isinstance(self.type, dict):
            Validator(self.type)


def mocked_outcome(mock: Json) -> tuple[Json, ErrorMock | None]:
    """A mock is the result itself, unless its only key is `result` or `error`."""
    if not isinstance(mock, dict) or mock.keys() not in ({"result"}, {"error"}):
        return mock, None
    if "result" in mock:
        return mock["result"], None
    error = mock["error"]
    try:
        return None, msgspec.convert({"code": error} if isinstance(error, str) else error, ErrorMock)
    except msgspec.ValidationError as fault:
        raise ValueError(f"A mocked `error` is a code, or an object with `code` and `message` ({fault})") from None


def listed_examples(skill: Skill) -> list[object]:
    """Anything but a list counts as one example, which is then refused with the reason."""
    given: object = skill.examples
    return list(given) if isinstance(given, list | tuple) else [[given]]


def label(given: object, number: int) -> str:
    name = given.get("name") if isinstance(given, Mapping) else None
    return name if isinstance(name, str) and name else str(number)


def read_example(given: object) -> Example:
    """Raises `DefinitionError`."""
    if not isinstance(given, Mapping):
        raise DefinitionError('`examples` must be a list of objects, such as [{"arguments": {}, "result": 1}].')
    try:
        _check_keys(given, Example)
        if isinstance(mocks := given.get("mocks"), Mapping):
            _check_keys(mocks, Mocks)
            for mock in http if isinstance(http := mocks.get("http"), list | tuple) else ():
                _check_keys(mock if isinstance(mock, Mapping) else {}, HttpMock)
        if isinstance(given.get("type"), type):
            raise ValueError(f"`type` is the name of a JSON type, not a Python class. Use one of {', '.join(TYPES)}")
        # Apart from the rest, since they may be bytes.
        files = {"files": given.get("files", {})}
        example = msgspec.convert(normalise({**given, "files": {}}) | files, Example)
        for path, content in example.files.items():
            clean_path(path)
            if not isinstance(content, str | bytes):
                raise ValueError(f"The file {path!r} must be given as text or bytes")
    except (ValueError, SkillyardError) as error:
        raise DefinitionError(f"{str(error).replace('$.', '').rstrip('.')}.") from None
    return example


def lint_examples(skill: Skill) -> list[Problem]:
    """The faults that show without running anything."""
    problems = []
    for number, given in enumerate(listed_examples(skill), 1):
        try:
            _check_against(skill, read_example(given))
        except SkillyardError as error:
            problems.append(Problem(skill.source, f"{skill.name}: In example {label(given, number)}: {error.message}"))
    return problems


def _check_against(skill: Skill, example: Example) -> None:
    if example.error != "invalid_arguments":
        Validator(skill.parameters).accept(example.arguments)
    if example.result is not UNSET and (fault := Validator(skill.returns or {}).explain(example.result)):
        raise SkillError(f"Its `result` is not what the skill declares. {fault}")


def _check_keys(given: Mapping[str, object], shape: type[Struct]) -> None:
    known = shape.__struct_fields__
    for key in given:
        if key not in known:
            near = get_close_matches(str(key), known, 1)
            hint = f"The nearest is `{near[0]}`" if near else f"The keys are {', '.join(known)}"
            raise ValueError(f"There is no key `{key}`. {hint}")


def _is_call(part: Json) -> bool:
    try:
        return bool(msgspec.convert({"id": "", **part}, Call).name)
    except (TypeError, msgspec.ValidationError):
        return False
