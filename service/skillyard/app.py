"""The Litestar app."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from litestar import Litestar, Router
from litestar.config.cors import CORSConfig
from litestar.plugins import PluginProtocol

from skillyard.api import console, mcp, reference
from skillyard.api.errors import handle_error
from skillyard.api.gate import Gate
from skillyard.api.guards import authenticate
from skillyard.api.requests import DEPENDENCIES, ApiRequest, drop_blank_parameters
from skillyard.api.routes import ROUTES
from skillyard.core.models import Model
from skillyard.provider import Provider
from skillyard.runtime import Runtime
from skillyard.runtime.observability import configure_tracing
from skillyard.settings import load_settings


class _App(Litestar):
    @staticmethod
    def _get_default_plugins(plugins: list[PluginProtocol]) -> list[PluginProtocol]:
        """Litestar would import pydantic at every start, though only a host program's own handlers can need it."""
        return Litestar._get_default_plugins(plugins) if "pydantic" in sys.modules else plugins


def create_app(provider: Provider | None = None, *, model: Model | str | None = None, **settings: Any) -> Litestar:
    """The service, for any ASGI server. Keywords are settings, and beat variables and skillyard.toml as flags do.

    Given a provider, it serves that provider's skills, and no bundled ones unless `bundled=True`.
    """
    spec, instance = (model, None) if isinstance(model, str) else (None, model)
    chosen = load_settings(settings | {"model": spec}, {"bundled": False, "skills": []} if provider else {})
    return build_app(Runtime(chosen, "serve", provider.catalog if provider else None, instance))


def build_app(runtime: Runtime) -> Litestar:
    configure_tracing()
    origins = [origin.rstrip("/") for origin in runtime.settings.allowed_origins]
    cors = CORSConfig(
        allow_origins=origins,
        expose_headers=["Content-Disposition", "Mcp-Session-Id", "Retry-After", "WWW-Authenticate"],
    )
    router = Router(
        "/",
        route_handlers=[*ROUTES, *mcp.routes, *console.routes, *reference.routes],
        request_class=ApiRequest,
        guards=[authenticate],
        before_request=drop_blank_parameters,
        dependencies=DEPENDENCIES,
    )
    app = _App(
        # Litestar copies a router's handlers, so that two apps in one process share none.
        [router],
        lifespan=[_shared_lifespan(runtime)],
        exception_handlers={Exception: handle_error},
        cors_config=cors if origins else None,
        openapi_config=None,
        logging_config=None,
    )
    app.asgi_handler = Gate(app.asgi_handler, runtime)
    return app


def _shared_lifespan(runtime: Runtime) -> Callable[[Litestar], AbstractAsyncContextManager[None]]:
    """A server and in-process clients may each run the app's lifespan. The last of them to leave stops the service."""
    users = 0

    @asynccontextmanager
    async def lifespan(_: Litestar) -> AsyncIterator[None]:
        nonlocal users
        await runtime.start()
        users += 1
        try:
            yield
        finally:
            users -= 1
            if not users:
                await runtime.__aexit__()

    return lifespan
