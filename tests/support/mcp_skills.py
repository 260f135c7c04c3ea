"""A skill file for the tests of the MCP server. Each effect is a line in the file `ledger`."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from skillyard import Context, SkillError, skill


def note(ledger, text):
    with Path(ledger).open("a") as file:
        file.write(f"{text}\n")


@skill(idempotent=True)
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@skill
async def maybe() -> int | None:
    return None


@skill
async def refuse() -> int:
    raise SkillError("Out of stock.", code="sold_out", details={"left": 0})


@skill(parameters={})
async def echo(**arguments):
    return arguments


@skill
async def big(size: int) -> str:
    return "x" * size


@skill
async def draw(ctx: Context) -> dict[str, int]:
    await ctx.files.write("out/a b.txt", "draft")
    await ctx.files.write("out/a b.txt", "héllo")
    await ctx.files.write("dot.png", b"\x89PNG\0")
    return {"files": 2}


@skill
async def count(ctx: Context) -> str:
    ctx.progress("start")
    ctx.progress("half", done=1, total=2)
    ctx.progress("still half", done=1, total=2)
    ctx.progress("all", done=2, total=2)
    return "counted"


@skill(approval=True)
async def pay(ledger: str, cents: int = 5) -> int:
    note(ledger, f"paid {cents}")
    return cents


@skill
async def charge(ledger: str) -> str:
    note(ledger, "charged")
    return "charged"


@skill(replayable=True)
async def order(ctx: Context, ledger: str) -> list:
    await ctx.call("charge", {"ledger": ledger})
    size = await ctx.ask("Which size?", choices=[1, 2])
    who = await ctx.ask("Who?", schema={"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}})
    tags = await ctx.ask("Tags?", schema={"type": "array", "items": {"type": "object"}})
    return [size, who, tags]


@skill(replayable=True)
async def pay_both(ctx: Context, ledger: str) -> list:
    return await asyncio.gather(*[ctx.call("pay", {"ledger": ledger, "cents": cents}) for cents in (1, 2)])


@skill
async def hang(ledger: str) -> None:
    note(ledger, "began")
    try:
        await asyncio.Event().wait()
    finally:
        note(ledger, "ended")


@skill(replayable=True)
async def nap(ctx: Context, seconds: float) -> str:
    await ctx.sleep(seconds)
    return "rested"


@skill(replayable=True)
async def put_question(ctx: Context, schema: dict, seconds: float = 0):
    if seconds:
        await ctx.sleep(seconds)
    return await ctx.ask("Well?", schema=schema)


@skill
def noisy() -> str:
    print('{"jsonrpc": "2.0", "id": 1, "result": {}}', end="", flush=True)
    os.write(1, b"raw")
    subprocess.run([sys.executable, "-S", "-c", "import sys; print(sys.stdin.read(), 'child', end='')"], check=True)
    return "quiet"


SKILLS = [add, maybe, refuse, echo, big, draw, count, pay, charge, order, pay_both, hang, nap, put_question]
