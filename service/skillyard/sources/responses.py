"""One HTTP exchange, turned into a reply or into an error that is honest about whether the request ran."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import httpx

from skillyard.context import Context
from skillyard.core.errors import DefinitionError, Interrupted, SkillError
from skillyard.core.redaction import Redactor
from skillyard.core.values import Json
from skillyard.engine import active_call
from skillyard.sources.carrier import HEADER_NAME, Carrier
from skillyard.sources.outcomes import MAX_REPLY_BYTES, refusal, too_large, unreachable

READ_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
HEADER_VALUE = re.compile(r"(?![ \t])[^\x00-\x08\x0a-\x1f\x7f]*(?<![ \t])")

_MAX_REDIRECTS = 5
_QUOTED_CHARACTERS = 2000
_READ_FOR_AN_ERROR = 64_000
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.UnsupportedProtocol)
# Only connecting has a limit of its own: the call's timeout bounds the rest.
_TIMEOUT = httpx.Timeout(None, connect=10).as_dict()


@dataclass(frozen=True)
class Reply:
    """What an error quotes is redacted before it is cut short, as half a secret would not be recognised."""

    url: httpx.URL
    status: int
    headers: httpx.Headers
    content: bytes
    redactor: Redactor = field(default_factory=Redactor)

    @property
    def media_type(self) -> str:
        return essence(self.headers.get("content-type", ""))

    @property
    def text(self) -> str:
        """Raises `ValueError` when the bytes are not text in the stated charset."""
        # The other headers describe the bytes as they were sent, before they were decompressed.
        headers = [(name, value) for name, value in self.headers.raw if name.lower() == b"content-type"]
        response = httpx.Response(200, headers=headers, content=self.content, default_encoding=json.detect_encoding)
        try:
            return self.content.decode(response.encoding or "utf-8").removeprefix("\ufeff")
        except LookupError as error:
            raise ValueError(error) from None

    def json(self) -> Json:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            raise SkillError(
                f"The call did run, but the reply from {shown(self.url)} is not JSON.",
                code="invalid_result",
                details={"status": self.status, "body": self._excerpt},
            ) from None

    @property
    def error_body(self) -> Json:
        """As much of the body as belongs in an error."""
        try:
            return self.redactor.json(self.json()) if len(self.content) <= _READ_FOR_AN_ERROR else self._excerpt
        except SkillError:
            return self._excerpt

    @property
    def _excerpt(self) -> str:
        return self.redactor.content(self.content[:_READ_FOR_AN_ERROR])[:_QUOTED_CHARACTERS].decode(errors="replace")

    def raise_for_status(self, *, idempotent: bool) -> None:
        if 200 <= self.status < 300:
            return
        body = self.error_body
        details = {"status": self.status, "body": body}
        message = f"{shown(self.url)} answered {self.status} {httpx.codes.get_reason_phrase(self.status)}".rstrip()
        if 300 <= self.status < 400 and (target := _location(self)):
            message += f". The redirect to {shown(target)} was not followed"
        elif reason := _reason(body):
            message += f": {reason[:300].rstrip('.')}"
        if "retry-after" in self.headers:
            details["retry_after"] = self.headers["retry-after"]
        raise refusal(self.status, f"{message}.", details, idempotent=idempotent)


def essence(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def http_url(text: str) -> httpx.URL:
    """The error does not quote the URL, which may hold a secret."""
    try:
        url = httpx.URL(text)
        valid = url.scheme in ("http", "https") and url.host and 0 < (80 if url.port is None else url.port) < 65536
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid or re.search(r"\s", text.strip("/").partition("//")[2].partition("/")[0]):
        raise DefinitionError("The URL must start with http:// or https:// and have a valid host and port.")
    return url


def check_headers(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not (HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value) and value.isascii()):
            raise DefinitionError(
                f"The header {name!r} needs a plain name, and an ASCII value with no line break or outer space."
            )


def origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def shown(url: httpx.URL) -> str:
    """Callers read errors, and an operator may keep a secret anywhere in a URL but its origin."""
    return f"{url.scheme}://{url.netloc.decode()}"


async def exchange_for(
    ctx: Context, client: httpx.AsyncClient, request: httpx.Request, carrier: Carrier | None, *, idempotent: bool
) -> Reply:
    """A call's exchange, with its tenant's credential."""
    if carrier:
        token = ctx.credentials[carrier.provider].token
        request.url = carrier.in_url(request.url, token)
        request.headers.update(carrier.in_headers({}, token))
    return replace(await exchange(client, request, idempotent=idempotent), redactor=active_call(ctx).step.redactor)


async def exchange(client: httpx.AsyncClient, request: httpx.Request, *, idempotent: bool) -> Reply:
    """Build `request` without the client, whose cookie jar would carry one caller's session into another's call."""
    request.headers.setdefault("user-agent", "skillyard")
    request.headers.setdefault("accept-encoding", "gzip")
    content = request.read()
    reply = await _send(client, request)
    # Other redirects would turn a write into a GET, and pass that off as the write's result.
    followed = (301, 302, 303, 307, 308) if request.method in READ_METHODS else (307, 308)
    for _ in range(_MAX_REDIRECTS if idempotent else 0):
        target = _location(reply)
        if reply.status not in followed or target is None or origin(target) != origin(request.url):
            break
        reply = await _send(client, httpx.Request(request.method, target, headers=request.headers, content=content))
    return reply


async def _send(client: httpx.AsyncClient, request: httpx.Request) -> Reply:
    request.extensions["timeout"] = _TIMEOUT
    content = bytearray()
    try:
        response = await client.send(request, stream=True, follow_redirects=False)
        try:
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise too_large(shown(request.url))
        finally:
            await response.aclose()
    except _NEVER_SENT as error:
        raise unreachable(shown(request.url), str(error) or type(error).__name__) from error
    except (httpx.RequestError, httpx.InvalidURL) as error:
        raise Interrupted(f"No whole answer came from {shown(request.url)} ({type(error).__name__}).") from error
    return Reply(request.url, response.status_code, response.headers, bytes(content))


def _location(reply: Reply) -> httpx.URL | None:
    try:
        return reply.url.join(reply.headers["location"])
    except (KeyError, ValueError, httpx.InvalidURL):
        return None


def _reason(body: Json) -> str:
    if isinstance(body, dict):
        return next(filter(None, (_reason(body.get(key)) for key in ("message", "detail", "error", "title"))), "")
    return " ".join(body.split()) if isinstance(body, str) and not body.lstrip().startswith("<") else ""
