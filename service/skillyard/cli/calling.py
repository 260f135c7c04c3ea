"""The commands `call` and `run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from skillyard.cli.common import json_option, model_options, print_json, printable, run_command, runtime_options
from skillyard.core.errors import InvalidRequest, SettingsError
from skillyard.core.values import Json, JsonObject

if TYPE_CHECKING:
    from skillyard.engine import Input
    from skillyard.runtime import Runtime

file_option = click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Put a file in the task's workspace; repeat for more.",
)
output_option = click.option(
    "--output", type=click.Path(file_okay=False, path_type=Path), help="Copy the files that it writes to this folder."
)


@click.command()
@click.argument("name")
@click.argument("arguments", metavar="[JSON]", default="{}")
@file_option
@output_option
@runtime_options
@json_option
def call(name: str, arguments: str, files: tuple[Path, ...], output: Path | None, as_json: bool, **flags: Any) -> None:
    """Call one skill and print its result. No server is needed.

    JSON holds the arguments; give - to read them from standard input. With --json it prints the call's whole entry.

    \b
    Example:
      skillyard call calculate '{"expression": "2 + 3"}'
    """
    calls = [{"name": name, "arguments": {"$literal": _parsed(arguments)}}]

    async def run_one(runtime: "Runtime", out: TextIO) -> int:
        from skillyard.cli.terminal import run_task
        from skillyard.engine import whole_result

        step = await run_task(runtime, _input("", {"calls": calls}, files), output, lambda _: None)
        if not step.additional_output.results:
            raise InvalidRequest(step.output or "")
        entry = await whole_result(runtime.engine.services, step.task_id, step.additional_output.results[0])
        if as_json:
            print_json(entry, out)
        elif entry.error:
            click.secho(printable(f"{entry.status} ({entry.error.code}): {entry.error.message}"), err=True, fg="red")
            for problem in runtime.catalog.snapshot.problems if entry.error.code == "unknown_skill" else ():
                click.echo(printable(str(problem)), err=True)
        else:
            print_json(entry.result, out)
        for repair in () if as_json else entry.repairs:
            click.echo(printable(f"Repaired: {repair}"), err=True)
        return 0 if entry.status == "succeeded" else 1

    run_command(flags, "work", run_one)


@click.command()
@click.argument("text")
@file_option
@output_option
@click.option("--memory", metavar="KEY", help="Share remembered facts with other tasks that have this key.")
@runtime_options
@model_options
@click.option("--json", "as_json", is_flag=True, help="Print the task's events, one JSON object to a line.")
def run(
    text: str, files: tuple[Path, ...], output: Path | None, memory: str | None, as_json: bool, **flags: Any
) -> None:
    """Give a model a task, and watch it work. No server is needed.

    \b
    Example:
      skillyard run --model local "What is 17 * 23?"
    """

    async def run_whole(runtime: "Runtime", out: TextIO) -> int:
        from skillyard.cli.live import LiveView, print_event
        from skillyard.cli.terminal import run_task

        if not runtime.engine.services.models:
            raise SettingsError("A task needs a model. Give --model local, openai:MODEL or anthropic:MODEL.")
        show = (lambda event: print_event(event, out)) if as_json else LiveView(out)
        step = await run_task(runtime, _input(text, {"memory": memory} if memory else {}, files), output, show)
        return 1 if step.additional_output.error else 0

    run_command(flags, "work", run_whole)


def _input(text: str, additional_input: JsonObject, files: tuple[Path, ...]) -> "Input":
    from skillyard.engine import Input, file_chunks

    return Input(text, additional_input, [(path.name, file_chunks(path)) for path in files])


def _parsed(arguments: str) -> Json:
    from skillyard.api.bodies import parse_json
    from skillyard.core.limits import Limits

    content = sys.stdin.buffer.read() if arguments == "-" else arguments.encode(errors="surrogateescape")
    try:
        value = parse_json(content, "", Limits())
    except InvalidRequest as error:
        message = error.message.replace("The body is", "The arguments are")
        raise InvalidRequest(f"""{message} Write them as in '{{"a": 1}}'.""", error.code) from None
    return {} if value is None else value
