"""The commands `serve` and `worker`."""

from typing import Any

import click

from skillyard.cli.common import model_options, run_to_exit, runtime_options, settings_from
from skillyard.core.errors import SettingsError


@click.command()
@click.option("--host", metavar="ADDRESS", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="The port to listen on.  [default: 8000]")
@runtime_options
@model_options
@click.option("--reload", is_flag=True, help="Take up changes in the skills directories while serving.")
@click.option("--workers", type=int, metavar="N", help="Processes on the port. Several need PostgreSQL.  [default: 1]")
@click.option("--no-auth", is_flag=True, help="Listen beyond loopback with no API key.")
def serve(**flags: Any) -> None:
    """Serve the skills over HTTP, behind Agent Protocol."""
    from skillyard.cli.server import listen, serve_until_signal
    from skillyard.runtime import Runtime
    from skillyard.runtime.observability import configure_logs
    from skillyard.runtime.storage import check_connections, postgres_url

    settings = settings_from(flags)
    configure_logs(settings)
    check_connections(settings, settings.workers)
    if settings.workers == 1:
        runtime = Runtime(settings, "serve")
        run_to_exit(runtime, serve_until_signal(runtime, listen(settings)))
    if not postgres_url(settings):
        raise SettingsError(
            "Several workers need PostgreSQL: SQLite has one writer, and cannot wake the streams of another process. "
            "Give --database postgresql://…; `skillyard migrate --to URL` moves the data there."
        )
    from skillyard.cli.workers import Supervisor

    Supervisor(settings, listen(settings)).run()


@click.command()
@runtime_options
@model_options
@click.option("--metrics-port", type=click.IntRange(0, 65535), metavar="PORT", help="Serve /metrics and health here.")
@click.option("--host", metavar="ADDRESS", help="The address of that port.  [default: 127.0.0.1]")
def worker(metrics_port: int | None, **flags: Any) -> None:
    """Work through PostgreSQL's job queue, with no API. The jobs are background runs and webhook notices."""
    from skillyard.cli.server import listen, serve_until_signal, work_until_signal
    from skillyard.runtime import Runtime
    from skillyard.runtime.observability import configure_logs
    from skillyard.runtime.storage import check_connections, postgres_url

    settings = settings_from(flags | {"port": metrics_port})
    if not postgres_url(settings):
        raise SettingsError(
            "A worker takes jobs from a queue in PostgreSQL, so it needs --database postgresql://…. "
            "SQLite has no queue: `skillyard serve` does its background runs itself."
        )
    configure_logs(settings)
    check_connections(settings, 1)
    runtime = Runtime(settings, "serve")
    if metrics_port is not None:
        run_to_exit(runtime, serve_until_signal(runtime, listen(settings), has_api=False))
    run_to_exit(runtime, work_until_signal(runtime))
