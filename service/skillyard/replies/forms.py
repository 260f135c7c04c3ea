"""The terms in which a family of models is declared: its markers, and how it writes a name and a value."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

# A stop sequence often takes a `usual` closer away, so its lack is a repair. That of a `required` one means a cut.
Closing: TypeAlias = Literal["required", "usual", "optional"]


@dataclass(frozen=True)
class Literals:
    """Arguments as one object. With a `quote`, keys are bare and strings stand between two of it, with no escapes."""

    quote: str = ""


@dataclass(frozen=True)
class Tags:
    """Each argument as text with no escapes, between a tag that gives its `key` and a closing tag.

    The group `json` in `head` marks a value that is JSON. `newline` marks one that has lines of its own.
    """

    opener: str
    head: str
    closer: str

    @cached_property
    def start(self) -> re.Pattern[str]:
        return re.compile(re.escape(self.opener) + self.head)


@dataclass(frozen=True)
class Form:
    """One call: `opener`, then `head`, which is a pattern with the group `name` and perhaps `id`, then the arguments.

    A form with no opener is read only inside a block. `only_before` is a pattern that must follow the opener.
    """

    opener: str
    head: str
    arguments: Literals | Tags = Literals()
    closer: str = ""
    closing: Closing = "required"
    only_before: str = ""

    @cached_property
    def start(self) -> re.Pattern[str]:
        return re.compile(re.escape(self.opener) + self.head)


@dataclass(frozen=True)
class Block:
    """Markers around calls, which are in one of `forms`, or are JSON objects or Python calls."""

    opener: str
    closer: str = ""
    forms: tuple[Form, ...] = ()
    closing: Closing = "usual"
    only_before: str = ""


@dataclass(frozen=True)
class Family:
    """`framing` tokens are dropped wherever they stand, and `stops` only at the end of a reply."""

    calls: tuple[Block | Form, ...] = ()
    reasoning: tuple[tuple[str, str], ...] = ()
    framing: tuple[str, ...] = ()
    stops: tuple[str, ...] = ()
