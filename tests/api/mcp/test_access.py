import pytest
from mcp import MCPError

from skillyard.core.permissions import Caller
from tests.support.mcp_client import ByHand, Person, accept, connect, listed, text
from tests.support.mcp_skills import SKILLS
from tests.support.stores import make_keys


@pytest.fixture
def key(tmp_path):
    async def create(name, **caller):
        return (await make_keys(tmp_path / "data", **{name: Caller(**caller)}))[name]

    return create


async def test_a_key_lists_and_calls_only_what_it_is_allowed(serve, key, revision, ledger, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/SKILL.md").write_text("---\nname: notes\ndescription: Take notes.\n---\n")
    narrow = await key("narrow", allow=("a*",))
    service = await serve(*SKILLS, skills=[tmp_path / "notes"])
    assert (await service.post("/mcp", json={})).status_code == 401
    async with connect(service, revision, narrow) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["add"]
        assert text(await client.call_tool("charge", {"ledger": str(ledger)})).startswith("permission_denied")
        assert (await client.list_resources()).resources == []
        with pytest.raises(MCPError):
            await client.read_resource("skill://notes/SKILL.md")
    assert ledger.read_text() == ""


async def test_a_key_that_may_not_approve_is_never_asked_to(serve, key, revision, ledger):
    driver = await key("driver", may_approve=False)
    service = await serve(*SKILLS)
    async with connect(service, revision, driver, elicitation_callback=Person()) as client:
        assert {skill.name for skill in SKILLS} - await listed(client) == {"pay"}
        assert "may not approve" in text(await client.call_tool("pay", {"ledger": str(ledger)}))
    (task,) = (await service.ok("GET", "/v1/tasks", headers=driver))["tasks"]
    assert (task["status"], ledger.read_text()) == ("cancelled", "")


async def test_no_other_key_can_read_a_tenants_files_or_answer_for_it(serve, key, ledger):
    owner, stranger = await key("owner", tenant="a"), await key("stranger", tenant="b")
    colleagues = [await key("driver", tenant="a", may_approve=False), await key("narrow", tenant="a", allow=("add",))]
    service, arguments = await serve(*SKILLS), {"ledger": str(ledger)}
    async with connect(service, headers=owner, elicitation_callback=Person()) as client:
        link = (await client.call_tool("draw")).content[1]
        asked = await client.session.call_tool("pay", arguments, allow_input_required=True)
    answer = {"request_state": asked.request_state, "input_responses": dict.fromkeys(asked.input_requests, accept())}
    async with connect(service, headers=stranger) as client:
        with pytest.raises(MCPError):
            await client.read_resource(link.uri)
        with pytest.raises(MCPError):
            await client.session.call_tool("pay", arguments, **answer)
    for colleague in colleagues:
        async with connect(service, headers=colleague) as client:
            assert (await client.session.call_tool("pay", arguments, **answer)).is_error
    assert len((await service.ok("GET", "/v1/tasks?status=waiting", headers=owner))["tasks"]) == 1
    assert ledger.read_text() == ""


async def test_no_other_key_can_see_answer_or_cancel_a_task(serve, key, ledger):
    owner, driver = await key("owner", tenant="a"), await key("driver", tenant="a", may_approve=False)
    strangers = [await key("stranger", tenant="b"), await key("narrow", tenant="a", allow=("add",))]
    client = ByHand(service := await serve(*SKILLS), owner)
    task = await client.poll(await client.call("pay", ledger=str(ledger)), "input_required")
    for headers in strangers:
        for method in "tasks/get", "tasks/update", "tasks/cancel":
            refusal = await ByHand(service, headers).send(method, taskId=task["taskId"], inputResponses={})
            assert refusal["message"] == "There is no such task."
    assert "not approve" in (await ByHand(service, driver).answer(task))["message"]
    assert (await client.poll(task, "input_required"), ledger.read_text()) == (task, "")
