"""The `[policy."GLOB"]` tables."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from skillyard.core.errors import SettingsError
from skillyard.core.policies import YEAR_SECONDS, Approval, Limit, Retry
from skillyard.core.skills import PolicyTable, SkillName
from skillyard.core.text import decode_text
from skillyard.sources.flows.approvals import WrittenApproval, read_approval
from skillyard.sources.flows.flow import FlowFault


class PolicySettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Options for each skill whose name matches the glob. They win over its own, and a later table over an earlier."""

    timeout: Annotated[float, Meta(gt=0, le=YEAR_SECONDS, description="Seconds that a call may take.")] | None = None
    idempotent: Annotated[bool | None, Meta(description="Whether a call is safe to run again.")] = None
    sequential: Annotated[bool | None, Meta(description="Whether a call keeps its place in a batch.")] = None
    internal: Annotated[bool | None, Meta(description="Whether only other skills may call it.")] = None
    isolated: Annotated[bool | None, Meta(description="Whether it runs in a worker process.")] = None
    reconcile: Annotated[SkillName | None, Meta(description="The skill that settles an `unknown` call.")] = None
    undo: Annotated[SkillName | None, Meta(description="The skill that reverses a call.")] = None
    approval: WrittenApproval | bool | None = None
    retry: Retry | None = None
    limit: Limit | None = None


def policy_tables(written: Mapping[str, PolicySettings], file: str | None) -> list[PolicyTable]:
    """Raises `SettingsError` for a condition that cannot be read: without it, calls would not ask."""
    tables = []
    for glob, settings in written.items():
        options = {key: value for key, value in msgspec.structs.asdict(settings).items() if value is not None}
        approval = options.pop("approval", None)
        table = PolicyTable(glob, options, None, file or "settings", _line_of(glob, file))
        try:
            tables.append(msgspec.structs.replace(table, approval=_approval(approval)))
        except FlowFault as fault:
            raise SettingsError(str(table.problem(f"The approval's `when` is wrong. {fault}"))) from None
    return tables


def _approval(written: WrittenApproval | bool | None) -> Approval | bool | None:
    if isinstance(written, WrittenApproval):
        return read_approval(written)
    return Approval() if written else written


def _line_of(glob: str, file: str | None) -> int | None:
    """tomllib keeps no positions."""
    key = re.compile(rf"""[\s\[]*(policy\s*\.\s*(["']?)|(["'])){re.escape(glob)}["']?\s*[].=]""")
    with suppress(OSError):
        lines = decode_text(Path(file).read_bytes()).splitlines() if file else []
        return next((number for number, line in enumerate(lines, 1) if key.match(line)), None)
    return None
