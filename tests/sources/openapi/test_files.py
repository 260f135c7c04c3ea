import email
import email.policy

import pytest

from tests.support.data import shared_data
from tests.support.upstream import Workspace, outcome, reply

BINARY = {"type": "string", "format": "binary"}
PNG = b"\x89PNG\r\n\x00\xff"


def parts(request):
    head = f"content-type: {request.headers['content-type']}\r\n\r\n".encode()
    return [
        (part.get_param("name", header="content-disposition"), part.get_filename(), part.get_payload(decode=True))
        for part in email.message_from_bytes(head + request.body, policy=email.policy.HTTP).iter_parts()
    ]


@pytest.fixture
def workspace():
    return Workspace(**{"in/logo.png": PNG, "empty": b""})


@pytest.fixture
def post(load, workspace):
    async def call(operation, arguments):
        loaded = await load({"openapi": "3.1.0", "paths": {"/export": {"post": operation}}})
        return await workspace.provider(loaded.skills).execute("api.post_export", arguments)

    return call


@pytest.mark.parametrize("file", [BINARY, {"type": "string", "contentMediaType": "application/octet-stream"}])
async def test_multipart_file_fields_take_workspace_paths(post, upstream, file):
    fields = {"one": {"anyOf": [file | {"minLength": 99}, {"type": "null"}]}, "many": {"type": "array", "items": file}}
    content = {"multipart/form-data": {"schema": {"allOf": [{"properties": fields}]}}}
    body = {"one": "in/logo.png", "many": ["empty", "in/logo.png"], "note": "empty", "meta": {"a": 1}, "n": [1, 2]}
    await post({"requestBody": {"content": content}}, {"body": body})
    assert parts(upstream.requests[0]) == [
        ("one", "logo.png", PNG),
        ("many", "empty", b""),
        ("many", "logo.png", PNG),
        ("note", None, b"empty"),
        ("meta", None, b'{"a":1}'),
        ("n", None, b"1"),
        ("n", None, b"2"),
    ]


async def test_a_binary_body_is_a_workspace_path(post, upstream):
    await post({"requestBody": {"content": {"image/*": {}}}}, {"body": "in/logo.png"})
    assert (upstream.requests[0].headers["content-type"], upstream.requests[0].body) == ("image/png", PNG)


@pytest.mark.parametrize(
    ("headers", "name"),
    [
        ({"content_type": "image/png"}, "export.png"),
        ({"content_type": "text/plain; charset=utf-8"}, "export.txt"),
        ({"content_disposition": 'attachment; filename="../../in/logo.png"'}, "logo.png"),
        ({"content_disposition": 'attachment; filename=".."'}, "file"),
        ({"content_disposition": "attachment; filename=r.txt; filename*=UTF-8''r%C3%A9.txt"}, "ré.txt"),
    ],
)
async def test_a_binary_reply_becomes_a_file_in_a_folder_of_its_own(post, upstream, workspace, headers, name):
    upstream.replies.append(reply(PNG, **headers))
    result = await post({}, {})
    assert result["path"].split("/")[::2] == ["downloads", name]
    assert (workspace.files[result["path"]], result["size"]) == (PNG, len(PNG))
    assert result.get("type") == ("image" if name == "export.png" else None)


async def test_the_agent_protocol_document(load, upstream, workspace):
    loaded = await load((shared_data("agent-protocol") / "openapi.yml").read_bytes())
    assert (len(loaded.skills), sum(skill.idempotent for skill in loaded.skills), loaded.problems) == (9, 6, [])
    provider = workspace.provider(loaded.skills)
    task = {"task_id": "t"}

    await provider.execute("api.createAgentTask", {"body": {"input": None, "additional_input": {"k": 1}}})
    await provider.execute("api.executeAgentTaskStep", task)
    await provider.execute("api.listAgentTaskSteps", task | {"page_size": 5})
    await provider.execute(
        "api.uploadAgentTaskArtifacts", task | {"body": {"file": "in/logo.png", "relative_path": "d"}}
    )
    upstream.replies.append(reply({"a": 1}, content_disposition='attachment; filename="data.json"'))
    download = await provider.execute("api.downloadAgentTaskArtifact", task | {"artifact_id": "a"})
    assert (await outcome(provider, "api.getAgentTask", {"task_id": "t/steps"})).error.code == "invalid_arguments"

    assert [f"{seen.method} {seen.target.removeprefix('/ap/v1/agent')}" for seen in upstream.requests] == [
        "POST /tasks",
        "POST /tasks/t/steps",
        "GET /tasks/t/steps?page_size=5",
        "POST /tasks/t/artifacts",
        "GET /tasks/t/artifacts/a",
    ]
    assert upstream.requests[0].body == b'{"input":null,"additional_input":{"k":1}}'
    assert parts(upstream.requests[3]) == [("file", "logo.png", PNG), ("relative_path", None, b"d")]
    assert (download["path"].endswith("/data.json"), workspace.files[download["path"]]) == (True, b'{"a": 1}')
