"""Work that goes on in the background for as long as the service does."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from skillyard.core.errors import Unavailable

RETRY_SECONDS = 1
FAILURES_TOLERATED = 2
# A loop that has gone this long without failing has recovered.
RECOVERED_SECONDS = 5

logger = logging.getLogger("skillyard")


class Loops:
    """No error ends a loop. It is logged, the loop carries on, and `check` names one that keeps failing."""

    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[None]] = []
        self._failures: dict[str, list[float]] = {}

    def start(self, name: str, run: Callable[[], Awaitable[object]], pause: float = 0) -> None:
        """Call `run` again and again, `pause` seconds apart. It may also be a loop of its own."""
        self._tasks.append(asyncio.create_task(self._repeat(name, run, pause)))

    def stop(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()

    def check(self) -> None:
        if failing := [name for name in self._failures if len(self._recent(name)) > FAILURES_TOLERATED]:
            raise Unavailable(f"{' and '.join(failing)} keeps failing. The log has the cause.", retryable=True)

    def _recent(self, name: str) -> list[float]:
        return [at for at in self._failures.get(name, ()) if at > time.monotonic() - RECOVERED_SECONDS]

    async def _repeat(self, name: str, run: Callable[[], Awaitable[object]], pause: float) -> None:
        while True:
            try:
                await run()
            except Unavailable as error:
                logger.warning("%s has to wait: %s", name, error.message)
            except Exception:
                logger.exception("%s failed, and carries on", name)
                self._failures[name] = [*self._recent(name), time.monotonic()]
            else:
                self._failures.pop(name, None)
                await asyncio.sleep(pause)
                continue
            await asyncio.sleep(RETRY_SECONDS)
