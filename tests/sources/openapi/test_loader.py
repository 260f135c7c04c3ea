import json

import pytest
from jsonschema import Draft202012Validator

from skillyard import Provider
from skillyard.sources.openapi.loader import load_openapi
from skillyard.sources.openapi.settings import OpenApiSettings
from tests.support.upstream import reply

YAML = """\
openapi: 3.0.3
x-common: &common
  in: query
paths:
  /lights:
    get:
      summary: Café lights
      parameters:
        - <<: *common
          name: on
          schema:
            enum: [on, no, 2024-01-31, 007, 12:30, "1", 1, 1.5e3, true, ~, !!str 2]
      responses:
        200: {description: Fine}
"""


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def posting(schema):
    return {"post": {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}}


@pytest.fixture
def parameters(load):
    async def convert(schema, version="3.0.3", **schemas):
        loaded = await load({"openapi": version, "paths": {"/": posting(schema)}, "components": {"schemas": schemas}})
        assert not loaded.problems
        Draft202012Validator.check_schema(loaded.skills[0].parameters)
        return loaded.skills[0].parameters

    return convert


def accepted(parameters, *values):
    return [value for value in values if Draft202012Validator(parameters).is_valid({"body": value})]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
async def test_yaml_is_read_as_json_values_however_it_was_saved(load, encoding, newline):
    [skill] = (await load(YAML.replace("\n", newline).encode(encoding))).skills
    assert (skill.name, skill.description, skill.idempotent) == ("api.get_lights", "Café lights", True)
    values = ["on", "no", "2024-01-31", "007", "12:30", "1", 1, 1500.0, True, None, "2"]
    assert skill.parameters["properties"] == {"on": {"enum": values}}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "cause", "line"),
    [
        (b"", "not OpenAPI 3", None),
        (b"<html></html>", "not OpenAPI 3", None),
        (b"swagger: '1.2'", "Swagger 2.0", None),
        (b'{"openapi": "3.0.0",\n"paths": {', "not valid JSON", 2),
        (b"openapi: 3.0.0\npaths:\n\t/a: 1", "not valid YAML", 3),
        (b"openapi: 3.0.0\x00\x01", "not valid YAML", None),
        (b"openapi: 3.0.0\npaths: []", "`paths` must be an object", None),
        (b"openapi: 3.0.0", "no operation", None),
        (b"a: &a [*a]", "alias", 1),
        (b"[" * 100_000, "nest", 1),
        (LAUGHS.encode(), "expands", 8),
    ],
    ids=range(11),
)
async def test_a_bad_document_is_one_problem(load, content, cause, line):
    loaded = await load(content)
    [problem] = loaded.problems
    assert cause in problem.message
    assert (problem.source, problem.line, list(loaded.skills)) == ("openapi.api", line, [])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"base_url": None}, "Set `base_url`"),
        ({"base_url": "localhost:80"}, "`base_url` is wrong"),
        ({"headers": {"X-Key": "hush\n"}}, "'X-Key'"),
    ],
)
async def test_bad_settings_are_one_problem(load, settings, cause):
    [problem] = (await load({"paths": {"/a": {"get": {}, "put": {}}}}, **settings)).problems
    assert cause in problem.message
    assert "hush" not in problem.message


async def test_a_missing_document_is_a_problem(upstream, tmp_path):
    upstream.replies.append(reply(b"", 404))
    for spec, cause in ((str(tmp_path / "gone"), "No such file"), (upstream.url, "404")):
        [problem] = (await load_openapi("api", OpenApiSettings(spec), upstream.client)).problems
        assert cause in problem.message


async def test_only_the_bad_operation_is_skipped(load, upstream):
    bad = {
        "/dangling": (posting(ref("Gone")), "points to nothing"),
        "/outside": (posting({"$ref": f"{upstream.url}/schema"}), "not fetched"),
        "/circle": (posting(ref("Circle")), "back to itself"),
        "/type": (posting({"type": "whole number"}), "whole number"),
        "/style": ({"get": {"parameters": [{"name": "a", "in": "query", "style": "label"}]}}, "style"),
        "/list": ({"get": {"parameters": 5}}, "must be a list"),
        "/entry": (5, "must be an object"),
        "@host/": ({"get": {}}, "must start with"),
    }
    paths = {path: item for path, (item, _) in bad.items()} | {"/good": {"get": {}}, "x-note": 1}
    loaded = await load({"paths": paths, "components": {"schemas": {"Circle": ref("Circle")}}})
    assert ([skill.name for skill in loaded.skills], upstream.requests) == (["api.get_good"], [])
    for (path, (_, cause)), problem in zip(bad.items(), loaded.problems, strict=True):
        assert path in problem.message
        assert cause in problem.message


def mutations(node):
    """Copies of `node` with one value, at any depth, replaced by one of another type."""
    yield from (None, True, 5, "x", [[]], {"x": []})
    if isinstance(node, dict):
        yield from (node | {key: changed} for key in node for changed in mutations(node[key]))
    elif isinstance(node, list):
        yield from ([changed, *node[1:]] for changed in mutations(node[0]))


async def test_no_wrong_value_in_an_operation_stops_the_others(load, upstream):
    fields = {"f": {"type": "array", "items": {"format": "binary"}}, "r": {"readOnly": True, "$ref": "#/x-tree"}}
    schema = {"allOf": [{"properties": fields, "required": ["r"]}], "nullable": True, "enum": [{}]}
    media = {"schema": schema, "encoding": {"f": {"contentType": "a/b", "style": "form"}}}
    operation = {
        "operationId": "op",
        "summary": "s",
        "servers": [{"url": "{u}", "variables": {"u": {"default": upstream.url}}}],
        "parameters": [{"name": "p", "in": "query", "style": "form", "content": {"text/plain": {"schema": {}}}}],
        "requestBody": {"description": "d", "content": {"multipart/form-data": media}},
        "responses": {"200": {"content": {"a/b": {"schema": {"contentMediaType": "a/b"}}}}},
    }
    paths = {f"/{n}": item for n, item in enumerate(mutations({"post": operation})) if n != 5}
    document = {"paths": paths, "servers": [{"url": upstream.url}], "x-tree": {"items": {"$ref": "#/x-tree"}}}
    loaded = await load(document, base_url=None)
    assert 100 < len(loaded.skills) < len(paths)


async def test_names(load):
    names = ["repos/get all", "same", "same", "列出", "删除", "x" * 200]
    paths = {f"/{n}": {"post": {"operationId": name}} for n, name in enumerate(names)}
    loaded = await load({"paths": paths | {"/pets/{petId}/tags": {"delete": {}}}})
    got = [skill.name for skill in loaded.skills]
    assert (got[:2], got[-1], len(set(got))) == (["api.repos_get_all", "api.same"], "api.delete_pets_petId_tags", 7)
    assert not any(skill.idempotent for skill in loaded.skills)
    [warning] = loaded.problems
    assert (warning.severity, got[2] in warning.message) == ("warning", True)


async def test_filters(load):
    methods = {method: {"operationId": f"{method}Pet"} for method in ("get", "put", "delete")}
    paths = {"/pets": methods, "/broken": posting(ref("Gone"))}
    loaded = await load({"paths": paths}, include=("*Pet",), exclude=("DELETE *", "api.put*", "typo"))
    assert [skill.name for skill in loaded.skills] == ["api.getPet"]
    assert [problem.message for problem in loaded.problems] == ["The exclude pattern 'typo' matches nothing."]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "nullable": True}, ["a", None], [1]),
        ({"type": "string", "enum": ["a"], "nullable": True}, ["a", None], ["b"]),
        ({"allOf": [ref("Id")], "nullable": True}, [1, None], ["a"]),
        (ref("Id") | {"nullable": True}, [1, None], ["a"]),
        (ref("Id"), [1], [None]),
        ({"minimum": 1, "exclusiveMinimum": True, "maximum": 3, "exclusiveMaximum": False}, [2, 3], [1, 4]),
        ({"allOf": [{"properties": {"id": {"readOnly": True}}}, {"required": ["id", "a"]}]}, [{"a": 1}], [{}]),
        ({"oneOf": [{"type": "object"}] * 2, "discriminator": {"propertyName": "kind"}}, [{}], [1]),
        ({"const": {"$ref": "data", "nullable": True}}, [{"$ref": "data", "nullable": True}], [None]),
    ],
)
async def test_schemas_keep_their_meaning(parameters, schema, good, bad):
    assert accepted(await parameters(schema, Id={"type": "integer"}), *good, *bad) == good


@pytest.mark.parametrize(("version", "good"), [("3.0.3", [1, 9]), ("3.1.0", [1])])
async def test_keywords_beside_a_reference_count_from_3_1(parameters, version, good):
    assert accepted(await parameters(ref("Id") | {"maximum": 5}, version, Id={"minimum": 1}), 0, 1, 9) == good


async def test_properties_named_like_keywords_are_kept(parameters):
    properties = {name: {"type": "string"} for name in ("$ref", "nullable", "example", "x-id", "type", "properties")}
    assert (await parameters(ref("A"), A={"properties": properties}))["properties"]["body"] == {
        "properties": properties
    }


async def test_recursive_schemas_are_checked_at_every_depth(parameters):
    person = {"type": "object", "properties": {"pets": {"type": "array", "items": ref("Pet")}}}
    pet = {"type": "object", "properties": {"owner": ref("Person"), "age": {"type": "integer"}}}
    good, bad = ({"pets": [{"owner": {"pets": [{"age": age}]}}]} for age in (1, "old"))
    assert accepted(await parameters(ref("Person"), Person=person, Pet=pet), good, bad) == [good]


async def test_a_web_of_references_stays_small(parameters):
    schemas = {f"S{n}": {"properties": dict.fromkeys("ab", ref(f"S{n + 1}"))} for n in range(40)}
    converted = await parameters(ref("S0"), **schemas, S40={"type": "integer"})
    good, bad = (json.loads('{"a":' * 40 + leaf + "}" * 40) for leaf in ("1", "null"))
    assert accepted(converted, good, bad) == [good]
    assert len(json.dumps(converted)) < 100_000


@pytest.mark.parametrize("earlier", [{"operationId": "post/pets"}, {}], ids=["rewritten", "derived"])
async def test_a_name_means_the_operation_that_has_it_as_its_id(load, upstream, earlier):
    loaded = await load({"paths": {"/pets": {"post": earlier}, "/meant": {"post": {"operationId": "post_pets"}}}})
    await Provider(loaded.skills).execute("api.post_pets", {})
    assert [request.target for request in upstream.requests] == ["/meant"]
    [warning] = loaded.problems
    assert f"POST /pets is offered as {loaded.skills[0].name}" in warning.message
