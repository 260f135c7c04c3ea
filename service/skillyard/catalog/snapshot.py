"""The catalogue at one moment. A step keeps the snapshot it began with, so a reload never changes it midway."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial

from skillyard.catalog.suggestions import NameIndex
from skillyard.core.errors import SkillError
from skillyard.core.hooks import Hook
from skillyard.core.models import Tool
from skillyard.core.names import alias
from skillyard.core.permissions import Grants
from skillyard.core.policies import Limit
from skillyard.core.skills import Problem, Skill, SkillFolder
from skillyard.core.values import JsonObject, digest, shorten
from skillyard.schema import Validator, simplify

NAME_PREFIX = "functions."


class Registered:
    """A skill with its schemas compiled."""

    def __init__(self, skill: Skill) -> None:
        self.skill = skill
        self.parameters = Validator(skill.parameters)
        self.returns = None if skill.returns is None else Validator(skill.returns)

    def with_options_of(self, skill: Skill) -> "Registered":
        """For a skill with the same name, description and schemas."""
        twin = copy(self)
        twin.skill = skill
        return twin

    def name_repairs(self, called_as: str) -> list[str]:
        is_prefixed = called_as.startswith(NAME_PREFIX) and not self.skill.name.startswith(NAME_PREFIX)
        return [f"Removed the prefix {NAME_PREFIX!r} from the skill's name."] if is_prefixed else []

    @cached_property
    def version(self) -> str:
        """Changes when the skill's description or schemas do."""
        return digest([self.skill.description, self.skill.parameters, self.skill.returns])[:12]

    @cached_property
    def tool(self) -> Tool:
        return Tool(alias(self.skill.name), self.skill.description, simplify(self.skill.parameters))

    @property
    def properties(self) -> JsonObject:
        """Each parameter's schema, also of those behind a reference or in a union."""
        properties: JsonObject = self.tool.parameters["properties"]
        return properties

    @property
    def defaults(self) -> JsonObject:
        return {name: schema["default"] for name, schema in self.properties.items() if "default" in schema}


@dataclass(frozen=True, eq=False)
class Snapshot:
    registered: Mapping[str, Registered]
    folders: Mapping[str, SkillFolder]
    problems: Sequence[Problem]
    hooks: Sequence[Hook]
    # Apart from `registered`, so that no list, search or prompt has them.
    internal: Mapping[str, Registered]

    @cached_property
    def skills(self) -> Mapping[str, Skill]:
        return {name: self.registered[name].skill for name in sorted(self.registered)}

    @cached_property
    def all_skills(self) -> Mapping[str, Skill]:
        """The internal ones too, for whoever writes or runs the service."""
        return {**self.skills, **{name: self.internal[name].skill for name in sorted(self.internal)}}

    @cached_property
    def _names(self) -> NameIndex:
        return NameIndex(self.registered)

    @cached_property
    def _all_names(self) -> NameIndex:
        return NameIndex(self.all_skills) if self.internal else self._names

    @cached_property
    def _aliases(self) -> Mapping[str, Registered]:
        return {alias(name): registered for name, registered in self.registered.items()}

    @cached_property
    def limits(self) -> Mapping[str, Limit]:
        """Each name's limit, as strict as any skill that gives the name has it."""
        named = defaultdict(list)
        for skill in self.all_skills.values():
            if limit := skill.limit:
                named[limit.name].append(limit)
        return {
            name: Limit(
                name,
                min((limit.concurrent for limit in limits if limit.concurrent), default=None),
                min((limit.per_second for limit in limits if limit.per_second), default=None),
                all(limit.per_tenant for limit in limits),
            )
            for name, limits in named.items()
        }

    def visible(self, grants: Grants) -> list[Skill]:
        return [skill for name, skill in self.skills.items() if grants.allows("skills", name)]

    def find(self, name: str) -> Registered | None:
        """By exact name, then by alias, then without the prefix that some models add. Never by a near match."""
        return self._named(name) or self._named(name.removeprefix(NAME_PREFIX))

    def find_for_code(self, name: str) -> Registered | None:
        """As `find`, for a flow or a Python skill, which may call an internal skill too."""
        return self.internal.get(name) or self.find(name)

    def _named(self, name: str) -> Registered | None:
        return self.registered.get(name) or self._aliases.get(name)

    def knows(self, name: str) -> bool:
        return self.find(name) is not None

    def unknown(self, name: str, grants: Grants) -> SkillError:
        return _unknown(name, self._names, grants)

    def unknown_to_author(self, name: str) -> SkillError:
        """For a problem in a file, where an internal skill may be suggested too."""
        return _unknown(name, self._all_names, Grants())


def _unknown(name: str, index: NameIndex, grants: Grants) -> SkillError:
    near = index.nearest(name[:200].lower().removeprefix(NAME_PREFIX), partial(grants.allows, "skills"))
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    return SkillError(
        f"There is no skill named {shorten(name, 200)!r}.{hint}", "unknown_skill", details={"suggestions": near}
    )
