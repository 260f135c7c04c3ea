"""Requests as a program without a stock client writes them."""

import json

import pytest

from skillyard import Approval, Context, skill
from skillyard.core.models import Completion, Message, Usage
from skillyard.core.permissions import Caller
from skillyard.runtime.keys import Keys
from skillyard.testing import ScriptedModel
from tests.support.agents import call
from tests.support.service import TASKS, until
from tests.support.stores import entries_of

RUN = {"threadId": "t", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "Go."}]}


async def run(service, headers=None, **body):
    reply = await service.post("/ag-ui", json=RUN | body, headers=headers)
    assert reply.status_code == 200, reply.text
    return [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: ")]


def texts(events):
    found = {}
    for event in events:
        if event["type"] == "TEXT_MESSAGE_CONTENT":
            found[event["messageId"]] = found.get(event["messageId"], "") + event["delta"]
    return list(found.values())


def approving(events):
    (asked,) = events[-1]["outcome"]["interrupts"]
    return [{"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}]


async def test_an_answer_needs_no_history(serve, shop):
    service = await serve(*shop.skills, model=ScriptedModel(["Paying.", call("pay", amount=1)], "Paid.\u2028Bye."))
    resume = approving(await run(service))
    for messages in RUN["messages"], RUN["messages"], []:
        events = await run(service, messages=messages, resume=resume)
        assert [event["type"] for event in events if "TOOL" in event["type"]] == ["TOOL_CALL_RESULT"]
        assert (texts(events), shop.paid) == (["Paid.\u2028Bye."], [1])


async def test_a_sleep_is_no_end_and_a_skills_last_words_are_shown(serve):
    @skill(idempotent=True)
    async def nap(ctx: Context) -> None:
        """Sleep, and end the task."""
        await ctx.sleep(0.3)
        ctx.task.end("Rested.")

    events = await run(await serve(nap, model=ScriptedModel(call("nap")), limits={"hold_seconds": 0.01}))
    assert (texts(events), events[-1]["outcome"]) == (["Rested."], {"type": "success"})


async def test_text_that_is_taken_back_is_followed_by_its_replacement(serve):
    class Hesitant(ScriptedModel):
        async def complete(self, prompt, on_text):
            for count, text in enumerate(["It is", "", "It", "It is 4", "It is 5."], 1):
                on_text(text, replace=True)
                await until_written(count)
            return Completion(Message("assistant", text), Usage())

    async def until_written(count):
        async def is_written():
            (task,) = (await service.ok("GET", "/v1/tasks"))["tasks"]
            return len(await service.events(task["task_id"], "reply.delta")) == count

        await until(is_written)

    service = await serve(model=Hesitant())
    assert texts(await run(service)) == ["It is 4", "It is 5."]


async def test_a_thread_belongs_to_its_tenant_and_a_key_may_be_unable_to_approve(serve, shop, tmp_path):
    async with entries_of(tmp_path / "data") as entries:
        callers = {"owner": Caller("a", may_approve=False), "stranger": Caller("b")}
        owner, stranger = [{"X-API-Key": await Keys(entries).create(*named)} for named in callers.items()]
    service = await serve(*shop.skills, model=ScriptedModel(call("pay", amount=1), "Hello, stranger."))
    resume = approving(await run(service, owner))
    assert (await service.post("/ag-ui/t/stop", headers=stranger)).status_code == 404
    assert texts(await run(service, stranger, resume=resume)) == ["Hello, stranger."]
    assert (await service.post("/ag-ui", json=RUN | {"resume": resume}, headers=owner)).status_code == 403
    assert shop.paid == []


@pytest.mark.parametrize(
    ("edit", "ran_with"),
    [
        ({"arguments": {"days": [5]}}, "[5]"),
        ({"editedArgs": {"days": [True]}}, "[True]"),
        ({"editedArgs": {"days": [1], "price": 2}}, "[1]"),
    ],
)
async def test_an_approvers_edit_is_never_passed_over(serve, edit, ran_with):
    ran = []

    @skill(approval=Approval(editable=["days"]))
    async def book(days: object, price: float) -> None:
        ran.append(repr(days))

    service = await serve(book, model=ScriptedModel(call("book", days=[1], price=2.0), "Booked."))
    (answer,) = approving(await run(service))
    for stray in {"days": [5]}, {"edited_args": {"days": [5]}}, {"args": {"price": 1}}:
        resume = [answer | {"payload": {"approved": True, **stray}}]
        refused = await service.post("/ag-ui", json=RUN | {"resume": resume})
        assert (refused.status_code, repr(*stray) in refused.json()["message"]) == (422, True)
    await run(service, resume=[answer | {"payload": {"approved": True, "ticket": "T-1", **edit}}])
    assert ran == [ran_with]


def with_file(encoded):
    part = {"type": "document", "source": {"type": "data", "value": encoded}, "metadata": {"filename": "a.bin"}}
    return [{"id": "1", "role": "user", "content": [part]}]


async def uploads(service, events):
    path = f"{TASKS}/{events[0]['metadata']['taskId']}/artifacts"
    listed = (await service.ok("GET", path))["artifacts"]
    return [(await service.get(f"{path}/{file['artifact_id']}")).content for file in listed]


@pytest.mark.parametrize("encoded", ["++//aGk=", "--__aGk=", "++//\r\naGk"])
async def test_an_attachment_keeps_its_bytes_in_each_spelling_of_base64(serve, encoded):
    service = await serve(model=ScriptedModel("Got it."))
    assert await uploads(service, await run(service, messages=with_file(encoded))) == [b"\xfb\xef\xffhi"]


async def test_a_message_whose_file_was_replaced_is_a_new_one(serve):
    service = await serve(model=ScriptedModel("One.", "Two."))
    for encoded, reply in ("MQ==", "One."), ("Mg==", "Two."), ("Mg==", "Two."):
        events = await run(service, messages=with_file(encoded))
        assert texts(events) == [reply]
    assert await uploads(service, events) == [b"1", b"2"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [({"threadId": ""}, "id"), ({"threadId": "a/b"}, "'/'"), ({"messages": with_file("@@@@")}, "base64")],
)
async def test_an_unusable_id_and_a_damaged_attachment_are_refused(serve, body, cause):
    service = await serve(model=ScriptedModel())
    refused = await service.post("/ag-ui", json=RUN | body)
    assert (refused.status_code, cause in refused.json()["message"]) == (422, True)
    assert (await service.ok("GET", "/v1/tasks"))["tasks"] == []
