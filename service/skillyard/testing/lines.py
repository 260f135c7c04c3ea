"""Reading a file of JSON Lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from skillyard.core.errors import InvalidRequest
from skillyard.core.text import decode_unicode

Shape = TypeVar("Shape")


def read_lines(path: Path, shape: type[Shape], subject: str) -> Iterator[tuple[int, Shape]]:
    """Each line that is not blank, with its number. Raises `InvalidRequest`, which names a bad line."""
    try:
        text = decode_unicode(path.read_bytes())
    except OSError as error:
        raise InvalidRequest(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise bad_line(path, error.object.count(b"\n", 0, error.start) + 1, "Save the file as UTF-8") from None
    # Not `splitlines`, which also splits at characters that a JSON string may hold.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        try:
            if line.strip():
                yield number, msgspec.json.decode(line, type=shape)
        except msgspec.ValidationError as error:
            raise bad_line(path, number, f"It is not {subject}: {error}") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise bad_line(path, number, f"Each line must be one whole JSON object, and this is not: {error}") from None


def bad_line(path: Path, number: int, fault: str) -> InvalidRequest:
    return InvalidRequest(f"{path}, line {number}: {fault.rstrip('.')}. Nothing ran.", details={"line": number})
