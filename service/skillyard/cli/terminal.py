"""Takes one task from start to end in the terminal, putting its questions to the person there."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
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
from skillyard.engine import Decision, Engine, Request, decode_step, file_chunks, read_answer
from skillyard.runtime import Runtime


async def run_task(
    runtime: Runtime,
    request: Request,
    files: Sequence[Path],
    output: Path | None,
    show: Callable[[Event[msgspec.Raw]], None],
) -> Step:
    engine, caller = runtime.engine, Caller()
    if output:
        with _writing(output, "Nothing ran."):
            output.mkdir(parents=True, exist_ok=True)
    task = await engine.create_task(caller, request)
    try:
        for path in files:
            await engine.add_upload(caller, task.task_id, await engine.store_upload(task, file_chunks(path)), path.name)
        await engine.run(caller, task.task_id)
        step = await _watch(engine, task.task_id, show)
    except BaseException:
        await engine.cancel(caller, task.task_id)
        raise
    if output:
        with _writing(output, f"The work was done, and its files are the artifacts of task {task.task_id}."):
            await _copy_written_files(engine, task.task_id, output)
    return step


@contextmanager
def _writing(folder: Path, consequence: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingsError(f"{error.filename or folder} cannot be written: {error.strerror}. {consequence}") from None


async def _watch(engine: Engine, task_id: str, show: Callable[[Event[msgspec.Raw]], None]) -> Step:
    async for events in engine.follow(task_id, 0):
        for event in events:
            show(event)
            if event.type == "step.finished":
                step = decode_step(event.data)
                # Its answer starts a resume step, which lists whatever is then still open.
                for asked in step.additional_output.interactions[:1]:
                    await _put_question(engine, task_id, asked)
    return step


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
