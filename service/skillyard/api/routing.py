"""A route is declared once. Its handler, its checks and its part of the OpenAPI document all come from that."""

import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, TypeVar
from urllib.parse import parse_qsl

import msgspec
from litestar.enums import HttpMethod
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from skillyard.api.bodies import body_chunks, parse_json
from skillyard.api.replies import bytes_reply, event_reply
from skillyard.core.errors import Forbidden, InvalidRequest
from skillyard.core.permissions import Caller
from skillyard.core.store import RequestKey
from skillyard.core.tasks import Task
from skillyard.core.values import Json, digest
from skillyard.engine import Submission, explained, read_as
from skillyard.runtime import Runtime
from skillyard.runtime.keys import Key

Shape = TypeVar("Shape")
Access: TypeAlias = Literal["public", "key", "admin"]

MAX_KEY_LENGTH = 512
EVENTS_PATH = "/v1/tasks/{task_id}/events"

# Whoever can reach a service that has no key.
_OWNER = Caller()


class TokenQuery(msgspec.Struct):
    token: Annotated[str, msgspec.Meta(description="Stands in for a key. See the task's /token route.")] = ""


class Exchange:
    """One request, as a handler sees it."""

    def __init__(self, runtime: Runtime, scope: Scope, receive: Receive) -> None:
        self.runtime = runtime
        self.engine = runtime.engine
        self.services = runtime.engine.services
        self.scope = scope
        self.path: dict[str, str] = scope["path_params"]
        self.headers: dict[str, str] = scope["state"]["headers"]
        self.api_key: Key | None = None
        self._receive = receive

    @property
    def caller(self) -> Caller:
        return self.api_key.caller if self.api_key else _OWNER

    async def authenticate(self, route: "Route") -> None:
        keys = self.runtime.keys
        if route.path == EVENTS_PATH and (token := self.query(TokenQuery).token):
            self.api_key = await keys.authenticate_token(token, self.path["task_id"])
            return
        scheme, _, bearer = self.headers.get("authorization", "").partition(" ")
        presented = bearer if scheme.lower() == "bearer" else "", self.headers.get("x-api-key", "")
        self.api_key = await keys.authenticate([secret.strip() for secret in presented if secret])
        if route.access == "admin" and not self.caller.admin:
            raise Forbidden("This needs an admin key.")

    @property
    def wants_events(self) -> bool:
        return "text/event-stream" in self.headers.get("accept", "")

    @property
    def last_event_id(self) -> int | None:
        text = self.headers.get("last-event-id", "").strip()
        if text and not re.fullmatch(r"[0-9]{1,18}", text):
            raise InvalidRequest(f"Last-Event-ID must be the number of an event, not {text!r}.")
        return int(text) if text else None

    def query(self, shape: type[Shape]) -> Shape:
        given = dict(parse_qsl(self.scope["query_string"].decode(errors="replace")))
        try:
            return msgspec.convert(given, shape, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidRequest(
                f"A query parameter is invalid: {explained(error, shape).replace('$.', '')}."
            ) from None

    def chunks(self, limit: int, subject: str) -> AsyncIterator[bytes]:
        return body_chunks(self._receive, self.headers.get("content-length"), limit, subject)

    async def json(self) -> Json:
        """No body and `null` both count as `{}`."""
        limits = self.services.limits
        body = b"".join([chunk async for chunk in self.chunks(limits.body_bytes, "The body")])
        value = parse_json(body, self.headers.get("content-type", ""), limits)
        return {} if value is None else value

    async def body(self, shape: type[Shape]) -> Shape:
        return read_as(await self.json(), shape)

    async def task(self) -> Task:
        return await self.engine.task(self.caller, self.path["task_id"])

    def key(self, body: object) -> RequestKey | None:
        key = self.headers.get("idempotency-key")
        if not key:
            return None
        if len(key) > MAX_KEY_LENGTH:
            raise InvalidRequest(f"An Idempotency-Key may have {MAX_KEY_LENGTH} characters.")
        return RequestKey(ascii(self.scope["path"].rstrip("/"))[1:-1], key, digest(body))

    async def step_reply(self, submit: Callable[[], Submission]) -> ASGIApp:
        if not self.wants_events:
            return bytes_reply(await submit().reply())
        # Read first, so that a bad header refuses the request before anything runs.
        seen = self.last_event_id or 0
        task_id, step_id, first_event = await submit().stored_place()
        if seen >= first_event:
            stored = await self.services.store.step(task_id, step_id)
            if stored and first_event < stored.row.last_event <= seen:
                return bytes_reply(b"", 204)
            seen = min(seen, (await self.engine.task(self.caller, task_id)).last_event)
        limits = self.services.limits
        pages = self.engine.follow(task_id, max(seen, first_event - 1), step_id)
        return event_reply(pages, limits.heartbeat_seconds, limits.drain_seconds)


Handler: TypeAlias = Callable[[Exchange], Awaitable[ASGIApp]]


@dataclass(frozen=True)
class Route:
    """`returns` and `body` are types, or a media type where there is no JSON."""

    method: str
    path: str
    operation_id: str
    handler: Handler
    returns: object
    body: object = None
    query: type | None = None
    status: int = 200
    refusals: tuple[int, ...] = ()
    streams: bool = False
    keyed: bool = False
    access: Access = "key"
    is_probe: bool = False

    @property
    def description(self) -> str:
        return inspect.getdoc(self.handler) or ""

    def bound_to(self, runtime: Runtime) -> HTTPRouteHandler:
        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            exchange = Exchange(runtime, scope, receive)
            if self.access != "public":
                await exchange.authenticate(self)
            reply = await self.handler(exchange)
            if self.access == "public" or not exchange.wants_events:
                return await reply(scope, receive, send)
            try:
                async with runtime.keys.while_valid(exchange.api_key):
                    await reply(scope, receive, send)
            except TimeoutError:
                await send({"type": "http.response.body", "body": b"", "more_body": False})

        async def choose() -> ASGIApp:
            return serve

        # Monitors often probe with HEAD.
        methods = [HttpMethod(self.method), *([HttpMethod.HEAD] if self.is_probe else [])]
        return HTTPRouteHandler(
            self.path.replace("}", ":str}"),
            http_method=methods,
            status_code=200,
            opt={"route": self},
            # Entered here, it is spared the request and response objects that Litestar makes around a handler.
            middleware=[lambda app: serve],
        )(choose)


class Routes(list[Route]):
    def add(self, line: str, operation_id: str, **declared: Any) -> Callable[[Handler], Handler]:
        method, path = line.split()

        def declare(handler: Handler) -> Handler:
            self.append(Route(method, path, operation_id, handler, **declared))
            return handler

        return declare
