import msgspec

from skillyard import Context, skill
from skillyard.core.events import StateChanged
from skillyard.engine.log.state import state_after
from tests.engine.test_seeds import look, orders, ship
from tests.support.service import call, outcomes


@skill
async def append(ctx: Context) -> None:
    """Make a long text longer, and drop a key."""
    await ctx.state().update("text", lambda text: f"{text} and more")
    await ctx.state().delete("spare")


async def test_the_log_grows_by_what_changed_and_still_gives_the_state(serve):
    client = await serve(ship, append, look, limits={"inline_result_bytes": 10**7})
    seed = {"orders": orders(15_000), "text": str(orders(5_000)), "spare": 1}
    task_id = await client.create_task(state=seed)
    await client.step(task_id, calls=[call("append"), *(call("ship", number=number * 999) for number in range(10))])
    logged = [event["data"] for event in await client.events(task_id, "state.changed")]
    assert len(logged) == 12
    assert len(str(logged)) < 10_000
    rebuilt = state_after(seed, msgspec.convert(logged, list[StateChanged]))
    (state,) = outcomes(await client.step(task_id, calls=[call("look")]))
    assert len(state["orders"]) == 15_010
    assert {key: msgspec.json.decode(value) for key, value in rebuilt.items()} == state
