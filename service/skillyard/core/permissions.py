"""Who is asking, and what a call may use."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, NewType, TypeAlias

from msgspec import Struct

from skillyard.core.errors import SkillError

DEFAULT_TENANT = "default"
# Of a tenant or a key.
NAME = re.compile(r"[\w.@-]{1,128}")

Resource: TypeAlias = Literal["skills", "models", "knowledge", "history", "state", "interactions", "hosts"]


# Whose a thing is: a tenant's own, or one of its users'. Whatever a caller names is stored under its account, so that
# the same name means nothing to anyone else. No tenant's name has a slash.
Account = NewType("Account", str)


def account_of(tenant: str, user: str | None = None) -> Account:
    return Account(f"{tenant}/{user}" if user else tenant)


def tenant_and_user(account: Account) -> tuple[str, str | None]:
    tenant, _, user = account.partition("/")
    return tenant, user or None


class Caller(Struct, frozen=True):
    """The holder of a key, or a user. `allow` holds globs of skill names, and None allows all.

    `name` is the key's name or the user's subject. `user` stands for the issuer and the subject together.
    """

    tenant: str = DEFAULT_TENANT
    allow: tuple[str, ...] | None = None
    admin: bool = True
    may_approve: bool = True
    name: str | None = None
    user: str | None = None

    @property
    def account(self) -> Account:
        return account_of(self.tenant, self.user)

    @property
    def noun(self) -> str:
        """How a refusal begins."""
        return "This user" if self.user else "This key"


class Permissions(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """For each resource: globs of the names allowed, False for none, or True for all that the caller may use."""

    skills: tuple[str, ...] | bool = True
    models: tuple[str, ...] | bool = True
    knowledge: tuple[str, ...] | bool = True
    history: bool = True
    state: tuple[str, ...] | bool = True
    interactions: bool = True
    hosts: tuple[str, ...] | bool = True


class Grants(Struct, frozen=True):
    """An intersection of permissions. It can only be narrowed, so no call has more than its caller."""

    layers: tuple[Permissions, ...] = ()

    def narrowed(self, permissions: Permissions | None) -> "Grants":
        return self if permissions is None else Grants((*self.layers, permissions))

    def only_skills(self, globs: Sequence[str] | None) -> "Grants":
        return self if globs is None else self.narrowed(Permissions(skills=tuple(globs)))

    def without_first(self, layers: int) -> "Grants":
        return Grants(self.layers[layers:])

    def allows(self, resource: Resource, name: str = "") -> bool:
        for layer in self.layers:
            rule = getattr(layer, resource)
            if not (rule if isinstance(rule, bool) else any(fnmatchcase(name, glob) for glob in rule)):
                return False
        return True

    def require(self, resource: Resource, name: str = "") -> None:
        if not self.allows(resource, name):
            wanted = f"{name!r} among its {resource}" if name else resource
            raise SkillError(f"This call is not permitted to use {wanted}.", code="permission_denied")
