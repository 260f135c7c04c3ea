"""Skillyard under /yard in a FastAPI app."""

from fastapi import FastAPI
from shop import provider

from skillyard import create_app

yard = create_app(provider)

app = FastAPI(lifespan=lambda _: yard.lifespan())
app.mount("/yard", yard)


@app.get("/")
def home() -> dict:
    return {"skills": "/yard/v1/skills"}
