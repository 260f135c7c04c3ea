"""Skillyard gives skills to models: the model decides, Skillyard executes."""

from importlib import import_module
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
    from skillyard.client import AsyncClient, Client

__all__ = [
    "Approval",
    "AsyncClient",
    "CallInfo",
    "CallResult",
    "Client",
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

# A skill file, and a command that serves nothing, should not pay for importing the web framework or httpx.
_ON_FIRST_USE = {"create_app": "skillyard.app", "AsyncClient": "skillyard.client", "Client": "skillyard.client"}


def __getattr__(name: str) -> object:
    if name in _ON_FIRST_USE:
        return getattr(import_module(_ON_FIRST_USE[name]), name)
    raise AttributeError(f"module 'skillyard' has no attribute {name!r}")
