"""The one way in which a schema is compiled: offline, with `format` unenforced and regexes bounded."""

import jsonschema_rs

from skillyard.core.errors import DefinitionError
from skillyard.core.pointers import pointer_to
from skillyard.core.values import Json, JsonObject
from skillyard.schema.wording import clip, listing, show

TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_LINEAR = jsonschema_rs.RegexOptions()
_BACKTRACKING = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)


def compile_schema(schema: JsonObject, registry: jsonschema_rs.Registry | None = None) -> jsonschema_rs.Validator:
    if not isinstance(schema, dict):
        raise DefinitionError(f"A schema must be a JSON object, not {show(schema)}.")
    for engine in (_LINEAR, _BACKTRACKING):
        try:
            return jsonschema_rs.validator_for(
                schema, offline=True, validate_formats=False, pattern_options=engine, registry=registry
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            refusal = error
    raise DefinitionError(_explain(refusal)) from None


def _explain(error: Exception) -> str:
    if not isinstance(error, jsonschema_rs.ValidationError):
        return f"The schema is not valid JSON Schema: {clip(str(error), 300)}."
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
        return (
            f"The schema refers to something that is not in it: {clip(error.message, 300)}. "
            "Nothing is fetched, so put what a $ref needs under $defs, and name only a standard draft in $schema."
        )
    return f"The schema is not valid at #{pointer_to(error.instance_path)}: {_reason(error)}."


def _reason(error: jsonschema_rs.ValidationError) -> str:
    keyword: Json = error.instance_path[-1] if error.instance_path else None
    if keyword == "type" and error.kind.name == "anyOf":
        return f"{show(error.instance)} is not a type. The types are {listing(TYPES)}"
    if keyword == "items" and isinstance(error.instance, list):
        return "items takes one schema. Use prefixItems for a tuple, or name an older draft in $schema"
    if keyword == "required" and isinstance(error.instance, bool):
        return "required is a list of names, and stands beside properties"
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AnyOf):
        return clip(", and ".join(branch[0].message for branch in error.kind.context if branch), 300)
    return clip(error.message, 300)
