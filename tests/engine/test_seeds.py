import random

import pytest

from skillyard import Context, skill
from skillyard.testing import ScriptedModel
from tests.support.agents import text_of
from tests.support.service import TASKS, call, outcomes


@skill(idempotent=True)
async def look(ctx: Context) -> dict:
    """Give all of the state."""
    return await ctx.state().list()


@skill(idempotent=True)
async def peek(ctx: Context, key: str) -> object:
    """Give one value."""
    return await ctx.state().get(key)


@skill
async def ship(ctx: Context, number: int) -> int:
    """Change one order, and add another at the front."""

    def change(orders):
        orders[number]["status"] = "shipped"
        return [{"id": number}, *orders]

    return len(await ctx.state().update("orders", change))


def orders(count):
    draw = random.Random(0)
    return [{"id": draw.randbytes(40).hex(), "status": "pending"} for _ in range(count)]


async def test_a_seed_is_the_state_that_a_task_begins_with(serve):
    client, seed = await serve(look, peek), {"a": [1, 2.0], "é/b": None}
    seeded, other = await client.create_task(state=seed), await client.create_task()
    assert outcomes(await client.step(seeded, calls=[call("look")])) == [seed]
    assert outcomes(await client.step(other, calls=[call("look")], state=seed)) == [{}]
    assert outcomes(await client.calls(call("look"), state=seed)) == [seed]
    assert outcomes(await client.calls(call("peek", key="a"), state=seed)) == [[1, 2.0]]


async def test_the_model_is_not_shown_the_seed(serve):
    model = ScriptedModel(call("peek", "1", [], key="hint"), "Done.")
    client = await serve(peek, model=model)
    task_id = await client.create_task("Guess.", state={"answer": "swordfish", "hint": "it swims"})
    await client.step(task_id)
    assert (await client.step(task_id))["is_last"]
    assert "it swims" in text_of(model.prompts[1])
    assert "swordfish" not in str([model.prompts, await client.events(task_id)])


async def test_a_seed_that_fills_the_body_can_be_updated(serve):
    client = await serve(ship, limits={"body_bytes": 2_000_000})
    task_id = await client.create_task(state={"orders": orders(18_300)})
    assert outcomes(await client.step(task_id, calls=[call("ship", number=7)])) == [18_301]


@pytest.mark.parametrize("value", ["CA", ["a"], 5, None])
async def test_a_state_that_is_no_object_is_only_kept(serve, value):
    client = await serve(look)
    task_id = await client.create_task(state=value)
    assert outcomes(await client.step(task_id, calls=[call("look")])) == [{}]
    assert (await client.task(task_id))["additional_input"] == {"state": value}


async def test_a_key_that_state_cannot_have_is_refused(serve):
    client = await serve()
    for key, fault in ("", "empty"), ("a\0", "NUL"), ("é" * 300, "512 bytes"):
        refusal = await client.post(TASKS, json={"additional_input": {"state": {key: 1}}})
        assert (refusal.status_code, fault in refusal.json()["message"]) == (422, True)
    assert (await client.ok("GET", TASKS))["tasks"] == []
