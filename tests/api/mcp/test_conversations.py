import pytest

from skillyard import skill
from tests.support.mcp_client import Person, connect, listed, text

NEED_ONE = {"remember", "recall", "forget", "read_file", "list_files"}


@pytest.fixture
async def service(serve):
    return await serve(bundled=True)


async def test_calls_of_one_conversation_share_files_and_facts_however_it_is_named(service, revision):
    meta, note = {"skillyard/conversation": "tea time"}, {"path": "note.txt"}
    async with connect(service, revision, query="?conversation=tea%20time") as client:
        written = await client.call_tool("write_file", note | {"content": "Two sugars."})
        await client.call_tool("remember", {"fact": "Ada likes tea."})
    given = (await service.task(written.meta["skillyard/task_id"]))["additional_input"]
    assert [given[name] for name in ("conversation", "shared_workspace", "memory")] == ["tea time"] * 3
    async with connect(service, revision, {"Skillyard-Conversation": "tea time"}, "?conversation=other") as client:
        assert "Two sugars." in text(await client.call_tool("read_file", note))
    async with connect(service, revision, {"Skillyard-Conversation": "other"}) as client:
        assert "Two sugars." in text(await client.call_tool("read_file", note, meta=meta))
        assert "Ada likes tea." in text(await client.call_tool("recall", {"query": "tea"}, meta=meta))
        assert text(await client.call_tool("read_file", note)).startswith("not_found")
        assert "Ada" not in text(await client.call_tool("recall", {"query": "tea"}))


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
async def test_a_name_with_an_accent_is_the_same_in_a_header(service, encoding):
    async with connect(service, headers={"Skillyard-Conversation": "café".encode(encoding)}) as client:
        result = await client.call_tool("current_time")
    assert (await service.task(result.meta["skillyard/task_id"]))["additional_input"]["conversation"] == "café"


@pytest.mark.parametrize("name", [7, False, ["a"], "x" * 513, "a\0"])
async def test_a_bad_name_is_refused_and_runs_nothing(service, name):
    async with connect(service) as client:
        result = await client.call_tool("current_time", meta={"skillyard/conversation": name})
    assert result.is_error and text(result).startswith("invalid_request")
    assert (await service.ok("GET", "/v1/tasks"))["tasks"] == []


async def test_what_cannot_work_for_a_client_is_not_listed(service, revision):
    served = {skill["name"] for skill in (await service.ok("GET", "/v1/skills"))["skills"]}
    for_folders = served & {"load_skill", "read_skill_resource", "run_skill_script"}
    async with connect(service, revision) as client:
        assert served - await listed(client) == NEED_ONE | for_folders | {"ask_user"}
    async with connect(service, revision, query="?conversation=a", elicitation_callback=Person()) as client:
        assert served - await listed(client) == for_folders


async def test_a_users_skill_is_listed_whatever_its_name(serve):
    own = [skill(name=name)(lambda: "mine") for name in ("remember", "read_file")]
    async with connect(await serve(*own, bundled=True)) as client:
        assert NEED_ONE & await listed(client) == {"remember", "read_file"}
