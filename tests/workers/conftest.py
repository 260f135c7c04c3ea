from textwrap import dedent

import pytest

PRELUDE = """
import asyncio, ctypes, logging, os, sys, time
from typing import Annotated
from skillyard import Approval, Context, Image, Limit, SkillError, resource, skill

def effect(label):
    with open(os.path.join(os.path.dirname(__file__), "effects"), "a") as effects:
        effects.write(f"{label}\\n")

def count(label):
    return open(os.path.join(os.path.dirname(__file__), "effects")).read().split().count(label)
"""


class Folder:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        (path / "effects").touch()

    def write(self, source, name="mine", metadata=""):
        block = "".join(f"# {line}\n" for line in ["/// script", *metadata.splitlines(), "///"]) if metadata else ""
        (self.path / f"{name}.py").write_text(block + PRELUDE + dedent(source))

    def effects(self):
        return (self.path / "effects").read_text().split()


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "skills")


@pytest.fixture
def serve_source(serve, folder):
    def start(source, *skills, **settings):
        folder.write(source)
        return serve(*skills, skills=[folder.path], **settings)

    return start
