"""A server's elicitation. Whatever happens, no round of a call is sent twice."""

import asyncio
import json
import sys
from contextlib import suppress

import httpx

from skillyard import Context, skill
from tests.sources.mcp.conftest import BY_HAND
from tests.support.service import Process, call, outcomes, results, until

SEATED = {"seat": {"action": "accept", "content": {"seat": 4, "meal": "fish"}}}
ROUNDS = [
    {"state": None, "answers": None},
    {"state": "after seat", "answers": SEATED},
    {"state": "after pay", "answers": {"pay": {"action": "accept"}}},
]


def question(step):
    [asked] = step["additional_output"]["interactions"]
    return asked


async def answered(client, step, action, values=None):
    response = await client.answer(step["task_id"], question(step), action, values)
    assert response.is_success, response.text
    return response.json()


async def test_each_question_is_an_interaction(by_hand, noted):
    client = await by_hand("modern")
    step = await client.calls(call("t.book"))
    assert (question(step)["kind"], question(step)["title"]) == ("form", "The MCP server 't' asks: Which seat?")
    assert (await client.answer(step["task_id"], question(step), "submit", {"seat": "any"})).status_code == 422
    step = await answered(client, step, "submit", {"seat": 4})
    assert (question(step)["kind"], "https://pay.test/1" in question(step)["title"]) == ("confirmation", True)
    assert outcomes(await answered(client, step, "approve")) == ["booked"]
    assert noted() == ROUNDS


async def test_the_server_is_told_of_a_denial(by_hand, noted):
    client = await by_hand("modern")
    assert outcomes(await answered(client, await client.calls(call("t.book")), "deny")) == ["not booked"]
    assert noted()[1:] == [{"state": "after seat", "answers": {"seat": {"action": "decline"}}}]


async def test_the_server_is_told_when_nobody_answers(by_hand, noted):
    client = await by_hand("modern", limits={"interaction_seconds": 0.05})
    await client.until_status((await client.calls(call("t.book")))["task_id"], "completed")
    assert noted()[1:] == [{"state": "after seat", "answers": {"seat": {"action": "cancel"}}}]


async def test_a_call_that_cannot_wait_offers_no_elicitation(by_hand):
    @skill
    async def once(ctx: Context, insist: bool) -> str:
        """It cannot be entered again."""
        return await ctx.call("t.book", {"insist": insist})

    client = await by_hand("modern", once)
    step = await client.calls(call("once", insist=False), call("once", insist=True))
    assert outcomes(step) == ["any seat", ("failed", "wait_refused")]
    assert "needs a person's answer" in results(step)[1]["error"]["message"]


async def test_an_older_server_is_refused_and_the_call_says_why(by_hand, noted):
    client = await by_hand()
    [failed] = results(await client.calls(call("t.ask_midway", fail=True)))
    assert "cannot wait as stored data" in failed["error"]["message"]
    step = await client.calls(call("t.ask_midway", fail=False))
    assert outcomes(step) == ["No answer."]
    assert "cannot wait as stored data" in json.dumps(await client.events(step["task_id"], "log"))
    assert noted() == [{}]


async def test_a_question_outlasts_a_crash_and_the_round_that_was_running_is_not_sent_again(tmp_path, noted):
    command = json.dumps([sys.executable, BY_HAND, "modern"])
    (tmp_path / "skillyard.toml").write_text(f"[mcp.t]\ncommand = {command}\n")

    async def connected(client):
        return (await client.get("/v1/skills/t.book")).is_success

    async with Process(tmp_path) as first:
        await until(lambda: connected(first.client))
        step = await first.client.calls(call("t.book", seconds=600))
    async with Process(tmp_path) as second:
        await until(lambda: connected(second.client))
        step = await answered(second.client, step, "submit", {"seat": 4})
        last = asyncio.create_task(answered(second.client, step, "approve"))
        await until(lambda: len(noted()) == 3)
        second.kill()
        with suppress(httpx.HTTPError):
            await last
    async with Process(tmp_path) as third:
        await third.client.until_status(step["task_id"], "completed", "failed")
        assert outcomes((await third.client.steps(step["task_id"]))[-1]) == [("unknown", "interrupted")]
    assert noted() == ROUNDS
