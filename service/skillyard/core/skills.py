"""What a source gives the catalogue."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol, TypeAlias

import msgspec
from msgspec import Meta, Struct

from skillyard.core.credentials import CredentialNeed
from skillyard.core.errors import DefinitionError
from skillyard.core.hooks import Hook
from skillyard.core.permissions import Permissions
from skillyard.core.policies import Approval, Limit, Retry
from skillyard.core.values import Json, JsonObject

NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")

SkillName: TypeAlias = Annotated[str, Meta(pattern=f"^{NAME.pattern}$")]
POLICY_TYPES: dict[str, Any] = {
    "retry": Retry | None,
    "limit": Limit | None,
    "reconcile": SkillName | None,
    "undo": SkillName | None,
    "on_failure": Literal["undo"] | None,
    "internal": bool,
    "isolated": bool,
}


class Code(Struct, frozen=True):
    """What a worker imports: a `module`, or else one version of a skill file.

    `files` holds that file and the siblings that it imports, by path. One that `is_isolated` runs only in workers.
    """

    path: str
    files: tuple[tuple[str, bytes], ...] = ()
    is_isolated: bool = False
    module: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Skill:
    """Anything callable, whatever its source. `run` takes the validated arguments and the call's `Context`."""

    name: str
    description: str
    parameters: JsonObject
    run: Callable[[JsonObject, Any], Awaitable[object]]
    returns: JsonObject | None = None
    timeout: float | None = None
    idempotent: bool = False
    sequential: bool = False
    approval: bool | Approval = False
    replayable: bool = False
    # It may wait, and is then entered again. After a crash it is not, unless it is also repeatable.
    resumable: bool = False
    # Once a child is `unknown`, no further child starts, and the call is `unknown` too.
    halts_on_unknown: bool = False
    retry: Retry | None = None
    limit: Limit | None = None
    reconcile: str | None = None
    undo: str | None = None
    on_failure: Literal["undo"] | None = None
    internal: bool = False
    isolated: bool = False
    # What the operator's policy tables ask, on top of the skill's own approval.
    added_approvals: Sequence[Approval] = ()
    # Calls of one batch in the same lane keep their order, unless both are read-only.
    lane: str | None = None
    read_only: bool = False
    permissions: Permissions | None = None
    credentials: Sequence[CredentialNeed] = ()
    examples: Sequence[JsonObject] = ()
    source: str = ""
    # For a skill of a skill file. It is worked out only when a worker needs it.
    code: Callable[[], Code] | None = None

    @property
    def repeatable(self) -> bool:
        """Whether it may be entered again from the top, with its finished children replayed."""
        return self.idempotent or self.replayable

    @property
    def approvals(self) -> list[Approval]:
        if not self.approval:
            return list(self.added_approvals)
        return [self.approval if isinstance(self.approval, Approval) else Approval(), *self.added_approvals]

    def problem(self, option: str, message: str) -> "Problem":
        """A fault in one of its options, at the place where that is declared."""
        file, _, line = self.source.rpartition(":")
        return Problem(file, message, int(line)) if file and line.isdecimal() else Problem(self.source, message)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not NAME.fullmatch(self.name):
            raise DefinitionError(f"The skill name {self.name!r} must be 1 to 128 of A-Z, a-z, 0-9, '_', '.' and '-'.")
        if not isinstance(self.description, str):
            raise DefinitionError(f"The description of {self.name} must be a string.")
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise DefinitionError(f"The timeout of {self.name} must be a positive number of seconds.")
        for option, kind in POLICY_TYPES.items():
            if (value := getattr(self, option)) is not getattr(Skill, option):
                object.__setattr__(self, option, checked_option(self.name, option, value, kind))


class WorkerPool(Protocol):
    async def run(self, skill: Skill, arguments: JsonObject, context: Any) -> object:
        """As `skill.run`, in a worker process. Raises `WorkerDied` if that dies."""


def checked_option(skill: str, option: str, value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise DefinitionError(f"The option {option} of {skill} is invalid: {str(error).rstrip('.')}.") from None


class SkillFolder(Struct, frozen=True):
    """A folder with a SKILL.md, as listed to callers and models."""

    name: str
    description: str
    source: str
    metadata: dict[str, Json] = {}


class Problem(Struct, frozen=True):
    """Something that a source skipped (an error) or loaded in spite of (a warning)."""

    source: str
    message: str
    line: int | None = None
    severity: str = "error"

    def __str__(self) -> str:
        return f"{self.source}{'' if self.line is None else f':{self.line}'}: {self.message}"


class PolicyTable(Struct, frozen=True):
    """What the operator sets for the skills that match a glob. `options` holds fields of `Skill`."""

    glob: str
    options: dict[str, Any]
    approval: Approval | bool | None
    source: str
    line: int | None

    def problem(self, message: str, severity: str = "error") -> Problem:
        return Problem(self.source, f'[policy."{self.glob}"]: {message}', self.line, severity)


@dataclass(frozen=True)
class Loaded:
    """All that one source yielded."""

    skills: Sequence[Skill] = ()
    folders: Sequence[SkillFolder] = ()
    problems: Sequence[Problem] = ()
    hooks: Sequence[Hook] = ()

    def __add__(self, other: "Loaded") -> "Loaded":
        return Loaded(
            [*self.skills, *other.skills],
            [*self.folders, *other.folders],
            [*self.problems, *other.problems],
            [*self.hooks, *other.hooks],
        )
