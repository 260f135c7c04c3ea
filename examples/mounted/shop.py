"""The skills that both apps serve."""

from skillyard import Context, Provider, skill


@skill(idempotent=True)
def price(item: str) -> int:
    """Give an item's price, in cents."""
    return 100 * len(item)


@skill(replayable=True)
async def remind(ctx: Context, text: str, seconds: float) -> None:
    """Print the text after a while."""
    await ctx.sleep(seconds)
    print(f"Reminder: {text}", flush=True)


provider = Provider([price, remind])
