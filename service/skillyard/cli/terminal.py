"""Takes one task from start to end in the terminal, putting its questions to the person there."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec

from skillyard.cli.common import printable
from skillyard.core.errors import Conflict, InvalidRequest, SettingsError
from skillyard.core.events import Event
from skillyard.core.interactions import Interaction
from skillyard.core.permissions import Caller
from skillyard.core.tasks import Step
from skillyard.engine import Decision, Engine, Following, Input, read_answer, rejoin, submit
from skillyard.runtime import Runtime


async def run_task(
    runtime: Runtime,
    given: Input,
    output: Path | None,
    show: Callable[[Event[msgspec.Raw]], None],
) -> Step:
    engine, caller = runtime.engine, Caller()
    if output:
        with _writing(output, "Nothing ran."):
            output.mkdir(parents=True, exist_ok=True)
    following = await submit(engine, caller, given)
    task_id = following.task_id
    try:
        step = await _watch(engine, following, show)
    except BaseException:
        await engine.cancel(caller, task_id)
        raise
    if output:
        with _writing(output, f"The work was done, and its files are the artifacts of task {task_id}."):
            await _copy_written_files(engine, task_id, output)
    return step


@contextmanager
def _writing(folder: Path, consequence: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingsError(f"{error.filename or folder} cannot be written: {error.strerror}. {consequence}") from None


async def _watch(engine: Engine, following: Following, show: Callable[[Event[msgspec.Raw]], None]) -> Step:
    while True:
        async for event in following:
            show(event)
        assert following.step is not None
        if not (asked := following.step.additional_output.interactions):
            return following.step
        # Its answer starts a resume step, which lists whatever is then still open.
        await _put_question(engine, following.task_id, asked[0])
        following = await rejoin(engine, Caller(), following.task_id, event.id)


async def _put_question(engine: Engine, task_id: str, asked: Interaction) -> None:
    click.secho(printable(asked.fallback_text), err=True, fg="yellow")
    while True:
        click.echo("> ", err=True, nl=False)
        line = await _read_line()
        try:
            await engine.answer(
                Caller(), task_id, asked.interaction_id, Decision(*read_answer(asked, line.strip() if line else "deny"))
            )
        except InvalidRequest as error:
            click.echo(printable(error.message), err=True)
            continue
        except Conflict as error:
            click.echo(error.message, err=True)
        return


async def _read_line() -> str:
    """Empty at the end of input. A daemon thread reads it, so that Ctrl-C need not wait for Enter."""
    line: Future[str] = Future()
    line.set_running_or_notify_cancel()
    threading.Thread(target=lambda: line.set_result(sys.stdin.readline()), daemon=True).start()
    return await asyncio.wrap_future(line)


async def _copy_written_files(engine: Engine, task_id: str, folder: Path) -> None:
    artifacts = (await engine.services.store.artifacts([task_id]))[task_id]
    for path, artifact in {artifact.path: artifact for artifact in artifacts if artifact.agent_created}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("wb") as file:
            async for chunk in engine.services.blobs.read(task_id, artifact.artifact_id):
                file.write(chunk)
