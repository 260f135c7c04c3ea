"""One browser for each module, and a page and a service for each test."""

import os
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.browser import chromium, find_chromium
from tests.support.service import PATIENCE, serving

expect.set_options(timeout=PATIENCE * 1000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    if find_chromium() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def serve(tmp_path):
    """As everywhere, but in the shared browser's event loop."""
    async with AsyncExitStack() as stack:
        yield lambda *skills, **settings: stack.enter_async_context(serving(tmp_path / "data", *skills, **settings))


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, serve):
    """A page that fails its test on any script error, dialog or breach of the policy."""
    faults = []
    async with await browser.new_context(timezone_id="America/St_Johns") as context:
        page = await context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []
