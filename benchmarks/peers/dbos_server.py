"""A DBOS workflow of one step behind FastAPI, on the PostgreSQL at DATABASE_URL."""

import os
from contextlib import asynccontextmanager

from dbos import DBOS
from fastapi import FastAPI
from pydantic import BaseModel

DBOS(config={"name": "peer", "system_database_url": os.environ["DATABASE_URL"], "log_level": "WARNING"})


@asynccontextmanager
async def lifespan(_):
    DBOS.launch()
    yield
    DBOS.destroy()


app = FastAPI(lifespan=lifespan)


class Numbers(BaseModel):
    a: int
    b: int


@DBOS.step()
async def total(a: int, b: int) -> int:
    return a + b


@DBOS.workflow()
async def workflow(a: int, b: int) -> int:
    return await total(a, b)


@app.post("/add")
async def add(numbers: Numbers) -> int:
    return await workflow(numbers.a, numbers.b)
