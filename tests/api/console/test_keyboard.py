"""Where the focus is as the console changes, in a real browser."""

import asyncio

import pytest
from playwright.async_api import expect

from skillyard import Context, skill
from tests.support.console import button, has_status, recording, tab_to
from tests.support.service import TASKS, call

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_the_focus_stays_in_the_tasks_bar_when_its_button_goes(serve, page):
    client = await serve()
    for is_confirmed in True, False:
        task_id = await client.create_task(f"Confirmed: {is_confirmed}")
        await page.goto(f"{client.url}/#/tasks/{task_id}")
        await has_status(page, "idle")
        await tab_to(button(page, "Cancel task"), "\n")
        await expect(button(page, "Keep it")).to_be_focused()
        if is_confirmed:
            await tab_to(button(page, "Yes, cancel it"), " ")
        else:
            await client.ok("POST", f"/v1/tasks/{task_id}/cancel")
            await has_status(page, "cancelled")
            await page.keyboard.press("Escape")
        await expect(page.locator(".task-bar")).to_be_focused()
        await expect(page.locator(".task-bar")).to_have_css("outline-style", "solid")


async def test_a_row_that_leaves_a_list_hands_the_focus_to_the_next(serve, page):
    client = await serve()
    ids = {text: await client.create_task(text) for text in ("Oldest", "Middle", "Newest")}
    await page.goto(f"{client.url}/#/tasks?status=idle")
    await tab_to(page.get_by_role("link", name="Middle"))
    await client.ok("POST", f"/v1/tasks/{ids['Middle']}/cancel")
    await expect(page.get_by_role("link", name="Oldest")).to_be_focused()


async def test_a_field_keeps_the_focus_when_its_skill_is_reloaded(serve, page, tmp_path):
    code = 'from skillyard import skill\n@skill\ndef greet({}) -> None:\n    "Greet."\n'
    (file := tmp_path / "skills/greet.py").parent.mkdir()
    file.write_text(code.format("who: str"))
    client = await serve(skills=[str(file.parent)], reload=True)
    await page.goto(f"{client.url}/#/skills/greet")
    await tab_to(page.get_by_label("who"), "An")
    file.write_text(code.format("loudly: bool, who: str"))
    await expect(page.get_by_label("loudly")).to_be_visible()
    await page.keyboard.type("n")
    await expect(page.get_by_label("who")).to_have_value("Ann")


async def test_a_decision_leaves_the_focus_at_its_verdict_or_the_next_question(serve, page):
    client = await serve(recording("pay", approval=True)[0])
    step = await client.calls(*(call("pay", n=number) for number in range(3)))
    asked, cards = step["additional_output"]["interactions"][0], page.locator(".question")
    elsewhere = cards.filter(has_text=f'"n": {asked["arguments"]["n"]}')
    await page.goto(f"{client.url}/#/waiting")
    await tab_to(elsewhere.get_by_label("Reason"))
    await client.answer(step["task_id"], asked, "deny")
    await expect(elsewhere.locator(".actions")).to_be_focused()

    await page.goto(f"{client.url}/#/tasks/{step['task_id']}")
    await expect(page.locator(".step")).to_have_count(2)
    await expect(cards).to_have_count(2)
    await tab_to(button(cards.first, "Deny"), "\n")
    await expect(cards).to_have_count(1)
    await expect(cards).to_be_focused()


async def test_a_growing_log_keeps_its_focus_and_its_place(serve, page):
    lines = asyncio.Queue()

    @skill
    async def talk(ctx: Context) -> None:
        """Log."""
        for number in range(210):
            ctx.log(f"Line {number}.")
        while True:
            ctx.log(await lines.get())

    client = await serve(talk)
    task_id = await client.create_task(calls=[call("talk")])
    await client.ok("POST", f"/v1/tasks/{task_id}/run")
    await page.goto(f"{client.url}/#/tasks/{task_id}")
    await tab_to(page.locator(".call > summary"), " ")
    log = page.locator(".call pre", has_text="Line 209.")
    await tab_to(button(page, "Show earlier lines (10)"), "\n")
    await expect(log).to_contain_text("Line 0.")
    await expect(log).to_be_focused()
    await log.evaluate("log => log.scrollTop = 100")
    lines.put_nowait("One more.")
    await expect(log).to_contain_text("One more.")
    await expect(log).to_be_focused()
    await expect(log).to_have_js_property("scrollTop", 100)


async def test_showing_more_leads_to_the_first_new_row(serve, page):
    client = await serve(*(recording(f"note{number:02}")[0] for number in range(26)))
    task_id = await client.create_task()
    for number in range(51):
        await client.post(f"{TASKS}/{task_id}/artifacts", files={"file": (f"{number}.txt", "text")})
    await page.goto(f"{client.url}/#/skills?q=note")
    await button(page, "Show more").press("Enter")
    await expect(page.locator(".list > a").nth(25)).to_be_focused()

    await page.goto(f"{client.url}/#/tasks/{task_id}")
    await button(page, "Show more files (1)").press("Enter")
    await expect(page.locator(".file").nth(50)).to_be_focused()
    # Its list would cut off a ring on the outside.
    await expect(page.locator(".file").nth(50)).to_have_css("outline-offset", "-2px")


async def test_paging_clearing_and_back_keep_the_place(serve, page):
    client = await serve(recording("note")[0])
    await client.calls(*(call("note", n=number) for number in range(51)))
    await page.goto(f"{client.url}/#/overview")
    await tab_to(page.get_by_role("link", name="note"), "\n")
    await page.get_by_role("link", name="Older").press("Enter")
    await expect(page.locator(".call-row")).to_have_count(1)
    await expect(page.locator(".call-row")).to_be_focused()
    await page.get_by_role("link", name="Clear filters").press("Enter")
    await expect(page.locator(".call-row")).to_have_count(50)
    await expect(page.get_by_role("link", name="Clear filters")).to_be_focused()
    await page.evaluate("history.go(-3)")
    await expect(page.locator(".figures a")).to_be_focused()


async def test_tab_follows_the_header_as_a_phone_shows_it(serve, page):
    client = await serve()
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(client.url)
    await expect(page.locator("main")).to_be_focused()
    await page.keyboard.press("Shift+Tab")
    await expect(page.get_by_role("link", name="Read a reply")).to_be_focused()


async def test_a_link_in_the_reference_takes_the_focus_to_its_shape(serve, page):
    client = await serve()
    await page.goto(f"{client.url}/docs")
    await tab_to(page.get_by_role("link", name="Error").first, "\n")
    await expect(page.locator("#Error")).to_be_focused()
