"""Runs a replica until a signal: under uvicorn, or with no HTTP."""

import asyncio
import faulthandler
import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path

import uvicorn
from litestar.types import ASGIApp, Receive, Scope, Send

from skillyard.api.errors import error_reply
from skillyard.api.gate import is_loopback
from skillyard.api.replies import send_bytes
from skillyard.app import build_app
from skillyard.core.errors import NotFound, SettingsError
from skillyard.core.garbage import tune_collector
from skillyard.runtime import Runtime
from skillyard.runtime.keys import Keys
from skillyard.runtime.runtime import http_address
from skillyard.runtime.storage import has_database, open_database
from skillyard.settings import Settings
from skillyard.store.entries import SqlEntries

# The second is the most that macOS allows.
WANTED_FILES = 2**20, 10_240
WORKER_PATHS = "/metrics", "/healthz", "/readyz"

logger = logging.getLogger("skillyard")


def listen(settings: Settings) -> socket.socket:
    """Bound before the runtime starts, so that a second start on a taken port changes nothing."""
    is_closed = settings.api_key or settings.oidc
    if not (is_loopback(settings.host) or settings.no_auth or is_closed or asyncio.run(_has_keys(settings))):
        raise SettingsError(
            f"With no API key, anyone who can reach {settings.host} could run the skills. Make one with "
            "`skillyard keys create NAME` or set SKILLYARD_API_KEY, or accept that with --no-auth."
        )
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=4096)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise SettingsError(
            f"Cannot listen on {settings.host}:{settings.port}: {reason}. See --host and --port."
        ) from None


async def _has_keys(settings: Settings) -> bool:
    if not has_database(settings):
        return False
    async with aclosing(await open_database(settings)) as database:
        keys = Keys(SqlEntries(database), None)
        await keys.refresh()
        return keys.required


def _prepare_process() -> None:
    # A crash in native code then says which Python line each thread was at.
    faulthandler.enable()
    _raise_file_limit()


def _raise_file_limit() -> None:
    """Each connection takes a descriptor, and at the limit new ones are reset with no word in any log."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in WANTED_FILES if hard == resource.RLIM_INFINITY else [min(hard, WANTED_FILES[0])]:
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    if 0 < soft < WANTED_FILES[-1]:
        logger.warning(
            "This process may have only %d files open, so it can hold fewer connections than that. Raise the hard "
            "limit with `ulimit -Hn`, or LimitNOFILE under systemd.",
            soft,
        )


def _without_api(app: ASGIApp) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in WORKER_PATHS:
            await app(scope, receive, send)
        else:
            await send_bytes(send, *error_reply(NotFound(f"A worker serves only {', '.join(WORKER_PATHS)}.")))

    return answer


class Server(uvicorn.Server):
    def __init__(self, runtime: Runtime, has_api: bool = True) -> None:
        self._runtime = runtime
        super().__init__(
            uvicorn.Config(
                build_app(runtime) if has_api else _without_api(build_app(runtime)),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                # Longer than most proxies keep an idle connection, so that they never write to a closed one.
                timeout_keep_alive=75,
                timeout_graceful_shutdown=int(runtime.settings.limits.drain_seconds) + 2,
            )
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Requests wait for steps, so the two drain together and within one bound.
        await asyncio.gather(super().shutdown(sockets), self._runtime.drain())


async def serve_until_signal(
    runtime: Runtime,
    listener: socket.socket,
    metrics_file: Path | None = None,
    on_ready: Callable[[], None] | None = None,
    has_api: bool = True,
) -> int:
    _prepare_process()
    server = Server(runtime, has_api)
    if has_api:
        runtime.own_address = http_address(*listener.getsockname()[:2])
    async with runtime:
        snapshot = runtime.catalog.snapshot
        for problem in snapshot.problems:
            logger.warning("%s", problem)
        host, port = listener.getsockname()[:2]
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        model = next(iter(runtime.engine.services.models), "none")
        keys = "required" if runtime.keys.required else "none"
        if has_api:
            logger.info(
                "Serving %d skills at %s (model: %s, API keys: %s). "
                "That address is the console, and /docs lists the API.",
                *(len(snapshot.skills), address, model, keys),
            )
        else:
            logger.info("Working jobs with %d skills, and metrics at %s/metrics", len(snapshot.skills), address)
        tune_collector()
        # uvicorn raises the signal again once it has shut down, which would cut the closing of the store short.
        for stop in signal.SIGINT, signal.SIGTERM:
            signal.signal(stop, server.handle_exit)
        async with asyncio.TaskGroup() as beside:
            sharing = metrics_file and beside.create_task(runtime.metrics.share_forever(runtime.engine, metrics_file))
            if on_ready:
                on_ready()
            await server.serve([listener])
            if sharing:
                sharing.cancel()
    return 0


async def work_until_signal(runtime: Runtime) -> int:
    _prepare_process()
    stopped, loop = asyncio.Event(), asyncio.get_running_loop()
    async with runtime:
        for stop in signal.SIGINT, signal.SIGTERM:
            signal.signal(stop, lambda *_: loop.call_soon_threadsafe(stopped.set))
        snapshot = runtime.catalog.snapshot
        for problem in snapshot.problems:
            logger.warning("%s", problem)
        logger.info("Working jobs with %d skills", len(snapshot.skills))
        tune_collector()
        await stopped.wait()
    return 0
