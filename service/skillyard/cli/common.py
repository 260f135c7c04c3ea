"""The options and the start-up that commands share."""

import asyncio
import codecs
import io
import json
import os
import re
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, redirect_stdout
from typing import TYPE_CHECKING, Any, NoReturn, TextIO, TypeVar

import click

if TYPE_CHECKING:
    from skillyard.runtime.runtime import Purpose, Runtime
    from skillyard.settings import Settings
    from skillyard.store.database import Database

Value = TypeVar("Value")
Command = TypeVar("Command", bound=Callable[..., Any])

# Skills share these with the service's own file work. Python would start only six on two cores.
EXECUTOR_THREADS = 32

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


store_options = _together(
    click.option("--data", metavar="DIR", help="The folder for the database and artifacts.  [default: .skillyard]"),
    click.option("--database", metavar="URL", help="Another database than the SQLite file in --data."),
    click.option("--config", metavar="FILE", help="The settings file.  [default: skillyard.toml]"),
)
runtime_options = _together(
    click.option(
        "--skills", metavar="DIR", multiple=True, help="A skills directory; repeat for more.  [default: skills]"
    ),
    store_options,
)
model_options = _together(
    click.option("--model", metavar="SPEC", help="local, openai:MODEL, anthropic:MODEL, or a name in the settings."),
    click.option("--model-url", metavar="URL", help="An OpenAI-compatible server, ending in /v1."),
)


def settings_from(flags: Mapping[str, Any]) -> "Settings":
    from skillyard.settings import load_settings

    return load_settings({name: value for name, value in flags.items() if value is not False and value != ()})


def run_command(
    flags: Mapping[str, Any], purpose: "Purpose", command: Callable[["Runtime", TextIO], Awaitable[int]]
) -> NoReturn:
    """Run a command against a started runtime, and exit with the status that it returns."""
    from skillyard.runtime import Runtime
    from skillyard.runtime.observability import configure_logs, configure_tracing

    settings, out = settings_from(flags), sys.stdout
    configure_logs(settings, for_people=True)
    configure_tracing()

    async def started(runtime: Runtime) -> int:
        async with runtime:
            return await command(runtime, out)

    # What a skill prints must not mix with the command's own output, which may be JSON.
    with redirect_stdout(sys.stderr):
        runtime = Runtime(settings, purpose)
        run_to_exit(runtime, started(runtime))


def with_database(flags: Mapping[str, Any], action: Callable[["Database", "Settings"], Awaitable[Value]]) -> Value:
    """For commands that need the store, and no skill."""
    from skillyard.runtime.storage import has_database, open_database, sqlite_path

    async def opened(settings: "Settings") -> Value:
        is_new = not has_database(settings)
        async with aclosing(await open_database(settings)) as database:
            if is_new:
                # A key that is made in the wrong folder would leave the real service open, with no sign of it.
                place = sqlite_path(settings).resolve()
                click.echo(f"Made a new database, {place}. For a service that is elsewhere, give its --data.", err=True)
            return await action(database, settings)

    return asyncio.run(opened(settings_from(flags)))


def run_to_exit(runtime: "Runtime", work: Awaitable[int]) -> NoReturn:
    from skillyard.engine import WatchedExecutor
    from skillyard.runtime.observability import flush_spans

    async def main() -> int:
        asyncio.get_running_loop().set_default_executor(WatchedExecutor(EXECUTOR_THREADS))
        status = await work
        flush_spans()
        if runtime.engine.services.threads.any_overdue:
            # Python would wait for ever on a thread that outlived its call. The call is already recorded as cut short.
            for stream in sys.__stdout__, sys.stderr:
                stream.flush() if stream else None
            os._exit(status)
        return status

    with asyncio.Runner(loop_factory=_fastest_loop()) as runner:
        sys.exit(runner.run(main()))


def _fastest_loop() -> Callable[[], asyncio.AbstractEventLoop] | None:
    if sys.platform == "win32":
        return None
    import uvloop

    return uvloop.new_event_loop


def print_json(value: object, out: TextIO, indent: int = 2) -> None:
    """JSON must be UTF-8, so for a stream that is not, it is written in ASCII, which reads alike in both."""
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    if codecs.lookup(out.encoding or "utf-8").name != "utf-8":
        text = re.sub(r"[^\x00-\x7f]+", lambda run: json.dumps(run[0])[1:-1], text)
    click.echo(text, out)


def escape_what_cannot_be_printed() -> None:
    """A Windows pipe is not UTF-8, and a command that has done its work must not then fail to say so."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def printable(text: str) -> str:
    """Text from a model or a skill must not be able to drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)
