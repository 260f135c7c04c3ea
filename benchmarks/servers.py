"""The servers that are measured, and how each is asked to add two numbers. It reads /proc, so it needs Linux."""

import asyncio
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.pressure import press
from tests.support.ports import reserve_port

ROOT = Path(__file__).resolve().parents[1]
ADD = '''
from skillyard import skill

@skill
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b
'''


@dataclass
class Exchange:
    """Request number n asks for n + 0, n + 1 and so on, one sum for each call."""

    path: str
    request: Callable
    sums: Callable
    calls: int = 1
    headers: dict = field(default_factory=dict)


def skillyard_calls(size):
    return Exchange(
        "/v1/calls",
        lambda n: {"calls": [{"name": "add", "arguments": {"a": n, "b": b}} for b in range(size)]},
        lambda step: [entry["result"] for entry in step["additional_output"]["results"]],
        size,
    )


def mcp_call(revision):
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": revision}
    meta = {}
    if revision >= "2026":
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": "add"}
        names = "io.modelcontextprotocol/protocolVersion", "io.modelcontextprotocol/clientCapabilities"
        meta = {"_meta": dict(zip(names, (revision, {}), strict=True))}
    return Exchange(
        "/mcp",
        lambda n: {
            "jsonrpc": "2.0",
            "id": n,
            "method": "tools/call",
            "params": {"name": "add", "arguments": {"a": n, "b": 0}} | meta,
        },
        lambda reply: [reply["result"]["structuredContent"]["result"]],
        headers=headers,
    )


BARE = Exchange("/add", lambda n: {"a": n, "b": 0}, lambda total: [total])
A2A = Exchange(
    "/",
    lambda n: {
        "jsonrpc": "2.0",
        "id": n,
        "method": "SendMessage",
        "params": {"message": {"messageId": f"m{n}", "role": "ROLE_USER", "parts": [{"data": {"a": n, "b": 0}}]}},
    },
    lambda reply: [reply["result"]["task"]["artifacts"][0]["parts"][0]["data"]["sum"]],
    headers={"A2A-Version": "1.0"},
)


def skillyard_command(folder):
    (folder / "skills").mkdir(parents=True, exist_ok=True)
    (folder / "skills/add.py").write_text(ADD)
    return [sys.executable, "-m", "skillyard", "serve"]


def peer_command(name):
    python = sys.executable if name == "bare" else ROOT / ".venv-peers" / name / "bin/python"
    options = "--loop=uvloop --http=httptools --no-access-log --no-proxy-headers --no-server-header --log-level=warning"
    return [python, "-m", "uvicorn", f"{name}_server:app", f"--app-dir={ROOT}/benchmarks/peers", *options.split()]


@dataclass
class Running:
    process: subprocess.Popen
    port: int
    start_seconds: float

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def mebibytes(self):
        return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024


@asynccontextmanager
async def running(command, folder, exchange):
    """The start time runs to the first right answer."""
    folder.mkdir(parents=True, exist_ok=True)
    port, began = reserve_port(), time.perf_counter()
    with (folder / "log").open("w") as log:
        environment = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
        process = subprocess.Popen([*command, "--port", str(port)], cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        while True:
            assert process.poll() is None and time.perf_counter() - began < 120, (folder / "log").read_text()
            try:
                await press(port, exchange, 0, connections=1)
                break
            except ConnectionError:
                await asyncio.sleep(0.005)
        yield Running(process, port, time.perf_counter() - began)
    finally:
        process.kill()
        process.wait()
