"""Takes the manual's picture of the console: python -m benchmarks.console_picture"""

import asyncio
import tempfile
from pathlib import Path

from skillyard import Approval, Retry, SkillError, skill
from skillyard.testing import ScriptedModel
from tests.support.browser import chromium
from tests.support.console import sign_in
from tests.support.service import serving, skillyard

PICTURE = Path(__file__).parents[1] / "docs/console.png"
faults = [SkillError("The carrier's service is busy.", retryable=True)]


@skill(idempotent=True)
async def find_order(order: str) -> dict:
    """Look an order up."""
    await asyncio.sleep(0.12)
    return {"order": order}


@skill(idempotent=True, retry=Retry(delay=0.1))
async def track_parcel(order: str) -> str:
    """Ask the carrier where a parcel is."""
    await asyncio.sleep(0.08)
    if faults:
        raise faults.pop()
    return "damaged"


@skill(approval=Approval(editable=["amount"]))
async def refund(order: str, amount: int) -> dict:
    """Refund part of an order."""
    await asyncio.sleep(0.2)
    return {"refunded": amount}


def asks(name, **arguments):
    return {"name": name, "arguments": arguments}


async def main():
    model = ScriptedModel(
        [asks("find_order", order="A-17"), asks("find_order", order="A-18"), asks("track_parcel", order="A-17")],
        [
            "Both parcels arrived **damaged**.",
            asks("refund", order="A-17", amount=500),
            asks("refund", order="A-18", amount=80),
        ],
    )
    with tempfile.TemporaryDirectory() as folder:
        key = skillyard(folder, "keys", "create", "support-desk", "--data", "data").stdout.strip()
        service = serving(Path(folder, "data"), find_order, track_parcel, refund, model=model)
        async with service as client, chromium() as browser:
            client.headers["Authorization"] = f"Bearer {key}"
            task_id = await client.create_task("Check orders A-17 and A-18, and refund what arrived damaged")
            await client.step(task_id)
            asked = (await client.step(task_id))["additional_output"]["interactions"][0]
            answer = {"action": "approve", "arguments": {"amount": 120}, "reason": "Only the lamp was broken"}
            await client.ok("POST", f"/v1/tasks/{task_id}/interactions/{asked['interaction_id']}", answer)
            page = await browser.new_page(viewport={"width": 1100, "height": 600}, device_scale_factor=1.5)
            await page.goto(f"{client.url}/#/tasks/{task_id}")
            await sign_in(page, key)
            for part in ".question", ".verdict", ".reply strong", "#waiting-count":
                await page.locator(part).wait_for()
            await page.screenshot(path=PICTURE, full_page=True)


if __name__ == "__main__":
    asyncio.run(main())
