import gc
import inspect
import os
import re
from contextlib import AsyncExitStack
from functools import cache
from pathlib import Path

import pytest

# What opens the store that TEST_STORE chooses.
STORE_OPENERS = re.compile(r"\b(serving|Process|skillyard|environment|database_for|entries_of|stored_bytes|Site)\(")


def pytest_collection_modifyitems(config, items):
    """On PostgreSQL, a test that opens no such store would only do again what it did on SQLite."""
    if os.environ.get("TEST_STORE") == "postgres":
        kept = {item: None for item in items if _opens_a_store(item)}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = kept


def _opens_a_store(item):
    fixtures = (definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values())
    local = (function for function in fixtures if function.__module__ != __name__)
    return "serve" in item.fixturenames or any(map(_names_an_opener, {item.path, *map(inspect.getfile, local)}))


@cache
def _names_an_opener(path):
    return Path(path).is_relative_to(Path(__file__).parent) and STORE_OPENERS.search(Path(path).read_text()) is not None


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """Searching all that the suite has imported for garbage would stop a service under test for a second or two."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in os.environ:
        if name.startswith(("SKILLYARD_", "OTEL_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_earlier_secrets(monkeypatch):
    """A process keeps every secret that it has seen, and holds back streamed text that may be the start of one."""
    monkeypatch.setattr("skillyard.core.redaction._redactors", {})


@pytest.fixture
async def serve(tmp_path):
    """Starts a service with the given skills and settings, and returns its client."""
    from tests.support.service import serving

    async with AsyncExitStack() as stack:
        yield lambda *skills, **settings: stack.enter_async_context(serving(tmp_path / "data", *skills, **settings))
