"""The skills that a call may use."""

from copy import deepcopy

from skillyard.catalog.listing import SkillInfo, skill_info
from skillyard.engine.context.scope import Scope


class Skills:
    """What it returns are copies, as the catalogue is shared by every call."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def list(self) -> list[SkillInfo]:
        call = self._scope.call
        return [deepcopy(skill_info(skill)) for skill in call.step.catalog.visible(call.grants)]

    def get(self, name: str) -> SkillInfo:
        call = self._scope.call
        found = call.step.catalog.find(name)
        if found is None:
            raise call.step.catalog.unknown(name, call.grants)
        call.grants.require("skills", found.skill.name)
        return deepcopy(skill_info(found.skill))
