"""Against real servers. One takes a second to start, so each is put through several things."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from unittest import mock

import pytest

from skillyard import Context
from skillyard.sources.mcp import connection, transports
from skillyard.sources.mcp.settings import McpSettings
from skillyard.sources.mcp.source import McpSource
from tests.support.data import ROOT
from tests.support.forked import start_mcp_server
from tests.support.ports import reserve_port
from tests.support.upstream import Workspace, outcome, reply, serving

SERVER = (sys.executable, str(ROOT / "tests/support/mcp_server.py"))
REVISIONS = {"current": "2026-07-28", "older": "2025-11-25", "sse": "2025-11-25"}


class HttpServer:
    """While it is down its port stays bound and refuses connections."""

    def __init__(self, revision):
        self.revision, self.port, self.process = revision, reserve_port(), None
        self.bind()
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def bind(self):
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(("127.0.0.1", self.port))

    def start(self):
        with self.socket:
            self.socket.listen()
            self.process = start_mcp_server(self.revision, self.socket)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.process = None
            self.bind()

    def close(self):
        self.kill()
        self.socket.close()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.fixture
async def cleanup():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def http_server(cleanup):
    def make(revision):
        server = HttpServer(revision)
        cleanup.callback(server.close)
        return server

    return make


@pytest.fixture
def start(cleanup, monkeypatch):
    """The source, and all that it has published."""
    monkeypatch.setattr(connection, "START_SECONDS", 60)
    monkeypatch.setattr(connection, "POLL_SECONDS", 600)

    async def start(**settings):
        published = []
        source = McpSource("t", McpSettings(**settings), published.append)
        cleanup.push_async_callback(source.aclose)
        await source.start()
        return source, published

    return start


async def check_calls(published, revision, marker):
    skills = {skill.name: skill for skill in published[-1].skills}
    assert [name for name, skill in skills.items() if skill.idempotent] == ["t.facts"]
    assert skills["t.facts"].description == "Describe this process."
    workspace = Workspace()
    provider = workspace.provider(skills.values())

    assert (await provider.execute("t.facts", {}))["revision"] == REVISIONS[revision]
    assert await provider.execute("t.shout", {"text": "é"}) == "É"
    assert (await outcome(provider, "t.shout", {"text": []})).error.code == "invalid_arguments"
    refused = await outcome(provider, "t.refuse")
    assert (refused.status, refused.error.retryable) == ("failed", False)
    assert "Out of stock." in refused.error.message
    assert workspace.files[(await provider.execute("t.draw", {}))["path"]] == b"\x89PNG"
    with mock.patch.object(Context, "progress", autospec=True, side_effect=Context.progress) as progress:
        assert await provider.execute("t.count", {}) == {"result": 2}
    progress.assert_called_once_with(mock.ANY, "half", done=1, total=2)

    impatient = workspace.provider([replace(skills["t.hang"], timeout=0.5)])
    late = await outcome(impatient, "t.hang", {"marker": str(marker)})
    assert (late.status, late.error.code) == ("unknown", "timeout")
    await until(lambda: not marker.exists() or marker.with_suffix(".cancelled").exists())

    await provider.execute("t.grow", {})
    await until(lambda: "t.grown" in [skill.name for skill in published[-1].skills])
    return provider


async def check_death_in_a_call(provider, marker, kill):
    call = asyncio.create_task(outcome(provider, "t.hang", {"marker": str(marker)}))
    await until(lambda: marker.exists() and marker.read_text())
    kill()
    result = await call
    assert (result.status, result.error.code, result.error.retryable) == ("unknown", "interrupted", False)


@pytest.mark.parametrize("revision", ["current", "older"])
async def test_a_server_over_stdio(start, revision, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    source, published = await start(command=(*SERVER, revision), env={"GIVEN": "yes"}, cwd=str(tmp_path))
    provider = await check_calls(published, revision, tmp_path / "slow")
    facts = await provider.execute("t.facts", {})
    assert (facts["environment"]["GIVEN"], facts["cwd"]) == ("yes", str(tmp_path))
    assert "hush" not in facts["environment"].values()

    os.kill(facts["pid"], signal.SIGKILL)
    await until(lambda: "t.grown" not in [skill.name for skill in published[-1].skills])
    pid = (await provider.execute("t.facts", {}))["pid"]

    await check_death_in_a_call(provider, tmp_path / "killed", lambda: os.kill(pid, signal.SIGKILL))
    calls = await asyncio.gather(*(provider.execute("t.facts", {}) for _ in range(8)))
    [pid] = {facts["pid"] for facts in calls}
    assert (tmp_path / "killed").read_text() == "began\n"
    assert not any(loaded.problems for loaded in published)

    await source.aclose()
    assert is_gone(pid)
    assert (await outcome(provider, "t.facts")).error.code == "unavailable"


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_server_over_http(start, http_server, revision, tmp_path):
    server = http_server(revision)
    _, published = await start(url=server.url, headers={"X-Key": "k"})
    assert (len(published[-1].skills), len(published[-1].problems)) == (0, 1)
    server.start()
    await until(lambda: published[-1].skills)
    provider = await check_calls(published, revision, tmp_path / "slow")
    assert (await provider.execute("t.facts", {}))["key"] == "k"

    await check_death_in_a_call(provider, tmp_path / "killed", server.kill)
    down = await outcome(provider, "t.shout", {"text": "a"})
    assert (down.status, down.error.code, down.error.retryable) == ("failed", "unavailable", True)
    assert published[-1].skills
    assert "not connected" in published[-1].problems[0].message
    server.start()
    assert await provider.execute("t.shout", {"text": "a"}) == "A"
    assert (published[-1].problems, (tmp_path / "killed").read_text()) == ([], "began\n")

    server.kill()
    server.start()
    first = await outcome(provider, "t.shout", {"text": "b"})
    assert first.result == "B" or first.error.code in ("unavailable", "interrupted")
    assert await provider.execute("t.shout", {"text": "c"}) == "C"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "either `command` or `url`"),
        ({"url": "nowhere"}, "URL must"),
        ({"command": ("a",), "headers": {"a": "b"}}, "`headers` goes with `url`"),
        ({"command": ("/no/such/program",)}, "cannot be started"),
        ({"command": (sys.executable, "-c", "print('hello')")}, "exited before it answered"),
    ],
)
async def test_a_server_that_cannot_start_is_a_problem(start, settings, cause):
    _, [loaded] = await start(**settings)
    [problem] = loaded.problems
    assert (problem.source, cause in problem.message) == ("mcp.t", True)


async def test_a_missing_extra_is_named(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    _, [loaded] = await start(command=SERVER)
    assert ".[mcp]" in loaded.problems[0].message


async def test_a_silent_server_holds_up_neither_start_nor_close(start, monkeypatch, tmp_path):
    monkeypatch.setattr(connection, "START_SECONDS", 0.05)
    marker = tmp_path / "pid"
    silent = f"import os, sys; print(os.getpid(), file=open({str(marker)!r}, 'w'), flush=True); sys.stdin.read()"
    source, [loaded] = await start(command=(sys.executable, "-c", silent))
    assert "has not answered" in loaded.problems[0].message
    await until(lambda: marker.exists() and marker.read_text())
    await source.aclose()
    assert is_gone(int(marker.read_text()))


@pytest.mark.parametrize(("answer", "cause"), [(reply(b"", 401), "HTTP 401"), (reply("x" * 2000), "too large")])
async def test_what_an_http_server_did_wrong_is_named(start, monkeypatch, answer, cause):
    monkeypatch.setattr(transports, "MAX_REPLY_BYTES", 1000)
    async with serving() as upstream:
        upstream.replies += [answer] * 2
        source, [loaded] = await start(url=upstream.url)
        await source.aclose()
    assert cause in loaded.problems[0].message


async def test_pages_of_tools_are_filtered_and_only_the_bad_one_is_skipped(start):
    def page(number, names, schema, **more):
        tools = [{"name": name, "inputSchema": {"type": "object", **schema}} for name in names]
        return answer(number, result={"tools": tools, **more})

    async with serving() as upstream:
        upstream.replies += [
            *opening()[:-1],
            page(3, ["bad"], {"properties": {"a": {"type": "whole number"}}}, nextCursor="2"),
            page(4, ["read file", "delete_file"], {}),
        ]
        source, [loaded] = await start(url=upstream.url, exclude=("delete_*",))
        await source.aclose()
    assert [skill.name for skill in loaded.skills] == ["t.read_file"]
    assert ["'bad' is skipped" in problem.message for problem in loaded.problems] == [True]


def answer(number, **fields):
    return reply({"jsonrpc": "2.0", "id": number, **fields})


def opening(*names):
    greeting = {"protocolVersion": "2024-11-05", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
    tools = [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in names]
    return [reply(b"", 400), answer(2, result=greeting), reply(b"", 202), answer(3, result={"tools": tools})]


async def test_a_name_means_the_tool_that_has_it(start):
    async with serving() as upstream:
        upstream.replies += opening("drop table", "drop_table")
        source, [loaded] = await start(url=upstream.url)
        await source.aclose()
    renamed, exact = loaded.skills
    assert (exact.name, exact.description) == ("t.drop_table", "drop_table")
    assert [renamed.name in problem.message for problem in loaded.problems] == [True]


TIMED_OUT = {"skillyard/status": "unknown", "skillyard/error": {"code": "timeout", "message": "Too slow."}}


@pytest.mark.parametrize(
    "fields",
    [
        {"error": {"code": -32001, "message": "Request timed out"}},
        {"result": {"content": [], "isError": True, "_meta": TIMED_OUT}},
    ],
    ids=["proxy", "skillyard"],
)
async def test_a_timeout_on_the_far_side_leaves_the_effect_unknown(start, fields):
    async with serving() as upstream:
        upstream.replies += [*opening("pay"), answer(4, **fields)]
        source, [loaded] = await start(url=upstream.url)
        call = await outcome(Workspace().provider(loaded.skills), "t.pay")
        await source.aclose()
    assert (call.status, call.error.retryable) == ("unknown", False)
    assert "timed out" in call.error.message or call.error.code == "timeout"
