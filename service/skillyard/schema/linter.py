"""Mistakes in a schema, most of which a validator would pass in silence."""

from collections.abc import Iterator

from skillyard.core.errors import DefinitionError
from skillyard.core.pointers import pointer_to
from skillyard.core.values import JsonObject
from skillyard.schema.compiler import compile_schema
from skillyard.schema.faults import find_faults
from skillyard.schema.node import Document, Node
from skillyard.schema.walk import walk
from skillyard.schema.wording import clip, nearest, show

# jsonschema lists only the keywords that assert something by themselves.
_OTHER_KEYWORDS = frozenset(
    {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment", "$defs"}
    | {"definitions", "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
    | {"then", "else", "minContains", "maxContains", "exclusiveMinimum", "exclusiveMaximum"}
    | {"contentEncoding", "contentMediaType", "contentSchema", "example", "discriminator", "externalDocs", "xml"}
)
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")


def lint(schema: JsonObject) -> list[str]:
    """One sentence for each mistake, with its place."""
    import jsonschema

    try:
        compile_schema(schema)
    except DefinitionError as error:
        return [error.message]
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    keywords = _OTHER_KEYWORDS.union(draft.VALIDATORS)
    problems = [
        f"#{pointer_to(error.absolute_path)}: {clip(error.message, 300)}."
        for error in draft(draft.META_SCHEMA).iter_errors(schema)
    ]
    document = Document(schema)
    declared = {name for _, part in walk(schema) for name in part.get("properties", ())}
    for place, part in walk(schema):
        node = document.node(place, part)
        found = (*_unknown_keywords(part, keywords), *_undeclared_names(node, declared), *_failing_default(node))
        problems += [f"#{pointer_to(place)}: {problem}" for problem in found]
    return problems


def _unknown_keywords(schema: JsonObject, keywords: frozenset[str]) -> Iterator[str]:
    for word in schema:
        if word == "nullable":
            yield '"nullable" is not a JSON Schema keyword and is ignored. Add "null" to the type instead.'
        elif word not in keywords and not word.startswith("x-"):
            yield f"{show(word)} is not a keyword of this draft and is ignored.{_hint(nearest(word, keywords, 0.7))}"


def _undeclared_names(node: Node, declared_anywhere: set[str]) -> Iterator[str]:
    """A branch, or a definition that others extend, may require what is declared around it."""
    own = {name for part in node.parts for name in part.schema.get("properties", ())}
    shared = node.unions or any(step in (*_IN_PLACE, "$defs", "definitions") for step in node.place[-2:])
    for name in node.schema.get("required", ()):
        covered = any(child.schema for child in node.children(name))
        if name not in own and not covered and not (shared and name in declared_anywhere):
            yield f"{show(name)} is required but is not among the properties.{_hint(nearest(name, own))}"


def _failing_default(node: Node) -> Iterator[str]:
    if "default" in node.schema and (fault := next(find_faults(node.schema["default"], node, ("default",)), None)):
        yield f"The default does not fit its schema. {fault.sentence('default')}"


def _hint(word: str | None) -> str:
    return f" Did you mean {show(word)}?" if word else ""
