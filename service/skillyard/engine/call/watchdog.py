"""Watches, from a thread of its own, for skills that keep the event loop from running."""

import asyncio
import logging
import sys
import threading
import time
from contextlib import suppress

from skillyard.engine.call.active import SKILL_TASK
from skillyard.engine.call.threads import Threads

TICK_SECONDS = 0.1
BLOCKED_SECONDS = 1
# The loop gives up the interpreter's lock at every read and write, and a thread that computes then keeps it for a whole
# switch interval. So the interval is cut while any thread may be computing.
SHORT_SWITCH_SECONDS = 0.00002

logger = logging.getLogger("skillyard.calls")


class Watchdog:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._asked_at: float | None = None
        self._is_reported = False
        self._stopping = threading.Event()
        threading.Thread(target=self._watch, name="skillyard-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        usual: float | None = None
        while not self._stopping.wait(TICK_SECONDS) and not self._loop.is_closed():
            if self._threads.longest_run() > TICK_SECONDS / 10:
                usual = usual or sys.getswitchinterval()
                sys.setswitchinterval(SHORT_SWITCH_SECONDS)
            elif usual:
                sys.setswitchinterval(usual)
                usual = None
            self._check_loop()
        if usual:
            sys.setswitchinterval(usual)

    def _check_loop(self) -> None:
        if (asked_at := self._asked_at) is None:
            self._asked_at = time.monotonic()
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._answer)
        elif time.monotonic() - asked_at > BLOCKED_SECONDS and not self._is_reported:
            self._is_reported = True
            self._report()

    def _answer(self) -> None:
        self._asked_at, self._is_reported = None, False

    def _report(self) -> None:
        task, frame = asyncio.current_task(self._loop), sys._current_frames().get(self._loop_thread)
        name = task.get_name() if task else ""
        place = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown place"
        if name.startswith(SKILL_TASK):
            logger.warning(
                "The %s has blocked the event loop for over %g s, at %s. That stalls every other call, and no timeout "
                "can end it. Make it a plain def, or declare it with isolated=True.",
                *(name, BLOCKED_SECONDS, place),
            )
        elif task:
            logger.warning("The event loop has been held up for over %g s, now at %s.", BLOCKED_SECONDS, place)
