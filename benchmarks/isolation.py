"""What isolation costs, and what it protects: python -m benchmarks.isolation. It needs Linux."""

import asyncio
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from benchmarks.pressure import press
from benchmarks.servers import Exchange, running, skillyard_calls, skillyard_command
from tests.support.service import Client, call, results

APART = """
import time
from skillyard import skill

async def add(a: int, b: int) -> int:
    return a + b

def add_in_thread(a: int, b: int) -> int:
    return a + b

def compute(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(10_000))

SKILLS = [
    skill(function, name=f"{function.__name__}.{place}", isolated=place == "apart", idempotent=True)
    for function in (add, add_in_thread, compute)
    for place in ("here", "apart")
]
"""
UNRULY = """
import ctypes, time
from skillyard import skill

@skill(isolated=True, timeout=2)
def spin():
    while True:
        pass

@skill(isolated=True)
def segfault():
    ctypes.string_at(0)

@skill(isolated=True, timeout=5)
def leak():
    kept = []
    while True:
        kept.append(b"x" * 2**20)

@skill(isolated=True, timeout=2)
def hang():
    time.sleep(1000)
"""
SETTINGS = "[isolation]\nmemory_bytes = 536870912\n"
PARTS = "overhead", "cores", "neighbours"


def sums_by(name):
    add = skillyard_calls(1)
    return Exchange(add.path, lambda n: {"calls": [{"name": name, "arguments": {"a": n, "b": 0}}]}, add.sums)


def cpu_seconds(pid):
    """Of a process and its living children."""
    threads = list(Path(f"/proc/{pid}/task").iterdir())
    children = [child for thread in threads for child in (thread / "children").read_text().split()]
    own = sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9
    return own + sum(map(cpu_seconds, children))


async def overhead(server, name, rounds):
    """The two take turns, so that a change in the machine's load falls on both."""
    latencies, cpu = {"here": [], "apart": []}, Counter()
    await press(server.port, sums_by(f"{name}.apart"), 0.2, connections=1)
    for _ in range(rounds):
        for place, seen in latencies.items():
            before = cpu_seconds(server.process.pid)
            seen += (await press(server.port, sums_by(f"{name}.{place}"), 0.25, connections=1)).latencies
            cpu[place] += cpu_seconds(server.process.pid) - before
    figures = {
        "median": [statistics.median(seen) for seen in latencies.values()],
        "quickest twentieth": [statistics.quantiles(seen, n=20)[0] for seen in latencies.values()],
        "CPU time": [cpu[place] / len(seen) for place, seen in latencies.items()],
    }
    for kind, (here, apart) in figures.items():
        print(f"{name}, {kind}: {here * 1000:.2f} ms in the service, {(apart - here) * 1000:.2f} ms more isolated")


async def cores(client, rounds):
    async def used(place, seconds):
        began = time.perf_counter()
        entries = results(await client.calls(*[call(f"compute.{place}", seconds=seconds)] * 2))
        assert [entry["status"] for entry in entries] == ["succeeded"] * 2
        return 2 * seconds / (time.perf_counter() - began)

    await used("apart", 0.5)
    for place in "here", "apart":
        best = max([await used(place, 0.5) for _ in range(rounds)])
        print(f"two computing calls, {place}: {best:.2f} cores at best")


async def neighbours(port, client, name, rounds, seconds):
    endings = Counter()

    async def misbehave(skill, stop):
        while not stop.is_set():
            (entry,) = results(await client.calls(call(skill)))
            endings[f"{skill} {entry['error']['code']}"] += 1

    alone, beside = [], []
    for _ in range(rounds):
        await press(port, sums_by(name), 1, connections=8)
        alone.append((await press(port, sums_by(name), seconds, connections=8)).rate)
        stop = asyncio.Event()
        unruly = [asyncio.create_task(misbehave(skill, stop)) for skill in ("spin", "spin", "segfault", "leak", "hang")]
        await asyncio.sleep(2)
        beside.append((await press(port, sums_by(name), seconds, connections=8)).rate)
        stop.set()
        await asyncio.gather(*unruly)
    shares = [f"{during / before:.0%}" for before, during in zip(alone, beside, strict=True)]
    print(f"{name}: {statistics.mean(alone):.0f} calls/s alone, {statistics.mean(beside):.0f} beside unruly skills")
    print(f"  it kept {sum(beside) / sum(alone):.0%} ({', '.join(shares)}), with no error. They ended: {dict(endings)}")


async def measure(folder, parts, rounds, seconds):
    command = skillyard_command(folder)
    for path, text in {"skills/apart.py": APART, "skills/unruly.py": UNRULY, "skillyard.toml": SETTINGS}.items():
        (folder / path).write_text(text)
    async with (
        running(command, folder, skillyard_calls(1)) as server,
        Client(f"http://127.0.0.1:{server.port}") as client,
    ):
        client.timeout = 300
        print(f"the first isolated call: {(await press(server.port, sums_by('add.apart'), 0, 1)).seconds:.2f} s")
        for name in ("add", "add_in_thread") if "overhead" in parts else ():
            await overhead(server, name, rounds * 3)
        if "cores" in parts:
            await cores(client, rounds)
        for name in ("add", "add.apart") if "neighbours" in parts else ():
            await neighbours(server.port, client, name, rounds, seconds)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--rounds", default=3)
@click.option("--seconds", default=6.0, help="Of load, with and without the unruly skills, in each round.")
def main(parts, rounds, seconds):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), parts or PARTS, rounds, seconds))


if __name__ == "__main__":
    main()
