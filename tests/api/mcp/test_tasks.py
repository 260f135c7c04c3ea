import asyncio

from skillyard import skill
from tests.support.mcp_client import ByHand, connect, listed
from tests.support.mcp_skills import SKILLS
from tests.support.service import serving, until

AGE = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}}


async def test_a_call_that_waits_is_a_task_that_outlives_the_service(tmp_path):
    async with serving(tmp_path / "data", *SKILLS) as service:
        handle = await ByHand(service).call("nap", seconds=3)
        assert (handle["resultType"], handle["status"], handle["ttlMs"]) == ("task", "working", None)
        assert "timer" in (await ByHand(service).poll(handle, "working"))["statusMessage"]
    async with serving(tmp_path / "data", *SKILLS, retention_days=2) as service:
        done = await ByHand(service).poll(handle, "completed")
    assert (done["result"]["structuredContent"], done["ttlMs"]) == ("rested", 2 * 86_400_000)
    assert done["createdAt"] == handle["createdAt"] < done["lastUpdatedAt"]


async def test_an_approval_is_a_task_and_a_repeated_answer_runs_nothing(service, ledger):
    client = ByHand(service)
    task = await client.poll(await client.call("pay", ledger=str(ledger)), "input_required")
    assert [form["params"]["message"][:8] for form in task["inputRequests"].values()] == ["Run pay?"]
    acknowledgements = await asyncio.gather(*(client.answer(task) for _ in range(3)))
    assert [reply["resultType"] for reply in acknowledgements] == ["complete"] * 3
    assert (await client.poll(task, "completed"))["result"]["content"] == [{"type": "text", "text": "5"}]
    assert ledger.read_text() == "paid 5\n"


async def test_an_answer_that_does_not_fit_is_refused_and_the_question_stays_open(service):
    client = ByHand(service)
    task = await client.poll(await client.call("put_question", schema=AGE, seconds=1.5), "input_required")
    assert "does not fit" in (await client.answer(task, {"age": -1}))["message"]
    assert (await client.answer(task, "thirty"))["code"] == -32602
    await client.answer(task, {"age": 30})
    assert (await client.poll(task, "completed"))["result"]["structuredContent"] == {"age": 30}


async def test_a_repeat_with_a_key_gets_the_same_task_and_a_cancel_stops_it(service, ledger):
    client = ByHand(service, {"Idempotency-Key": "k"})
    first, second = [await client.call("hang", ledger=str(ledger)) for _ in range(2)]
    assert first["taskId"] == second["taskId"]
    await until(ledger.read_text)
    await client.send("tasks/cancel", taskId=first["taskId"])
    assert "result" not in await client.poll(first, "cancelled")
    await until(lambda: ledger.read_text() == "began\nended\n")


async def test_a_call_whose_outcome_is_unknown_is_a_failed_task(serve):
    @skill(timeout=1.5)
    async def stall():
        await asyncio.Event().wait()

    client = ByHand(await serve(stall))
    failure = (await client.poll(await client.call("stall"), "failed"))["error"]
    assert (failure["code"], failure["data"]["skillyard/status"]) == (-32603, "unknown")


async def test_a_client_without_forms_gets_the_result_of_an_answer_in_the_console(serve, ledger):
    client = ByHand(service := await serve(*SKILLS, mcp_server={"ask_in_console": True}), forms=False)
    task = await client.poll(await client.call("pay", ledger=str(ledger)), "working")
    assert "console" in task["statusMessage"] and "inputRequests" not in task
    await service.answer(task["taskId"], (await service.task(task["taskId"]))["interactions"][0], "approve")
    assert (await client.poll(task, "completed"))["result"]["structuredContent"] == 5


async def test_a_skill_may_be_kept_for_clients_with_tasks(serve, revision, ledger):
    service = await serve(*SKILLS, mcp_server={"task_only": ["char*"]})
    async with connect(service, revision) as client:
        assert {skill.name for skill in SKILLS} - await listed(client) == {"charge"}
    assert (await ByHand(service, tasks=False).call("functions.charge", ledger=str(ledger)))["code"] == -32021
    assert ledger.read_text() == ""
    assert "charge" in [tool["name"] for tool in (await ByHand(service).send("tools/list"))["tools"]]


async def test_a_task_of_another_door_is_not_found(service):
    for task_id in await service.create_task("Hello"), "nothing":
        assert (await ByHand(service).send("tasks/get", taskId=task_id))["message"] == "There is no such task."
