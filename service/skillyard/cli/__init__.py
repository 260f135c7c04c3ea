"""The `skillyard` command. Each command imports what it needs when it runs, so that help is quick."""

import json
import sys

import click
import msgspec

from skillyard.cli import (
    calling,
    calls,
    catalogue,
    credentials,
    harness,
    keys,
    mcp,
    operations,
    selftest,
    serving,
    sharing,
)
from skillyard.cli.common import escape_what_cannot_be_printed
from skillyard.core.errors import SkillyardError


class Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except SkillyardError as error:
            if "--json" in sys.argv:
                click.echo(json.dumps(msgspec.to_builtins(error.error)))
            click.echo(f"Error: {error.message}", err=True)
            context.exit(2)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="skillyard")
def main() -> None:
    """Skillyard gives skills to models: the model decides, Skillyard executes.

    A flag beats a SKILLYARD_* variable, which beats skillyard.toml.
    """
    escape_what_cannot_be_printed()


for command in (
    serving.serve,
    serving.worker,
    mcp.mcp,
    calling.call,
    calling.run,
    calls.calls,
    catalogue.skills,
    catalogue.check,
    selftest.test,
    harness.evaluate,
    harness.export,
    harness.replay,
    keys.keys,
    credentials.credentials,
    operations.backup,
    operations.migrate,
    operations.reindex,
    sharing.new,
    sharing.pack,
    sharing.install,
    sharing.uninstall,
):
    main.add_command(command)
