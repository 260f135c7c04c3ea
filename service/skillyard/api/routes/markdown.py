"""Markdown as a tree, so that a page can show a model's text without ever parsing HTML."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Annotated

from litestar import post
from litestar.params import JSONBody
from msgspec import Meta, Struct

from skillyard.core.errors import TooLarge

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_CHARACTERS = 100_000
MAX_DEPTH = 30

# A thread of its own, so that long texts hold up only each other.
_READER = ThreadPoolExecutor(1, "markdown")


class MarkdownRequest(Struct):
    texts: Annotated[list[str], Meta(max_length=1000, description="Up to 100,000 characters in all.")]


class Element(Struct, omit_defaults=True):
    """An HTML element. A child that is a string is text. Only an `a` has `href`, and only an `ol` has `start`."""

    tag: str
    children: list["Element | str"]
    href: str | None = None
    start: int | None = None


class MarkdownTrees(Struct):
    trees: list[Element]


@post("/v1/markdown", operation_id="readMarkdown", status_code=200)
async def read_markdown(data: JSONBody[MarkdownRequest]) -> MarkdownTrees:
    """Turn Markdown into trees of elements.

    HTML stays text, there are no images, and links lead only to the web or to mail.
    """
    if sum(map(len, data.texts)) > MAX_CHARACTERS:
        raise TooLarge(f"The texts may have {MAX_CHARACTERS} characters in all.")
    trees = asyncio.get_running_loop().run_in_executor(_READER, lambda: [_tree(text) for text in data.texts])
    return MarkdownTrees(await trees)


routes = [read_markdown]


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # A reference repeats its address at each use, so a short text could give a vast tree.
    return MarkdownIt("js-default", {"maxNesting": MAX_DEPTH}).disable(["image", "reference"])


def _tree(text: str) -> Element:
    # So could a table, whose short rows are filled up with cells.
    lines = re.split(r"\r\n?|\n", text)
    if len(lines) * max(line.count("|") for line in lines) > len(text):
        return Element("div", [text])
    blocks = _parser().parse(text)
    # The parser drops what lies in blocks that are nested past its limit.
    if any(block.level >= MAX_DEPTH - 2 for block in blocks):
        return Element("div", [text])
    path = [Element("div", [])]
    for token in chain.from_iterable(block.children or () if block.type == "inline" else [block] for block in blocks):
        children = path[-1].children
        if token.hidden:
            continue
        if token.nesting < 0:
            path.pop()
        elif token.nesting == 0:
            children.append(_leaf(token))
        elif len(path) >= MAX_DEPTH:
            # Emphasis nests without limit, and JSON does not.
            path.append(path[-1])
        else:
            path.append(_opened(token))
            children.append(path[-1])
    return path[0]


def _opened(token: "Token") -> Element:
    if token.tag != "a":
        return Element(token.tag, [], start=int(token.attrs["start"]) if "start" in token.attrs else None)
    href = str(token.attrs["href"])
    return (
        Element("a", [], href) if href.lower().startswith(("https://", "http://", "mailto:")) else Element("span", [])
    )


def _leaf(token: "Token") -> Element | str:
    if token.tag == "code":
        return Element("pre" if token.block else "code", [token.content])
    return Element(token.tag, []) if token.tag else token.content
