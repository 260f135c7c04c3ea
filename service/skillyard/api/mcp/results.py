"""A call's outcome as a tool's result, in the form in which it is sent."""

import msgspec

from skillyard.api.mcp import artifacts
from skillyard.api.mcp.artifacts import text_block
from skillyard.api.mcp.peer import Client, Peer
from skillyard.api.mcp.tools import is_object, output_schema
from skillyard.core.errors import Error
from skillyard.core.skills import Skill
from skillyard.core.tasks import Step, Task
from skillyard.core.values import Json, JsonObject, encode, shorten
from skillyard.engine import decode_step, whole_result

DETAILS_CHARACTERS = 20_000
FIRST_REVISION_WITH_LINKS = "2025-06-18"


async def steps_of_call(peer: Peer, task: Task) -> list[Step]:
    """Up to the one that ended it. The task may since have been reopened through another door, with other calls."""
    steps = []
    for stored in await peer.runtime.engine.services.store.steps(task.task_id, 0, task.progress.steps):
        steps.append(decode_step(stored.body))
        if steps[-1].is_last:
            break
    return steps


async def result_of(peer: Peer, client: Client, steps: list[Step], refusal: Error | None = None) -> JsonObject:
    """`refusal` says why the call was cancelled, if it was."""
    services, task_id = peer.runtime.engine.services, steps[-1].task_id
    (entry,) = steps[-1].additional_output.results
    skill = peer.skill(entry.name)
    if entry.error:
        result = failed(skill, client, refusal if refusal and entry.status == "cancelled" else entry.error)
    else:
        result = _succeeded(skill, client, entry.result, (await whole_result(services, task_id, entry)).result)
    if entry.images:
        result["content"] += await artifacts.image_blocks(services, task_id, entry.images)
    as_links = peer.settings.resource_links and client.revision >= FIRST_REVISION_WITH_LINKS
    newest = {artifact.path: artifact for step in steps for artifact in step.artifacts}
    result["content"] += [artifacts.file_block(task_id, artifact, as_links) for artifact in newest.values()]
    if entry.repairs:
        result["content"].append(text_block(f"The arguments were repaired. {' '.join(entry.repairs)}"))
    return with_task(result, task_id, entry.status)


def _succeeded(skill: Skill | None, client: Client, shown: Json, whole: Json) -> JsonObject:
    """`shown` differs from `whole` when the result is too large for a model to read, and then points to a file."""
    is_bare = client.is_modern or (is_object(skill.returns) if skill and skill.returns else isinstance(whole, dict))
    return {
        "resultType": "complete",
        "content": [text_block(shown if isinstance(shown, str) else encode(shown).decode())],
        "structuredContent": whole if is_bare else {"result": whole},
        "isError": False,
    }


def failed(skill: Skill | None, client: Client, error: Error) -> JsonObject:
    details = f"\nDetails: {shorten(encode(error.details).decode(), DETAILS_CHARACTERS)}" if error.details else ""
    result = {
        "resultType": "complete",
        "content": [text_block(f"{error.code}: {error.message}{details}")],
        "isError": True,
        "_meta": {"skillyard/error": msgspec.to_builtins(error)},
    }
    # Some clients hold even an error's structured content to the output schema.
    has_schema = skill is not None and output_schema(skill, client.is_modern) is not None
    return result if has_schema else result | {"structuredContent": msgspec.to_builtins(error)}


def with_task(result: JsonObject, task_id: str, status: str) -> JsonObject:
    result["_meta"] = {**result.get("_meta", {}), "skillyard/task_id": task_id, "skillyard/status": status}
    return result
