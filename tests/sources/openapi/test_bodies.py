"""Which media type a body is sent as, and how a multipart one is encoded."""

import pytest

from tests.sources.openapi.test_files import BINARY, PNG, parts
from tests.support.upstream import Workspace, outcome

JSON, MULTIPART, FORM = "application/json", "multipart/form-data", "application/x-www-form-urlencoded"
MERGE, PATCH = "application/merge-patch+json", "application/json-patch+json"
STRING, OBJECT = {"type": "string"}, {"type": "object"}
STEPS = [{"op": "remove", "path": "/sail"}]


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": required}


@pytest.fixture
def send(load, upstream):
    """The request that the body led to, or else the call's error."""

    async def send(content, body, method="post"):
        operation = {"operationId": "op", "requestBody": {"content": content}}
        loaded = await load({"openapi": "3.1.0", "paths": {"/": {method: operation}}})
        assert not loaded.problems
        result = await outcome(Workspace(**{"a.png": PNG}).provider(loaded.skills), "api.op", {"body": body})
        return result.error or upstream.requests[-1]

    return send


@pytest.mark.parametrize(
    ("schemas", "body", "chosen"),
    [
        ({PATCH: OBJECT, MERGE: OBJECT}, {"sail": None}, MERGE),
        ({PATCH: OBJECT, MERGE: OBJECT}, STEPS, PATCH),
        ({MERGE: {}, PATCH: {"type": "array"}}, STEPS, PATCH),
        ({"application/strategic-merge-patch+json": OBJECT, MERGE: OBJECT}, {}, MERGE),
        ({PATCH: OBJECT, JSON: OBJECT}, {"sail": 1}, JSON),
        ({PATCH: OBJECT}, STEPS, PATCH),
        ({PATCH: OBJECT}, {"sail": 1}, PATCH),
        ({MULTIPART: fields("file", file=BINARY), JSON: fields("url", url=STRING)}, {"file": "a.png"}, MULTIPART),
        ({MULTIPART: fields("file", file=BINARY), JSON: fields("url", url=STRING)}, {"url": "a.png"}, JSON),
        ({JSON: fields(name=STRING), MULTIPART: fields(name=STRING, file=BINARY)}, {"file": "a.png"}, MULTIPART),
        ({JSON: fields(name=STRING), MULTIPART: fields(name=STRING, file=BINARY)}, {"name": "a.png"}, JSON),
        (dict.fromkeys([JSON, FORM, MULTIPART], fields(file=BINARY)), {"file": "a.png"}, MULTIPART),
        ({JSON: fields("a", a=STRING), FORM: fields("b", b=STRING)}, {"b": "1"}, FORM),
        ({JSON: OBJECT, "text/csv": STRING}, "a,b", "text/csv"),
        ({JSON: OBJECT, "image/*": {}}, "a.png", "image/png"),
        ({"application/xml": OBJECT, JSON: OBJECT}, '{"repaired": true}', JSON),
        ({JSON: OBJECT, MULTIPART: fields(file={"$ref": "#/gone"})}, {}, JSON),
    ],
)
async def test_the_shape_of_the_body_picks_the_media_type(send, schemas, body, chosen):
    request = await send({name: {"schema": schema} for name, schema in schemas.items()}, body, "patch")
    assert request.headers["content-type"].partition(";")[0] == chosen
    assert (PNG in request.body) == (chosen in (MULTIPART, "image/png"))


async def test_a_body_that_fits_no_media_type_is_not_sent(send, upstream):
    content = {JSON: {"schema": fields("url")}, MULTIPART: {"schema": fields("file", file=BINARY)}, FORM: {}}
    assert ((await send(content, {"other": 1})).code, upstream.requests) == ("invalid_arguments", [])


@pytest.mark.parametrize(
    ("encoding", "value", "sent"),
    [
        ({"style": "deepObject"}, {"a": {"b": True}, "c": "é &%41"}, [("f[a][b]", "true"), ("f[c]", "é &%41")]),
        ({"style": "form", "explode": True}, {"a": 1, "b": 2}, [("a", "1"), ("b", "2")]),
        ({"explode": False}, [1, 2], [("f", "1,2")]),
        ({"style": "pipeDelimited"}, [1, 2], [("f", "1|2")]),
        ({"contentType": JSON}, [1, 2], [("f", "[1,2]")]),
        ({}, {"a": 1}, [("f", '{"a":1}')]),
    ],
)
async def test_a_multipart_field_follows_its_encoding(send, encoding, value, sent):
    request = await send({MULTIPART: {"encoding": {"f": encoding}}}, {"f": value})
    assert [(name, content.decode()) for name, _, content in parts(request)] == sent


async def test_an_encoding_can_make_a_field_a_file_and_give_it_headers(send):
    encoding = {
        "contentType": "image/png, image/gif",
        "headers": {"X-Kind": {"schema": {"const": "chart"}}, "X-No": {}},
    }
    request = await send({MULTIPART: {"schema": fields(f={}), "encoding": {"f": encoding}}}, {"f": "a.png"})
    assert parts(request) == [("f", "a.png", PNG)]
    assert b"X-Kind: chart\r\nContent-Type: image/png\r\n" in request.body


async def test_kinds_that_all_refer_back_to_their_union_load(load):
    union = {"$ref": "#/components/schemas/Boat"}
    kinds = {f"Kind{n}": {"allOf": [union, fields(**{f"f{n}": STRING})]} for n in range(150)}
    boat = {"anyOf": [{"$ref": f"#/components/schemas/{name}"} for name in kinds]}
    operation = {"requestBody": {"content": {name: {"schema": union} for name in (JSON, MULTIPART)}}}
    loaded = await load({"paths": {"/": {"post": operation}}, "components": {"schemas": kinds | {"Boat": boat}}})
    assert (len(loaded.skills), loaded.problems) == (1, [])
