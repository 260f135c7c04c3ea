"""The paths of a workspace."""

import re
import unicodedata

from skillyard.core.errors import InvalidRequest
from skillyard.core.values import shorten

MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255

# On Windows, D:x.txt is on another drive just as D:\x.txt is.
_DRIVE = re.compile(r"[A-Za-z]:")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def clean_path(path: str) -> str:
    """The one spelling of a path: forward slashes, no dots, and composed accents as macOS does not send them."""

    def refuse(reason: str) -> InvalidRequest:
        return InvalidRequest(f"The path {shorten(path, 200)!r} {reason}.", "invalid_path")

    if _UNPRINTABLE.search(path):
        raise refuse("holds a control character")
    parts = [part for part in re.split(r"[/\\]", unicodedata.normalize("NFC", path)) if part not in {"", "."}]
    if path.startswith(("/", "\\")) or ".." in parts or any(map(_DRIVE.match, parts[:1])):
        raise refuse("leads outside the task's workspace. Use a relative path without '..', such as 'notes/a.txt'")
    if not parts or path.endswith(("/", "\\")):
        raise refuse("names no file")
    if len(path.encode()) > MAX_PATH_BYTES or any(len(part.encode()) > MAX_NAME_BYTES for part in parts):
        raise refuse(f"is too long: a name may have {MAX_NAME_BYTES} bytes, and a path {MAX_PATH_BYTES}")
    return "/".join(parts)
