import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.async_api import expect

from skillyard.testing import ScriptedModel
from tests.support.agents import call, text_of
from tests.support.browser import chromium, find_chromium
from tests.support.data import ROOT
from tests.support.npm import npm_program
from tests.support.service import PATIENCE, serving

EXAMPLE = ROOT / "examples" / "chat"
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def site(tmp_path):
    """The page, built as its README says and served from another origin than the service's."""
    npm_program("ai", "7.1.5")
    if find_chromium() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    folder = shutil.copytree(EXAMPLE, tmp_path / "chat", ignore=shutil.ignore_patterns("node_modules"))
    for command in ["install", "--ignore-scripts", "--no-audit", "--no-fund"], ["run", "build"]:
        subprocess.run(["npm", *command], cwd=folder, check=True, timeout=600)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder / "dist")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", folder / "dist/chat.js"
        server.shutdown()


async def test_the_page_approves_after_a_reload_sends_a_file_and_denies(site, tmp_path):
    origin, script = site
    model = ScriptedModel(
        ["Let me look.", call("find_order", number=7)],
        call("refund", number=7),
        "<b>Refunded.</b>",
        call("read_file", path="note.txt"),
        call("ask_user", question="Which cup?", choices=["Red", "Green"]),
        call("refund", number=8),
        "Left as it is.",
    )
    settings = {"model": model, "skills": [str(EXAMPLE / "skills")], "allowed_origins": [origin], "bundled": True}
    async with serving(tmp_path / "data", **settings) as service, chromium() as browser:
        script.write_text(script.read_text().replace("http://localhost:8000", service.url))
        page, faults = await browser.new_page(), []
        page.on("pageerror", faults.append)
        await page.goto(origin)

        async def say(text):
            await page.get_by_label("Message").fill(text)
            await page.get_by_role("button", name="Send").click()

        await say("Refund order 7.")
        await expect(page.get_by_role("button", name="Approve")).to_be_visible()
        # The tab's own copy is altered, so that these words can come only from the rejoined stream.
        await page.add_init_script('sessionStorage.messages = sessionStorage.messages.replace("Let me look.", "Old.")')
        await page.reload()
        await expect(page.get_by_text("Let me look.")).to_be_visible()
        await expect(page.get_by_role("button", name="Send")).to_be_enabled()
        await expect(page.get_by_text("Blue teapot")).to_have_count(1)
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_text("<b>Refunded.</b>")).to_be_visible()
        await expect(page.get_by_text("Order 7 has had 2400 cents back.")).to_have_count(1)

        await page.get_by_label("File").set_input_files({"name": "note.txt", "mimeType": "", "buffer": b"Cracked!"})
        await say("Read this.")
        await expect(page.get_by_text("Cracked!")).to_be_visible()
        await page.get_by_role("button", name="Green").click()
        await page.get_by_label("Reason").fill("The cups are fine.")
        await page.get_by_role("button", name="Deny").click()
        await expect(page.get_by_text("Left as it is.")).to_be_visible()
    assert "The cups are fine." in text_of(model.prompts[-1])
    assert faults == []
