"""JSON request bodies, as people really send them."""

import json
import re
from base64 import b64decode
from collections.abc import AsyncIterator

import msgspec
from litestar.types import Receive

from skillyard.core.errors import InvalidRequest, TooLarge
from skillyard.core.limits import Limits
from skillyard.core.values import Json

EXCERPT_BYTES = 24


async def body_chunks(receive: Receive, declared_length: str | None, limit: int, subject: str) -> AsyncIterator[bytes]:
    size = 0
    while max(size, int(declared_length or 0)) <= limit:
        message = await receive()
        if message["type"] != "http.request":
            raise InvalidRequest("The client left before its request was complete.")
        size += len(chunk := message.get("body", b""))
        if size <= limit:
            yield chunk
            if not message.get("more_body"):
                return
    raise TooLarge(f"{subject} is larger than the limit of {limit} bytes.")


def parse_json(body: bytes, content_type: str, limits: Limits) -> Json:
    """The content type counts only for its charset, since `curl -d` sends JSON as a form."""
    too_deep = False
    try:
        try:
            value = msgspec.json.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            value = _parse_other_encodings(body, content_type)
    except RecursionError:
        too_deep = True
    if too_deep or (body.count(b"[") + body.count(b"{") > limits.nesting and _is_deeper(value, limits.nesting)):
        raise InvalidRequest(f"The body is nested more than {limits.nesting} deep.")
    return value


def _parse_other_encodings(body: bytes, content_type: str) -> Json:
    if body.startswith(b"\x1f\x8b"):
        raise InvalidRequest("The body is compressed with gzip. Send it as it is.", "invalid_json")
    encoding: str = json.detect_encoding(body)
    if encoding == "utf-8":
        encoding = content_type.lower().partition("charset=")[2].partition(";")[0].strip('" ') or encoding
    try:
        text = body.decode(encoding).lstrip("\ufeff").rstrip()
        return msgspec.json.decode(text) if text else None
    except msgspec.DecodeError as error:
        hint = " It starts with a single quote, which your shell may have left in." if text.startswith("'") else ""
        raise InvalidRequest(f"The body is not valid JSON: {_fault(error, text)}.{hint}", "invalid_json") from None
    except (ValueError, LookupError):
        message = f"The body is not {encoding} text. Send it as UTF-8, or name its charset in Content-Type."
        raise InvalidRequest(message, "invalid_json") from None


def _fault(error: msgspec.DecodeError, text: str) -> str:
    """A line and the text at it, where msgspec gives the offset of a byte."""
    found = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", str(error))
    if not found:
        return str(error)
    content, offset = text.encode(), int(found[2])
    line = content.count(b"\n", 0, offset) + 1
    excerpt = content[max(offset - 1, 0) : offset + EXCERPT_BYTES].decode(errors="ignore")
    return f"{found[1]} on line {line}, near {excerpt!r}"


def _is_deeper(value: Json, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        level = [item for item in level if type(item) in (dict, list)]
        if not level:
            return False
        level = [inner for item in level for inner in (item.values() if type(item) is dict else item)]
    return True


def from_base64(text: bytes, subject: str) -> bytes:
    """Either alphabet, padded or not. Unchecked, `b64decode` drops what it does not know, and gives other bytes."""
    text = b"".join(text.split())
    try:
        return b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError as error:
        raise InvalidRequest(f"{subject} is not base64: {error}.") from None
