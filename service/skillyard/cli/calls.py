"""The commands under `calls`."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any, TextIO, get_args

import click
import msgspec

from skillyard.cli.common import (
    json_option,
    print_json,
    printable,
    run_command,
    runtime_options,
    store_options,
    with_database,
)
from skillyard.core.calls import CallStatus
from skillyard.core.errors import InvalidRequest
from skillyard.core.permissions import DEFAULT_TENANT, Caller, account_of
from skillyard.core.values import JsonObject, encode

if TYPE_CHECKING:
    from skillyard.core.store import CallPage
    from skillyard.runtime import Runtime
    from skillyard.store.database import Database

SHOWN_CHARACTERS = 200


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("Write it as 2026-03-01 or 2026-03-01T14:30:00+01:00.") from None


class ListByDefault(click.Group):
    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        is_named = args and args[0] in (*self.commands, *context.help_option_names)
        return super().parse_args(context, args if is_named else ["list", *args])


@click.group(cls=ListByDefault)
def calls() -> None:
    """Find calls, and settle those that are unknown. With no command, it lists them."""


@calls.command("list")
@click.argument("words", nargs=-1)
@click.option("--skill", metavar="GLOB", help="Only calls of these skills.")
@click.option("--status", type=click.Choice(["running", *get_args(CallStatus)]), help="Only calls with this status.")
@click.option("--code", help="Only calls with this error code.")
@click.option("--task", metavar="ID", help="Only this task's calls.")
@click.option("--since", type=_time, metavar="TIME", help="Only calls from this ISO time on. With no zone it is UTC.")
@click.option("--until", type=_time, metavar="TIME", help="Only calls before this ISO time.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many to show.")
@click.option("--before", metavar="CURSOR", help="Go on from an earlier list.")
@click.option("--tenant", default=DEFAULT_TENANT, show_default=True, help="Whose calls to show.")
@store_options
@json_option
def list_calls(
    words: tuple[str, ...], tenant: str, data: str, database: str, config: str, as_json: bool, **filters: Any
) -> None:
    """List calls, newest first. WORDS are looked for in their arguments and errors.

    \b
    Example:
      skillyard calls --skill refund --status failed --since 2026-03-01
    """
    from skillyard.core.store import CallQuery
    from skillyard.store.index.search import SqlIndex

    async def find(opened: "Database", _: object) -> "CallPage":
        index = SqlIndex(opened)
        # Unlike a request, a command can wait for as long as that takes.
        async for _ in index.indexer.rounds(tenant):
            pass
        return await index.find_calls(account_of(tenant), CallQuery(q=" ".join(words), **filters))

    page = with_database({"data": data, "database": database, "config": config}, find)
    if as_json:
        print_json(page, sys.stdout)
        return
    for entry in page.calls:
        click.echo(_described(msgspec.json.decode(entry)))
    if page.has_more:
        click.echo(f"There are more. For the next, add --before {page.cursor}", err=True)
    elif not page.calls:
        click.echo("No call was found.", err=True)


@calls.command()
@click.argument("task_id")
@click.argument("call_id")
@click.argument("status", type=click.Choice(["succeeded", "failed", "undone"]))
@click.option("--result", metavar="JSON", default="null", help="What a call that succeeded would have returned.")
@click.option("--reason", help="Why, for the log.")
@click.option("--step", metavar="ID", help="The call's step, if calls of several steps have that id.")
@click.option("--resume", is_flag=True, help="Also run the calls that were skipped because of it.")
@click.option("--tenant", default=DEFAULT_TENANT, show_default=True, help="Whose task it is.")
@runtime_options
def resolve(task_id: str, tenant: str, result: str, step: str | None, resume: bool, **flags: Any) -> None:
    """Say what became of an unknown call, once you have checked.

    \b
    Example:
      skillyard calls resolve TASK_ID charge succeeded --result '{"receipt": "R-17"}' --resume
    """
    from skillyard.engine import Resolution, decode_step, read_as

    given = {name: flags.pop(name) for name in ("call_id", "status", "reason")} | {"step_id": step, "resume": resume}
    try:
        given["result"] = msgspec.json.decode(result.encode(errors="replace"))
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"""--result is not JSON: {error}. Text needs quotes, as in '"done"'.""") from None
    resolution = read_as(given, Resolution, "resolution")

    async def settle(runtime: "Runtime", out: TextIO) -> int:
        resumed = await runtime.engine.resolve(Caller(tenant, name="command line"), task_id, resolution)
        results = decode_step(await resumed.reply()).additional_output.results if resumed else []
        lines = [f"{entry.status:9}  {entry.id}" for entry in results]
        click.echo(printable("\n".join(lines) or f"{resolution.status:9}  {resolution.call_id}"), out)
        return 0

    run_command(flags, "work", settle)


def _described(entry: JsonObject) -> str:
    error = entry["error"]
    lines = [
        f"{entry['started_at'][:19]}Z  {entry['status']:9}  {entry['name']}  task={entry['task_id']} id={entry['id']}",
        f"  {encode(entry['arguments']).decode()}",
        *([f"  {error['code']}: {error['message']}"] if error else []),
    ]
    cut = (line if len(line) <= SHOWN_CHARACTERS else f"{line[:SHOWN_CHARACTERS]}…" for line in lines)
    return "\n".join(printable(line.replace("\n", " ")) for line in cut)
