"""The manual's pages, and their parts."""

import json
import re
from typing import NamedTuple

from tests.support.data import ROOT

PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("README.md", "docs/**/*.md", "examples/**/README.md")
    for path in sorted(ROOT.glob(pattern))
]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file(self):
        """The path in a comment on its first line."""
        named = re.match(r"(?:#|<!--) ([\w/.-]+\.\w+)(?: -->)?\n", self.text)
        return named and named[1]


def blocks_of(page):
    text = (ROOT / page).read_text()
    assert not re.search(r"^\s*(```|~~~)", FENCE.sub("", text), re.MULTILINE), "a fence that would not be run"
    return [Block(*found) for found in FENCE.findall(text)]


def prose_of(page):
    return FENCE.sub("", (ROOT / page).read_text())


def spans_of(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose_of(page))]


def links_of(page):
    """Those that lead into the repository."""
    return re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`]+`", "", prose_of(page)))


def route(method, path):
    """The same for any names of the path's parameters."""
    return method.upper(), re.sub(r"\{\w+\}|\b[A-Z_]+_ID", "{}", path)


def documented_routes():
    document = json.loads((ROOT / "openapi/skillyard.json").read_text())
    return {route(method, path) for path, methods in document["paths"].items() for method in methods}
