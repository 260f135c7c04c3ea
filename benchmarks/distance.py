"""The rate on PostgreSQL as the round trip to it grows: `python -m benchmarks.distance [MILLISECONDS ...]`."""

import argparse
import asyncio
import multiprocessing
import socket
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from statistics import median

import psycopg

from benchmarks.pressure import press
from benchmarks.servers import running, skillyard_calls, skillyard_command
from tests.support.postgres import Postgres


def relay(source, target, seconds):
    """Each piece is late by the same time, however many are on their way. Threads sleep more exactly than a loop."""
    pieces = SimpleQueue()

    def receive():
        with suppress(OSError):
            while piece := source.recv(1 << 18):
                pieces.put((time.monotonic() + seconds, piece))
        pieces.put(None)

    def send():
        with suppress(OSError):
            for due, piece in iter(pieces.get, None):
                if (wait := due - time.monotonic()) > 0:
                    time.sleep(wait)
                target.sendall(piece)
            target.shutdown(socket.SHUT_WR)

    for half in receive, send:
        threading.Thread(target=half, daemon=True).start()


def proxy(listener, port, round_trip):
    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        relay(*ends, round_trip / 2)
        relay(*reversed(ends), round_trip / 2)


@contextmanager
def distant_database(postgres, milliseconds):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = listener, postgres.port, milliseconds / 1000
        process = multiprocessing.get_context("spawn").Process(target=proxy, args=arguments)
        process.start()
        try:
            yield postgres.new_database().replace(f":{postgres.port}/", f":{listener.getsockname()[1]}/")
        finally:
            process.kill()
            process.join()


def round_trip(url):
    times = []
    with psycopg.connect(url, autocommit=True) as connection:
        for _ in range(15):
            began = time.perf_counter()
            connection.execute("SELECT 1")
            times.append(time.perf_counter() - began)
    return median(times)


async def measure(url, seconds, connections):
    exchange, trip = skillyard_calls(1), round_trip(url)
    with tempfile.TemporaryDirectory() as folder:
        async with running(skillyard_command(Path(folder), url), Path(folder), exchange) as server:
            await press(server.port, exchange, 1, connections)
            lone = await press(server.port, exchange, 0.5, connections=1)
            tally = await press(server.port, exchange, seconds, connections)
    return trip * 1000, tally.rate, lone.median * 1000


async def main(delays, rounds, seconds, connections):
    figures = defaultdict(list)
    with Postgres() as postgres:
        for _ in range(rounds):
            for delay in delays:
                with distant_database(postgres, delay) as url:
                    figures[delay].append(await measure(url, seconds, connections))
    medians = {delay: [median(column) for column in zip(*rows, strict=True)] for delay, rows in figures.items()}
    print("| Added ms | Measured round trip ms | Calls/s | Of the first row's rate | Lone caller's median ms |")
    print("|--:|--:|--:|--:|--:|")
    for delay, (trip, rate, lone) in medians.items():
        print(f"| {delay:g} | {trip:.2f} | {rate:,.0f} | {rate / medians[delays[0]][1]:.0%} | {lone:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("delays", nargs="*", type=float, default=[0, 2, 20], help="Even 0 goes through the proxy.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--connections", type=int, default=32)
    asyncio.run(main(**vars(parser.parse_args())))
