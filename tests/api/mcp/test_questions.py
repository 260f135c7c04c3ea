import asyncio
import json
import shutil

import pytest
from mcp import MCPError, types

from tests.support import mcp_skills
from tests.support.mcp_client import CURRENT, OLDER, Person, accept, connect, text
from tests.support.mcp_skills import SKILLS
from tests.support.ports import reserve_port
from tests.support.service import Process, until


async def statuses(service):
    return [task["status"] for task in (await service.ok("GET", "/v1/tasks"))["tasks"]]


@pytest.mark.parametrize("action", ["accept", "decline", "cancel"])
async def test_an_approval_is_put_to_the_person(service, revision, ledger, action):
    async with connect(service, revision, elicitation_callback=(person := Person(action))) as client:
        result = await client.call_tool("pay", {"ledger": str(ledger), "cents": 7})
    assert person.questions[0].message.startswith("Run pay?") and '"cents":7' in person.questions[0].message
    assert (text(result).split(":")[0], ledger.read_text()) == (
        ("7", "paid 7\n") if action == "accept" else ("denied", "")
    )
    assert await statuses(service) == ["completed"]


async def test_choices_and_forms_are_asked_again_until_they_fit(service, revision, ledger):
    person = Person({"answer": "2"}, {"age": -1}, {"age": 30}, {"answer": '[{"a": 1}]'})
    async with connect(service, revision, elicitation_callback=person) as client:
        result = await client.call_tool("order", {"ledger": str(ledger)})
    assert json.loads(text(result)) == [2, {"age": 30}, [{"a": 1}]]
    choice, form, again, nested = person.questions
    assert choice.requested_schema["properties"] == {"answer": {"type": "string", "enum": ["1", "2"]}}
    assert form.requested_schema["properties"] == {"age": {"type": "integer", "minimum": 0}}
    assert "does not fit" in again.message and "JSON" in nested.message
    assert ledger.read_text() == "charged\n"


async def test_each_of_two_open_approvals_is_decided_by_itself(service, revision, ledger):
    async def only_the_first(context, question):
        return types.ElicitResult(action="accept" if '"cents":1' in question.message else "decline")

    async with connect(service, revision, elicitation_callback=only_the_first) as client:
        assert text(await client.call_tool("pay_both", {"ledger": str(ledger)})).startswith("denied")
    assert ledger.read_text() == "paid 1\n"


async def test_a_client_that_cannot_ask_is_refused_and_nothing_waits(service, revision, ledger):
    async with connect(service, revision) as client:
        unstarted = await client.call_tool("pay", {"ledger": str(ledger)})
        begun = await client.call_tool("order", {"ledger": str(ledger)})
    assert unstarted.is_error and "does not support elicitation" in text(unstarted) and "Nothing ran" in text(unstarted)
    assert text(begun).startswith("wait_refused") and "stays done" in text(begun)
    assert (await statuses(service), ledger.read_text()) == (["cancelled"] * 2, "charged\n")


async def test_answers_that_never_fit_end_the_call(service, revision, ledger):
    async with connect(service, revision, elicitation_callback=Person(*[{"answer": "9"}] * 3)) as client:
        assert "3 answers did not fit" in text(await client.call_tool("order", {"ledger": str(ledger)}))
    assert await statuses(service) == ["cancelled"]


async def test_a_client_that_fails_to_ask_is_refused(service, ledger):
    person = Person(types.ErrorData(code=-32600, message="No window."))
    async with connect(service, OLDER, elicitation_callback=person) as client:
        assert "No window" in text(await client.call_tool("pay", {"ledger": str(ledger)}))
    assert await statuses(service) == ["cancelled"]


async def test_a_retried_answer_never_runs_the_call_again_nor_releases_another(service, ledger):
    arguments = {"ledger": str(ledger)}
    async with connect(service, elicitation_callback=Person()) as client:

        async def send(arguments, **more):
            return await client.session.call_tool("pay", arguments, allow_input_required=True, **more)

        asked = await send(arguments)
        answer = {
            "request_state": asked.request_state,
            "input_responses": dict.fromkeys(asked.input_requests, accept()),
        }
        assert (await send(arguments, request_state=asked.request_state)).input_requests == asked.input_requests
        with pytest.raises(MCPError, match="requestState"):
            await send(arguments | {"cents": 999}, **answer)
        state = asked.request_state
        altered = [state[:at] + ("1" if state[at] == "0" else "0") + state[at + 1 :] for at in range(0, len(state), 2)]
        for wrong in "made up", "", "é.é", f"{state}x", state[:-1], state.rpartition(".")[0], *altered:
            with pytest.raises(MCPError, match="requestState"):
                await send(arguments, **answer | {"request_state": wrong})
        assert ledger.read_text() == ""
        retries = [
            *await asyncio.gather(*(send(arguments, **answer) for _ in range(5))),
            await send(arguments, **answer),
        ]
    assert [text(result) for result in retries] == ["5"] * 6
    assert (ledger.read_text(), await statuses(service)) == ("paid 5\n", ["completed"])


async def test_the_reply_of_an_older_client_may_reach_another_process(service, serve, ledger):
    other, headers = await serve(*SKILLS), {"accept": "application/json, text/event-stream"}

    def request(method, **params):
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}

    info = {"name": "test", "version": "1"}
    hello = request("initialize", protocolVersion=OLDER, capabilities={"elicitation": {}}, clientInfo=info)
    session = (await other.post("/mcp", json=hello, headers=headers)).headers["mcp-session-id"]
    headers |= {"mcp-session-id": session, "mcp-protocol-version": OLDER}
    pay = request("tools/call", name="pay", arguments={"ledger": str(ledger)})
    async with service.stream("POST", "/mcp", json=pay, headers=headers) as response:
        messages = (json.loads(line[5:]) async for line in response.aiter_lines() if line.startswith("data:"))
        reply = {"jsonrpc": "2.0", "id": (await anext(messages))["id"]}
        stranger = headers | {"mcp-session-id": "ask-other"}
        await other.post("/mcp", json=reply | {"result": {"action": "decline"}}, headers=stranger)
        assert (await other.post("/mcp", json=reply | {"result": {"action": "accept"}}, headers=headers)).is_success
        assert (await anext(messages))["result"]["structuredContent"] == {"result": 5}


async def test_an_answer_from_the_console_ends_the_wait_of_an_older_client(service, ledger):
    async def answer_elsewhere(context, question):
        (task,) = (await service.ok("GET", "/v1/tasks"))["tasks"]
        await service.answer(task["task_id"], (await service.task(task["task_id"]))["interactions"][0], "approve")
        await asyncio.Event().wait()

    async with connect(service, OLDER, elicitation_callback=answer_elsewhere) as client:
        assert text(await client.call_tool("pay", {"ledger": str(ledger)})) == "5"


async def test_choices_keep_their_titles(service, revision):
    sizes = [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]
    form = {"properties": {"size": {"anyOf": sizes}, "spares": {"type": "array", "items": {"oneOf": sizes}}}}
    numbers = {"oneOf": [{"const": 1, "title": "One"}, {"const": 2}]}
    person = Person({"size": "Small"}, {"size": "s", "spares": ["l"]}, {"answer": "2"})
    async with connect(service, revision, elicitation_callback=person) as client:
        answers = [text(await client.call_tool("put_question", {"schema": schema})) for schema in (form, numbers)]
    assert answers == ['{"size":"s","spares":["l"]}', "2"]
    fields, _, number = (question.requested_schema["properties"] for question in person.questions)
    assert fields == {
        "size": {"type": "string", "oneOf": sizes},
        "spares": {"type": "array", "items": {"anyOf": sizes}},
    }
    assert number["answer"]["oneOf"] == [{"const": "1", "title": "One"}, {"const": "2", "title": "2"}]


async def test_the_operator_may_leave_a_question_to_the_console(serve, revision, ledger):
    service = await serve(*SKILLS, mcp_server={"ask_in_console": True})
    call = {"name": "pay", "arguments": {"ledger": str(ledger)}, "meta": {"skillyard/idempotency_key": "k"}}
    async with connect(service, revision) as client:
        told, told_again = await client.call_tool(**call), await client.call_tool(**call)
        task_id = told.meta["skillyard/task_id"]
        assert told == told_again and told.meta["skillyard/status"] == "waiting"
        assert text(told).startswith("awaiting_person") and text(told).endswith(f"{service.url}/#/tasks/{task_id}")
        assert ledger.read_text() == ""
        await service.answer(task_id, (await service.task(task_id))["interactions"][0], "approve")
        assert text(await client.call_tool(**call)) == "5"
    assert (ledger.read_text(), await statuses(service)) == ("paid 5\n", ["completed"])


async def test_the_official_client_finishes_an_approval_across_a_restart(tmp_path, ledger):
    (tmp_path / "skills").mkdir()
    shutil.copy(mcp_skills.__file__, tmp_path / "skills")
    port, is_asked, is_back = reserve_port(), asyncio.Event(), asyncio.Event()

    async def approve_later(context, question):
        is_asked.set()
        await is_back.wait()
        return accept()

    async with (
        Process(tmp_path, "--port", port) as first,
        connect(first, CURRENT, elicitation_callback=approve_later) as client,
    ):
        paying = asyncio.create_task(client.call_tool("pay", {"ledger": str(ledger)}))
        await until(is_asked.is_set)
        first.kill()
        async with Process(tmp_path, "--port", port) as second:
            assert ledger.read_text() == ""
            is_back.set()
            assert text(await paying) == "5"
            assert (ledger.read_text(), await statuses(second.client)) == ("paid 5\n", ["completed"])
