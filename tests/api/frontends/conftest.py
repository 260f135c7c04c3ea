import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from skillyard import Context, SkillError, skill
from tests.support.npm import npm_program
from tests.support.service import PATIENCE, until


class StockClient:
    """A client from npm, in a Node.js process that outlives any service."""

    def __init__(self, process):
        self._process = process

    async def do(self, service, code, given=None, settle=True):
        request = {"url": service.url, "code": code, "given": given, "settle": settle}
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        async with asyncio.timeout(PATIENCE):
            state = SimpleNamespace(**json.loads(await self._process.stdout.readline()))
        assert state.thrown is None
        return state

    async def until_shown(self, service, text):
        async def is_shown():
            return text in json.dumps((await self.do(service, "null", settle=False)).messages)

        await until(is_shown)


@pytest.fixture
async def stock_client():
    processes = []

    async def start(kind, package, version):
        node, entry = npm_program(package, version)
        command = node, Path(__file__).with_name("drive.mjs"), kind, entry
        pipe = asyncio.subprocess.PIPE
        processes.append(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, limit=2**24))
        return StockClient(processes[-1])

    yield start
    for process in processes:
        process.kill()
        await process.communicate()


@pytest.fixture
def shop():
    shop = SimpleNamespace(paid=[], began=[], gate=asyncio.Event())

    @skill(approval=True)
    async def pay(amount: int) -> dict[str, int]:
        """Pay a bill."""
        shop.paid.append(amount)
        return {"paid": amount}

    @skill(replayable=True)
    async def checkout(ctx: Context) -> str:
        """Choose a size, and pay."""
        ctx.reply("One moment.")
        size = await ctx.ask("Which size?", choices=["small", "large"])
        await ctx.call("pay", {"amount": len(size)})
        return size

    @skill
    async def slow() -> str:
        """Take a while."""
        shop.began.append("slow")
        await shop.gate.wait()
        return "done"

    @skill
    async def shout(ctx: Context, path: str) -> str:
        """Copy a file in capitals."""
        await ctx.files.write("loud.txt", (await ctx.files.read(path)).upper())
        return "loud.txt"

    @skill
    async def broken() -> str:
        """Fail."""
        raise SkillError("Out of order.")

    shop.skills = pay, checkout, slow, shout, broken
    return shop
