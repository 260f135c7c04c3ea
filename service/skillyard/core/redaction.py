"""Keeps the value of a secret out of whatever is stored, shown or sent to a model."""

import base64
import html
import json
import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from typing import AnyStr, Generic
from urllib.parse import quote, quote_plus

import msgspec

from skillyard.core.permissions import Account, tenant_and_user
from skillyard.core.values import Json

MARK = "[redacted]"
# Tokens are replaced as they expire. A call that is still running may hold an earlier one.
# The vault takes nothing shorter. A test credential such as "x" would blot out ordinary text.
MIN_SECRET = 8
KEPT_FOR_A_PROVIDER = 8

# A shorter piece of base64 or hex would turn up in unrelated text.
_SHORTEST_ENCODING = 8


class Redactor:
    """One account's secrets that this process has handed to a skill. With none, it costs nothing."""

    def __init__(self) -> None:
        self._secrets: dict[str, list[str]] = {}
        self._text: _Search[str] = _Search({})
        self._bytes: _Search[bytes] = _Search({})
        self._in_json: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def add(self, secret: str, provider: str | None = None) -> None:
        """Only a provider's latest secrets are kept. One with no provider is kept for good."""
        name = provider or secret
        earlier = self._secrets.get(name, [])
        if len(secret) < MIN_SECRET or earlier[-1:] == [secret]:
            return
        self._secrets[name] = [*(other for other in earlier if other != secret), secret][-KEPT_FOR_A_PROVIDER:]
        if secret not in earlier:
            self._index([secret for kept in self._secrets.values() for secret in kept])

    def include(self, other: "Redactor") -> None:
        """A slash is in no provider's name, so these push out none of its own."""
        theirs = {f"/{name}": secrets for name, secrets in other._secrets.items()}
        if any(self._secrets.get(name) != secrets for name, secrets in theirs.items()):
            self._secrets |= theirs
            self._index([secret for kept in self._secrets.values() for secret in kept])

    def without(self, known: str) -> "Redactor":
        """A redactor for the secrets that are not in `known`."""
        rest = Redactor()
        for secret in {secret for kept in self._secrets.values() for secret in kept if secret not in known}:
            rest._secrets[secret] = [secret]
        rest._index(list(rest._secrets))
        return rest

    def text(self, text: str) -> str:
        return self._text.redacted(text)

    def json(self, value: Json) -> Json:
        """The very same object, if there is nothing to take out."""
        if not self._secrets:
            return value
        try:
            encoded = msgspec.json.encode(value).decode()
        except (TypeError, ValueError):
            encoded = None
        if encoded is not None and not any(form in encoded for form in self._in_json):
            return value
        redacted = self._walk(value)
        return value if redacted == value else redacted

    def content(self, content: bytes) -> bytes:
        return self._bytes.redacted(content)

    def split(self, text: str) -> tuple[str, str]:
        """For streamed text: what can be shown now, and the end that may be the start of a secret."""
        return self._text.split(text)

    async def chunks(
        self, chunks: AsyncIterable[bytes], on_change: Callable[[], object] = bool
    ) -> AsyncIterator[bytes]:
        held = b""
        async for chunk in chunks:
            given = held + chunk
            shown, held = self._bytes.split(given)
            if shown + held != given:
                on_change()
            yield shown
        if held:
            if (shown := self.content(held)) != held:
                on_change()
            yield shown

    def _index(self, secrets: list[str]) -> None:
        forms = {form for secret in secrets for form in _forms(secret)}
        self._text = _Search(dict.fromkeys(forms, MARK))
        self._in_json = [json.dumps(form, ensure_ascii=False)[1:-1] for form in forms]
        marks = dict(pair for secret in secrets for pair in _in_utf16(secret))
        self._bytes = _Search(marks | {form.encode(errors="replace"): MARK.encode() for form in forms})

    def _walk(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self._walk(key): self._walk(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._walk(inner) for inner in value]
        if type(value) is int and any(str(value) in kept for kept in self._secrets.values()):
            return MARK
        return self.text(value) if isinstance(value, str) else value


class _Search(Generic[AnyStr]):
    def __init__(self, marks: Mapping[AnyStr, AnyStr]) -> None:
        self._marks: Mapping[AnyStr, AnyStr] = marks

    def redacted(self, text: AnyStr) -> AnyStr:
        return _replaced(text, self._spans(text)) if self._marks else text

    def split(self, text: AnyStr) -> tuple[AnyStr, AnyStr]:
        cut = min((_unfinished(text, form) for form in self._marks), default=len(text))
        spans = self._spans(text)
        while spans and spans[-1][1] > cut:
            cut = min(cut, spans.pop()[0])
        return _replaced(text[:cut], spans), text[cut:]

    def _spans(self, text: AnyStr) -> list[tuple[int, int, AnyStr]]:
        """Matches that overlap become one, so that hiding one secret leaves no part of another."""
        found = []
        for form in [form for form in self._marks if form in text]:
            end = 0
            while (start := text.find(form, end)) >= 0:
                found.append((start, end := start + len(form), self._marks[form]))
        spans: list[tuple[int, int, AnyStr]] = []
        for start, end, mark in sorted(found):
            if spans and start < spans[-1][1]:
                start, earlier_end, mark = spans.pop()
                end = max(end, earlier_end)
            spans.append((start, end, mark))
        return spans


def _replaced(text: AnyStr, spans: Iterable[tuple[int, int, AnyStr]]) -> AnyStr:
    pieces: list[AnyStr] = []
    done = 0
    for start, end, mark in spans:
        pieces += [text[done:start], mark]
        done = end
    pieces.append(text[done:])
    return text[:0].join(pieces)


def _unfinished(text: AnyStr, form: AnyStr) -> int:
    """Where the text ends in the start of `form`, or else its length."""
    start = max(0, len(text) - len(form) + 1)
    while (start := text.find(form[:1], start)) >= 0:
        if form.startswith(text[start:]):
            return start
        start += 1
    return len(text)


def _forms(secret: str) -> set[str]:
    return {secret} | {form for form in _encodings(secret) if len(form) >= _SHORTEST_ENCODING}


def _in_utf16(secret: str) -> Iterator[tuple[bytes, bytes]]:
    """With its mark. Without the outer zero byte, ASCII is the same in both byte orders and so is matched once."""
    little, big = secret.encode("utf-16-le", "replace"), secret.encode("utf-16-be", "replace")
    end, start = -1 if little.endswith(b"\0") else None, int(big.startswith(b"\0"))
    yield little[:end], MARK.encode("utf-16-le")[:end]
    yield big[start:], MARK.encode("utf-16-be")[start:]


def _encodings(secret: str) -> Iterator[str]:
    """How a secret looks in JSON, a repr, a page, an address, a hex dump, and base64 such as a Basic header's."""
    raw = secret.encode(errors="replace")
    for escaped in json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]:
        yield from (escaped, escaped.replace("/", "\\/"), json.dumps(escaped)[1:-1])
    yield from (repr(secret)[1:-1], repr(raw)[2:-1], secret.replace("\n", "\r\n"))
    yield from (html.escape(secret), html.escape(secret, quote=False), raw.hex(), raw.hex().upper())
    for quoted in quote(raw), quote(raw, safe=""), quote_plus(raw):
        yield from (quoted, re.sub(r"%..", lambda escape: escape[0].lower(), quoted))
    for encode in base64.b64encode, base64.urlsafe_b64encode:
        yield encode(raw).decode()
        # Inside longer base64 a secret has one of three alignments, and its outer characters depend on its neighbours.
        for before in range(3):
            yield encode(bytes(before) + raw).decode()[(0, 2, 3)[before] : (before + len(raw)) * 4 // 3]


_redactors: dict[str, Redactor] = {}


def redactor_for(account: Account) -> Redactor:
    """Kept for the process, as a skill's module may keep a secret, and as the log is the process's.

    A user's also hides the tenant's secrets. What a user stores as a secret is blanked out for nobody else.
    """
    redactor = _redactors[account] if account in _redactors else _redactors.setdefault(account, Redactor())
    tenant, user = tenant_and_user(account)
    if user and tenant in _redactors:
        redactor.include(_redactors[tenant])
    return redactor


def redact_log(text: str) -> str:
    for redactor in list(_redactors.values()):
        text = redactor.text(text)
    return text
