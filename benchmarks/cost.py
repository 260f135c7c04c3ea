"""What one call costs on PostgreSQL, its indexing included: `python -m benchmarks.cost [CALLS_IN_A_REQUEST ...]`."""

import argparse
import asyncio
import tempfile
from pathlib import Path

import psycopg
import uvloop

from benchmarks.pressure import press
from benchmarks.servers import cpu_seconds, running, skillyard_calls, skillyard_command
from tests.support.postgres import Postgres
from tests.support.service import Client

SIZES = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"


async def catch_up(port, database):
    """A query of the index takes in what is still to do, without the pause that the background leaves."""
    async with Client(f"http://127.0.0.1:{port}") as client, asyncio.timeout(600):
        while database.execute("SELECT 1 FROM unindexed LIMIT 1").fetchall():
            await client.ok("GET", "/v1/calls", params={"limit": 1})


async def measure(postgres, folder, size, seconds):
    url, exchange = postgres.new_database(), skillyard_calls(size)
    async with running(skillyard_command(folder, url), folder, exchange) as server:
        with psycopg.connect(url, autocommit=True) as database:

            def spent():
                return server.cpu_seconds(), cpu_seconds(postgres.pid), *map(int, database.execute(SIZES).fetchone())

            await press(server.port, exchange, 0.5)
            await catch_up(server.port, database)
            before = spent()
            tally = await press(server.port, exchange, seconds)
            answered = spent()
            await catch_up(server.port, database)
            indexed = spent()
    calls = len(tally.latencies) * size
    for moment, after in ("Answered", answered), ("Indexed too", indexed):
        service, server, stored, logged = ((end - start) / calls for start, end in zip(before, after, strict=True))
        print(
            f"| {size} | {calls:,} | {moment} | {service * 1000:.3f} | {server * 1000:.3f} "
            f"| {stored:,.0f} | {logged:,.0f} |"
        )


async def main(sizes, seconds):
    print("| In a request | Calls | When | Service CPU ms | Database CPU ms | Bytes stored | Bytes of WAL |")
    print("|--:|--:|---|--:|--:|--:|--:|")
    with Postgres() as postgres:
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                await measure(postgres, Path(folder), size, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1, 16])
    parser.add_argument("--seconds", type=float, default=4)
    uvloop.run(main(**vars(parser.parse_args())))
