"""A Restate service. The sum is a durable step, so its outcome is in the journal before the reply."""

import restate
from pydantic import BaseModel

service = restate.Service("peer")


class Numbers(BaseModel):
    a: int
    b: int


async def total(a: int, b: int) -> int:
    return a + b


@service.handler()
async def add(context: restate.Context, numbers: Numbers) -> int:
    return await context.run_typed("add", total, a=numbers.a, b=numbers.b)


app = restate.app([service])
