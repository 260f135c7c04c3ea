"""HTTP to a model's server: requests, streams, errors and retries."""

import asyncio
import functools
import json
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import TypeVar

import httpx

from skillyard.core.errors import ContextOverflow, ModelError
from skillyard.core.values import Json, JsonObject, now

T = TypeVar("T")

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 8.0
LONGEST_RETRY_AFTER = 60.0
CONNECT_TIMEOUT = 10.0

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|request_too_large|(prompt|input) is too long"
    r"|maximum (context|prompt|model) length|exceed\w* .{0,40}(context[ _](window|length|size|limit)|token limit)"
    r"|input token count .{0,40}exceeds|reduce the length of the messages|context (length|window|size) .{0,30}exceeded",
    re.IGNORECASE,
)
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}
# Errors that the same request would only meet again, whatever their status.
_FINAL = re.compile(
    r"insufficient_quota|content_filter|\w+_policy(_violation)?|invalid_\w+|(\w+_)?image_\w+|\w+_mismatch"
)
_ADVICE = {401: " Check the API key.", 404: " Check the model's name, and that its url ends in /v1."}


class Endpoint:
    """One URL that takes JSON. No error that it makes holds one of the secrets, or the URL's password or query."""

    def __init__(
        self,
        base_url: str,
        path: str,
        *,
        secrets: Iterable[str],
        headers: Mapping[str, str],
        timeout: float,
        retries: int,
    ) -> None:
        base = httpx.URL(base_url)
        self.url = base.copy_with(path=base.path.rstrip("/") + path)
        self._root = base.copy_with(path=base.path.rstrip("/").removesuffix("/v1") or "/")
        self.timeout = timeout
        self._shown = f"{self.url.scheme}://{self.url.netloc.decode()}{self.url.path}"
        self._secrets = [secret for secret in (*secrets, base.password) if secret]
        self._secrets += [value for name, value in base.params.multi_items() if re.search("key|token|sig", name)]
        self._headers = {"content-type": "application/json", **headers}
        self._retries = retries
        self._client: httpx.AsyncClient | None = None

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        tries = 0
        while True:
            try:
                return await attempt()
            except ModelError as error:
                asked = (error.details or {}).get("retry_after", 0)
                if not error.retryable or tries >= self._retries or asked > LONGEST_RETRY_AFTER:
                    raise
            await asyncio.sleep(max(asked, min(FIRST_PAUSE * 2**tries, LONGEST_PAUSE) * random.uniform(0.5, 1)))
            tries += 1

    @asynccontextmanager
    async def post(self, body: JsonObject) -> AsyncIterator[tuple[httpx.Response, Callable[[], None]]]:
        """A successful response, still unread, and a function that restarts the timeout.

        Whatever goes wrong while it is read becomes a `ModelError`.
        """
        content, client, loop = _encode(body), self._connected(), asyncio.get_running_loop()
        try:
            async with (
                asyncio.timeout(self.timeout) as deadline,
                client.stream("POST", self.url, content=content, headers=self._headers) as response,
            ):
                response.encoding = "utf-8"
                if not response.is_success:
                    await response.aread()
                    wait = _retry_after(response.headers.get("retry-after", ""))
                    raise self.refusal(_json_or_text(response.text), response.status_code, wait)
                yield response, lambda: deadline.reschedule(loop.time() + self.timeout)
        except TimeoutError:
            raise self.failure(f"sent nothing for {self.timeout:g} s", "timeout") from None
        except httpx.HTTPError as error:
            unreached = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            what = "could not be reached" if unreached else "broke the connection"
            raise self.failure(f"{what}: {str(error) or type(error).__name__}", "connection") from None

    async def get(self, path: str) -> bytes:
        """What the server has at a path beside its `/v1`, or nothing if it cannot be had."""
        url = self._root.copy_with(path=self._root.path.rstrip("/") + path)
        try:
            return (await self._connected().get(url, headers=self._headers, timeout=CONNECT_TIMEOUT)).content
        except httpx.HTTPError:
            return b""

    def failure(self, what: str, reason: str, *, retryable: bool = True) -> ModelError:
        message = f"The model at {self._shown} {self._quoted(what)}."
        return ModelError(message, retryable=retryable, details={"reason": reason})

    def refusal(self, body: Json, status: int | None = None, retry_after: float = 0) -> ModelError:
        """The server's own error. One that came inside a successful response has no `status`."""
        error = body[0] if isinstance(body, list) and body else body
        error = error.get("error") or error if isinstance(error, dict) else error
        fields = error if isinstance(error, dict) else {"message": error}
        opening = f"answered {status}" if status else "reported an error"
        code, kind = str(fields.get("code")), str(fields.get("type"))
        is_final = bool(_FINAL.fullmatch(code)) or kind == "insufficient_quota"
        if status is None:
            unknown = 400 if is_final else 500
            status = int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF_KIND.get(kind, unknown)
        said = self._quoted(str(fields.get("message") or error))
        message = f"The model at {self._shown} {opening}: {said or 'no reason given'}.{_ADVICE.get(status, '')}"
        details: JsonObject = {"reason": "status", "status": status}
        if status == 413 or (status != 429 and _OVERFLOW.search(str(error))):
            return ContextOverflow(message, details=details | {"reason": "context_overflow"})
        if retry_after:
            details["retry_after"] = retry_after
        is_passing = status in (408, 429) or status >= 500
        return ModelError(message, retryable=is_passing and not is_final, details=details)

    async def aclose(self) -> None:
        if self._client:
            client, self._client = self._client, None
            await client.aclose()

    def _connected(self) -> httpx.AsyncClient:
        if self._client is None:
            # A proxy from the environment cannot reach this computer's own ports, and must not see their keys.
            own = self.url.scheme == "http" and self.url.host in ("127.0.0.1", "localhost", "::1")
            client = functools.partial(httpx.AsyncClient, trust_env=False, verify=False) if own else httpx.AsyncClient
            self._client = client(
                timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT),
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
            )
        return self._client

    def _quoted(self, text: str) -> str:
        for secret in self._secrets:
            # A placeholder such as "x" is no secret, and would riddle the text.
            text = text.replace(secret, "***") if len(secret) > 3 else text
        return " ".join(text.split())[:600].rstrip(".").encode("utf-8", "replace").decode()


def _encode(body: JsonObject) -> bytes:
    """Servers reject lone surrogates, and some split lines at Unicode's line separators."""
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text.encode("utf-8", "replace")


def _json_or_text(text: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _retry_after(header: str) -> float:
    if re.fullmatch(r"\d{1,9}(\.\d+)?", header):
        return float(header)
    try:
        date = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return 0
    return max(0, (date.replace(tzinfo=date.tzinfo or UTC) - now()).total_seconds())
