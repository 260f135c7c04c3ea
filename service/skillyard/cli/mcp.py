"""The command `mcp`."""

import os
import signal
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TextIO

import click

from skillyard.cli.common import model_options, run_command, runtime_options
from skillyard.core.errors import SettingsError

if TYPE_CHECKING:
    from skillyard.runtime import Runtime


@click.command()
@click.option("--reload", is_flag=True, help="Take up changes in the skills directories.")
@click.option("--conversation", metavar="NAME", help="Share files and remembered facts among the calls.")
@runtime_options
@model_options
def mcp(conversation: str | None, **flags: Any) -> None:
    """Serve the skills to one MCP client. It speaks over standard input and output."""
    from skillyard.api.mcp import NEEDS_EXTRA

    if find_spec("mcp") is None:
        raise SettingsError(NEEDS_EXTRA)
    reader, writer = _take_standard_streams()
    # A read of the pipe cannot be interrupted, and the record survives a sudden stop.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    async def serve(runtime: "Runtime", _: TextIO) -> int:
        from skillyard.api.mcp.stdio import serve_stdio

        for problem in runtime.catalog.snapshot.problems:
            click.echo(str(problem), err=True)
        await serve_stdio(runtime, reader, writer, conversation or None)
        return 0

    run_command(flags, "work", serve)


def _take_standard_streams() -> tuple[TextIO, TextIO]:
    """Done before any skill file is imported, so that no print, C library or subprocess ever touches the protocol."""
    sys.stdout.flush()
    reader = os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace")
    writer = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    return reader, writer
