"""A place in a text that only moves forward, so that reading takes linear time.

A large reply is read in a thread. The regex engine holds the interpreter's lock for a whole search, so searches go
through the text a window at a time.
"""

import re
import time
from collections.abc import Iterator

from skillyard.replies.faults import CutOff, TooIntricate, Unreadable, excerpt

_MAX_STEPS = 50_000
_STEPS_PER_PAUSE = 128
# The C decoder cannot be paused, so it is given no text that may hold more values than this.
_MAX_VALUES = 1_000_000
WINDOW = 16_384
_LONGEST_MATCH = 1024
_SPACE = re.compile(rf"\s{{0,{WINDOW}}}+")
_LAST_WORD = re.compile(r"[\w.+-]{0,300}+\s*+\Z")


def pause() -> None:
    """Let another thread run. Otherwise the event loop waits 5 ms for the lock after each of its system calls."""
    time.sleep(0)


def matches(pattern: re.Pattern[str], text: str, start: int = 0) -> Iterator[re.Match[str]]:
    """As `finditer`, for a pattern that decides within 1,024 characters."""
    while start < len(text):
        end = start + WINDOW
        while (found := pattern.search(text, start, end + _LONGEST_MATCH)) and found.start() < end:
            # The window's edge may have cut the match short, or passed for the end of the text.
            whole = pattern.match(text, found.start())
            start = whole.end() if whole else found.start() + 1
            if whole:
                yield whole
        start = max(start, end)
        if start < len(text):
            pause()


def holds(pattern: re.Pattern[str], text: str) -> bool:
    return any(matches(pattern, text))


class Cursor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        # A failure of the C decoder costs a pass over the whole text, to count lines for its message.
        self.fast_failures_left = 16
        if len(text) > _MAX_VALUES and text.count(",") + text.count("[") > _MAX_VALUES:
            self.fast_failures_left = 0
        self._steps = 0
        self._space = range(0)

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise TooIntricate("there is too much markup or invalid JSON to read")
        if self._steps % _STEPS_PER_PAUSE == 0:
            pause()

    def after_space(self) -> int:
        """Where the white space ends. The last run of it is remembered, since many patterns are tried after it."""
        end = self.position
        if not self.text[end : end + 1].isspace():
            return end
        if end not in self._space:
            while (space := _SPACE.match(self.text, end)) and space.end() > end:
                end = space.end()
            self._space = range(self.position, end)
        return self._space.stop

    def peek(self) -> str:
        """Move past white space and give the next character, or "" at the end."""
        self.position = self.after_space()
        return self.text[self.position : self.position + 1]

    def sees(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.after_space())

    def sees_text(self, literal: str) -> bool:
        return self.text.startswith(literal, self.after_space())

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = self.sees(pattern)
        if match:
            self.position = match.end()
        return match

    def skip(self, literal: str) -> bool:
        start = self.after_space()
        found = self.text.startswith(literal, start)
        if found:
            self.position = start + len(literal)
        return found

    def ends_within(self, *literals: str) -> bool:
        """Whether all that is left is the start of one of these, or nothing."""
        start = self.after_space()
        rest = self.text[start : start + 64]
        return any(literal.startswith(rest) for literal in literals)

    def cut_off(self) -> CutOff:
        self.position = len(self.text)
        return CutOff()

    def unexpected(self, wanted: str, *literals: str) -> Unreadable:
        if self.sees(_LAST_WORD) or self.ends_within(*literals):
            return self.cut_off()
        self.peek()
        return Unreadable(f"{wanted} was expected at {excerpt(self.text[self.position : self.position + 41])}")
