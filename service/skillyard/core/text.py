"""Bytes of unknown encoding as text. No other module guesses an encoding."""

import json
from contextlib import suppress
from typing import NamedTuple

_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_CERTAIN = ("utf-8", *_MARKED)
# What people's programs save. With every encoding in the running, a rare one wins on a short file.
_IN_USE = (
    *(*_CERTAIN, "utf-16-le", "utf-16-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030", "big5hkscs"),
)
# Western is the commonest by far: at even odds, a short price list's £ is taken for the Polish Ł.
# Turkish differs from Western in a few letters only, and must not lose to it for that.
_ODDS = {"cp1252": 2, "cp1254": 1.5}


class Decoded(NamedTuple):
    """Text, and the encoding that it was read in."""

    text: str
    encoding: str

    @property
    def is_guess(self) -> bool:
        """Whether the bytes were neither UTF-8 nor marked with their encoding."""
        return self.encoding not in _CERTAIN


def decode_bytes(content: bytes, encoding: str | None = None, *, errors: str = "strict") -> Decoded:
    """Read a file's bytes as text, however it was saved. Raises `UnicodeDecodeError` when they are not text.

    A byte order mark beats `encoding`, which beats a guess. `errors` is as for `bytes.decode`.
    """
    if encoding and json.detect_encoding(content) not in _MARKED:
        return Decoded(content.decode(encoding, errors), encoding)
    # Loading chardet takes a fifth of a second, which a service whose files are all UTF-8 need not spend.
    if b"\0" not in content:
        with suppress(UnicodeDecodeError):
            return Decoded(content.decode("utf-8-sig"), "utf-8")
    import chardet

    candidates = chardet.detect_all(
        content, ignore_threshold=True, max_bytes=len(content), compat_names=False, include_encodings=_IN_USE
    )
    encoding = max(candidates, key=lambda it: it["confidence"] * _ODDS.get(it["encoding"] or "", 1))["encoding"]
    if encoding is None:
        raise UnicodeDecodeError("utf-8", content, 0, len(content), "it is binary data, not text")
    return Decoded(content.decode(encoding, errors), encoding)


def decode_text(content: bytes) -> str:
    """Raises `UnicodeDecodeError` when the bytes are not text."""
    return decode_bytes(content).text


def decode_unicode(content: bytes) -> str:
    """For settings and secrets, which a wrong guess would change. A code page raises `UnicodeDecodeError`."""
    text, encoding = decode_bytes(content)
    return text if encoding.startswith("utf") else content.decode()
