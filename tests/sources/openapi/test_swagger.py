import json

import pytest

from skillyard import Provider
from skillyard.sources.openapi.loader import load_openapi
from skillyard.sources.openapi.settings import OpenApiSettings
from tests.sources.openapi.test_files import PNG, parts
from tests.sources.openapi.test_loader import mutations
from tests.support.upstream import Workspace, outcome, reply

NUMBERS = {"type": "array", "items": {"type": "integer"}}


def swagger(paths, **fields):
    return json.dumps({"swagger": "2.0", "paths": paths, **fields}).encode()


@pytest.fixture
def api(load):
    async def build(*parameters, path="/", document=(), **fields):
        operation = {"operationId": "op", "parameters": parameters, **fields}
        loaded = await load(swagger({path: {"post": operation}}, **dict(document)))
        assert not loaded.problems
        return Workspace(**{"a.png": PNG}).provider(loaded.skills)

    return build


async def test_the_server_is_the_host_and_base_path_or_else_where_the_document_came_from(load, upstream):
    paths = {"/tides": {"get": {}}}
    named = swagger(paths, schemes=["ws", "http"], host=upstream.url.removeprefix("http://"), basePath="/v2")
    await Provider((await load(named, base_url=None)).skills).execute("api.get_tides", {})
    upstream.replies.append(reply(swagger(paths, basePath="/v3/")))
    fetched = await load_openapi("api", OpenApiSettings(f"{upstream.url}/docs/api.json"), upstream.client)
    await Provider(fetched.skills).execute("api.get_tides", {})
    assert [seen.target for seen in upstream.requests] == ["/v2/tides", "/docs/api.json", "/v3/tides"]


@pytest.mark.parametrize(
    ("written", "query", "path", "header"),
    [
        (None, "q=1,2", "1,2", "1,2"),
        ("multi", "q=1&q=2", "1,2", "1,2"),
        ("ssv", "q=1%202", "1%202", "1 2"),
        ("tsv", "q=1%092", "1%092", "1\t2"),
        ("pipes", "q=1%7C2", "1%7C2", "1|2"),
    ],
)
async def test_an_array_follows_its_collection_format(api, upstream, written, query, path, header):
    places = {"q": "query", "p": "path", "h": "header", "f": "formData"}
    declared = [NUMBERS | {"name": name, "in": place, "collectionFormat": written} for name, place in places.items()]
    provider = await api(*declared, path="/{p}")
    await provider.execute("api.op", {"q": [1, 2], "p": [1, 2], "h": [1, 2], "body": {"f": [1, 2]}})
    [seen] = upstream.requests
    assert (seen.target, seen.headers["h"], seen.body.decode()) == (f"/{path}?{query}", header, query.replace("q", "f"))


async def test_a_body_parameter_is_checked_against_the_definitions(api, upstream):
    boat = {"type": "object", "required": ["name"], "properties": {"name": {"type": "string", "x-nullable": True}}}
    body = {"name": "boat", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Boat"}}
    document = {"definitions": {"Boat": boat}, "parameters": {"boat": body}, "consumes": ["application/vnd.b+json"]}
    provider = await api({"$ref": "#/parameters/boat"}, document=document)
    for wrong in {}, {"body": {}}:
        assert (await outcome(provider, "api.op", wrong)).error.code == "invalid_arguments"
    await provider.execute("api.op", {"body": {"name": None}})
    [seen] = upstream.requests
    assert (seen.headers["content-type"], seen.body) == ("application/vnd.b+json", b'{"name":null}')


async def test_files_go_up_and_come_down(api, upstream):
    fields = [{"name": name, "in": "formData", "type": kind} for name, kind in (("chart", "file"), ("n", "integer"))]
    provider = await api(*fields, responses={"200": {"schema": {"type": "file"}}})
    upstream.replies.append(reply({"a": 1}))
    result = await provider.execute("api.op", {"body": {"chart": "a.png", "n": 2}})
    assert (parts(upstream.requests[0]), result["size"]) == ([("chart", "a.png", PNG), ("n", None, b"2")], 8)


async def test_an_operation_overrides_the_parameters_of_its_path(load):
    shared = [{"name": name, "in": "query", "type": "string"} for name in "ab"]
    own = [{"name": "b", "in": "query", "type": "integer", "minimum": 0, "exclusiveMinimum": True, "required": True}]
    [skill] = (await load(swagger({"/": {"parameters": shared, "get": {"parameters": own}}}))).skills
    assert skill.parameters["properties"] == {"a": {"type": "string"}, "b": {"type": "integer", "exclusiveMinimum": 0}}
    assert (skill.parameters["required"], skill.read_only) == (["b"], True)


@pytest.mark.parametrize("place", ["query", "formData", "body"])
async def test_no_wrong_value_in_an_operation_stops_the_others(load, place):
    parameter = NUMBERS | {"name": "p", "in": place, "collectionFormat": "csv", "schema": {"items": [{}]}}
    operation = {
        "consumes": ["a/b"],
        "schemes": ["http"],
        "parameters": [parameter],
        "responses": {"200": {"schema": {}}},
    }
    paths = {f"/{n}": {"post": changed} for n, changed in enumerate(mutations(operation))}
    assert 40 < len((await load(swagger(paths))).skills) < len(paths)
