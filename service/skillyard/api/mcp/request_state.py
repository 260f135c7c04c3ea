"""The `requestState` that leads a retry back to its call. It is signed, with a secret that all processes share."""

import hmac
from secrets import token_bytes

from mcp import MCPError, types

from skillyard.core.store import SERVICE_TENANT, Entries
from skillyard.core.tasks import Task

SECRET = SERVICE_TENANT, "mcp", "request-state"


async def write_state(entries: Entries, task: Task, bad_answers: int) -> str:
    """The number of the last event makes each round's state a new one."""
    return await _signed(entries, f"{task.task_id}.{task.last_event}.{bad_answers}")


async def read_state(entries: Entries, state: str) -> tuple[str, int]:
    """The task's id, and how many answers did not fit."""
    claims = state.rpartition(".")[0]
    if not (state.isascii() and hmac.compare_digest(state, await _signed(entries, claims))):
        raise MCPError(types.INVALID_PARAMS, "The requestState was altered, or is not from this service.")
    task_id, _, bad_answers = claims.split(".")
    return task_id, int(bad_answers)


async def _signed(entries: Entries, claims: str) -> str:
    while not (secret := await entries.get(*SECRET)):
        await entries.swap(*SECRET, token_bytes(32), None)
    return f"{claims}.{hmac.digest(secret.value, claims.encode(), 'sha256').hex()}"
