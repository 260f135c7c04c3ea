"""The servers that are measured, and how each is asked to add two numbers. It reads /proc, so it needs Linux."""

import asyncio
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import httpx

from benchmarks.pressure import press
from tests.support.ports import reserve_port

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / ".venv-peers"
RESTATE_SETTINGS = """
disable-telemetry = true
log-filter = "warn"
listen-mode = "tcp"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
bind-port = {fabric}
admin.bind-port = {admin}
ingress.bind-port = {ingress}
"""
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
        lambda reply: [unwrapped(reply["result"]["structuredContent"])],
        headers=headers,
    )


def unwrapped(content):
    """Only the newer revision allows content that is no object."""
    return content["result"] if isinstance(content, dict) else content


BARE = Exchange("/add", lambda n: {"a": n, "b": 0}, lambda total: [total])
RESTATE = Exchange("/peer/add", BARE.request, BARE.sums)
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


def skillyard_command(folder, database=None):
    (folder / "skills").mkdir(parents=True, exist_ok=True)
    (folder / "skills/add.py").write_text(ADD)
    return [sys.executable, "-m", "skillyard", "serve", *(["--database", database] if database else [])]


def peer_python(name):
    return sys.executable if name == "bare" else PEERS / name / "bin/python"


def peer_command(name):
    options = "--loop=uvloop --http=httptools --no-access-log --no-proxy-headers --no-server-header --log-level=warning"
    server = f"{name}_server:app", f"--app-dir={ROOT}/benchmarks/peers"
    return [peer_python(name), "-m", "uvicorn", *server, *options.split()]


def family(pid):
    """The process and all that descend from it."""
    children = []
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):
            children += (thread / "children").read_text().split()
    return [pid, *(descendant for child in children for descendant in family(child))]


def cpu_seconds(*pids):
    """Of the processes and their descendants, those that have ended included."""
    ticks = 0
    for pid in chain.from_iterable(map(family, pids)):
        with suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


@dataclass
class Running:
    """`beside` are the ids of the server's other processes. A database is not among them."""

    process: subprocess.Popen
    port: int
    start_seconds: float
    beside: tuple = ()

    def cpu_seconds(self):
        return cpu_seconds(self.process.pid, *self.beside)

    def mebibytes(self):
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in (self.process.pid, *self.beside)]
        return sum(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) for status in statuses) / 1024


@contextmanager
def spawned(command, folder, **environment):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("a") as log:
        environment = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"} | environment
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


async def keep_trying(attempt, failures, folder, *processes):
    deadline = time.perf_counter() + 120
    while True:
        is_hopeful = all(process.poll() is None for process in processes) and time.perf_counter() < deadline
        assert is_hopeful, (folder / "log").read_text()
        with suppress(failures):
            return await attempt()
        await asyncio.sleep(0.005)


@asynccontextmanager
async def running(command, folder, exchange, **environment):
    """The start time runs to the first right answer."""
    port, began = reserve_port(), time.perf_counter()
    with spawned([*command, "--port", str(port)], folder, **environment) as process:
        await keep_trying(lambda: press(port, exchange, 0, connections=1), ConnectionError, folder, process)
        yield Running(process, port, time.perf_counter() - began)


@asynccontextmanager
async def running_restate(folder):
    """Restate's server, and the Python process that it calls, on hypercorn because Restate speaks HTTP/2 to it."""
    ports = {name: reserve_port() for name in ("fabric", "admin", "ingress", "service")}
    (folder / "restate.toml").write_text(RESTATE_SETTINGS.format(**ports))
    (program,) = PEERS.glob("restate/node_modules/@restatedev/restate-server-*/bin/restate-server")
    hypercorn = f"-m hypercorn restate_server:app --bind=127.0.0.1:{ports['service']} --workers=0 --worker-class=uvloop"
    began = time.perf_counter()
    with (
        spawned([program, "--config-file=restate.toml", "--no-logo"], folder) as server,
        spawned([peer_python("restate"), *hypercorn.split()], folder, PYTHONPATH=ROOT / "benchmarks/peers") as service,
    ):
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{ports['admin']}", trust_env=False) as admin:

            async def register():
                deployment = {"uri": f"http://127.0.0.1:{ports['service']}"}
                (await admin.post("/deployments", json=deployment)).raise_for_status()

            await keep_trying(register, httpx.HTTPError, folder, server, service)
        refusals = ConnectionError, AssertionError
        await keep_trying(lambda: press(ports["ingress"], RESTATE, 0, connections=1), refusals, folder, server, service)
        yield Running(server, ports["ingress"], time.perf_counter() - began, (service.pid,))
