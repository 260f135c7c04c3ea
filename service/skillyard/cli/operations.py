"""The commands `backup`, `migrate` and `reindex`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skillyard.cli.common import settings_from, store_options, with_database
from skillyard.core.errors import SettingsError

if TYPE_CHECKING:
    from skillyard.store.database import Database


@click.command()
@click.argument("destination", metavar="DEST", type=click.Path(path_type=Path))
@store_options
def backup(destination: Path, **flags: Any) -> None:
    """Copy the database and artifacts to a new folder.

    It is safe while serving. To restore it, give that folder as --data.
    """
    from skillyard.runtime.storage import open_blobs, postgres_url, sqlite_path
    from skillyard.store.backup import back_up
    from skillyard.vault.keys import GENERATED_FILE

    settings = settings_from(flags)
    if postgres_url(settings):
        raise SettingsError(
            "This backs up SQLite. For PostgreSQL use pg_dump, then copy the artifacts, and keep the vault's key."
        )
    key, destination = Path(settings.data).expanduser() / GENERATED_FILE, destination.expanduser()
    made = asyncio.run(back_up(sqlite_path(settings), open_blobs(settings), [key], destination))
    click.echo(f"Backed up to {destination}. Tasks: {made.tasks}. Artifacts: {made.artifacts}.")
    if (destination / GENERATED_FILE).exists():
        click.echo(f"It holds the vault's key, {GENERATED_FILE}, so whoever has it can read the stored secrets.")
    if settings.vault.key or settings.vault.key_file:
        click.echo("The vault's key from your settings is not in it. Stored secrets cannot be restored without that.")
    if made.unfinished:
        click.echo(
            f"Unfinished tasks: {made.unfinished}. A restore resumes them from here, and repeats any later calls."
        )
    for name in made.missing:
        click.echo(f"Error: The artifact {name} is missing at the source, and so from the backup.", err=True)
    if made.missing:
        raise SystemExit(1)


@click.command()
@click.option("--to", "url", metavar="URL", required=True, help="An empty PostgreSQL database.")
@store_options
def migrate(url: str, **flags: Any) -> None:
    """Copy all SQLite data to PostgreSQL, and verify it. The target must be empty."""
    from skillyard.runtime.storage import NEEDS_EXTRA, POSTGRES_SCHEMES, postgres_url, sqlite_path
    from skillyard.vault.keys import GENERATED_FILE

    settings = settings_from(flags)
    if not url.startswith(POSTGRES_SCHEMES):
        raise SettingsError("--to must be given as postgresql://USER@HOST/NAME.")
    if postgres_url(settings):
        raise SettingsError("The settings already name PostgreSQL. Name the source with --database sqlite:///PATH.")
    try:
        from skillyard.store.transfer import transfer
    except ImportError:
        raise SettingsError(NEEDS_EXTRA.format("PostgreSQL")) from None
    source, data = sqlite_path(settings), Path(settings.data).expanduser()
    moved = transfer(source, url)
    click.echo(f"Copied and verified {sum(moved.rows.values())} rows. Tasks: {moved.rows['tasks']}.")
    click.echo(f"Now serve with --database. {source} is as it was.")
    if moved.unfinished:
        click.echo(f"Unfinished tasks: {moved.unfinished}. If both databases are served, their calls run twice.")
    if moved.rows["artifacts"] and not settings.artifacts:
        click.echo(f"The artifacts stay in {data / 'artifacts'}. Share that folder, or copy its contents to a bucket.")
    if (data / GENERATED_FILE).exists():
        click.echo(f"Every replica needs the vault's key, which is in {data / GENERATED_FILE}.")


@click.command()
@store_options
def reindex(**flags: Any) -> None:
    """Make the index of calls again, from the log. Stop every server first."""
    from skillyard.store.index.indexer import Indexer

    async def rebuild(database: "Database", _: object) -> int:
        indexer = Indexer(database)
        await indexer.start_again()
        async for _ in indexer.rounds():
            pass
        return int((await database.fetch("SELECT COUNT(*) FROM calls"))[0][0])

    click.echo(f"The index is up to date. Calls: {with_database(flags, rebuild)}.")
