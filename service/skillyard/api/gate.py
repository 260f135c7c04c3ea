"""What every request passes first: the guard against web pages, and its span."""

import logging
from fnmatch import fnmatchcase
from ipaddress import ip_address
from urllib.parse import urlsplit

from litestar.enums import ScopeType
from litestar.types import ASGIApp, HTTPScope, Message, Receive, Scope, Send
from opentelemetry import context, propagate
from opentelemetry.trace import SpanKind, StatusCode

from skillyard.api.errors import error_reply
from skillyard.api.replies import send_bytes
from skillyard.core import telemetry
from skillyard.core.errors import Forbidden
from skillyard.runtime import Runtime
from skillyard.runtime.runtime import http_address

logger = logging.getLogger("skillyard.requests")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class Gate:
    def __init__(self, app: ASGIApp, runtime: Runtime) -> None:
        self._app = app
        self._runtime = runtime
        self._own_names = {runtime.settings.host.lower(), urlsplit(runtime.settings.public_url or "").hostname}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != ScopeType.HTTP:
            return await self._app(scope, receive, send)
        scope["state"]["runtime"] = self._runtime
        # Read once here, for everything behind the gate.
        headers = scope["state"]["headers"] = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        try:
            # Test clients, and apps that mount this one, may never run its lifespan.
            if not self._runtime.is_started:
                await self._runtime.start()
            if self._runtime.own_address is None and scope["server"]:
                # The socket's address, since a Host header is the caller's to choose.
                self._runtime.own_address = http_address(*scope["server"]) + scope.get("root_path", "")
            if not self._runtime.keys.required:
                await self._check_source(scope, headers)
        except Exception as raised:
            return await send_bytes(send, *error_reply(raised))
        if telemetry.is_tracing() or "traceparent" in headers or logger.isEnabledFor(logging.DEBUG):
            return await self._traced(scope, receive, send, headers)
        return await self._app(scope, receive, send)

    async def _check_source(self, scope: Scope, headers: dict[str, str]) -> None:
        try:
            self._refuse_foreign(scope, headers)
        except Forbidden:
            # The first key may have been made since the last request.
            await self._runtime.keys.refresh()
            if not self._runtime.keys.required:
                raise

    def _refuse_foreign(self, scope: Scope, headers: dict[str, str]) -> None:
        """Without a key, only this stops a web page from driving the service, directly or by DNS rebinding."""
        settings = self._runtime.settings
        host = headers.get("host", "localhost").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        is_ours = name == (scope["server"] or ("",))[0] or name in self._own_names or is_loopback(name)
        globs = [glob.lower() for glob in settings.allowed_hosts]
        if not is_ours and not any(fnmatchcase(name, glob) or host == glob for glob in globs):
            raise Forbidden(f"The Host {host!r} is not this service's. Add it to allowed_hosts.", "forbidden_host")
        origin = headers.get("origin")
        is_foreign = origin is not None and origin.lower().partition("://")[2] != host
        if is_foreign and not {origin, "*"} & {allowed.rstrip("/") for allowed in settings.allowed_origins}:
            raise Forbidden(f"The Origin {origin!r} may not call here. Add it to allowed_origins.", "forbidden_origin")

    async def _traced(self, scope: HTTPScope, receive: Receive, send: Send, headers: dict[str, str]) -> None:
        method, path, status = scope["method"], scope["path"], 500

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            await send(message)

        token = context.attach(propagate.extract(headers))
        attributes = {"http.request.method": method, "url.path": path, "url.scheme": scope["scheme"]}
        try:
            with telemetry.span(method, attributes, SpanKind.SERVER) as span:
                await self._app(scope, receive, send_noting_status)
                if route := scope.get("path_template"):
                    span.update_name(f"{method} {route}")
                    span.set_attribute("http.route", route)
                span.set_attribute("http.response.status_code", status)
                if status >= 500:
                    span.set_status(StatusCode.ERROR)
                logger.debug("%s %r %d", method, path, status)
        finally:
            context.detach(token)
