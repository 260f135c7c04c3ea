import asyncio
import threading

import pytest

from skillyard import Context, SkillError, skill
from skillyard.testing import ScriptedModel
from tests.support.effects import Effects
from tests.support.service import Process, call, outcomes, until

FOUND = {"call_id": "c", "status": "succeeded", "result": 7}


@skill(timeout=0.05)
async def charge() -> int:
    """Never answers."""
    await asyncio.sleep(30)


@pytest.fixture
def shipped():
    return []


@pytest.fixture
def skills(shipped):
    async def ship(receipt: int) -> int:
        shipped.append(receipt)
        return receipt

    return charge, skill(ship), skill(ship, name="ship_if_approved", approval=True)


def batch(dependant="ship"):
    return call("charge", "c"), call(dependant, "s", receipt={"$result": "c"})


async def resolve(client, task_id, headers=None, **changes):
    return await client.post(f"/v1/tasks/{task_id}/resolve", json=FOUND | changes, headers=headers)


async def test_a_charge_cut_short_by_a_kill_is_found_resolved_and_its_dependant_runs_once(tmp_path):
    effects = Effects(tmp_path)
    calls = [call("once", "c", label="charge-1042", hold=True), call("once", label={"$result": "c"})]
    async with Process(tmp_path) as server:
        task_id = await server.client.create_task(calls=calls)
        await server.client.post(f"/v1/tasks/{task_id}/run")
        await until(effects.counts)
    async with Process(tmp_path) as server:
        client = server.client
        await client.until_status(task_id, "completed")
        (found,) = (await client.ok("GET", "/v1/calls?status=unknown&q=1042"))["calls"]
        replies = await asyncio.gather(
            *(resolve(client, found["task_id"], call_id=found["id"], result="shipped", resume=True) for _ in range(4))
        )
        assert sorted(reply.status_code for reply in replies) == [200, 409, 409, 409]
        settled = next(reply.json() for reply in replies if reply.is_success)
        assert (settled["call"]["status"], settled["step"]["name"]) == ("succeeded", "resume")
        assert (outcomes(settled["step"]), settled["step"]["is_last"]) == (["shipped", "shipped"], True)
        assert (await client.task(task_id))["call_counts"] == {"succeeded": 2}
    assert effects.counts() == {"charge-1042": 1, "shipped": 1}


async def test_the_log_keeps_the_earlier_outcome_and_who_changed_it(serve, skills, shipped):
    client = await serve(*skills, api_key="secret-admin-key")
    client.headers["X-API-Key"] = "secret-admin-key"
    task_id = (await client.calls(*batch()))["task_id"]
    reply = (await resolve(client, task_id, status="failed", result=None, reason="Not on the statement.")).json()
    assert (reply["call"]["status"], reply["call"]["error"]["code"], reply["step"]) == ("failed", "not_done", None)
    *_, resolved, last = await client.events(task_id)
    data = resolved["data"]
    assert (data["previous"]["status"], data["resolved_by"], data["reason"]) == (
        "unknown",
        "SKILLYARD_API_KEY",
        "Not on the statement.",
    )
    assert (last["type"], shipped) == ("task.finished", [])


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"result": "seven"}, 422),
        ({"status": "failed"}, 422),
        ({"status": "failed", "result": None, "resume": True}, 422),
        ({"call_id": "s"}, 409),
        ({"call_id": "nobody"}, 404),
        ({"step_id": "nowhere"}, 404),
    ],
)
async def test_a_refusal_changes_nothing(serve, skills, changes, status):
    client = await serve(*skills)
    task_id = (await client.calls(*batch()))["task_id"]
    assert (await resolve(client, task_id, **changes)).status_code == status
    assert (await resolve(client, task_id)).status_code == 200


async def test_an_id_of_several_calls_needs_its_step_and_only_the_last_batch_resumes(serve, skills, shipped):
    client = await serve(*skills)
    task_id = await client.create_task()
    first, second = [(await client.step(task_id, calls=list(batch())))["step_id"] for _ in range(2)]
    assert (await resolve(client, task_id)).status_code == 409
    assert (await resolve(client, task_id, step_id=first, resume=True)).status_code == 409
    assert (await resolve(client, task_id, step_id=first, result=1)).status_code == 200
    key = {"Idempotency-Key": "k"}
    replies = [(await resolve(client, task_id, key, step_id=second, result=2, resume=True)).json() for _ in range(2)]
    assert (replies[0], shipped, (await client.task(task_id))["status"]) == (replies[1], [2], "idle")


async def test_a_resumed_call_asks_for_its_approval(serve, skills, shipped):
    client = await serve(*skills)
    task_id = (await client.calls(*batch("ship_if_approved")))["task_id"]
    step = (await resolve(client, task_id, resume=True)).json()["step"]
    assert (outcomes(step), shipped) == ([7, ("waiting", None)], [])
    resumed = (await client.answer(task_id, step["additional_output"]["interactions"][0], "approve")).json()
    assert (outcomes(resumed), resumed["is_last"]) == ([7, 7], True)


async def test_a_batch_that_was_undone_or_cancelled_does_not_resume(serve, skills):
    client = await serve(*skills)
    undone, cancelled = (await client.calls(*batch(), on_failure="undo"))["task_id"], await client.create_task()
    await client.step(cancelled, calls=list(batch()))
    await client.post(f"/v1/tasks/{cancelled}/cancel")
    for task_id in undone, cancelled:
        assert (await resolve(client, task_id, resume=True)).status_code == 409
        assert (await resolve(client, task_id)).status_code == 200


async def test_a_call_whose_thread_still_runs_cannot_be_resolved_on_any_replica(serve):
    ending = threading.Event()
    stuck = skill(lambda: ending.wait(30), name="stuck", timeout=0.05)
    one, two = await serve(stuck), await serve(stuck)
    task_id = (await one.calls(call("stuck", "c")))["task_id"]
    assert [(await resolve(client, task_id)).status_code for client in (one, two)] == [409, 409]
    ending.set()

    async def is_resolved():
        return (await resolve(two, task_id)).is_success

    await until(is_resolved)


async def test_the_model_hears_of_a_resume_and_its_history_stays_valid(serve, skills):
    model = ScriptedModel([{"name": "charge", "arguments": {}}], "I cannot tell.", "It went through.")
    client = await serve(*skills, model=model)
    task_id = await client.create_task("Charge it.")
    (entry,) = (await client.step(task_id))["additional_output"]["results"]
    await client.step(task_id)
    assert (await resolve(client, task_id, call_id=entry["id"], resume=True)).status_code == 200
    await client.step(task_id, "And now?")
    messages = model.prompts[-1].messages
    assert [message.role for message in messages].count("tool") == 1
    assert any("settled" in message.text and ": 7" in message.text for message in messages)


class TestBesideUndo:
    @pytest.fixture
    def reversed_(self):
        return []

    @pytest.fixture
    def booking(self, reversed_):
        async def book(what: str) -> str:
            return what

        async def trip(ctx: Context, what: str) -> int:
            await ctx.call("book", {"what": "flight"})
            return await ctx.call("charge", {})

        async def reverse(arguments: dict, result: object) -> None:
            reversed_.append(arguments["what"])

        async def reverse_slowly(arguments: dict, result: object) -> None:
            await asyncio.sleep(30)

        async def refuse() -> None:
            raise SkillError("No.")

        return (
            skill(book, undo="reverse"),
            skill(book, name="book_carefully", undo="reverse_if_approved"),
            skill(book, name="book_slowly", undo="reverse_slowly"),
            skill(trip, undo="reverse", on_failure="undo"),
            skill(reverse),
            skill(reverse, name="reverse_if_approved", approval=True),
            skill(reverse_slowly, timeout=0.05),
            skill(refuse),
        )

    async def test_a_call_whose_children_were_undone_does_not_resume(self, serve, skills, booking, shipped):
        client = await serve(*skills, *booking)
        step = await client.calls(call("trip", "c", what="trip"), call("ship", receipt={"$result": "c"}))
        assert ((await resolve(client, step["task_id"], resume=True)).status_code, shipped) == (409, [])
        assert (await resolve(client, step["task_id"])).status_code == 200

    async def test_a_resolved_call_is_not_undone_on_top_of_its_children(self, serve, skills, booking, reversed_):
        client = await serve(*skills, *booking)
        calls = call("book_carefully", "h", what="hotel"), call("trip", "c", after=["h"], what="trip")
        step = await client.calls(*calls, on_failure="undo")
        assert (await resolve(client, step["task_id"])).status_code == 200
        resumed = await client.answer(step["task_id"], step["additional_output"]["interactions"][0], "approve")
        hotel, trip = resumed.json()["additional_output"]["results"]
        assert (hotel["status"], trip["status"], trip["undo_error"]["code"]) == ("undone", "succeeded", "conflict")
        assert reversed_ == ["flight", "hotel"]

    @pytest.mark.parametrize(("found", "status"), [("succeeded", "undone"), ("failed", "succeeded")])
    async def test_what_is_found_of_an_unknown_undo_holds_for_its_call(self, serve, booking, found, status):
        client = await serve(*booking)
        calls = call("book_slowly", "b", what="hotel"), call("refuse", after=["b"])
        task_id = (await client.calls(*calls, on_failure="undo"))["task_id"]
        (undo,) = (await client.ok("GET", "/v1/calls?status=unknown"))["calls"]
        assert (await resolve(client, task_id, call_id=undo["id"], status=found, result=None)).status_code == 200
        (booked,) = (await client.ok("GET", "/v1/calls?skill=book_slowly"))["calls"]
        assert (booked["status"], "undo_error" in booked) == (status, status == "succeeded")


async def test_a_search_refuses_a_filter_with_two_values(serve):
    client = await serve()
    assert (await client.get("/v1/calls?status=failed&status=unknown")).status_code == 422
