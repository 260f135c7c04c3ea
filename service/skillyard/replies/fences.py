"""Markdown's code spans and code fences."""

import re

from skillyard.replies.cursor import Cursor, matches

_INFO = re.compile(r"[ \t]*+([\w+#.-]{0,80}+)")
_BODY_START = re.compile(r"[ \t]*+[\r\n{\[<]")
_RUN = re.compile(r"```++|~~~++")
_LANGUAGE = re.compile(r"[ \t]*+\w")
_LINE_END = re.compile(r"[ \t\r]*+$", re.MULTILINE)
_SPAN_ENDS = {size: re.compile(rf"\n|`(?<!``)`{{{size - 1}}}(?!`)") for size in (1, 2, 3)}


def starts_line(text: str, position: int) -> bool:
    return not text[max(0, position - 80) : position].rpartition("\n")[2].strip()


def open_fence(cursor: Cursor, run: str) -> str | None:
    """If `run`, just read, opens a fence, move past its language and give that."""
    info = _INFO.match(cursor.text, cursor.position)
    if len(run) < 3 or not info:
        return None
    if not starts_line(cursor.text, cursor.position - len(run)) and not (
        run[0] == "`" and _BODY_START.match(cursor.text, info.end())
    ):
        return None
    cursor.position = info.end()
    return info[1].lower()


def skip_fence(cursor: Cursor, run: str) -> bool:
    """Move to the end of a fence, past any fences that it quotes, and say whether it was closed."""
    depth = 1
    for found in matches(_RUN, cursor.text, cursor.position):
        cursor.step()
        if not found[0].startswith(run):
            continue
        if _LANGUAGE.match(cursor.text, found.end()) and starts_line(cursor.text, found.start()):
            depth += 1
        elif (line_end := _LINE_END.match(cursor.text, found.end())) and (depth := depth - 1) == 0:
            cursor.position = line_end.end()
            return True
    cursor.position = len(cursor.text)
    return False


def skip_span(cursor: Cursor, run: str) -> None:
    """Move to the end of the code span that `run` opens, if it ends on this line."""
    if run[0] == "`" and len(run) in _SPAN_ENDS:
        end = next(matches(_SPAN_ENDS[len(run)], cursor.text, cursor.position), None)
        if end and end[0] == run:
            cursor.position = end.end()
