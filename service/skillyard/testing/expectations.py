"""The tasks of an evaluation as they are written, and the checking of how one ended."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import UNSET, Meta, Struct

from skillyard.core.values import JsonObject
from skillyard.testing.differences import changes, shown
from skillyard.trajectories.calls import RecordedCall

# A digit, or a letter of a script that puts spaces round its words: not Thai and its neighbours, Chinese or Japanese.
_LETTER = r"[^\W_\u0e00-\u109f\u1780-\u17ff\u3000-\ud7ff]"


class Text(Struct, forbid_unknown_fields=True):
    """`contains` looks for whole words and numbers, in any letter case. `matches` looks for a regular expression."""

    equals: str | None = None
    contains: str | list[str] = []
    matches: str | None = None

    def __post_init__(self) -> None:
        if self.equals is None and not (self.matches or (self.contains and all(self._words))):
            raise ValueError("Give `equals`, `contains` or `matches`, with some text to look for")
        try:
            re.compile(self.matches or "")
        except re.error as error:
            raise ValueError(f"`matches` is no regular expression: {error}") from None

    @property
    def _words(self) -> list[str]:
        return [word.strip() for word in ([self.contains] if isinstance(self.contains, str) else self.contains)]

    def faults(self, subject: str, text: str) -> Iterator[str]:
        if self.equals is not None and _lines(text) != _lines(self.equals):
            yield f"{subject} should be {shown(self.equals)}, and is {shown(text)}."
        if missing := [word for word in self._words if not _has_word(text, word)]:
            yield f"{subject} lacks {', '.join(map(shown, missing))}. It is {shown(text)}."
        if self.matches and not re.search(self.matches, text):
            yield f"{subject} does not match {self.matches}. It is {shown(text)}."


class ExpectedCall(Struct, forbid_unknown_fields=True):
    name: str
    arguments: JsonObject = {}

    def fits(self, call: RecordedCall) -> bool:
        given = {name: call.arguments.get(name, UNSET) for name in self.arguments}
        return call.name == self.name and not any(changes(self.arguments, given))


@dataclass(frozen=True)
class Ending:
    """`calls` are those that succeeded, and `written` the paths of the files that the task wrote."""

    answer: str
    calls: Sequence[RecordedCall]
    files: Mapping[str, str]
    written: Sequence[str]
    state: JsonObject


class Expected(Struct, forbid_unknown_fields=True):
    answer: str | int | float | list[str] | Text | None = None
    calls: list[str | ExpectedCall] | None = None
    files: dict[str, str | Text | None] | None = None
    state: Annotated[JsonObject, Meta(min_length=1)] | None = None

    def __post_init__(self) -> None:
        if all(getattr(self, name) is None for name in self.__struct_fields__):
            raise ValueError("Give one or more of `answer`, `calls`, `files` and `state`")
        if not (self.answer is None or isinstance(self.answer, Text)):
            words = self.answer if isinstance(self.answer, list) else re.sub(r"(?<=\d)\.0$", "", str(self.answer))
            self.answer = Text(contains=words)

    def faults(self, ending: Ending) -> Iterator[str]:
        if isinstance(self.answer, Text):
            yield from self.answer.faults("The answer", ending.answer)
        if self.calls is not None:
            yield from _call_faults(self.calls, ending.calls)
        if self.files == {} and ending.written:
            yield f"It should write no file, and wrote {', '.join(ending.written)}."
        for path, wanted in (self.files or {}).items():
            if (wanted is None) != (path not in ending.files):
                yield f"The file {path} {'should not be there' if wanted is None else 'is missing'}."
            elif wanted is not None:
                text = wanted if isinstance(wanted, Text) else Text(equals=wanted)
                yield from text.faults(f"The file {path}", ending.files[path])
        state = {key: ending.state.get(key) for key in self.state or {}}
        if change := next(changes(self.state or {}, state), None):
            yield f"The state{change.at} should be {shown(change.old)}, and is {shown(change.new)}."


class EvalTask(Struct, forbid_unknown_fields=True):
    """`answers` are what a person would type to each of its questions, in order."""

    input: Annotated[str, Meta(min_length=1)]
    expect: Expected
    id: str | int | None = None
    seed: JsonObject | None = None
    files: dict[str, str] = {}
    answers: list[str] = []
    additional_input: JsonObject = {}


def _call_faults(expected: Sequence[str | ExpectedCall], made: Sequence[RecordedCall]) -> Iterator[str]:
    names, rest = ", ".join(call.name for call in made) or "none", iter(made)
    if made and not expected:
        yield f"It should make no call, and made these: {names}."
    for wanted in (ExpectedCall(it) if isinstance(it, str) else it for it in expected):
        if not any(map(wanted.fits, rest)):
            arguments = f" with {shown(wanted.arguments)}" if wanted.arguments else ""
            yield f"No call of {wanted.name}{arguments} succeeded in its place. These did: {names}."
            return


def _lines(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).strip().splitlines()


def _has_word(text: str, word: str) -> bool:
    """12,361 and 12361.0 both hold 12361. Neither 112361 nor 12361.5 does."""
    text, word = (re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", _folded(it)) for it in (text, word))
    before = f"(?<!{_LETTER})" if re.match(_LETTER, word) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, word[-1]) else ""
    if word[0].isdigit():
        before += rf"(?<!\d\.)(?<!(?<!{_LETTER})[-−])"
    if word[-1].isdigit():
        after = ("0*" if re.search(r"\d\.\d+$", word) else r"(\.0+)?") + rf"(?!{_LETTER}|\.\d)"
    return re.search(before + re.escape(word) + after, text) is not None


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
