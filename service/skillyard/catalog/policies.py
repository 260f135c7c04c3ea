"""Applies the operator's policy tables to skills, and finds the policies that cannot work."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import msgspec

from skillyard.catalog.snapshot import Registered, Snapshot
from skillyard.core.permissions import Grants
from skillyard.core.policies import Approval, Condition
from skillyard.core.skills import PolicyTable, Problem
from skillyard.schema import Validator

# The options that name another skill, and the arguments that it is called with.
HELPERS = {"undo": ("arguments", "result"), "reconcile": ("arguments", "idempotency_key")}


def govern(registered: Registered, tables: Sequence[PolicyTable]) -> Registered:
    skill = registered.skill
    if isinstance(skill.approval, Approval) and isinstance(skill.approval.when, Condition):
        skill = replace(skill, approval=_fitted(skill.approval, registered))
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
    """A condition that does not fit the skill's parameters might never hold, so then every call asks."""
    when = approval.when
    if isinstance(when, Condition):
        when = None if _misfits(approval, registered) else msgspec.structs.replace(when, defaults=registered.defaults)
    return Approval(when, [name for name in approval.editable if name in registered.properties])


def _misfits(approval: Approval | bool | None, registered: Registered) -> list[str]:
    when = approval.when if isinstance(approval, Approval) else None
    faults = []
    for name, sought in when.reads.items() if isinstance(when, Condition) else ():
        if name not in registered.properties:
            faults.append(f"`when` reads {name!r}, which is no parameter")
        elif sought:
            validator = Validator(registered.properties[name])
            faults += [
                f"`when` looks for {value!r}, which {name!r} cannot be" for value in sought if validator.explain(value)
            ]
    return faults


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
        problems += _approval_problems(table, matched)
    return problems


def _skill_faults(snapshot: Snapshot, registered: Registered) -> Iterator[tuple[str, str]]:
    skill = registered.skill
    if isinstance(skill.approval, Approval):
        for name in skill.approval.editable:
            if name not in registered.properties:
                known = ", ".join(registered.properties) or "none"
                yield "approval", f"`editable` names {name!r}, which is not one of its parameters. It has: {known}."
        for misfit in _misfits(skill.approval, registered):
            yield "approval", f"{misfit}, so every call asks."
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
        for name in table.approval.editable:
            if not any(name in registered.properties for registered in matched):
                yield f"`editable` names {name!r}, which is no parameter of {_listed(matched)}."


def _approval_problems(table: PolicyTable, matched: Sequence[Registered]) -> Iterator[Problem]:
    if table.approval is False and (asking := [registered for registered in matched if registered.skill.approval]):
        yield table.problem(f"A table cannot remove an approval, so calls of {_listed(asking)} still ask.", "warning")
    misfitting = defaultdict(list)
    for registered in matched:
        for fault in dict.fromkeys(_misfits(table.approval, registered)):
            misfitting[fault].append(registered)
    for fault, skills in misfitting.items():
        severity = "error" if len(skills) == len(matched) else "warning"
        yield table.problem(f"For {_listed(skills)}, {fault}, so every call asks.", severity)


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


def _listed(skills: Sequence[Registered]) -> str:
    names = sorted(registered.skill.name for registered in skills)
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
