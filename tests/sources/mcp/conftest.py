import json
import sys

import pytest

from skillyard.sources.mcp import connection
from tests.support.data import ROOT

BY_HAND = str(ROOT / "tests/support/mcp_by_hand.py")


@pytest.fixture
def patient_start(monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 60)


@pytest.fixture
def by_hand(serve, tmp_path, patient_start):
    """A service whose source `t` is the server written by hand."""

    async def start(mode="plain", *skills, **settings):
        return await serve(
            *skills, mcp={"t": {"command": [sys.executable, BY_HAND, mode], "cwd": str(tmp_path)}}, **settings
        )

    return start


@pytest.fixture
def noted(tmp_path):
    """What that server has noted so far."""
    return lambda: [json.loads(line) for line in (tmp_path / "calls.jsonl").read_text().splitlines()]
