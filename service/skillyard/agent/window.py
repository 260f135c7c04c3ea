"""Short-term memory: the turns that fit in the model's window."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from skillyard.agent import wording
from skillyard.agent.sizes import as_json, cut_message, size, with_newest_images
from skillyard.core.models import Message

# Trimming well past the limit leaves the next prompts with the same start, which providers cache.
_TRIM_TO = 0.7
_LEAST_TOKENS = 40


class Turn:
    """Messages that stay or go together: what the user said, or a reply with the results of its calls."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self.messages = list(messages)
        self.size = size(messages)


class Note(NamedTuple):
    """What the model is told beside the history, after one of its turns."""

    after: Turn | None
    facts: Sequence[str]
    passages: Sequence[str]
    files: Sequence[str]

    @property
    def message(self) -> Message:
        return Message("user", wording.notes(self.facts, self.passages, self.files))


class Window:
    """The first input, the newest input and loaded instructions stay. Other turns go to `on_drop`, oldest first.

    Until a turn leaves, each prompt only adds to the one before. That keeps caches and signed thinking valid.
    """

    def __init__(self, on_drop: Callable[[Sequence[Message]], None]) -> None:
        self._on_drop = on_drop
        self._turns: list[Turn] = []
        self._first_input: Turn | None = None
        self._newest_input: Turn | None = None
        self._instructions: dict[str, tuple[Turn, Message]] = {}
        self._notes: list[Note] = []
        self._was_shown = False

    def add_input(self, texts: Sequence[str]) -> None:
        self._newest_input = Turn([Message("user", text) for text in texts])
        self._first_input = self._first_input or self._newest_input
        self._turns.append(self._newest_input)

    def add_reply(self, messages: Sequence[Message], instructions: Collection[tuple[str, Message]]) -> None:
        """`instructions` gives each skill folder that was loaded, with the one of `messages` that holds its text."""
        self._turns.append(turn := Turn(messages))
        for folder, message in instructions:
            self._instructions.pop(folder, None)
            self._instructions[folder] = turn, message

    def trim(self, tokens: int) -> None:
        total = sum(turn.size for turn in self._turns)
        if total <= tokens:
            return
        self._release_instructions(tokens // 2)
        for turn in self._turns[:-1]:
            # The model may not have seen the results that came just before new input.
            if total > (tokens if turn is self._turns[-2:][0] else tokens * _TRIM_TO):
                total -= self._drop(turn)

    @property
    def noted_facts(self) -> list[str]:
        return [fact for note in self._notes for fact in note.facts]

    def add_notes(self, facts: Sequence[str], passages: Sequence[str], files: Sequence[str], tokens: int) -> None:
        """Note what the model has not been shown. If the notes outgrow `tokens`, they are written afresh."""
        noted = {text for note in self._notes for text in (*note.facts, *note.passages, *note.files)}
        new = [[text for text in texts if text not in noted] for texts in (facts, passages, files)]
        after = self._turns[-1] if self._was_shown and self._turns else self._newest_input
        note = Note(after, self.unmentioned(new[0]), new[1], new[2])
        if not note.message.text:
            return
        if self._notes and size(it.message for it in [*self._notes, note]) > tokens:
            self.clear_notes()
            self.add_notes(facts, passages, files, tokens)
        else:
            self._notes.append(note)

    def clear_notes(self) -> None:
        """The next notes follow the newest input."""
        self._notes, self._was_shown = [], False

    def messages(self, tokens: int) -> list[Message]:
        """If all is still too long, images keep to two thirds of it, and the longest texts are cut to one size."""
        self._was_shown = True
        messages = [note.message for note in self._notes if note.after is None]
        for turn in self._turns:
            messages += [*turn.messages, *(note.message for note in self._notes if note.after is turn)]
        if size(messages) > tokens:
            messages = with_newest_images(messages, tokens * 2 // 3)
        if size(messages) <= tokens:
            return messages

        def cut_to(limit: int) -> list[Message]:
            return [cut_message(message, limit) for message in messages]

        too_long = bisect_right(range(tokens), tokens, key=lambda limit: size(cut_to(limit)))
        return cut_to(max(too_long - 1, _LEAST_TOKENS))

    def unmentioned(self, texts: Sequence[str]) -> list[str]:
        shown = as_json([turn.messages for turn in self._turns]) if texts else ""
        return [text for text in texts if text not in shown]

    def _release_instructions(self, tokens: int) -> None:
        """Those loaded longest ago go when they would crowd out the work itself."""
        while len(self._instructions) > 1 and size(held for _, held in self._instructions.values()) > tokens:
            del self._instructions[next(iter(self._instructions))]

    def _drop(self, turn: Turn) -> int:
        """Returns the tokens freed."""
        if turn is self._first_input or turn is self._newest_input:
            return 0
        held = [message for holder, message in self._instructions.values() if holder is turn]
        if not held:
            self._turns.remove(turn)
            self._on_drop(turn.messages)
            self.clear_notes()
            return turn.size
        # The whole reply stays, cut short: providers sign its reasoning, and want a result for each of its calls.
        before = turn.size
        kept = [message if message in held else _cut_short(message) for message in turn.messages]
        if size(kept) < before:
            self._on_drop(turn.messages)
            self.clear_notes()
            turn.messages, turn.size = kept, size(kept)
        return before - turn.size


def _cut_short(message: Message) -> Message:
    return with_newest_images([cut_message(message, _LEAST_TOKENS)], 0)[0]
