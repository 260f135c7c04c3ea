"""What the index finds things by: words, and positions in time."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta
from hashlib import blake2b

SEARCHED_CHARACTERS = 64 * 1024
TERM_CHARACTERS = 200
POSITION_BYTES = 16

# Chinese, Japanese and Thai put no space between words, so each character counts as one, and is found in a phrase.
_UNSPACED = "\u0e01-\u0e30\u3041-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]{{1,64}}")
_JSON_ESCAPE = re.compile(r"\\(?:u....|.)")
_EPOCH = datetime.fromtimestamp(0, UTC)


def words(text: str) -> list[str]:
    """The runs of letters and digits, in order and without their case."""
    return _WORD.findall(unicodedata.normalize("NFKC", text[:SEARCHED_CHARACTERS]).casefold())


def json_words(encoded: bytes) -> list[str]:
    return words(_JSON_ESCAPE.sub(" ", encoded[: SEARCHED_CHARACTERS * 4].decode(errors="ignore")))


def phrases(query: str) -> list[list[str]]:
    """`order A-17` asks for the word `order`, and for `a` followed by `17`."""
    return [found for part in query.split() if (found := words(part))]


def has_phrases(text: str, wanted: list[list[str]]) -> bool:
    spaced = f" {' '.join(words(text))} "
    return all(f" {' '.join(phrase)} " in spaced for phrase in wanted)


def field_term(field: str, value: str) -> str:
    """No word has a colon. A model may send any text as a name, and PostgreSQL holds no NUL and no long key."""
    return f"{field}:{value[:TERM_CHARACTERS]}".replace("\0", "\ufffd")


def position_at(time: datetime) -> bytes:
    """It sorts after every position of an earlier time, and before every other."""
    since_epoch = (time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH
    return max(since_epoch // timedelta(microseconds=1), 0).to_bytes(8)


def position_of(time: datetime, event_id: int, task_id: str) -> bytes:
    """The event's number and a hash of the task's id tell apart calls of the same microsecond."""
    return position_at(time) + (event_id % 2**24).to_bytes(3) + blake2b(task_id.encode(), digest_size=5).digest()
