"""Approving, answering and resolving in the console, in a real browser."""

import asyncio
import json
import re
from typing import Annotated

import pytest
from msgspec import Meta
from playwright.async_api import expect

from skillyard import Approval, SkillError, skill
from tests.support.console import (
    BIG,
    KEY,
    button,
    go,
    has_status,
    last_result,
    lose_one_reply,
    recording,
    sign_in,
    tab_to,
)
from tests.support.service import call, until

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_an_approval_shows_exactly_what_will_run_and_a_double_click_releases_one_call(serve, page):
    pay, ran = recording("pay", approval=True)
    client = await serve(pay)
    arguments = {"cents": BIG, "to": "a\u202eb\u200b\u00a0\U000e0041\nc", "pad": "x" * 20_000, "last": True}
    task_id = (await client.calls(call("pay", **arguments), call("pay", cents=1)))["task_id"]
    await page.goto(f"{client.url}/#/tasks/{task_id}")
    await expect(page.locator("#waiting-count")).to_have_text("2")
    await expect(page.locator(".call[data-status=waiting]")).to_have_count(2)
    shown = page.locator(".question pre").first
    assert json.loads(await shown.text_content()) == arguments
    await expect(shown.locator("mark")).to_have_text(["\\u202e", "\\u200b", "\\u00a0", "\\udb40\\udc41"])

    await button(page, "Approve").first.dblclick(delay=150)
    await expect(page.locator(".question")).to_have_count(1)
    await go(page, "Needs you")
    await button(page, "Deny").press("Enter")
    await expect(page.locator(".question .badge")).to_have_text("denied")
    assert ((await last_result(client, task_id))["error"]["code"], ran) == ("denied", [arguments])


async def test_each_decision_stands_with_its_own_call_with_who_and_why(serve, page):
    parameters = {"type": "object", "properties": {"amount": {"type": "integer", "maximum": 900, "multipleOf": 5}}}
    refund, ran = recording("refund", parameters, approval=Approval(editable=["amount"]))
    client = await serve(refund, api_key=KEY)
    client.headers["Authorization"] = f"Bearer {KEY}"
    step = await client.calls(call("refund", order="A", amount=500), call("refund", order="B", amount=700))
    await page.goto(f"{client.url}/#/tasks/{step['task_id']}")
    await sign_in(page, KEY)
    first, second = (page.locator(".question", has_text=f'"{order}"') for order in "AB")
    await second.get_by_label("Reason").fill("Paid already")
    await page.keyboard.press("Control+Enter")
    await button(first, "Edit arguments").click()
    await first.get_by_label("amount").fill("121")
    await page.keyboard.press("Enter")
    await page.reload()
    await button(first, "Approve with edits").click()
    await expect(first.get_by_role("alert")).to_have_text("amount must be a multiple of 5.")
    await first.get_by_label("amount").fill("120")
    await button(first, "Approve with edits").click()
    await expect(first).to_have_count(0)
    await expect(page.locator(".call[data-status=waiting] .gist")).to_contain_text(['"B"'])
    await button(second, "Deny").click()
    await has_status(page, "completed")
    verdicts = {status: page.locator(f".call[data-status={status}] .verdict") for status in ("succeeded", "failed")}
    await expect(verdicts["succeeded"]).to_have_text(re.compile(r'approved by \w+ at .+ the edit {"amount":120}$'))
    await expect(verdicts["failed"]).to_have_text(re.compile(r"denied by \w+ at .+: Paid already$"))
    assert ran == [{"order": "A", "amount": 120}]


async def test_approvals_confirm_at_once_and_after_a_break_show_the_record(serve, page):
    started = []

    @skill(approval=True)
    async def slow() -> None:
        """Run until the test is over."""
        started.append(1)
        await asyncio.Event().wait()

    client = await serve(slow)
    for _ in range(8):
        await client.calls(call("slow"))
    await page.goto(f"{client.url}/#/waiting")
    cards = page.locator(".question")
    await page.route("**/interactions/*", lambda route: route.abort(), times=1)
    await button(cards.first, "Approve").click()
    await expect(page.get_by_role("alert")).to_contain_text("The record does not show your answer")
    await lose_one_reply(page, "**/interactions/*")
    for card in await cards.all():
        await button(card, "Approve").press("Enter")
        await expect(card.locator(".badge")).to_have_text("approved")
    await expect(page.locator(".error, .notice:visible")).to_have_count(0)
    await until(lambda: len(started) == 8)


async def test_a_late_tab_is_told_what_was_decided(serve, page):
    pay, ran = recording("pay", approval=True)
    client = await serve(pay)
    step = await client.calls(call("pay", n=1), call("pay", n=2))
    await page.goto(f"{client.url}/#/waiting")
    answered, watched = page.locator(".question").first, page.locator(".question").last
    await watched.get_by_label("Reason").fill("Half a thought")

    async def after_someone_else(route):
        for asked in step["additional_output"]["interactions"]:
            path = f"/v1/tasks/{step['task_id']}/interactions/{asked['interaction_id']}"
            await client.ok("POST", path, {"action": "deny", "reason": "Fraud"})
        await route.continue_()

    await page.route("**/interactions/*", after_someone_else)
    await button(answered, "Approve").click()
    await expect(answered).to_contain_text(re.compile("denied at .+: Fraud.*Your answer did not count"))
    await expect(watched).to_contain_text(re.compile("denied at .+: Fraud.*was not sent"))
    assert ran == []


async def test_a_yes_or_no_question_is_answered_in_those_words(serve, page):
    client = await serve(bundled=True)
    task_id = (await client.calls(call("ask_user", question="Post it today?", confirm=True)))["task_id"]
    await page.goto(f"{client.url}/#/waiting")
    await expect(page.locator(".question .actions button")).to_have_text(["Yes", "No", "Copy as curl"])
    await button(page, "No").click()
    assert (await last_result(client, task_id))["result"] is False


async def test_an_unknown_call_and_a_failed_undo_are_settled_from_the_inbox(serve, page):
    given = asyncio.Queue()

    @skill(timeout=0.01)
    async def charge() -> Annotated[int, Meta(ge=1)]:
        """Never answer."""
        await asyncio.Event().wait()

    @skill
    async def ship(receipt: int) -> None:
        """Run until the test is over."""
        given.put_nowait(receipt)
        await asyncio.Event().wait()

    @skill(internal=True)
    def unbook(arguments: dict, result: None) -> None:
        """Fail."""
        raise SkillError("The desk is closed.")

    client = await serve(charge, ship, unbook, recording("book", undo="unbook")[0])
    await client.calls(call("charge", "c"), call("ship", receipt={"$result": "c"}))
    stuck = await client.calls(call("book", "b"), call("ship", after=["b"]), on_failure="undo")
    await page.goto(f"{client.url}/#/waiting")
    await expect(page.locator("#waiting-count")).to_have_text("2")
    await page.get_by_label("What does the other system say?").select_option(label="It took effect")
    await page.get_by_label("Its result").fill("17")
    await page.get_by_label("Also run the calls").check()
    await page.reload()
    await expect(page.get_by_label("Also run the calls")).to_be_checked()
    await button(page, "Resolve").click()
    await expect(page.locator(".verdict .badge")).to_have_text("resolved as succeeded")
    assert await given.get() == 17

    await expect(page.locator(".question").last).to_contain_text("The desk is closed.")
    await page.get_by_label("Reason").last.fill("By phone")
    await button(page, "Mark as undone").click()
    await expect(page.locator("#waiting-count")).to_be_hidden()
    await page.get_by_role("link", name="Open its task").last.click()
    assert stuck["task_id"] in page.url
    await expect(page.locator(".call[open] .note")).to_have_text(re.compile("resolved as undone at .+: By phone"))
    await expect(page.locator(".call", has_text="unbook").locator(".badge")).to_have_text(["failed", "undo"])


async def test_calls_are_approved_with_edits_denied_and_resolved_by_keyboard_alone(serve, page):
    @skill(timeout=0.01)
    async def charge() -> None:
        """Never answer."""
        await asyncio.Event().wait()

    parameters = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    refund, ran = recording("refund", parameters, approval=Approval(editable=["amount"]))
    client = await serve(refund, charge)
    for each in call("refund", amount=500), call("refund", amount=700), call("charge"):
        await client.calls(each)
    await page.goto(f"{client.url}/#/waiting")
    edited, denied, unknown = (page.locator(".question").nth(at) for at in range(3))
    await tab_to(button(edited, "Edit arguments"), "\n")
    await expect(edited.get_by_label("amount")).to_be_focused()
    await page.keyboard.press("ControlOrMeta+a")
    await page.keyboard.type("120\n")
    await tab_to(button(edited, "Approve with edits"), "\n")
    await expect(edited.locator(".actions")).to_be_focused()
    await tab_to(denied.get_by_label("Reason"), "Paid already\n")
    await tab_to(button(denied, "Deny"), " ")
    await expect(denied.locator(".actions")).to_be_focused()
    await tab_to(unknown.get_by_role("combobox"))
    await page.keyboard.press("End")
    await tab_to(unknown.get_by_label("Reason"), "Not at the bank\n")
    await tab_to(button(unknown, "Resolve"), "\n")
    verdicts = ['^approved.+{"amount":120}$', "^denied.+Paid already$", "^resolved as failed.+Not at the bank$"]
    await expect(page.locator(".verdict")).to_have_text([re.compile(each) for each in verdicts])
    assert await until(lambda: ran) == [{"amount": 120}]


async def test_a_redraw_moves_no_button_under_a_reader_who_is_near_the_end(serve, page):
    client = await serve(recording("pay", approval=True)[0])
    task_id = (await client.calls(call("pay", pad="x " * 5000)))["task_id"]
    await page.goto(f"{client.url}/#/tasks/{task_id}")
    await expect(page.locator(".call[data-status=waiting]")).to_be_visible()
    await expect(page.locator("#waiting-count")).to_have_text("1")
    await expect(button(page, "Approve")).to_be_visible()
    to_end = "document.documentElement.scrollHeight - innerHeight - scrollY"
    await page.evaluate(f"scrollBy(0, {to_end} - 30)")
    await client.ok("POST", f"/v1/tasks/{task_id}/steer", {"input": "Be quick."})
    await expect(page.locator(".said")).to_contain_text("Be quick.")
    assert await page.evaluate(to_end) == pytest.approx(30, abs=5)
