"""The `[sandbox]` table."""

from typing import Annotated

from msgspec import Meta, Struct

MIB = 1 << 20


class SandboxSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """What a script is given, and the limits of one run. `unconfined` applies only where bubblewrap cannot run."""

    timeout: Annotated[float, Meta(gt=0)] = 60.0
    memory_bytes: Annotated[int, Meta(ge=32 * MIB)] = 1024 * MIB
    output_bytes: Annotated[int, Meta(gt=0)] = 64 * 1024
    file_bytes: Annotated[int, Meta(gt=0)] = 200 * MIB
    unconfined: bool = False
    install_packages: bool = False
    packages: tuple[str, ...] = ()
    shared_folders: tuple[str, ...] = ()
