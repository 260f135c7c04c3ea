"""Other processes that compute for the service."""

import os
import sys
from contextlib import suppress

NICENESS = 10


def lower_priority(pid: int, is_group: bool = False) -> None:
    """Where the cores are all busy, the service's own work goes first."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.setpriority(
                os.PRIO_PGRP if is_group else os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, 0) + NICENESS
            )
