"""The manual's lists are whole: every page, example, command and route is in the list that a reader would look in."""

import re

import click
import pytest

from skillyard.cli import main
from tests.docs.pages import PAGES, documented_routes, links_of, route, spans_of
from tests.support.data import ROOT


def linked_from(page):
    return {((ROOT / page).parent / link.partition("#")[0]).resolve() for link in links_of(page)}


def commands_of(group):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from (f"{name} {inner}" for inner in commands_of(command))
        else:
            yield name


@pytest.mark.parametrize("contents", ["README.md", "docs/README.md"])
def test_every_page_is_in_the_contents(contents):
    pages = {ROOT / page for page in PAGES if page.startswith("docs/") and page != contents}
    assert pages - linked_from(contents) == set()


def test_every_example_is_listed():
    examples = {path for path in (ROOT / "examples").glob("[a-z]*") if path.is_dir()}
    assert examples - linked_from("examples/README.md") == set()


def test_every_command_is_listed():
    listed = {re.match("[a-z ]*", span)[0].strip() for span in spans_of("docs/command-line.md")}
    assert set(commands_of(main)) - listed == set()


def test_every_route_is_listed():
    named = (re.match(r"([A-Z]+) (/[^?\s]*)", span) for span in spans_of("docs/http-api.md"))
    assert documented_routes() - {route(*found.groups()) for found in named if found} == set()
