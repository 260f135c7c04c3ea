"""The A2A door, through the stock client wherever that can send the request."""

import asyncio
from contextlib import asynccontextmanager
from uuid import uuid4

import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from skillyard import Context, skill
from skillyard.core.permissions import Caller
from skillyard.runtime.keys import Keys
from skillyard.testing import ScriptedModel
from tests.support.service import Process, call, until
from tests.support.stores import entries_of

CARD = "/.well-known/agent-card.json"
WORKING, INPUT_REQUIRED, COMPLETED = (f"TASK_STATE_{name}" for name in ("WORKING", "INPUT_REQUIRED", "COMPLETED"))


class Agent:
    """The stock client, with dictionaries for its messages."""

    def __init__(self, client, subscriber):
        self.client, self.subscriber = client, subscriber

    @classmethod
    async def at(cls, service, streaming=True):
        configs = (ClientConfig(httpx_client=service, streaming=streams) for streams in (streaming, True))
        return cls(*[await create_client(service.url, config) for config in configs])

    async def stream(self, *parts, configuration=None, **message):
        parts = [{"text": part} if isinstance(part, str) else part for part in parts]
        message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": parts, **message}
        request = ParseDict({"message": message, "configuration": configuration}, types.SendMessageRequest())
        return [MessageToDict(update) async for update in self.client.send_message(request)]

    async def send(self, *parts, **message):
        (reply,) = await self.stream(*parts, **message)
        return reply["task"]

    async def get(self, task, **more):
        return MessageToDict(await self.client.get_task(types.GetTaskRequest(id=task["id"], **more)))

    async def cancel(self, task):
        return MessageToDict(await self.client.cancel_task(types.CancelTaskRequest(id=task["id"])))

    async def list(self, **filters):
        page = MessageToDict(await self.client.list_tasks(ParseDict(filters, types.ListTasksRequest())))
        return [task["id"] for task in page.get("tasks", ())], page.get("totalSize", 0), page.get("nextPageToken")

    def subscribe(self, task):
        return self.subscriber.subscribe(types.SubscribeToTaskRequest(id=task["id"]))


def batch(*calls):
    return {"data": {"calls": list(calls)}}


def state(task):
    return task["status"]["state"]


def details(task):
    return task["status"]["message"]["parts"][-1]["data"]


def artifacts(task):
    return {artifact["name"]: artifact["parts"][0] for artifact in task.get("artifacts", ())}


@pytest.fixture
def pay(ran):
    @skill(approval=True)
    async def pay(amount: int) -> str:
        """Pay a bill."""
        ran.append(amount)
        return f"paid {amount}"

    return pay


@pytest.fixture
async def service(serve, echo, pay):
    return await serve(echo, pay)


@pytest.fixture
async def agent(service):
    return await Agent.at(service, streaming=False)


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_stock_client_finishes_a_task_with_an_approval_across_a_restart(tmp_path, streaming):
    (tmp_path / "skillyard.toml").write_text('approval = ["write_file"]')
    calls = batch(call("write_file", path="a.txt", content="Hi"), call("read_file", "read", path="a.txt"))
    async with Process(tmp_path) as first:
        agent = await Agent.at(first.client, streaming=streaming)
        task = (await agent.stream(calls, messageId="first"))[0]["task"]
        assert state(await agent.get(task)) == INPUT_REQUIRED
    async with Process(tmp_path) as second:
        agent = await Agent.at(second.client, streaming=streaming)
        assert (await agent.stream(calls, messageId="first"))[0]["task"]["id"] == task["id"]
        (last,) = (await agent.stream("approve", taskId=task["id"]))[-1].values()
        assert state(last) == COMPLETED
        made = artifacts(await agent.get(task))
        assert (made["read"], made["a.txt"]["mediaType"]) == ({"data": "Hi"}, "text/plain")
        assert (await second.client.get(made["a.txt"]["url"])).text == "Hi"
        assert len(await second.client.events(task["id"], "artifact.created")) == 1


async def test_a_batch_needs_no_model_and_each_result_is_an_artifact(agent):
    task = await agent.send(batch(call("echo", "a", snake_case=None), call("nope", "b")))
    assert (state(task), artifacts(task)) == (COMPLETED, {"a": {"data": {"snake_case": None}}})
    assert [entry["status"] for entry in details(task)["results"]] == ["succeeded", "failed"]
    task = await agent.send({"data": {"model_output": "[echo(n=1)]"}})
    assert (list(artifacts(task).values()), len(details(task)["messages"])) == ([{"data": {"n": 1}}], 2)
    task = await agent.send("There is no model to read this.")
    assert (state(task), details(task)["error"]["code"]) == ("TASK_STATE_FAILED", "no_model")


async def test_text_and_files_reach_the_model_and_its_answer_is_streamed(serve):
    model = ScriptedModel(
        ["Looking.", call("read_file", path="in/a.txt") | {"id": "r", "after": []}], "It\u2028says hi."
    )
    agent = await Agent.at(await serve(model=model, bundled=True))
    first, *updates, last = await agent.stream("Read it.", {"data": ["x"]}, {"raw": "aGk=", "filename": "in/a.txt"})
    assert (state(first["task"]), state(last["statusUpdate"])) == (WORKING, COMPLETED)
    assert [message.text for message in model.prompts[1].messages if message.role != "assistant"] == [
        'Read it.\n\n["x"]',
        "hi",
    ]
    shown = [""]
    for update in (each["artifactUpdate"] for each in updates if "artifactUpdate" in each):
        shown.append((shown[-1] if update.get("append") else "") + update["artifact"]["parts"][0]["text"])
    assert (shown[1], shown[-2], shown[-1]) == ("Looking.", "It\u2028says hi.", "It\u2028says hi.")
    task = await agent.get(first["task"])
    assert artifacts(task) == {"answer": {"text": "It\u2028says hi."}}
    assert [message["role"] for message in task["history"]] == ["ROLE_USER", "ROLE_AGENT"]
    assert (await agent.get(task, history_length=1))["history"] == task["history"][1:]
    assert "history" not in await agent.get(task, history_length=0)


async def test_each_of_several_questions_is_answered_by_its_id(agent, ran):
    task = await agent.send(batch(call("pay", amount=1), call("pay", amount=2)))
    one, two = (asked["interaction_id"] for asked in details(task)["interactions"])
    with pytest.raises(errors.UnsupportedOperationError, match="by its id"):
        await agent.send("approve", taskId=task["id"])
    with pytest.raises(errors.InvalidParamsError, match="no interaction"):
        await agent.send({"data": {"interaction_id": "forged", "action": "approve"}}, taskId=task["id"])
    task = await agent.send({"data": {"interaction_id": two, "action": "approve"}}, taskId=task["id"])
    assert (state(task), ran) == (INPUT_REQUIRED, [2])
    task = await agent.send({"data": {"interaction_id": one, "action": "deny", "reason": "Late."}}, taskId=task["id"])
    assert (state(task), ran, artifacts(task)) == (COMPLETED, [2], {"c2": {"data": "paid 2"}})
    assert "Late." in details(task)["results"][0]["error"]["message"]


async def test_an_edit_under_a_wrong_name_approves_nothing(agent, ran):
    task = await agent.send(batch(call("pay", amount=9)))
    answer = {"interaction_id": details(task)["interactions"][0]["interaction_id"], "action": "approve"}
    with pytest.raises(errors.InvalidParamsError, match="editedArgs"):
        await agent.send({"data": answer | {"editedArgs": {"amount": 1}}}, taskId=task["id"])
    assert (state(await agent.get(task)), ran) == (INPUT_REQUIRED, [])


async def test_a_repeated_message_joins_the_first(agent, service, ran):
    calls = batch(call("pay", "a", amount=1), call("pay", after=["a"], amount=2))
    first, second = await asyncio.gather(*(agent.send(calls, messageId="m1") for _ in range(2)))
    assert first == second
    for _ in range(2):
        assert state(await agent.send("approve", messageId="m2", taskId=first["id"])) == INPUT_REQUIRED
    assert ran == [1]
    for message_id in "m3", "m3", "m2":
        assert state(await agent.send("approve", messageId=message_id, taskId=first["id"])) == COMPLETED
    updates = await (await Agent.at(service)).stream(calls, messageId="m1")
    states = [state(update["statusUpdate"]) for update in updates if "statusUpdate" in update]
    assert (set(states[:-1]), states[-1], ran) == ({WORKING}, COMPLETED, [1, 2])
    with pytest.raises(errors.InvalidParamsError, match="already used"):
        await agent.send(batch(call("echo")), messageId="m1")


async def test_a_finished_task_takes_no_message_and_a_context_must_match(agent, ran):
    task = await agent.send(batch(call("echo")), contextId="ours")
    for _ in range(2):
        with pytest.raises(errors.UnsupportedOperationError, match="is completed"):
            await agent.send(batch(call("echo")), messageId="late", taskId=task["id"])
    with pytest.raises(errors.InvalidParamsError, match="contextId"):
        await agent.send("Hi", taskId=task["id"], contextId="theirs")
    with pytest.raises(errors.TaskNotCancelableError):
        await agent.cancel(task)
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(agent.subscribe(task))
    assert (await agent.get(task), len(ran)) == (task, 1)


async def test_the_tasks_of_a_context_share_their_files(serve):
    agent = await Agent.at(await serve(bundled=True), streaming=False)
    first = await agent.send(batch(call("write_file", path="a.txt", content="Hi")))
    read = batch(call("read_file", path="a.txt"))
    assert artifacts(await agent.send(read, contextId=first["contextId"])) == {"c1": {"data": "Hi"}}
    assert details(await agent.send(read))["results"][0]["error"]["code"] == "not_found"


async def test_a_subscriber_stays_through_a_question_until_the_task_is_cancelled(agent, ran):
    task = await agent.send(batch(call("pay", amount=1)))
    updates = agent.subscribe(task)
    assert MessageToDict(await anext(updates))["task"] == task
    assert [state(await agent.cancel(task)) for _ in range(2)] == ["TASK_STATE_CANCELED"] * 2
    last = MessageToDict([update async for update in updates][-1])
    assert (last["statusUpdate"]["status"], ran) == ((await agent.get(task))["status"], [])


async def test_a_task_that_sleeps_is_working_and_a_send_waits_for_it_unless_told_not_to(serve):
    @skill(replayable=True)
    async def nap(ctx: Context, seconds: float) -> str:
        await ctx.sleep(seconds)
        return "rested"

    service = await serve(nap, limits={"hold_seconds": 0.01})
    agent = await Agent.at(service, streaming=False)
    assert artifacts(await agent.send(batch(call("nap", seconds=0.2)))) == {"c1": {"data": "rested"}}
    task = await agent.send(batch(call("nap", seconds=600)), configuration={"returnImmediately": True})
    await service.until_status(task["id"], "waiting")
    assert (state(await agent.get(task)), (await agent.list(status=WORKING))[0]) == (WORKING, [task["id"]])


async def test_a_task_from_another_door_takes_a_batch_and_then_needs_input(agent, service):
    task_id = await service.create_task()
    task = await agent.send(batch(call("echo", n=1)), taskId=task_id)
    assert (state(task), task["contextId"], details(task)["results"][0]["result"]) == (
        INPUT_REQUIRED,
        task_id,
        {"n": 1},
    )
    assert (
        state((await (await Agent.at(service)).stream(batch(), taskId=task_id))[-1]["statusUpdate"]) == INPUT_REQUIRED
    )


async def test_tasks_are_listed_by_context_state_and_time_in_pages(agent):
    first = await agent.send(batch(call("echo")))
    second = await agent.send(batch(call("pay", amount=1)), contextId=first["contextId"])
    third = await agent.send(batch(call("echo")))
    one, two, three = (task["id"] for task in (first, second, third))
    assert await agent.list(contextId=first["contextId"]) == ([two, one], 2, None)
    assert await agent.list(status=INPUT_REQUIRED) == ([two], 1, None)
    assert await agent.list(status=WORKING) == ([], 0, None)
    ids, total, token = await agent.list(pageSize=2)
    assert (ids, total, await agent.list(pageSize=2, pageToken=token)) == ([three, two], 3, ([one], 3, None))
    await agent.send("approve", taskId=two)
    assert (await agent.list(statusTimestampAfter=third["status"]["timestamp"]))[0] == [two, three]


async def test_a_key_has_its_own_skills_tasks_and_message_ids(service, tmp_path, ran):
    @asynccontextmanager
    async def signed_in(name, caller):
        async with entries_of(tmp_path / "data") as entries:
            service.headers["authorization"] = f"Bearer {await Keys(entries).create(name, caller)}"
        yield await Agent.at(service, streaming=False)
        del service.headers["authorization"]

    async with signed_in("ours", Caller("a", may_approve=False)) as agent:
        task = await agent.send(batch(call("pay", amount=1)), messageId="m")
        with pytest.raises(Exception, match="403"):
            await agent.send("approve", taskId=task["id"])
    async with signed_in("theirs", Caller("b", allow=("echo",))) as agent:
        card = await service.ok("GET", CARD)
        assert [each["id"] for each in card["skills"]] == ["echo"]
        assert await agent.list() == ([], 0, None)
        for attempt in agent.get(task), agent.cancel(task), anext(agent.subscribe(task)):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
        with pytest.raises(errors.TaskNotFoundError):
            await agent.send("approve", taskId=task["id"])
        own = await agent.send(batch(call("pay", amount=1)), messageId="m")
        assert (details(own)["results"][0]["error"]["code"], ran) == ("permission_denied", [])
    anonymous = await service.get(CARD)
    assert anonymous.json() == card | {"skills": []}
    assert ParseDict(card, types.AgentCard()).security_schemes["bearer"].http_auth_security_scheme.scheme == "Bearer"
    assert (await service.get(CARD, headers={"If-None-Match": anonymous.headers["etag"]})).status_code == 304
    assert (await service.get(CARD, headers={"X-API-Key": "wrong"})).status_code == 401


def sending(*parts, **more):
    return {
        "method": "SendMessage",
        "params": {"message": {"messageId": "m", "role": "ROLE_USER", "parts": parts}, **more},
    }


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ({"method": "Nope"}, -32601, "They are SendMessage"),
        ({"method": 5}, -32600, "method"),
        ({"method": "message/send"}, -32009, "only A2A 1.0"),
        ({"method": "GetTaskPushNotificationConfig"}, -32003, "no push"),
        ({"method": "GetTask", "params": [1]}, -32602, "Expected `object`"),
        ({"method": "GetTask", "params": {"id": "\0"}}, -32001, "no task"),
        ({"method": "ListTasks", "params": {"page_size": 0}}, -32602, "pageSize"),
        ({"method": "ListTasks", "params": {"status": "working"}}, -32602, "TASK_STATE_WORKING"),
        (sending(), -32602, "parts"),
        (sending({}), -32602, "Part 1 needs"),
        (sending({"raw": "a!"}), -32602, "not base64"),
        (sending({"raw": "aGk", "filename": "../a"}), -32602, "path"),
        (sending(*[{"raw": "", "filename": "a"}] * 2), -32602, "Two parts"),
        (sending({"url": "http://127.0.0.1/a"}), -32005, "fetches no file"),
        (sending(batch(call("echo")), batch(call("echo"))), -32602, "one batch"),
        (sending({"data": {"calls": [{"nam": "echo"}]}}), -32602, "nam"),
        (sending({"data": {"interaction_id": "a", "action": "yes"}}), -32602, "approve, deny, submit"),
        (sending(batch(call("echo")), configuration={"taskPushNotificationConfig": {"url": "a"}}), -32003, "no push"),
    ],
)
async def test_a_bad_request_names_its_cause_and_makes_no_task(service, body, code, cause):
    reply = await service.ok("POST", "/a2a", {"jsonrpc": "2.0", "id": 7.0, **body})
    assert (reply["id"], reply["error"]["code"], cause in reply["error"]["message"]) == (7, code, True), reply
    assert (await service.ok("GET", "/v1/tasks"))["tasks"] == []


async def test_a_client_that_leaves_stops_the_waiting_and_not_the_work(serve):
    @skill(replayable=True)
    async def linger(ctx: Context) -> None:
        await ctx.sleep(600)

    def requests_in_hand():
        return [task for task in asyncio.all_tasks() if "run_asgi" in str(task.get_coro())]

    service = await serve(linger, limits={"hold_seconds": 0.01})
    async with service.stream("POST", "/a2a", json={"jsonrpc": "2.0", "id": 1, **sending(batch(call("linger")))}):
        assert requests_in_hand()
    await until(lambda: not requests_in_hand())
    (task,) = (await service.ok("GET", "/v1/tasks"))["tasks"]
    await service.until_status(task["task_id"], "waiting")
