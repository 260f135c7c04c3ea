"""Whether the service is up, and whether it can work."""

from typing import Literal

from litestar import get, head
from msgspec import Struct

from skillyard.api.requests import TheRuntime


class Health(Struct):
    status: Literal["ok"]


@get("/healthz", operation_id="getHealth", public=True)
async def get_health() -> Health:
    """Check that the process answers."""
    return Health("ok")


@get("/ap/v1/heartbeat", operation_id="getHeartbeat", public=True)
async def get_heartbeat() -> Health:
    """Check that the process answers."""
    return Health("ok")


@get("/readyz", operation_id="getReadiness", public=True)
async def get_readiness(runtime: TheRuntime) -> Health:
    """Check that the store can be written, and that the service is not shutting down."""
    await runtime.engine.check_ready()
    return Health("ok")


@head(["/healthz", "/ap/v1/heartbeat"], include_in_schema=False, public=True)
async def probe_health() -> None:
    """Monitors often probe with HEAD."""


@head("/readyz", include_in_schema=False, public=True)
async def probe_readiness(runtime: TheRuntime) -> None:
    await runtime.engine.check_ready()


routes = [get_health, get_heartbeat, get_readiness, probe_health, probe_readiness]
