"""Applies the operator's policy tables to skills, and finds the policies that cannot work."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import msgspec

from skillyard.catalog.snapshot import Registered, Snapshot
from skillyard.core.permissions import Grants
from skillyard.core.policies import Approval, Condition
from skillyard.core.skills import PolicyTable, Problem

# The options that name another skill, and the arguments that it is called with.
HELPERS = {"undo": ("arguments", "result"), "reconcile": ("arguments", "idempotency_key")}


def govern(registered: Registered, tables: Sequence[PolicyTable]) -> Registered:
    skill = registered.skill
    for table in tables:
        if not fnmatchcase(skill.name, table.glob):
            continue
        # A glob often takes in the skill that it names as the undo, which must not undo itself.
        changes = {key: value for key, value in table.options.items() if not (key in HELPERS and value == skill.name)}
        if changes.get("sequential") is False:
            changes["lane"] = None
        if isinstance(table.approval, Approval):
            changes["added_approvals"] = (*skill.added_approvals, _fitted(table.approval, registered))
        skill = replace(skill, **changes)
    return registered if skill is registered.skill else registered.with_options_of(skill)


def _fitted(approval: Approval, registered: Registered) -> Approval:
    """A condition on a parameter that the skill lacks might never hold, so then every call asks."""
    when, properties = approval.when, registered.properties
    if isinstance(when, Condition):
        when = msgspec.structs.replace(when, defaults=registered.defaults) if when.reads <= properties.keys() else None
    return Approval(when, [name for name in approval.editable if name in properties])


def policy_problems(snapshot: Snapshot, declared: Sequence[Registered], tables: Sequence[PolicyTable]) -> list[Problem]:
    """`declared` holds the skills as their sources gave them."""
    problems = [
        registered.skill.problem(option, f"{registered.skill.name}: {fault}")
        for registered in declared
        if registered.skill.approval or registered.skill.undo or registered.skill.reconcile
        for option, fault in _skill_faults(snapshot, registered)
    ]
    for table in tables:
        matched = [registered for registered in declared if fnmatchcase(registered.skill.name, table.glob)]
        problems += [table.problem(fault) for fault in _table_faults(snapshot, table, matched)]
        problems += [table.problem(doubt, "warning") for doubt in _table_doubts(table, matched)]
    return problems


def _skill_faults(snapshot: Snapshot, registered: Registered) -> Iterator[tuple[str, str]]:
    skill = registered.skill
    if isinstance(skill.approval, Approval):
        for name in skill.approval.editable:
            if name not in registered.properties:
                known = ", ".join(registered.properties) or "none"
                yield "approval", f"`editable` names {name!r}, which is not one of its parameters. It has: {known}."
    for option in HELPERS:
        if (name := getattr(skill, option)) and (fault := _helper_fault(snapshot, option, name)):
            yield option, fault


def _table_faults(snapshot: Snapshot, table: PolicyTable, matched: Sequence[Registered]) -> Iterator[str]:
    for option in HELPERS:
        if (name := table.options.get(option)) and (fault := _helper_fault(snapshot, option, name)):
            yield fault
    if not matched:
        near = snapshot.unknown(table.glob, Grants()).details["suggestions"][:1]
        yield "The glob matches no skill." + "".join(f" Did you mean {name!r}?" for name in near)
    elif isinstance(table.approval, Approval):
        known = {name for registered in matched for name in registered.properties}
        for name in sorted(set(table.approval.editable) - known):
            yield f"`editable` names {name!r}, which is no parameter of {_listed(matched)}."
        for name in sorted(_reads(table.approval) - known):
            yield f"`when` reads {name!r}, which is no parameter of {_listed(matched)}, so every call asks."


def _table_doubts(table: PolicyTable, matched: Sequence[Registered]) -> Iterator[str]:
    if table.approval is False and (asking := [registered for registered in matched if registered.skill.approval]):
        yield f"A table cannot remove an approval, so calls of {_listed(asking)} still ask."
    for name in sorted(_reads(table.approval)):
        lacking = [registered for registered in matched if name not in registered.properties]
        if 0 < len(lacking) < len(matched):
            yield f"`when` reads {name!r}, which is no parameter of {_listed(lacking)}, so all calls of those ask."


def _helper_fault(snapshot: Snapshot, option: str, name: str) -> str | None:
    helper, given = snapshot.find_for_code(name), HELPERS[option]
    if helper is None:
        return f"Its `{option}` cannot run. {snapshot.unknown_to_author(name).message}"
    schema = helper.tool.parameters
    is_closed = schema.get("additionalProperties") is False
    faults = [f"does not take `{key}`" for key in given if is_closed and key not in helper.properties]
    faults += [f"needs `{key}`" for key in schema.get("required", ()) if key not in given]
    if not faults:
        return None
    return f"Its `{option}` is called with `{given[0]}` and `{given[1]}`, but {name} {' and '.join(faults)}."


def _reads(approval: Approval | bool | None) -> frozenset[str]:
    when = approval.when if isinstance(approval, Approval) else None
    return when.reads if isinstance(when, Condition) else frozenset()


def _listed(skills: Sequence[Registered]) -> str:
    names = sorted(registered.skill.name for registered in skills)
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
