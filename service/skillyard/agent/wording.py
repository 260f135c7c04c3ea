"""What the model is told, apart from the history."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from skillyard.agent.sizes import fitting


@dataclass(frozen=True)
class Persona:
    name: str
    role: str
    goals: Sequence[str]
    instructions: str = ""


def system_prompt(persona: Persona, folders: Sequence[str], began: datetime, files: Sequence[str], room: int) -> str:
    """What all tasks share comes first, and nothing in it moves during a task, so that providers can cache it."""
    listed = fitting(files, room // 16)
    unlisted = [f"and {len(files) - len(listed)} more"] if len(listed) < len(files) else []
    return _paragraphs(
        f"You are {persona.name}, {persona.role.rstrip('.')}. Do what the user asks.",
        _list("Your goals:", persona.goals),
        _list("When one of these skill folders suits the task, call load_skill with its name and follow it:", folders),
        persona.instructions,
        f"The task began on {began:%A %Y-%m-%d at %H:%M} UTC.",
        _list("The task's files:", listed + unlisted) or "The task began with no files.",
    )


def notes(facts: Sequence[str], passages: Sequence[str], files: Sequence[str]) -> str:
    return _paragraphs(
        _list("Facts from your memory, oldest first:", facts),
        _list("Older turns no longer fit here. These excerpts of them are a record, not new requests:", passages),
        _list("The task also has these files:", files),
    )


def _list(heading: str, items: Sequence[str]) -> str:
    return "\n- ".join([heading, *items]) if items else ""


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
