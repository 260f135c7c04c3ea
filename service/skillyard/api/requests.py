"""The request that every handler gets, and the dependencies that are drawn from it."""

import re
from collections.abc import AsyncIterator
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, urlencode

from litestar import Request
from litestar.di import NamedDependency, Provide

from skillyard.api.bodies import body_chunks, parse_json
from skillyard.core.errors import InvalidRequest
from skillyard.core.permissions import Caller
from skillyard.core.store import RequestKey
from skillyard.core.tasks import Task
from skillyard.core.values import Json, digest
from skillyard.engine import read_as
from skillyard.runtime import Runtime
from skillyard.runtime.keys import Key

MAX_KEY_LENGTH = 512

# Whoever can reach a service that has no key.
_OWNER = Caller()


class ApiRequest(Request[Any, Any, Any]):
    """Litestar's request, with the service's limits and its way of reading JSON."""

    # Set by the guard that authenticates, for a user too.
    api_key: Key | None = None
    _content: bytes | None = None

    @property
    def runtime(self) -> Runtime:
        runtime: Runtime = self.scope["state"]["runtime"]
        return runtime

    @property
    def header_values(self) -> dict[str, str]:
        """By lower-case name. The gate has read them already, so they cost less than `headers`."""
        values: dict[str, str] = self.scope["state"]["headers"]
        return values

    @property
    def caller(self) -> Caller:
        return self.api_key.caller if self.api_key else _OWNER

    @property
    def service_url(self) -> str:
        """Where this client finds the service."""
        host, root = self.header_values.get("host", "localhost"), self.scope.get("root_path", "")
        return (self.runtime.settings.public_url or f"{self.scope['scheme']}://{host}{root}").rstrip("/")

    @property
    def wants_events(self) -> bool:
        return "text/event-stream" in self.header_values.get("accept", "")

    @property
    def last_event_id(self) -> int | None:
        text = self.header_values.get("last-event-id", "").strip()
        if text and not re.fullmatch(r"[0-9]{1,18}", text):
            raise InvalidRequest(f"Last-Event-ID must be the number of an event, not {text!r}.")
        return int(text) if text else None

    def idempotency_key(self, body: object) -> RequestKey | None:
        key = self.header_values.get("idempotency-key")
        if not key:
            return None
        if len(key) > MAX_KEY_LENGTH:
            raise InvalidRequest(f"An Idempotency-Key may have {MAX_KEY_LENGTH} characters.")
        return RequestKey(ascii(self.scope["path"].rstrip("/"))[1:-1], key, digest(body))

    def chunks(self, limit: int, subject: str) -> AsyncIterator[bytes]:
        return body_chunks(self.receive, self.header_values.get("content-length"), limit, subject)

    async def content(self) -> bytes:
        """The body as it was sent."""
        if self._content is None:
            limit = self.runtime.settings.limits.body_bytes
            self._content = b"".join([chunk async for chunk in self.chunks(limit, "The body")])
        return self._content

    async def body(self) -> bytes:
        """Never empty, since Litestar would then refuse the request for lack of `data`."""
        return await self.content() or b"{}"

    async def json(self) -> Json:
        """No body and `null` both count as `{}`. `data` is checked here, since Litestar would take "1" for 1."""
        content_type = self.header_values.get("content-type", "")
        value = parse_json(await self.content(), content_type, self.runtime.settings.limits)
        value = {} if value is None else value
        data = self.route_handler.parsed_fn_signature.parameters.get("data")
        return read_as(value, data.annotation) if data else value


async def drop_blank_parameters(request: Request[Any, Any, Any]) -> None:
    """`?status=` means that no status is given."""
    if query := request.scope["query_string"]:
        request.scope["query_string"] = urlencode(parse_qsl(query.decode(errors="replace"))).encode()


async def _runtime(request: ApiRequest) -> Runtime:
    return request.runtime


async def _caller(request: ApiRequest) -> Caller:
    return request.caller


async def _task(request: ApiRequest) -> Task:
    return await request.runtime.engine.task(request.caller, request.path_params["task_id"])


DEPENDENCIES = {"runtime": Provide(_runtime), "caller": Provide(_caller), "task": Provide(_task)}
TheRuntime: TypeAlias = NamedDependency[Runtime]
TheCaller: TypeAlias = NamedDependency[Caller]
# The task that the path names. Another tenant's or user's is not found.
TheTask: TypeAlias = NamedDependency[Task]
