"""The commands under `keys`."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import click

from skillyard.cli.common import json_option, print_json, store_options, with_database
from skillyard.core.permissions import DEFAULT_TENANT, Caller

if TYPE_CHECKING:
    from skillyard.runtime.keys import Keys
    from skillyard.runtime.revoking import Work
    from skillyard.store.database import Database

Value = TypeVar("Value")
CANCEL_SECONDS = 5
LISTED = 20


@click.group()
def keys() -> None:
    """Manage API keys. Once one exists, every route that gives or takes data needs one."""


@keys.command()
@click.argument("name")
@click.option("--tenant", default=DEFAULT_TENANT, show_default=True, help="Whose tasks, state and credentials it sees.")
@click.option("--allow", metavar="GLOB", multiple=True, help="Skills that it may use; repeat for more.  [default: all]")
@click.option("--admin", is_flag=True, help="Let it register skills and read metrics.")
@click.option("--no-approve", is_flag=True, help="Let it drive tasks, but not approve their calls.")
@click.option("--rate", type=click.IntRange(1), metavar="N", help="Requests a minute, in each process.")
@store_options
def create(
    name: str, tenant: str, allow: tuple[str, ...], admin: bool, no_approve: bool, rate: int | None, **flags: Any
) -> None:
    """Make a key and print it. It cannot be shown again."""
    caller = Caller(tenant, allow or None, admin, not no_approve)
    key = _with_keys(flags, lambda store: store.create(name, caller, rate))
    _let_services_notice()
    click.echo(key)


@keys.command("list")
@store_options
@json_option
def list_keys(as_json: bool, **flags: Any) -> None:
    """List the keys, without their values."""
    from msgspec.structs import asdict

    found = _with_keys(flags, lambda store: store.all())
    if as_json:
        times = [{"rate": key.rate, "created_at": key.created_at, "revoked_at": key.revoked_at} for key in found]
        rows = [{"name": key.name} | asdict(key.caller) | more for key, more in zip(found, times, strict=True)]
        print_json({"keys": rows}, sys.stdout)
        return
    for key in found:
        notes = [
            f"tenant={key.caller.tenant}",
            f"allow={','.join(key.caller.allow)}" if key.caller.allow else "",
            "admin" * key.caller.admin,
            "no-approve" * (not key.caller.may_approve),
            f"rate={key.rate}/min" if key.rate else "",
            f"revoked {key.revoked_at:%Y-%m-%d}" if key.revoked_at else f"created {key.created_at:%Y-%m-%d}",
        ]
        click.echo(f"{key.name}  {'  '.join(filter(None, notes))}")
    if not found:
        click.echo("There are no keys.", err=True)


@keys.command()
@click.argument("name")
@click.option("--stop", is_flag=True, help="Also delete its triggers and schedules, and cancel its unfinished tasks.")
@store_options
def revoke(name: str, stop: bool, **flags: Any) -> None:
    """Revoke a key, and list its work that is still going. A running service ends its streams within two seconds."""
    from skillyard.runtime.revoking import stop_work

    _with_keys(flags, lambda store: store.revoke(name, again=stop))
    _let_services_notice()
    click.echo(f"Revoked {name}.", err=True)
    if stop:
        _print_some(with_database(flags, lambda database, settings: stop_work(database, settings, name)))
    # The database is opened anew, because a service leaves a task alone while the process that last wrote it lives.
    work = with_database(flags, lambda database, _: _work_left(database, name, CANCEL_SECONDS if stop else 0))
    _print_work(work, name, stop)


async def _work_left(database: "Database", name: str, seconds: float) -> "Work":
    from skillyard.runtime.revoking import work_of

    deadline = time.monotonic() + seconds
    while (work := await work_of(database, name)).tasks and time.monotonic() < deadline:
        await asyncio.sleep(0.2)
    return work


def _print_work(work: "Work", name: str, was_stopped: bool) -> None:
    going = [f"  {stored.trigger.noun} {stored.trigger.trigger_id}" for stored in work.triggers]
    going += [
        f"  task {task.task_id} ({'being cancelled' if task.progress.cancelling else task.status})"
        for task in work.tasks
    ]
    click.echo("Still going:" if going else "Nothing that it began is still going.", err=True)
    _print_some(going)
    if going and was_stopped:
        click.echo("A service ends a cancelled task, once it runs and what has to be undone is undone.", err=True)
    elif going:
        click.echo(f"To stop all of that: skillyard keys revoke {name} --stop", err=True)
    if work.unattributed:
        click.echo(f"Its tenant has triggers or unfinished tasks that record no key: {work.unattributed}.", err=True)


def _print_some(lines: list[str]) -> None:
    for line in lines[:LISTED]:
        click.echo(line, err=True)
    if len(lines) > LISTED:
        click.echo(f"  and {len(lines) - LISTED} more", err=True)


def _let_services_notice() -> None:
    """Until then, one that had no key would serve the new key's first request as nobody's, with no limits."""
    from skillyard.runtime.keys import FRESH_SECONDS

    time.sleep(FRESH_SECONDS)


def _with_keys(flags: Mapping[str, Any], action: Callable[["Keys"], Awaitable[Value]]) -> Value:
    from skillyard.runtime.keys import Keys
    from skillyard.store.entries import SqlEntries

    return with_database(flags, lambda database, _: action(Keys(SqlEntries(database))))
