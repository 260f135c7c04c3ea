"""What the prose names exists: links, anchors, commands, routes and source files."""

import re

import click
import pytest

from skillyard.cli import main
from tests.docs.pages import PAGES, documented_routes, links_of, prose_of, route, spans_of
from tests.support.data import ROOT

pytestmark = pytest.mark.parametrize("page", PAGES)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_resolves(page):
    broken = []
    for link in links_of(page):
        target, _, anchor = link.partition("#")
        path = (ROOT / page).parent / target if target else ROOT / page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(link)
    assert broken == []


def test_every_command_and_option_exists(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for program, *words in (span.split() for span in spans_of(page) if span.startswith(("skillyard ", "make "))):
        if program == "make":
            assert words[0] in targets
            continue
        command = main
        while isinstance(command, click.Group) and words and words[0].islower():
            command = command.commands[words.pop(0)]
        options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= options


def test_every_route_exists(page):
    named = [re.match(r"(GET|POST|PUT|DELETE) (/(?:ap/)?v1/[^?\s]+)", span) for span in spans_of(page)]
    assert {route(*found.groups()) for found in named if found} <= documented_routes()


def test_every_source_file_exists(page):
    package = ROOT / "service/skillyard"
    layers = "|".join(path.name for path in package.iterdir() if path.is_dir())
    named = [span for span in spans_of(page) if re.fullmatch(rf"({layers})/[\w/]*(\.py)?", span)]
    assert [path for path in named if not (package / path).exists()] == []


def test_nothing_is_installed_by_a_name_that_pypi_does_not_have(page):
    assert not re.search(r"skillyard\[|pip install '?skillyard", (ROOT / page).read_text())
