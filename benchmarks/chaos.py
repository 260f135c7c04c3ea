"""The long form of the chaos test: `python -m benchmarks.chaos [CALLS] [SEED] [WIDTH]`."""

import asyncio
import sys
import tempfile
from pathlib import Path

from tests.support.chaos import Chaos


def main(calls=10_000, seed=1, width=0):
    with tempfile.TemporaryDirectory() as folder:
        chaos = Chaos(Path(folder), seed, width)
        statuses = asyncio.run(chaos.run(calls))
    print(f"{statuses.total()} calls in {len(chaos.tasks)} tasks: {dict(statuses)}. Faults: {dict(chaos.injected)}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
