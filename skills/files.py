"""The files of the task's workspace."""

import asyncio
import io
import re
from typing import Annotated, TypedDict

from msgspec import Meta

from skillyard import Context, Image, SkillError, decode_bytes, skill

IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,1024}\x00",
    "image/webp": rb"RIFF....WEBP",
}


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
) -> str | Image:
    """Read a text file or an image.

    Args:
        path: The file's name, such as notes.txt.
    """
    content = await ctx.files.read(path)
    for media_type, signature in IMAGE_SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            return Image(content, media_type, path)
    text = await _text(ctx, content, path, encoding)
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


async def _text(ctx: Context, content: bytes, path: str, encoding: str | None) -> str:
    try:
        decoded = await asyncio.to_thread(decode_bytes, content, encoding)
    except LookupError:
        raise SkillError(f"There is no text encoding named {encoding!r}.", code="invalid_arguments") from None
    except ValueError:
        decoded = None
    if decoded is None or "\x00" in decoded.text:
        kind = f"{encoding} text" if encoding else "text"
        advice = 'If it is text, give its encoding, such as "cp1251", "shift_jis" or "utf-16-le".'
        raise SkillError(f"{path!r} is not {kind}. {advice}", code="not_text")
    if decoded.is_guess and not encoding:
        ctx.note(f"Guessed that {path!r} is {decoded.encoding} text. If it reads wrongly, give its encoding.")
    return decoded.text
