"""Finding calls, tasks, skills and routes in the console, in a real browser."""

import asyncio
import os
import re

import pytest
from playwright.async_api import expect

from skillyard import SkillError, skill
from tests.support.console import (
    KEY,
    button,
    fits_the_screen,
    go,
    recording,
)
from tests.support.service import call

pytestmark = pytest.mark.asyncio(loop_scope="module")


@skill
def order(number: str) -> None:
    """Fail for one order."""
    if number == "A-17":
        raise SkillError("It is out of stock.", "sold_out")


async def test_a_failed_call_is_found_by_the_tasks_the_filters_and_the_overview(serve, page):
    client = await serve(order)
    task_id = await client.create_task("Order for Oslo")
    await client.step(task_id, calls=[call("order", number=f"A-{number}") for number in range(60)])
    await client.create_task("Something else")
    await page.goto(client.url)
    await page.get_by_label("Search tasks").fill("oslo")
    await expect(page.locator(".task-row")).to_contain_text(["Order for Oslo1 failed call"])
    await expect(page.locator(".task-row")).to_have_count(1)

    await go(page, "Overview")
    await expect(page.locator("tbody tr > *")).to_contain_text(["order", "60", "1"])
    await page.get_by_role("link", name="order").click()
    await expect(page.locator(".call-row")).to_have_count(50)
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator(".call-row")).to_have_count(10)
    await page.get_by_label("Status").select_option("failed")
    await page.get_by_label("Words").fill("a-17")
    await page.reload()
    await expect(page.get_by_label("Words")).to_have_value("a-17")
    await expect(page.locator(".call-row")).to_have_text([re.compile("failed.*A-17.*out of stock")])
    await page.locator(".call-row").click()
    await page.get_by_role("link", name="Open in its task").click()
    await expect(page.locator(".call[open] .error")).to_be_in_viewport()
    await page.go_back()
    await expect(page.get_by_role("link", name="Open in its task")).to_be_focused()


async def test_skills_and_folders_are_searched_shown_in_full_and_found_again_on_back(serve, page, tmp_path):
    (folder := tmp_path / "skills/pdf-forms").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: pdf-forms\ndescription: Fills in forms.\n---\nRun `fill.py`.")
    (folder / "fill.py").write_text("print('filled')")
    skills = [recording(f"salesforce.query{number:02}")[0] for number in range(40)]
    client = await serve(*skills, skills=[str(folder.parent)])
    await page.goto(f"{client.url}/#/skills")
    await page.get_by_label("Search skills").fill("salesf")
    await expect(page.locator(".skill-row")).to_have_count(25)
    await button(page, "Show more").click()
    await expect(page.locator(".skill-row")).to_have_count(40)
    last = page.locator(".list > a").last
    await last.click()
    await expect(page.get_by_text("Try it")).to_be_visible()
    await page.go_back()
    await expect(last).to_be_focused()
    await expect(last).to_be_in_viewport()

    await page.get_by_label("Search skills").fill("fill out a pdf form")
    await expect(page.locator(".skill-row code").first).to_have_text("pdf-forms")
    await page.get_by_role("link", name="pdf-forms").click()
    await expect(page.locator(".markdown code")).to_have_text("fill.py")
    await button(page.locator(".file", has_text="fill.py"), "Preview").click()
    await expect(page.locator(".preview pre")).to_have_text("print('filled')")


async def test_the_reference_fits_a_phone_and_its_examples_run_as_shown(serve, page, tmp_path):
    client = await serve(api_key=KEY, bundled=True, approval=["read_file"])
    (tmp_path / "notes.txt").write_text("My notes")
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(f"{client.url}/docs")
    await page.locator("details").evaluate_all("routes => routes.forEach(route => route.open = true)")
    assert await fits_the_screen(page)
    variables = {"URL": client.url, "KEY": KEY, "PATH": os.environ["PATH"]}
    replies = []
    for command in (await page.locator("body > pre").all_text_contents())[1:]:
        shell = await asyncio.create_subprocess_shell(command, env=variables, cwd=tmp_path, stdout=-1, stderr=-1)
        replies.append((await shell.communicate())[0].decode())
        variables |= {name.upper(): id for name, id in re.findall('"(task_id|interaction_id)":"(.+?)"', replies[-1])}
    assert '"name":"calculate"' in replies[0] and '"result":42' in replies[1] and "My notes" in replies[-1]


async def test_a_time_filter_has_room_for_its_whole_value_on_a_phone(serve, page):
    client = await serve()
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(f"{client.url}/#/calls")
    since = page.get_by_label("Since")
    await expect(since).to_be_visible()
    given = (await since.bounding_box())["width"]
    await since.evaluate("control => control.style.width = 'max-content'")
    assert given >= (await since.bounding_box())["width"]
