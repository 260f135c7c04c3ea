"""The files of the task's workspace."""

import codecs
import io
import re
from typing import Annotated, TypedDict

from msgspec import Meta

from skillyard import Context, SkillError, skill

# UTF-32 comes first because its mark begins like that of UTF-16.
MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


class File(TypedDict):
    path: str
    size: int


@skill(idempotent=True, examples=[{"arguments": {"path": "missing.txt"}, "error": "not_found"}])
async def read_file(
    ctx: Context,
    path: str,
    start_line: Annotated[int, Meta(ge=1)] = 1,
    line_count: Annotated[int, Meta(ge=1)] | None = None,
    encoding: str | None = None,
) -> str:
    """Read a text file.

    Args:
        path: The file's name, such as notes.txt.
    """
    text = _text(await ctx.files.read(path), path, encoding)
    # Unlike splitlines, this counts lines as an editor does: a form feed or U+2028 ends none.
    lines = io.StringIO(text, newline="").readlines()
    return "".join(lines[start_line - 1 :][:line_count])


@skill(
    sequential=True,
    examples=[
        {"arguments": {"path": "notes/a.txt", "content": "Hi"}, "result": {"path": "notes/a.txt", "size": 2}},
        {"arguments": {"path": "../a.txt", "content": "Hi"}, "error": "invalid_path"},
    ],
)
async def write_file(ctx: Context, path: str, content: str) -> File:
    """Write text to a file, replacing what it held.

    Args:
        path: A descriptive filename with its extension, such as notes.txt or report.md. Never just an extension.
        content: The text to write.
    """
    artifact = await ctx.files.write(path, content)
    return File(path=artifact.path, size=artifact.size)


@skill(idempotent=True, examples=[{"arguments": {}, "result": []}])
async def list_files(ctx: Context) -> list[File]:
    """List the task's files."""
    return [File(path=artifact.path, size=artifact.size) for artifact in await ctx.files.list()]


def _text(content: bytes, path: str, encoding: str | None) -> str:
    marked = next((name for mark, name in MARKS if content.startswith(mark)), None)
    encoding = marked or encoding or ("cp1252" if _is_western(content) else "utf-8")
    try:
        if "\x00" not in (text := content.decode(encoding)):
            return text
    except LookupError:
        raise SkillError(f"There is no text encoding named {encoding!r}.", code="invalid_arguments") from None
    except ValueError:
        pass
    advice = 'If it is text, give its encoding, such as "cp1251", "shift_jis" or "utf-16-le".'
    raise SkillError(f"{path!r} is not {encoding} text. {advice}", code="not_text")


def _is_western(content: bytes) -> bool:
    """Any bytes decode as Windows-1252, but Western text has only a few accents in a row, and no UTF-8 among them."""
    return not re.search(rb"[\x80-\xff]{4}", content) and content.decode(errors="ignore").isascii()
