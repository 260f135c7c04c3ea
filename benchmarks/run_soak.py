"""Pushes background runs through PostgreSQL's queue: python -m benchmarks.run_soak [RUNS]

One replica accepts them while it and a `skillyard worker` do them. The sweep is turned off in both, so a run that the
queue lost, or stalled on, would never end. The first runs are held until half of all are queued, so there is a backlog.
"""

import asyncio
import re
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import psycopg

from tests.support.postgres import Postgres
from tests.support.service import COMMAND, Client, Process, call, until

PRODUCERS = 32
STALL_SECONDS = 15
SLICES = 10
SKILLS = '''
import asyncio, os
from skillyard import skill
from skillyard.engine.task import recovery

assert recovery.SWEEP_SECONDS
recovery.SWEEP_SECONDS = 10**6
effects = open("effects", "ab", buffering=0)

@skill(timeout=3600)
async def mark(number: int) -> None:
    """Leave a trace that is not in the store."""
    while not os.path.exists("go"):
        await asyncio.sleep(0.2)
    effects.write(b"%d %d\\n" % (number, os.getpid()))
'''


async def produce(url: str, numbers: range) -> None:
    async with Client(url) as client:
        for number in numbers:
            task_id = await client.create_task(calls=[call("mark", number=number)])
            await client.ok("POST", f"/v1/tasks/{task_id}/run")


async def watch(database: psycopg.AsyncConnection, runs: int, gate: Path) -> tuple[int, float, list[float]]:
    """The deepest that the queue got, when the runs were let go, and when each ended."""
    while (deepest := await count(database, "procrastinate_jobs")) < runs // 2:
        await asyncio.sleep(1)
    gate.touch()
    began, done, moved_at = time.time(), 0, time.monotonic()
    while done < runs:
        await asyncio.sleep(1)
        now_done = await count(database, "tasks WHERE status = 'completed'")
        deepest = max(deepest, await count(database, "procrastinate_jobs"))
        if now_done > done:
            done, moved_at = now_done, time.monotonic()
        elif time.monotonic() - moved_at > STALL_SECONDS:
            raise RuntimeError(f"Stalled after {done} runs.")
    ends = await (await database.execute("SELECT updated FROM tasks ORDER BY updated")).fetchall()
    return deepest, began, [end for (end,) in ends]


async def count(database: psycopg.AsyncConnection, rows: str) -> int:
    return (await (await database.execute(f"SELECT count(*) FROM {rows}")).fetchone())[0]


async def soak(folder: Path, url: str, runs: int) -> bool:
    (folder / "skills").mkdir()
    (folder / "skills/mark.py").write_text(SKILLS)
    worker = Process(folder, "--database", url, command=(*COMMAND, "worker"))
    try:
        async with (
            Process(folder, "--database", url) as server,
            await psycopg.AsyncConnection.connect(url, autocommit=True) as database,
        ):
            await until(lambda: "Working jobs" in worker.log.read_text())
            producers = [produce(server.url, range(first, runs, PRODUCERS)) for first in range(PRODUCERS)]
            (deepest, began, ends), *_ = await asyncio.gather(watch(database, runs, folder / "go"), *producers)

            async def is_empty() -> bool:
                return await count(database, "procrastinate_jobs") == 0

            await until(is_empty)
            made = await (await database.execute("SELECT last_value FROM procrastinate_jobs_id_seq")).fetchone()
    finally:
        worker.kill()
    effects = [line.split() for line in (folder / "effects").read_text().splitlines()]
    by_process = Counter(int(pid) for _, pid in effects)
    warnings = re.findall(r'.*"level": "(?:warning|error)".*', server.log.read_text() + worker.log.read_text())
    marks = [began, *(ends[(runs * part) // SLICES - 1] for part in range(1, SLICES + 1))]
    once_each = sorted(int(number) for number, _ in effects) == list(range(runs))
    print(f"{runs} runs in {ends[-1] - began:.0f} s from their release: {runs / (ends[-1] - began):.0f} a second")
    print("Rate in each tenth:", *(f"{runs / SLICES / (end - start):.0f}" for start, end in pairwise(marks)))
    print(f"Longest time with no run ending: {max(b - a for a, b in pairwise([began, *ends])):.2f} s")
    print(f"Jobs made: {made[0]}. Most in the queue: {deepest}. Left: 0")
    print(f"Done by the replica: {by_process[server.process.pid]}. By the worker: {by_process[worker.process.pid]}")
    print(f"Each ran exactly once: {once_each}. Warnings: {len(warnings)}", *warnings[:5], sep="\n")
    return once_each and made[0] >= runs and not warnings


def main() -> None:
    runs = max(int(sys.argv[1]), SLICES) if len(sys.argv) > 1 else 20_000
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if asyncio.run(soak(Path(folder), postgres.url(), runs)) else 1)


if __name__ == "__main__":
    main()
