"""Skillyard under /yard in a Litestar app."""

from litestar import Litestar, asgi, get
from litestar.types import Receive, Scope, Send
from shop import provider

from skillyard import create_app

yard = create_app(provider)


@asgi("/yard", is_mount=True, copy_scope=True)
async def mounted(scope: Scope, receive: Receive, send: Send) -> None:
    # Litestar takes the prefix off without a word, and Skillyard needs it for the addresses that it gives out.
    scope["root_path"] += "/yard"
    scope["path"] = scope["root_path"] + scope["path"]
    await yard(scope, receive, send)


@get("/")
async def home() -> dict:
    return {"skills": "/yard/v1/skills"}


app = Litestar([home, mounted], lifespan=[lambda _: yard.lifespan()])
