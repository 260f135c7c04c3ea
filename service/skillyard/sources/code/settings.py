"""The `[code]` table."""

from typing import Annotated

from msgspec import Meta, Struct

from skillyard.core.limits import MIB


class CodeSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The limits of `run_code`."""

    timeout: Annotated[float, Meta(gt=0, description="Seconds for a program, with the calls that it makes.")] = 300
    compute_seconds: Annotated[float, Meta(gt=0, description="Seconds that a program's own code may run.")] = 10
    memory_bytes: Annotated[int, Meta(ge=MIB, description="A program's memory.")] = 128 * MIB
    calls: Annotated[int, Meta(gt=0, description="Calls that a program may make.")] = 1000
    value_bytes: Annotated[int, Meta(gt=0, description="Its calls' arguments and its value, in all.")] = 32 * MIB
    output_bytes: Annotated[int, Meta(gt=0, description="What is kept of all that a program prints.")] = 64 * 1024
    programs: Annotated[int, Meta(gt=0, description="Programs running at once. The rest queue.")] = 64
