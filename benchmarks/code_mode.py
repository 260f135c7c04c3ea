"""A model's turns and prompt tokens for a job of 50 calls, with `run_code` and without: python -m benchmarks.code_mode.

The model is scripted, so this measures what each way costs, and not whether a real model would take it.
"""

import asyncio
import tempfile
from pathlib import Path

from skillyard import skill
from skillyard.testing import ScriptedModel
from tests.support.service import serving

ORDERS = [f"A-{1000 + number}" for number in range(49)]
CODE = """import asyncio
orders = await asyncio.gather(*[get_order(id=id) for id in await list_orders()])
sum(order["total"] for order in orders if order["status"] == "late")"""


@skill(idempotent=True)
def list_orders() -> list[str]:
    """The ids of the open orders."""
    return ORDERS


@skill(idempotent=True)
def get_order(id: str) -> dict:
    """One order, with its `status` and `total`."""
    number = ORDERS.index(id)
    items = [{"sku": f"SKU-{number}-{line}", "quantity": line, "price": 10 + number} for line in (1, 2, 3)]
    status = "late" if number % 5 == 0 else "on time"
    return {"id": id, "customer": f"Customer {number}", "status": status, "items": items, "total": 6 * (10 + number)}


async def cost(folder, turns, offers_code):
    model = ScriptedModel(*turns, "That is the total.", prompt_window=128_000)
    offered = ["list_orders", "get_order", *["run_code"] * offers_code]
    async with serving(folder, list_orders, get_order, bundled=True, model=model, limits={"max_steps": 60}) as service:
        task = await service.create_task("What is the total of the late orders?", skills=offered)
        while not (await service.step(task))["is_last"]:
            pass
        finished = [event["data"] for event in await service.events(task, "call.finished")]
        replies = [step["additional_output"]["usage"] for step in await service.steps(task)]
    assert [entry["status"] for entry in finished] == ["succeeded"] * (50 + offers_code), finished[-1]
    if offers_code:
        late = sum(order["total"] for order in map(get_order, ORDERS) if order["status"] == "late")
        assert finished[-1]["result"]["value"] == late
    return len(model.prompts), *(sum(usage[kind] for usage in replies) for kind in ("input_tokens", "output_tokens"))


async def main():
    listing, reads = {"name": "list_orders"}, [{"name": "get_order", "arguments": {"id": id}} for id in ORDERS]
    ways = {
        "One call a turn": [listing, *reads],
        "Ten calls a turn": [listing, *(reads[start : start + 10] for start in range(0, len(reads), 10))],
        "All 49 reads in one turn": [listing, reads],
        "`run_code`": [{"name": "run_code", "arguments": {"code": CODE}}],
    }
    print("| Way | Turns | Prompt tokens | Reply tokens |\n|---|---|---|---|")
    for way, turns in ways.items():
        with tempfile.TemporaryDirectory() as folder:
            figures = await cost(Path(folder), turns, way == "`run_code`")
        print(f"| {way} | {' | '.join(f'{figure:,}' for figure in figures)} |")


if __name__ == "__main__":
    asyncio.run(main())
