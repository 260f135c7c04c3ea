"""One durable `add` a request, beside other servers in the same run: `make bench`, or `python -m benchmarks.load`."""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import NamedTuple

import uvloop

from benchmarks.pressure import press
from benchmarks.servers import (
    A2A,
    BARE,
    RESTATE,
    cpu_seconds,
    mcp_call,
    peer_command,
    running,
    running_restate,
    skillyard_calls,
    skillyard_command,
)
from tests.support.postgres import Postgres

WARM_SECONDS = 0.5
LONE_SECONDS = 0.5
# A row's name begins with that of its server. MCP rows that name no revision use the newer, which is the faster.
ROWS = {
    "skillyard": skillyard_calls(1),
    "mcp": mcp_call("2026-07-28"),
    "skillyard-batches": skillyard_calls(16),
    "skillyard-mcp": mcp_call("2026-07-28"),
    "restate": RESTATE,
    "skillyard-postgres": skillyard_calls(1),
    "dbos": BARE,
    "skillyard-mcp-2025": mcp_call("2025-11-25"),
    "mcp-2025": mcp_call("2025-11-25"),
    "fastmcp": mcp_call("2026-07-28"),
    "fastmcp-2025": mcp_call("2025-11-25"),
    "a2a": A2A,
    "bare": BARE,
}
ON_POSTGRES = {"skillyard-postgres", "dbos"}
# The ratio that a row shows: the calls a second of one of our rows, over those of a peer's.
RATIOS = {
    "skillyard": ("skillyard", "mcp"),
    "skillyard-batches": ("skillyard-batches", "mcp"),
    "skillyard-mcp": ("skillyard-mcp", "mcp"),
    "skillyard-mcp-2025": ("skillyard-mcp-2025", "mcp-2025"),
    "skillyard-postgres": ("skillyard-postgres", "dbos"),
    "dbos": ("skillyard-postgres", "dbos"),
}


class Figures(NamedTuple):
    requests: float
    calls: float
    p99_ms: float
    lone_ms: float
    cpu_ms: float
    database_ms: float
    mebibytes: float
    start_seconds: float


def started(row, folder, url):
    server = row.partition("-")[0]
    if server == "restate":
        return running_restate(folder)
    if server == "skillyard":
        return running(skillyard_command(folder, url), folder, ROWS[row])
    return running(peer_command(server), folder, ROWS[row], DATABASE_URL=url or "")


async def measure(row, folder, seconds, postgres):
    exchange, database = ROWS[row], [postgres.pid] if postgres else []
    async with started(row, folder, postgres and postgres.new_database()) as server:
        await press(server.port, exchange, WARM_SECONDS)
        lone = await press(server.port, exchange, LONE_SECONDS, connections=1)
        before = server.cpu_seconds(), cpu_seconds(*database)
        tally = await press(server.port, exchange, seconds)
        spent = server.cpu_seconds() - before[0], cpu_seconds(*database) - before[1]
        times = tally.p99, lone.median, *(cpu / len(tally.latencies) for cpu in spent)
        rates = tally.rate, tally.rate * exchange.calls
        return Figures(*rates, *(time * 1000 for time in times), server.mebibytes(), server.start_seconds)


def report(figures):
    """Each ratio is taken within a round, and given as the median of the rounds with their range."""
    print(
        "| Server | Requests/s | Calls/s | p99 ms | Lone caller's median ms | CPU ms a request "
        "| PostgreSQL's CPU ms | MiB | Start s | Ratio of calls/s |"
    )
    print(f"|---{'|--:' * 8}|---|")
    for row, rounds in figures.items():
        middle = Figures(*map(median, zip(*rounds, strict=True)))
        ours, theirs = RATIOS.get(row, ("skillyard", row))
        ratio = ""
        if ours in figures and theirs in figures:
            ratios = [one.calls / other.calls for one, other in zip(figures[ours], figures[theirs], strict=True)]
            ratio = f"{ours} / {theirs}: {median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        database = f"{middle.database_ms:.2f}" if row in ON_POSTGRES else ""
        print(
            f"| {row} | {middle.requests:,.0f} | {middle.calls:,.0f} | {middle.p99_ms:.1f} | {middle.lone_ms:.2f} "
            f"| {middle.cpu_ms:.2f} | {database} | {middle.mebibytes:.0f} | {middle.start_seconds:.2f} | {ratio} |"
        )


async def main(rows, rounds, seconds, minutes):
    figures, began = defaultdict(list), time.monotonic()
    with Postgres() if ON_POSTGRES.intersection(rows) else nullcontext() as postgres:
        for done in range(1, rounds + 1):
            for row in rows:
                with tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".bench-") as folder:
                    database = postgres if row in ON_POSTGRES else None
                    figures[row].append(await measure(row, Path(folder), seconds, database))
            taken = time.monotonic() - began
            print(f"Round {done} ended after {taken:.0f} s.", file=sys.stderr)
            if taken / done * (done + 1) > minutes * 60:
                break
    report(figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"Any of {', '.join(ROWS)}. All by default.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="How long each row is under load in a round.")
    parser.add_argument("--minutes", type=float, default=3.8, help="Begin no round that would end later than this.")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")
    uvloop.run(main(list(dict.fromkeys(options.rows or ROWS)), options.rounds, options.seconds, options.minutes))
