"""Finding calls among a million: `python -m benchmarks.calls [sqlite] [postgres]`."""

import argparse
import asyncio
import random
import sqlite3
import tempfile
import time
from contextlib import ExitStack, aclosing, closing
from datetime import timedelta
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import psycopg
import uvloop

from benchmarks.pressure import press
from benchmarks.servers import running, skillyard_calls, skillyard_command
from skillyard.core.values import digest, encode, new_id, now
from skillyard.runtime.storage import open_database
from skillyard.settings import Settings
from skillyard.store.database import json_list
from skillyard.store.index.entries import CallEvent, IndexedCall
from skillyard.store.index.indexer import Indexer
from tests.support.postgres import Postgres
from tests.support.service import Client

START = now() - timedelta(days=31)
SKILLS = {"lookup": 600, "charge": 250, "refund": 50} | {f"shop.job_{n}": 1 for n in range(100)}
STATUSES = {"succeeded": 9500, "failed": 490, "skipped": 9, "unknown": 1}
CITIES = ["Lisbon", "Oslo", "Quito", "Kyoto", "Accra"]


def day(number):
    return (START + timedelta(days=number)).isoformat()


QUERIES = [
    {},
    {"skill": "refund"},
    {"skill": "shop.*"},
    {"skill": "*job_7"},
    {"status": "unknown"},
    {"status": "cancelled"},
    {"code": "declined"},
    {"since": day(3), "until": day(4)},
    {"q": "oslo"},
    {"q": "ORD-1234"},
    {"q": "nowhere"},
    {"skill": "refund", "status": "failed", "since": day(23)},
    {"skill": "charge", "status": "unknown"},
    {"q": "declined kyoto", "skill": "shop.*"},
]


def rows(count):
    """A month of calls, four to a task. They go straight into the index, since as requests they would take minutes."""
    chance = random.Random(0)
    skills, statuses = (chance.choices(list(kinds), list(kinds.values()), k=count) for kinds in (SKILLS, STATUSES))
    for number, (name, status) in enumerate(zip(skills, statuses, strict=True)):
        if number % 4 == 0:
            task_id = new_id()
        data = {"id": f"c{number % 4}", "name": name, "status": status, "result": {"total": number}, "parent_id": None}
        data["arguments"] = {"order": f"ORD-{number}", "city": chance.choice(CITIES)}
        data["error"] = {"code": "declined", "message": "The card was declined."} if status == "failed" else None
        event = CallEvent(3, "call.finished", task_id, task_id, START + timedelta(days=30 * number / count), data)
        call = IndexedCall.first_seen(event, 1)
        call.take(event)
        place = call.position, task_id, digest(data["id"]), 1, "default", f"skill:{name}", status, task_id, 3
        yield *place, json_list(call.terms), encode(call.entry)


def fill(folder, url, count):
    terms = "INSERT INTO call_terms SELECT DISTINCT value, tenant, position FROM calls, {} WHERE last_event = 3 AND "
    terms += "step_id = task_id ORDER BY 1, 2, 3"
    if url:
        with psycopg.connect(url) as connection:
            with connection.cursor().copy("COPY calls FROM STDIN") as copy:
                for row in rows(count):
                    copy.write_row(row)
            connection.execute("SET work_mem = '256MB'")
            connection.execute(terms.format("json_array_elements_text(terms::json)"))
    else:
        with closing(sqlite3.connect(folder / ".skillyard/skillyard.db")) as database, database:
            database.executemany(f"INSERT INTO calls VALUES ({', '.join('?' * 11)})", rows(count))
            database.execute(terms.format("json_each(terms)"))


async def measure(folder, url, count):
    command = [*skillyard_command(folder), *(["--database", url] if url else [])]
    settings = Settings(data=str(folder / ".skillyard"), database=url)
    async with aclosing(await open_database(settings)):
        await asyncio.to_thread(fill, folder, url, count)
    async with running(command, folder, skillyard_calls(1)) as server:
        async with Client(f"http://127.0.0.1:{server.port}") as client:
            for query in QUERIES:
                times = []
                for _ in range(9):
                    began = time.perf_counter()
                    page = await client.ok("GET", "/v1/calls", params=query)
                    times.append(time.perf_counter() - began)
                print(f"  {median(times) * 1000:6.1f} ms  {len(page['calls']):3} calls  ?{urlencode(query)[:70]}")
        before = server.cpu_seconds()
        made = len((await press(server.port, skillyard_calls(1), 3)).latencies)
        making = server.cpu_seconds() - before
    async with aclosing(await open_database(settings)) as database:
        before = time.process_time()
        async for _ in Indexer(database).rounds():
            pass
        indexing = time.process_time() - before
    print(
        f"  Indexing a request of one call takes {indexing / made * 1e6:.0f} µs of CPU, {indexing / making:.2f} of it"
    )


async def main(stores, calls):
    for store in stores:
        print(f"{store}, {calls:,} calls:")
        with tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".bench-") as folder, ExitStack() as stack:
            await measure(Path(folder), stack.enter_context(Postgres()).url() if store == "postgres" else None, calls)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=["sqlite", "postgres"])
    parser.add_argument("--calls", type=int, default=1_000_000)
    uvloop.run(main(**vars(parser.parse_args())))
