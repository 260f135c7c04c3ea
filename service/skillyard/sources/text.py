"""The files that an author writes for a source: instructions, references, flows and knowledge."""

from typing import NamedTuple

from skillyard.core.text import decode_bytes


class AuthoredText(NamedTuple):
    """`doubt` tells the author why the text may not be what they wrote, and is empty when it surely is."""

    text: str
    doubt: str


def read_authored(content: bytes) -> AuthoredText | None:
    """With plain line ends and no byte order mark, or None when the bytes are not text."""
    try:
        text, encoding = decode_bytes(content, errors="replace")
    except UnicodeDecodeError:
        return None
    doubt = ""
    if not encoding.startswith("utf"):
        doubt = f"The file is not UTF-8, and was read as {encoding}. Save it as UTF-8."
    elif lost := text.count("\ufffd"):
        doubt = f"{lost} of its characters could not be read. Save it as UTF-8."
    text = text.lstrip("\ufeff")
    return AuthoredText(text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n"), doubt)
