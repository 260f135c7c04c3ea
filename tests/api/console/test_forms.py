"""The console's forms and what they run, in a real browser."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from skillyard import skill
from tests.support.console import (
    BIG,
    MARKUP,
    asking,
    button,
    go,
    last_result,
    recording,
)
from tests.support.service import call, until

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_form_is_drawn_from_its_schema_and_stays_open_until_the_answer_fits(serve, page):
    place = {"type": "object", "properties": {"city": {"type": "string"}, "near": {"$ref": "#/$defs/place"}}}
    properties = {
        "serial": {"type": "integer", "minimum": 1},
        "size": {"enum": ["small", 2, None]},
        "gift": {"type": "boolean", "default": False},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "unused": {"type": "string"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "place": {"$ref": "#/$defs/place"},
        "__proto__": {},
    }
    schema = {"type": "object", "properties": properties, "required": ["serial", "note"], "$defs": {"place": place}}
    client = await serve(asking("Order details", schema=schema))
    task_id = (await client.calls(call("enquire")))["task_id"]
    await page.goto(f"{client.url}/#/waiting")
    await page.get_by_label("serial").fill("0")
    await page.get_by_label("size").select_option(label="2")
    await button(page, "Add to tags").click()
    await page.keyboard.type("007")
    await button(page, "Add place").click()
    await page.keyboard.type("Leeds")
    await page.get_by_label("__proto__").fill('{"any": [0], "any": [1]}')
    await button(page, "Submit").click()
    faults = ["serial must be at least 1.", '__proto__ may have the key "any" only once.']
    await expect(page.get_by_role("alert")).to_have_text(faults)

    await page.get_by_label("__proto__").fill('{"any": [1]}')
    await page.get_by_label("serial").fill(str(BIG))
    await page.keyboard.press("Enter")
    assert (await last_result(client, task_id))["result"] == {
        "serial": BIG,
        "size": 2,
        "gift": False,
        "note": None,
        "tags": ["007"],
        "place": {"city": "Leeds"},
        "__proto__": {"any": [1]},
    }


async def test_a_pasted_reply_is_read_first_and_runs_only_when_asked(serve, page):
    note, ran = recording("note", {"type": "object", "properties": {"n": {"type": "integer"}}})
    client = await serve(note)
    await page.goto(f"{client.url}/#/reply")
    text = f'{MARKUP}\n<tool_call>{{"name": "note", "arguments": {{"n": "7"}}}}</tool_call>'
    await page.get_by_label("The model's reply").fill(text)
    await button(page, "Read").click()
    await expect(page.locator(".read-call")).to_contain_text('"n": 7')
    await expect(page.locator("section .prose").first).to_have_text(MARKUP)
    await page.get_by_label("The model's reply").fill(text.replace("7", "8"))
    await expect(button(page, "Run 1 call")).to_have_count(0)
    await button(page, "Read").click()
    assert ran == []
    await button(page, "Run 1 call").click()
    await expect(page.locator(".call .badge")).to_have_text("repaired")
    assert await until(lambda: ran) == [{"n": 8}]


async def test_faults_stand_at_their_fields_and_each_kind_of_value_has_its_control(serve, page):
    properties = {
        "zip": {"type": "string", "title": "Postcode", "pattern": "^[0-9]{4}$", "examples": ["0150"]},
        "day": {"type": "string", "format": "date"},
        "at": {"type": "string", "format": "date-time"},
        "tags": {"type": "array", "items": {"type": "string"}, "default": ["insured"]},
        "message": {"type": "string"},
    }
    ship, ran = recording("ship", {"type": "object", "properties": properties, "required": ["zip", "day"]})
    client = await serve(ship)
    await page.goto(f"{client.url}/#/skills/ship")
    await expect(page.get_by_role("group", name="tags")).to_contain_text("insured")
    await page.get_by_label("message").press_sequentially("a\nb")
    await page.get_by_label("Postcode").press_sequentially("15\n")
    faults = ["Postcode is not written in the expected way, such as 0150.", "day is required."]
    await expect(page.get_by_role("alert")).to_have_text(faults)
    await expect(page.get_by_label("Postcode")).to_be_focused()
    await page.locator("[type=date]").fill("2027-03-01")
    await page.locator("[type=datetime-local]").fill("2027-07-01T09:30")
    await page.get_by_label("Postcode").fill("0150")
    await page.keyboard.press("Enter")
    sent = {"zip": "0150", "day": "2027-03-01", "at": "2027-07-01T09:30:00-02:30", "message": "a\nb"}
    assert await until(lambda: ran) == [sent]


async def test_going_between_json_and_the_form_or_back_loses_and_changes_nothing(serve, page):
    properties = {
        "n": {"type": "integer"},
        "at": {"type": "string", "format": "date-time"},
        "lines": {"type": "array", "items": {"type": ["string", "null"]}},
    }
    note, ran = recording("note", {"type": "object", "properties": properties})
    client = await serve(note)
    await page.goto(f"{client.url}/#/skills/note")
    number, source = page.get_by_label("n whole number"), page.get_by_label("Arguments as JSON")
    await number.fill("1e")
    await go(page, "Calls")
    await page.go_back()
    await expect(number).to_have_value("1e")
    await button(page, "Edit as JSON").click()
    await expect(page.get_by_role("alert")).to_contain_text("whole number")
    await number.fill("2.000")
    await button(page, "Run").click()
    await expect(page.get_by_role("alert")).to_contain_text("whole number")
    await number.fill("1")
    await button(page, "Edit as JSON").click()
    value = {"n": BIG, "at": "2027-07-01T09:30:00.123456Z", "lines": ["a\r\nb", "", None]}
    for unshowable in "{", json.dumps(value | {"extra": 1}), '{"at": "noon"}':
        await source.fill(unshowable)
        await button(page, "Back to the form").click()
        await expect(page.get_by_role("alert")).to_be_visible()
        await expect(source).to_have_value(unshowable)
    await source.fill('{"n": 1, "lines": [{"at": "}"}, {"at": "\\"at\\":"}], "n" : 2}')
    await button(page, "Run").click()
    await expect(page.get_by_role("alert")).to_have_text('Arguments may have the key "n" only once.')
    await source.fill(json.dumps(value))
    await button(page, "Back to the form").click()
    await page.reload()
    await expect(number).to_have_value(str(BIG))
    await button(page, "Run").click()
    assert await until(lambda: ran) == [value]


async def test_run_waits_and_its_result_comes_into_view_and_belongs_to_its_input(serve, page):
    ran, go_on = [], asyncio.Event()
    properties = {f"field{number}": {"type": "integer"} for number in range(20)}

    @skill(parameters={"type": "object", "properties": properties})
    async def long(**arguments):
        """Wait to be let go."""
        ran.append(arguments)
        await go_on.wait()
        return "The result"

    client = await serve(long)
    await page.goto(f"{client.url}/#/skills/long")
    await page.get_by_label("field0").press_sequentially("1\n")
    await expect(button(page, "Run")).to_be_disabled()
    await page.get_by_label("field0").press("Enter")
    go_on.set()
    await expect(page.get_by_text('"The result"')).to_be_in_viewport()
    await expect(page.locator(".trial")).to_be_focused()
    await expect(button(page, "Run")).to_be_enabled()
    await page.get_by_label("field0").fill("x")
    await expect(page.get_by_text("The input has changed since this run.")).to_be_visible()
    await button(page, "Run").click()
    await expect(page.get_by_role("alert")).to_be_in_viewport()
    await expect(page.locator(".call")).to_have_count(0)
    assert ran == [{"field0": 1}]


async def test_a_call_that_needs_a_failing_one_would_be_skipped(serve, page):
    client = await serve(recording("note")[0])
    names, needs = ["note", "note", "missing"], [{"x": {"$result": "1"}}, {"x": {"$result": "2"}}, {}]
    content = [{"type": "tool_use", "id": str(at), "name": names[at], "input": needs[at]} for at in range(3)]
    await page.goto(f"{client.url}/#/reply")
    await page.get_by_label("The model's reply").fill(json.dumps({"role": "assistant", "content": content}))
    await page.get_by_label("Format").select_option(index=1)
    await go(page, "Skills")
    await page.go_back()
    await button(page, "Read").click()
    await expect(page.locator(".read-call .badge")).to_have_text(["would be skipped"] * 2 + ["would fail"])
    await expect(page.get_by_role("button", name="Run")).to_have_count(0)


async def test_load_errors_and_a_skills_page_follow_reloads(serve, page, tmp_path):
    code = 'from skillyard import skill\n@skill\ndef greet({}) -> None:\n    "Greet."\n'
    (file := tmp_path / "skills/greet.py").parent.mkdir()
    file.write_text(code.format("who: str"))
    client = await serve(skills=[str(file.parent)], reload=True)
    await page.clock.install()

    async def saving(parameters, is_broken):
        async def has_loaded():
            return bool((await client.ok("GET", "/v1/skills"))["problems"]) == is_broken

        file.write_text(code.format(parameters))
        await until(has_loaded)
        await page.clock.fast_forward("01:00")

    await page.goto(f"{client.url}/#/skills/greet")
    await page.get_by_label("who").fill("Ann")
    await saving("(", True)
    await expect(page.locator(".notice")).to_contain_text("last good version")
    await saving("who: str, loudly: bool", False)
    await expect(page.get_by_label("loudly")).to_be_visible()
    await expect(page.locator(".notice")).to_have_count(0)
    await expect(page.get_by_label("who")).to_have_value("Ann")
    await go(page, "Skills")
    await saving("(", True)
    await expect(page.locator(".problem")).to_contain_text("greet.py")
    await saving("", False)
    await expect(page.locator(".problem")).to_have_count(0)


async def test_a_schedule_and_a_trigger_are_made_and_deleted(serve, page):
    client = await serve(recording("note")[0])
    await page.goto(f"{client.url}/#/triggers")
    await page.get_by_text("New schedule").click()
    await page.get_by_label("Cron expression").fill("30 2 * * *")
    await page.get_by_label("Skill").first.fill("note")
    await button(page, "Create schedule").click()
    await expect(page.locator(".trigger")).to_contain_text(re.compile(r"30 2 \* \* \* in UTC · next at .+ your time"))
    await page.get_by_text("New trigger").click()
    await page.get_by_label("Sender").select_option(label="Standard Webhooks")
    await page.get_by_label("Skill").last.fill("note")
    await button(page, "Create trigger").click()
    await expect(page.locator("section pre")).to_contain_text([f"{client.url}/v1/hooks/", "whsec_"])
    await button(page, "Delete").first.click()
    await button(page, "Delete schedule").click()
    await expect(page.locator(".trigger .badge")).to_have_text(["webhook"])
