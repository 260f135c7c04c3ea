"""Skillyard gives skills to models: the model decides, Skillyard executes."""

from typing import TYPE_CHECKING

from skillyard.context import Context
from skillyard.core.calls import CallResult
from skillyard.core.errors import DefinitionError, SkillError, SkillyardError
from skillyard.core.hooks import CallInfo
from skillyard.core.images import Image
from skillyard.core.policies import Approval, Limit, Retry
from skillyard.core.skills import Skill
from skillyard.core.text import decode_bytes
from skillyard.provider import Provider
from skillyard.sources.functions import hook, skill
from skillyard.sources.resources import resource

if TYPE_CHECKING:
    from skillyard.app import create_app

__all__ = [
    "Approval",
    "CallInfo",
    "CallResult",
    "Context",
    "DefinitionError",
    "Image",
    "Limit",
    "Provider",
    "Retry",
    "Skill",
    "SkillError",
    "SkillyardError",
    "create_app",
    "decode_bytes",
    "hook",
    "resource",
    "skill",
]


def __getattr__(name: str) -> object:
    # A skill file, and a command that serves nothing, should not pay for importing the web framework.
    if name == "create_app":
        from skillyard.app import create_app

        return create_app
    raise AttributeError(f"module 'skillyard' has no attribute {name!r}")
