"""Starting, watching and ending tasks in the console, in a real browser."""

import asyncio
import base64
import json
import os
import re
from contextlib import asynccontextmanager, suppress

import pytest
from playwright.async_api import expect

from skillyard import Context, Image, Retry, SkillError, skill
from skillyard.core.errors import ModelError
from skillyard.testing import ScriptedModel
from tests.support.console import (
    KEY,
    MARKUP,
    asking,
    button,
    fits_the_screen,
    go,
    has_status,
    lose_one_reply,
    recording,
    sign_in,
)
from tests.support.service import TASKS, call, skillyard, until

pytestmark = pytest.mark.asyncio(loop_scope="module")


class HaltingModel(ScriptedModel):
    """Begins its first reply, and holds the rest back until told."""

    go_on = None

    async def complete(self, prompt, on_text):
        if self.go_on is None:
            self.go_on = asyncio.Event()
            on_text("A false start")
            await self.go_on.wait()
            on_text("", replace=True)
        return await super().complete(prompt, on_text)


class Proxy:
    """Serves the service under /yard/, and can lose its connections."""

    def __init__(self):
        self.is_up, self.paths, self.writers = True, [], []

    def go_down(self):
        self.is_up = False
        for writer in self.writers:
            writer.transport.abort()

    @asynccontextmanager
    async def before(self, client):
        async def pipe(reader, writer):
            self.writers.append(writer)
            with suppress(OSError):
                while self.is_up and (data := await reader.read(65536)):
                    self.paths += re.findall(rb"^(?:GET|POST) (\S+)", data)
                    writer.write(re.sub(rb"^(GET|POST) /yard/", rb"\1 /", data))
            writer.close()

        async def join(reader, writer):
            service_reader, service_writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
            await asyncio.gather(pipe(reader, service_writer), pipe(service_reader, writer))

        async with await asyncio.start_server(join, "127.0.0.1", 0) as server:
            try:
                yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/yard/"
            finally:
                self.go_down()


async def test_a_task_is_started_once_with_its_file_and_is_streamed_steered_and_reopened(serve, page):
    note, ran = recording("note")
    model = HaltingModel(["Noting.", {"name": "note", "arguments": {"n": 1}}], "All done.", "Again done.")
    client = await serve(note, model=model)
    await page.goto(client.url)
    await expect(page.get_by_text("No tasks yet")).to_be_visible()
    await page.get_by_label("New task").fill("Read my notes")
    file = {"name": 'été "50%25".txt', "mimeType": "text/plain", "buffer": "héllo".encode("utf-16")}
    await page.locator("[type=file]").set_input_files(file)
    await lose_one_reply(page, "**/run")
    await button(page, "Start task").dblclick()
    await expect(page.get_by_role("alert")).to_contain_text("did not answer")
    await button(page, "Start task").click()

    await expect(page.locator(".reply")).to_have_text("A false start")
    await page.get_by_label("Message").fill("Be brief")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator(".said p")).to_have_text("Be brief")
    model.go_on.set()
    await expect(page.locator(".reply")).to_have_text(["Noting.", "All done."])
    await has_status(page, "completed")
    await button(page, "Preview").click()
    await expect(page.locator(".preview")).to_have_text("héllo")
    (task,) = (await client.ok("GET", "/v1/tasks"))["tasks"]
    assert ([artifact["file_name"] for artifact in task["artifacts"]], ran) == ([file["name"]], [{"n": 1}])
    assert model.prompts[1].messages[-1].text == "Be brief"

    await page.get_by_label("Message").fill("Once more")
    await button(page, "Send").click()
    await expect(page.locator(".reply")).to_have_text(["Noting.", "All done.", "Again done."])


async def test_under_a_prefix_a_dropped_connection_and_a_reload_lose_and_repeat_nothing(serve, page):
    words = asyncio.Queue()

    @skill
    async def talk(ctx: Context) -> None:
        """Talk."""
        reply = ctx.reply()
        while word := await words.get():
            reply.append(word)

    client, proxy = await serve(talk), Proxy()
    task_id = await client.create_task(calls=[call("talk")])
    await client.ok("POST", f"/v1/tasks/{task_id}/run")
    async with proxy.before(client) as url:
        await page.goto(f"{url}#/tasks/{task_id}")
        words.put_nowait("one")
        await expect(page.locator(".reply")).to_have_text("one")
        proxy.go_down()
        await expect(page.get_by_text("Reconnecting")).to_be_visible()
        words.put_nowait(" two")
        proxy.is_up = True
        await expect(page.locator(".reply")).to_have_text("one two")
        await expect(page.get_by_text("Reconnecting")).to_be_hidden()
        await page.reload()
        words.put_nowait(" three")
        await expect(page.locator(".reply")).to_have_text("one two three")
        await button(page, "Cancel task").click()
        await button(page, "Keep it").click()
        assert (await client.task(task_id))["status"] == "running"
        await button(page, "Cancel task").click()
        await button(page, "Yes, cancel it").click()
        await has_status(page, "cancelled")
        await expect(page.locator(".call .badge")).to_have_text("unknown")
    assert all(path.startswith(b"/yard/") for path in proxy.paths)
    assert any(b"/events?after=" in path for path in proxy.paths)


async def test_signing_in_and_out_and_a_copied_command_that_runs_as_shown(serve, page):
    note, ran = recording("note", {"type": "object", "properties": {"text": {"type": "string"}}})
    client = await serve(note, api_key=KEY)
    await page.goto(f"{client.url}/#/skills/note")
    await sign_in(page, "wrong")
    await expect(page.get_by_role("alert")).to_be_visible()
    await sign_in(page, KEY)

    text = 'it\'s $HOME `id` \\ "é"\nand more'
    await page.get_by_label("text").fill(text)
    await lose_one_reply(page, "**/v1/calls")
    await button(page, "Run").click()
    await expect(page.get_by_role("alert")).to_contain_text("did not answer")
    await button(page, "Run").dblclick(delay=150)
    await expect(page.locator(".call")).to_have_attribute("data-status", "succeeded")
    assert ran == [{"text": text}]

    await button(page, "Copy as curl").click()
    command = await page.locator("dialog pre").text_content()
    assert KEY not in command
    shell = await asyncio.create_subprocess_shell(command, env={"KEY": KEY, "PATH": os.environ["PATH"]})
    assert (await shell.wait(), ran) == (0, [{"text": text}] * 2)

    await page.keyboard.press("Escape")
    await button(page, "Sign out").click()
    await expect(page.locator("h1")).to_have_text("Sign in")
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_markup_in_every_field_stays_text_and_fits_a_phone(serve, page, tmp_path):
    (tmp_path / "skills/styled").mkdir(parents=True)
    as_markdown = MARKUP.replace("&", "&amp;")
    manifest = f"---\nname: styled\ndescription: {json.dumps(MARKUP)}\n---\n# {as_markdown}"
    (tmp_path / "skills/styled/SKILL.md").write_text(manifest)
    (tmp_path / "skills/broken.py").write_text(f"raise ValueError({MARKUP!r})")
    described = {"title": MARKUP, "description": MARKUP, "enum": [MARKUP], "default": MARKUP}
    schema = {"type": "object", "properties": {MARKUP: described}}

    @skill(description=MARKUP, parameters=schema)
    async def noisy(ctx: Context, **arguments):
        ctx.log(MARKUP)
        ctx.reply(MARKUP)
        await ctx.output(MARKUP)
        raise SkillError(MARKUP, code=MARKUP, details={MARKUP: "w" * 300})

    calls = [{"id": MARKUP, "name": "noisy", "arguments": {MARKUP: MARKUP}}, {"name": MARKUP}, {"name": "enquire"}]
    model = ScriptedModel([as_markdown, *calls])
    client = await serve(noisy, asking(MARKUP, schema=schema), model=model, skills=[str(tmp_path / "skills")])
    task_id = await client.create_task(MARKUP)
    script = "<script>sessionStorage.ran = 1</script>"
    files = {f"{MARKUP}.html": script, "a.svg": f'<svg xmlns="http://www.w3.org/2000/svg" width="9">{script}</svg>'}
    for name, content in files.items():
        assert (await client.post(f"{TASKS}/{task_id}/artifacts", files={"file": (name, content)})).is_success
    await client.step(task_id, f"Then {MARKUP}")
    await client.ok("POST", "/v1/triggers", {"scheme": "standard", "input": MARKUP})
    await page.set_viewport_size({"width": 360, "height": 740})

    async def shows(*selectors):
        for selector in selectors:
            await expect(page.locator(selector).filter(has_text=MARKUP).first).to_be_attached()
        assert await page.locator("#injected, main script, main iframe, main svg, [onerror]").count() == 0
        assert await fits_the_screen(page)

    await page.goto(f"{client.url}/#/tasks/{task_id}")
    await page.locator(".call", has_text="noisy").locator("summary").first.click()
    await page.get_by_text("Error details").click()
    for preview in await button(page, "Preview").all():
        await preview.click()
    await expect(page.locator(".preview pre")).to_have_text(script)
    await expect(page.locator(".preview img")).to_have_js_property("naturalWidth", 9)
    assert (await page.locator(".preview img").get_attribute("src")).startswith("data:")
    async with page.expect_download() as started:
        await button(page, "Download").last.click()
    assert (await (await started.value).path()).read_text() == script
    await shows("h1", ".said", ".reply", ".gist", ".call-label code", ".error code", ".call-body pre", ".file code")
    assert (await page.locator(".file code").first.bounding_box())["height"] < 40
    for view, selectors in {
        "tasks": [".task-row"],
        "waiting": [".question h3", ".question a", "label", ".hint", "option"],
        "calls": [".call-row code", ".gist"],
        "overview": [".figures code"],
        "skills": ["a[href*=noisy]", "a[href*=styled]", ".problem"],
        "folders/styled": ["p.prose", ".markdown h4"],
        "triggers": [".trigger h3"],
        "skills/noisy": ["p.prose", "label", "option"],
    }.items():
        await page.goto(f"{client.url}/#/{view}")
        await shows(*selectors)
    assert await page.evaluate("sessionStorage.ran") is None


async def test_tasks_are_paged_and_filtered_and_a_failed_one_is_tried_again(serve, page):
    client = await serve(model=ScriptedModel(ModelError("Too busy.", retryable=True), "There now."))
    await client.step(await client.create_task("The oldest"))
    for number in range(25):
        await client.create_task(f"Task {number}")
    await page.goto(f"{client.url}/#/tasks/missing")
    await expect(page.get_by_role("alert")).to_contain_text("not_found")
    await page.get_by_role("link", name="All tasks").click()
    await expect(page.locator(".task-row")).to_have_count(25)
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator(".task-row bdi")).to_have_text(["The oldest"])
    await page.locator(".tabs").get_by_text("cancelled").click()
    await expect(page.get_by_text("No cancelled tasks")).to_be_visible()
    await page.locator(".tabs").get_by_text("failed").click()
    await page.get_by_text("The oldest").click()
    await expect(page.get_by_role("alert")).to_contain_text("Too busy.")
    await button(page, "Try again").click()
    await expect(page.locator(".reply")).to_have_text("There now.")


async def test_a_long_timeline_draws_a_part_but_never_hides_a_failure(serve, page):
    note, _ = recording("note", idempotent=True)

    @skill
    async def fan(ctx: Context) -> None:
        """Make many calls."""
        await asyncio.gather(*(ctx.call("note") for _ in range(150)), ctx.call("missing"), return_exceptions=True)

    client = await serve(note, fan)
    task_id = await client.create_task()
    for _ in range(41):
        await client.step(task_id, calls=[call("note", "same")])
    await client.step(task_id, calls=[call("fan", "same")])
    await page.goto(f"{client.url}/#/tasks/{task_id}")
    rows = page.locator(".step").last.locator(".call")
    await expect(rows.first).to_have_attribute("data-status", "succeeded")
    await expect(rows).to_have_count(101)
    await expect(rows.filter(has_text="missing")).to_have_css("--depth", "1")
    await page.get_by_text("Show more calls (51)").click()
    await expect(rows).to_have_count(152)
    await page.get_by_text("Show earlier steps (2)").click()
    await expect(page.locator(".call")).to_have_count(41 + 152)


async def test_time_bars_overlap_only_for_calls_that_ran_at_once(serve, page):
    both = asyncio.Barrier(2)

    @skill
    async def meet() -> None:
        """Wait for the other."""
        await both.wait()

    client = await serve(meet, recording("note")[0])
    step = await client.calls(call("meet", "a"), call("meet", "b"), call("note", after=["a", "b"]))
    await page.goto(f"{client.url}/#/tasks/{step['task_id']}")
    await expect(page.locator(".call[data-status=succeeded]")).to_have_count(3)
    first, second, last = await page.locator(".bar").evaluate_all(
        "bars => bars.map(bar => bar.getBoundingClientRect())"
    )
    least_width = 4
    assert first["left"] <= second["left"] < first["right"]
    assert last["left"] >= max(first["right"], second["right"]) - least_width - 0.1 > first["left"]


PIXEL = base64.b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")


async def test_the_timeline_shows_tries_waits_images_code_refusals_and_markdown(serve, page):
    faults = [SkillError("Busy.", retryable=True)]

    @skill(retry=Retry(delay=0.01))
    def rate() -> float:
        """Fail once."""
        if faults:
            raise faults.pop()
        return 1.08

    @skill(idempotent=True)
    async def nap(ctx: Context) -> Image:
        """Sleep, and draw."""
        await ctx.sleep(0.01)
        return Image(PIXEL, "image/gif")

    calls = [{"name": "rate"}, {"name": "nap"}, {"name": "nope", "arguments": {"order": "A-17"}}]
    code = {"name": "run_code", "arguments": {"code": "await calculate(expression='6 * 7')"}}
    text = "**Done**: [a](https://example.com/) ![b](https://example.com/b.png) [c](javascript:alert(1))\n\n- one"
    client = await serve(rate, nap, model=ScriptedModel([*calls, code], text), bundled=True)
    task_id = await client.create_task("Go")
    await client.ok("POST", f"/v1/tasks/{task_id}/run")
    await page.goto(f"{client.url}/#/tasks/{task_id}")
    await expect(page.locator(".reply strong")).to_have_text("Done")
    await expect(page.locator(".reply :is(a, img, li)")).to_have_text(["a", "b", "one"])
    rows = page.locator(".call")
    await expect(rows.nth(0)).to_contain_text(re.compile("2 tries.*Try 1 failed: Busy"))
    await expect(rows.nth(1)).to_contain_text("Slept until")
    await expect(rows.nth(1).locator("img")).to_have_js_property("naturalWidth", 1)
    await expect(rows.nth(2).locator(".gist")).to_contain_text('order: "A-17"')
    await expect(rows.filter(has=page.get_by_text("calculate", exact=True))).to_have_css("--depth", "1")


async def test_a_task_is_forked_from_a_step_exported_and_deleted(serve, page):
    note, ran = recording("note")
    client = await serve(note)
    task_id = await client.create_task("Twice")
    for number in 1, 2:
        await client.step(task_id, calls=[call("note", n=number)])
    await page.goto(f"{client.url}/#/tasks/{task_id}")
    async with page.expect_download() as started:
        await button(page, "Export").click()
    assert json.loads((await (await started.value).path()).read_text())["task_id"] == task_id
    await button(page, "Fork from here").first.click()
    await expect(page.locator(".gist")).to_have_text(["n: 1"])
    await button(page, "Delete").click()
    await button(page, "Yes, delete it").click()
    await expect(page.locator(".task-row")).to_have_count(1)
    assert ([task["task_id"] for task in (await client.ok("GET", "/v1/tasks"))["tasks"]], len(ran)) == ([task_id], 2)


async def test_attachments_of_one_name_are_both_kept_and_a_refused_one_leaves_no_task(serve, page):
    client = await serve(model=ScriptedModel("Read."), limits={"upload_bytes": 100})
    await page.goto(client.url)
    await page.get_by_label("New task").fill("Read these")
    for name, content in ("a.txt", b"1"), ("a.txt", b"2"), ("big.bin", b"x" * 200):
        await page.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})
    await go(page, "Skills")
    await page.go_back()
    await button(page, "Start task").click()
    await expect(page.get_by_role("alert")).to_contain_text("big.bin could not be uploaded")
    assert (await client.ok("GET", "/v1/tasks"))["tasks"] == []
    await button(page, "Remove big.bin").click()
    await button(page, "Start task").click()
    await expect(page.locator("h1")).to_have_text("Read these")
    await expect(page.locator(".file code")).to_have_text(["a (2).txt", "a.txt"])
    await page.get_by_label("Message").fill("A draft")
    await page.go_back()
    await expect(page.get_by_label("New task")).to_have_value("")
    await page.go_forward()
    await expect(page.get_by_label("Message")).to_have_value("A draft")


async def test_nothing_outlasts_a_revoked_key(serve, page, tmp_path):
    note, _ = recording("note", {"type": "object", "properties": {"text": {"type": "string"}}})
    client = await serve(note, api_key=KEY)
    await page.goto(f"{client.url}/#/skills/note")
    await sign_in(page, skillyard(tmp_path, "keys", "create", "ann", "--data", "data").stdout.strip())
    await page.get_by_label("text").fill("confidential")
    await button(page, "Run").click()
    await expect(page.locator(".call")).to_have_attribute("data-status", "succeeded")
    await button(page, "Requests").click()
    await expect(page.locator("dialog")).to_contain_text("confidential")
    skillyard(tmp_path, "keys", "revoke", "ann", "--data", "data")
    await expect(page.get_by_text("no longer accepts your key")).to_be_visible()
    await sign_in(page, KEY)
    await expect(page.get_by_label("text")).to_have_value("")
    await button(page, "Requests").click()
    await expect(page.locator("dialog")).to_contain_text("v1/skills/note")
    assert "confidential" not in await page.content() + await page.evaluate("JSON.stringify(sessionStorage)")


async def test_a_console_that_is_left_alone_asks_twice_a_minute(serve, page):
    client, asked = await serve(), []
    await page.clock.install()
    await page.route("**/v1/**", lambda route: asked.append(route.request.url) or route.continue_())
    await page.goto(client.url)
    await expect(page.get_by_text("No tasks yet")).to_be_visible()
    await page.clock.fast_forward("10:00")
    await until(lambda: len(asked) == 4)
    async with page.expect_response("**/v1/tasks*"):
        for _ in range(16):
            await page.clock.fast_forward(5000)
            await page.evaluate("fetch('healthz')")
    assert len(asked) == 6
    async with page.expect_response("**/v1/tasks*"):
        await page.keyboard.press("Shift")


async def test_a_calls_bar_and_time_hold_its_childs_wait_but_not_the_wait_for_its_turn(serve, page):
    tries = []

    @skill(retry=Retry(attempts=2, delay=0.2))
    def charge() -> None:
        """Fail once."""
        tries.append(1)
        if len(tries) == 1:
            raise SkillError("Busy.", retryable=True)

    @skill(replayable=True)
    async def order(ctx: Context) -> None:
        """Charge."""
        await ctx.call("charge")

    client = await serve(charge, order, recording("note")[0])
    step = await client.calls(call("order", "o"), call("note", after=["o"]))
    await page.goto(f"{client.url}/#/tasks/{step['task_id']}")
    await expect(page.locator(".call[data-status=succeeded]")).to_have_count(3)
    _, child, later = [await bar.bounding_box() for bar in await page.locator(".bar").all()]
    assert later["x"] >= child["x"] + child["width"] - 5
    times = [text.split()[:2] for text in await page.locator(".call-time").all_text_contents()]
    of_parent, of_child, _ = (float(number) * {"ms": 1, "s": 1000}[unit] for number, unit in times)
    assert of_parent >= of_child
