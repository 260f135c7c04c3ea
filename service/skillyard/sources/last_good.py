"""What stays in use when a skill's file is saved with a fault."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from skillyard.core.policies import Approval
from skillyard.core.skills import Skill

KEPT = " Its last good version is still in use."
ASKING = " The change mentions an approval, so every call asks until the file loads."

_APPROVAL = re.compile(rb"ap+r?o+r?v", re.IGNORECASE)


def kept_skills(skills: Sequence[Skill], good: bytes, broken: bytes) -> tuple[Sequence[Skill], str]:
    """With a note for the problem. The old skills must not go on running without an approval that was being added."""
    changed = Counter(_lines(broken)) - Counter(_lines(good))
    if not any(map(_APPROVAL.search, changed)):
        return skills, KEPT
    return [replace(skill, added_approvals=[Approval()]) for skill in skills], KEPT + ASKING


def _lines(content: bytes) -> list[bytes]:
    # Without their zero bytes, ASCII letters read the same in UTF-16 and UTF-32.
    return content.replace(b"\0", b"").splitlines()
