"""The commands under `credentials`."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl

import click

from skillyard.cli.common import json_option, print_json, printable, store_options, with_database
from skillyard.core.errors import InvalidRequest
from skillyard.core.permissions import DEFAULT_TENANT
from skillyard.core.text import decode_unicode

if TYPE_CHECKING:
    from skillyard.settings import Settings
    from skillyard.store.database import Database
    from skillyard.vault.box import Box
    from skillyard.vault.stored import StoredVault

Value = TypeVar("Value")


def _checked_tenant(_: click.Context, __: click.Parameter, tenant: str) -> str:
    if not tenant.strip():
        raise click.BadParameter("It is empty.")
    return tenant


tenant_option = click.option(
    "--tenant", default=DEFAULT_TENANT, show_default=True, callback=_checked_tenant, help="Whose credential it is."
)


@click.group()
def credentials() -> None:
    """Manage the secrets that skills are given. None can be read back."""


@credentials.command("set", context_settings={"allow_extra_args": True})
@click.argument("provider")
@click.option("--scope", multiple=True, help="What the key may do; repeat for more.  [default: not checked]")
@tenant_option
@store_options
def set_key(provider: str, scope: tuple[str, ...], tenant: str, **flags: Any) -> None:
    """Store an API key, from a hidden prompt or from stdin."""
    if click.get_current_context().args:
        raise InvalidRequest("Give the secret at the prompt or on stdin. An argument stays in the shell's history.")
    secret = click.prompt("Secret", hide_input=True, err=True) if sys.stdin.isatty() else _piped_text()
    _with_vault(flags, lambda vault, _: vault.set_key(tenant, provider, secret, scope or None))
    click.echo(f"Stored the key for {provider}.", err=True)


@credentials.command("list")
@tenant_option
@store_options
@json_option
def list_credentials(tenant: str, as_json: bool, **flags: Any) -> None:
    """List the credentials, without their secrets."""
    found = _with_vault(flags, lambda vault, _: vault.credentials(tenant))
    if as_json:
        print_json({"credentials": found}, sys.stdout)
        return
    for info in found:
        scopes = f"  scopes={','.join(info.scopes)}" if info.scopes else ""
        click.echo(
            printable(f"{info.provider}  {info.kind}  {info.status}  created {info.created_at:%Y-%m-%d}{scopes}")
        )
    if not found:
        click.echo(f"The tenant {tenant} has no credentials.", err=True)


@credentials.command()
@click.argument("provider")
@click.option("--kind", type=click.Choice(["api_key", "oauth2"]), help="Only this kind.  [default: both]")
@tenant_option
@store_options
def delete(provider: str, kind: Any, tenant: str, **flags: Any) -> None:
    """Delete a provider's credentials. They are not revoked at the provider."""
    _with_vault(flags, lambda vault, _: vault.delete(tenant, provider, kind))
    click.echo(f"Deleted {provider}.", err=True)


@credentials.command()
@click.argument("provider")
@click.option("--scope", multiple=True, help="A further scope to ask for; repeat for more.")
@click.option("--finish", metavar="URL", help="The address to which the browser was sent back, if no service answered.")
@tenant_option
@store_options
def connect(provider: str, scope: tuple[str, ...], finish: str | None, tenant: str, **flags: Any) -> None:
    """Connect an [oauth.PROVIDER] of the settings. If a person must agree, this prints the link to open."""
    if finish is not None:
        query = dict(parse_qsl(finish.strip().partition("#")[0].partition("?")[2]))
        tenant, _ = _with_vault(flags, lambda vault, _: vault.finish_connecting(provider, query))
    elif link := _with_vault(
        flags, lambda vault, url: vault.connect(tenant, provider, scope, url, True)
    ).authorization_url:
        click.echo("Open this link in a browser within 10 minutes:", err=True)
        click.echo(link)
        click.echo(
            "The running service does the rest. If there is none, the browser ends on a page that does not load: "
            f"pass its address to `skillyard credentials connect {provider} --finish 'ADDRESS'`.",
            err=True,
        )
        return
    click.echo(f"{provider} is connected for the tenant {tenant}.", err=True)


@credentials.command()
@store_options
def rotate(**flags: Any) -> None:
    """Encrypt every secret under the newest key, or under a new one if keys are generated.

    It is safe to stop and to run again, and while serving, once each service has the newest key.
    """
    moved, unreadable = with_database(flags, lambda database, settings: _box(database, settings).rotate())
    click.echo(f"Secrets moved to the newest key: {moved}.", err=True)
    if unreadable:
        message = f"These are damaged, and were left: {', '.join(unreadable)}."
        raise InvalidRequest(f"{message} Set them again, or run `skillyard credentials forget`.")
    click.echo("Earlier keys are now needed only for earlier backups.", err=True)


@credentials.command()
@click.option("--yes", is_flag=True, help="Do not ask.")
@store_options
def forget(yes: bool, **flags: Any) -> None:
    """Delete the secrets that no given key opens, when their key is lost for good."""
    places = with_database(flags, lambda database, settings: _box(database, settings).unreadable())
    for place in places:
        click.echo(place)
    if places and not yes:
        click.confirm("Delete these for good?", abort=True, err=True)
    with_database(flags, lambda database, settings: _box(database, settings).forget(places))
    click.echo(f"Secrets deleted: {len(places)}.", err=True)


def _piped_text() -> str:
    try:
        return decode_unicode(sys.stdin.buffer.read())
    except UnicodeDecodeError:
        raise InvalidRequest("The secret must be text. Encode a binary one as base64.") from None


def _box(database: "Database", settings: "Settings") -> "Box":
    from skillyard.store.entries import SqlEntries
    from skillyard.vault.box import Box
    from skillyard.vault.keys import KeyRing

    return Box(KeyRing(settings.vault, Path(settings.data).expanduser()), SqlEntries(database))


def _with_vault(flags: Mapping[str, Any], action: Callable[["StoredVault", str], Awaitable[Value]]) -> Value:
    """The action is also given the address at which the settings have the service listen."""
    import httpx

    from skillyard.store.entries import SqlEntries
    from skillyard.vault.stored import open_vault

    async def opened(database: "Database", settings: "Settings") -> Value:
        data, entries = Path(settings.data).expanduser(), SqlEntries(database)
        host = "127.0.0.1" if settings.host in ("0.0.0.0", "::") else settings.host
        vault = await open_vault(settings.vault, settings.oauth, entries, settings.public_url, data)
        return await action(vault, str(httpx.URL(scheme="http", host=host, port=settings.port)))

    return with_database(flags, opened)
