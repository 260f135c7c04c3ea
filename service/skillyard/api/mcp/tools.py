"""A skill as a tool, and a call's outcome as a tool's result."""

from collections.abc import Sequence

import msgspec
from mcp import types

from skillyard.core.calls import CallResult
from skillyard.core.errors import Error
from skillyard.core.skills import Skill
from skillyard.core.values import Json, JsonObject, encode, shorten
from skillyard.schema import normalise

DETAILS_CHARACTERS = 20_000


def as_tool(skill: Skill, modern: bool) -> types.Tool:
    return types.Tool(
        name=skill.name,
        description=normalise(skill.description),
        input_schema={**skill.parameters, "type": "object"},
        output_schema=_output_schema(skill, modern),
        annotations=types.ToolAnnotations(idempotent_hint=skill.idempotent),
    )


def succeeded(skill: Skill | None, modern: bool, shown: Json, whole: Json) -> types.CallToolResult:
    """`shown` differs from `whole` when the result is too large for a model to read, and then points to a file."""
    is_bare = modern or (_is_object(skill.returns) if skill and skill.returns else isinstance(whole, dict))
    text = shown if isinstance(shown, str) else encode(shown).decode()
    return types.CallToolResult(
        content=[types.TextContent(text=text)], structured_content=whole if is_bare else {"result": whole}
    )


def failed(skill: Skill | None, modern: bool, error: Error) -> types.CallToolResult:
    details = f"\nDetails: {shorten(encode(error.details).decode(), DETAILS_CHARACTERS)}" if error.details else ""
    # Some clients hold even an error's structured content to the output schema.
    has_schema = skill is not None and _output_schema(skill, modern) is not None
    return types.CallToolResult(
        content=[types.TextContent(text=f"{error.code}: {error.message}{details}")],
        structured_content=None if has_schema else msgspec.to_builtins(error),
        is_error=True,
        _meta={"skillyard/error": msgspec.to_builtins(error)},
    )


def with_record(
    result: types.CallToolResult, task_id: str, entry: CallResult, files: Sequence[types.ContentBlock]
) -> types.CallToolResult:
    result.content += files
    if entry.repairs:
        result.content.append(types.TextContent(text=f"The arguments were repaired. {' '.join(entry.repairs)}"))
    result.meta = (result.meta or {}) | {"skillyard/task_id": task_id, "skillyard/status": entry.status}
    return result


def _output_schema(skill: Skill, modern: bool) -> JsonObject | None:
    """Before 2026-07-28 structured content must be an object, so anything else is put under `result`."""
    if modern or _is_object(skill.returns):
        return skill.returns or None
    # One level down, its references would lead astray and its draft would be misread.
    if not skill.returns or any(word in encode(skill.returns) for word in (b'"$ref"', b'"$dynamicRef"', b'"$schema"')):
        return None
    return {"type": "object", "properties": {"result": skill.returns}, "required": ["result"]}


def _is_object(schema: JsonObject | None) -> bool:
    return schema is not None and schema.get("type") == "object"
