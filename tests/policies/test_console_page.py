import os

import pytest
from playwright.async_api import expect

from skillyard import Approval, Limit, Retry, skill
from tests.support.browser import chromium, find_chromium
from tests.support.service import PATIENCE


async def test_a_skills_page_shows_its_policies(serve):
    if find_chromium() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")

    @skill(approval=Approval(bool, ["amount"]), retry=Retry(5), limit=Limit("<b>pay", 2, 5), undo="reverse")
    def refund(amount: int) -> None:
        """Refund."""

    client = await serve(refund, policy={"refund": {"approval": {"when": {"less": [{"$param": "amount"}, 0]}}}})
    async with chromium() as browser:
        page = await browser.new_page()
        await page.goto(f"{client.url}/#/skills/refund")
        await expect(page.locator("h2:text-is('Policies') + .card > *")).to_contain_text(
            [
                "A call asks when its function says so. Editable: amount.",
                'A call asks when {"less":[{"$param":"amount"},0]}.',
                "5 tries in all",
                "<b>pay: 2 at once and 5 a second",
                "reverse",
            ],
            timeout=PATIENCE * 1000,
        )
