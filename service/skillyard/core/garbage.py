"""When a serving process collects its garbage."""

import gc

from skillyard.core.limits import MIB

YOUNG_OBJECTS = 100_000
LARGE_BYTES = 16 * 1024
BYTES_PER_COLLECTION = 128 * MIB

# It stays None in someone else's program, whose collector is its own affair.
_uncollected_bytes: int | None = None


def tune_collector() -> None:
    """What was loaded stays for good, and requests in flight end soon, so neither need be walked again and again."""
    global _uncollected_bytes
    _uncollected_bytes = 0
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)


def note_large_value(size: int) -> None:
    """Python counts objects and not bytes, and the traceback of one failed call holds on to all of its step."""
    global _uncollected_bytes
    if _uncollected_bytes is not None:
        _uncollected_bytes += size
        if _uncollected_bytes >= BYTES_PER_COLLECTION:
            _uncollected_bytes = 0
            gc.collect()
