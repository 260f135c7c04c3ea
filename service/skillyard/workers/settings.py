"""The `[isolation]` table."""

from typing import Annotated

from msgspec import Meta, Struct

from skillyard.core.limits import MIB


class IsolationSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The worker processes in which `isolated` skills run."""

    processes: Annotated[int, Meta(gt=0, description="Isolated calls running at once. The rest queue.")] = 8
    memory_bytes: Annotated[int, Meta(ge=128 * MIB, description="One worker's memory, on Linux.")] = 2048 * MIB
