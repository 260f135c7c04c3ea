from skillyard import Context, skill


@skill
async def add_to_basket(ctx: Context, item: str, count: int) -> dict[str, int]:
    """Put some of an item in the basket, and show the whole basket. Name the item in the singular, such as "pear"."""
    return await ctx.state("conversation").update("basket", lambda it: it | {item: it.get(item, 0) + count}, {})


@skill(idempotent=True)
async def show_basket(ctx: Context) -> dict[str, int]:
    """Show how many of each item the basket has."""
    return await ctx.state("conversation").get("basket", {})
