"""A flow file's bytes as JSON values, with the line of each."""

import re
from dataclasses import dataclass

import yaml

from skillyard.core.values import Json
from skillyard.schema import normalise
from skillyard.sources.flows.flow import FlowFault, Place
from skillyard.sources.text import read_authored
from skillyard.sources.yaml_values import read_yaml, yaml_events

_PLUS_AND_DIGITS = re.compile(r"\+[1-9][0-9]*")
_TIGHT_COMMENT = re.compile(r"[ \t]+(#[^\s#]+)")


@dataclass
class _Collection:
    place: Place
    is_mapping: bool
    count: int = 0
    key: str = ""


def read_document(content: bytes) -> tuple[Json, dict[Place, int]]:
    if (authored := read_authored(content)) is None:
        raise FlowFault("It is not a text file. Save it as UTF-8.")
    text = authored.text
    try:
        return normalise(read_yaml(text)), _lines(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        opened = f", {error.context} on line {error.context_mark.line + 1}" if error.context_mark else ""
        raise FlowFault(f"It is not valid YAML: {error.problem}{opened}.{_hint(text, line)}", line=line) from None
    except (yaml.YAMLError, ValueError) as error:
        raise FlowFault(f"It is not valid YAML: {str(error).splitlines()[0].rstrip('.')}.") from None


def _hint(text: str, line: int | None) -> str:
    written = "".join(text.split("\n")[line - 1 : line]) if line else ""
    if "\t" in written[: len(written) - len(written.lstrip())]:
        return " Indent with spaces, not tabs."
    return " Put text that holds a colon in quotes." if written.count(": ") > 1 and "{" not in written else ""


def _lines(text: str) -> dict[Place, int]:
    """Also refuses what a YAML reader drops in silence: a repeated key, a second document, a tag."""
    lines: dict[Place, int] = {}
    stack: list[_Collection] = []
    for event in yaml_events(text):
        if isinstance(event, yaml.CollectionEndEvent):
            stack.pop()
        if not isinstance(event, yaml.NodeEvent):
            continue
        line = event.start_mark.line + 1 if event.start_mark else 1
        if (tag := getattr(event, "tag", None)) and not tag.endswith(":str"):
            raise FlowFault(f"The YAML tag {tag} has no meaning here. Put text that starts with ! in quotes.", (), line)
        if stack:
            place = _next_place(stack[-1], event, line, lines)
        elif not lines:
            place = ()
        elif isinstance(event, yaml.ScalarEvent) and not event.value:
            continue
        else:
            raise FlowFault("A second YAML document starts here. A file holds one flow.", line=line)
        lines.setdefault(place, line)
        if isinstance(event, yaml.ScalarEvent) and not event.style and not tag and place[:1] == ("calls",):
            _check_nothing_is_lost(event, text, line)
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Collection(place, isinstance(event, yaml.MappingStartEvent)))
    return lines


def _check_nothing_is_lost(event: yaml.ScalarEvent, text: str, line: int) -> None:
    """Otherwise a call would go to a phone number without its +, or get `Order` for `Order #12`."""
    if _PLUS_AND_DIGITS.fullmatch(event.value):
        raise FlowFault(f"YAML reads {event.value} as a number. Put it in quotes, or leave out the +.", line=line)
    if event.end_mark and (comment := _TIGHT_COMMENT.match(text, event.end_mark.index)):
        raise FlowFault(f"YAML drops {comment[1]} as a comment. Quote the value, or put a space after #.", line=line)


def _next_place(holder: _Collection, event: yaml.NodeEvent, line: int, lines: dict[Place, int]) -> Place:
    holder.count += 1
    if not holder.is_mapping:
        return (*holder.place, holder.count - 1)
    if holder.count % 2:
        if not isinstance(event, yaml.ScalarEvent):
            raise FlowFault("A key must be text. There are no {{templates}}: write {$param: name}.", line=line)
        holder.key = event.value
        if first := lines.get((*holder.place, holder.key)):
            raise FlowFault(f"The key {holder.key!r} is given twice, first on line {first}.", line=line)
    return (*holder.place, holder.key)
