"""The commands `eval`, `export` and `replay`."""

import sys
from collections.abc import AsyncIterator
from contextlib import redirect_stdout
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from skillyard.cli.common import (
    json_option,
    model_options,
    print_json,
    printable,
    run_command,
    run_to_exit,
    runtime_options,
    settings_from,
)
from skillyard.core.errors import InvalidRequest, SettingsError
from skillyard.core.permissions import DEFAULT_TENANT, Caller, account_of

if TYPE_CHECKING:
    from skillyard.core.interactions import Interaction
    from skillyard.core.store import Store
    from skillyard.core.tasks import Task
    from skillyard.engine import Decision
    from skillyard.runtime import Runtime
    from skillyard.testing.evaluation import Attempt, Score

TASKS_PER_READ = 100

file_argument = click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))


@click.command("eval")
@file_argument
@click.option("-k", "--k", type=click.IntRange(1), default=1, show_default=True, help="Attempts at each task.")
@click.option("--concurrency", type=click.IntRange(1), default=4, show_default=True, help="Attempts at once.")
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=1800, show_default=True, help="Seconds for each."
)
@click.option(
    "--require", type=click.FloatRange(0, 1), default=1, show_default=True, help="Exit with 1 below this pass rate."
)
@click.option("--fresh", is_flag=True, help="Begin again, though an earlier run was stopped.")
@runtime_options
@model_options
@json_option
def evaluate(
    file: Path, k: int, concurrency: int, timeout: float, require: float, fresh: bool, as_json: bool, **flags: Any
) -> None:
    """Score the model on a JSON Lines file of tasks. If it is stopped, the same command carries on.

    \b
    A line of FILE:
      {"id": "sum", "input": "What is 17 * 23?", "expect": {"answer": "391", "calls": ["calculate"]}}
    """

    async def score_all(runtime: "Runtime", out: TextIO) -> int:
        from skillyard.testing.evaluation import Evaluation

        evaluation, done = Evaluation(runtime.engine, file, k, concurrency, timeout), count(1)
        if not runtime.engine.services.models:
            raise SettingsError("An evaluation needs a model. Give --model local, openai:MODEL or anthropic:MODEL.")
        _warn_of_broken_files(runtime)
        if await evaluation.begin(fresh):
            click.echo("Carrying on the run that was stopped. To begin again, give --fresh.", err=True)

        def show(attempt: "Attempt") -> None:
            mark = click.style("ok  ", fg="green") if attempt.passed else click.style("FAIL", fg="red")
            click.echo(f"[{next(done)}/{len(evaluation.tasks) * k}] {mark} {printable(attempt.id)}", err=True)

        score = await evaluation.run(show)
        if as_json:
            print_json(score, out)
        else:
            click.echo(printable(_table(score)), out)
        return 0 if score.pass_rate >= require else 1

    run_command(flags, "work", score_all)


def _table(score: "Score") -> str:
    attempts = len(score.attempts)
    counts = {
        "Turns": score.turns,
        "Tokens read": score.usage.input_tokens,
        "Tokens written": score.usage.output_tokens,
        "Repairs": score.repairs,
        "Refused calls": score.refused_calls,
    }
    rows = {
        "Pass rate": f"{score.pass_rate:>9.1%}  {score.passed} of {attempts}",
        **{f"pass^{k}": f"{rate:>9.1%}" for k, rate in score.pass_k.items()},
        **{name: f"{total:>9,}  {total / attempts:,.1f} an attempt" for name, total in counts.items()},
    }
    failures = [
        "\n     ".join([f"FAIL {attempt.id} (task {attempt.task_id})", *attempt.faults])
        for attempt in score.attempts
        if not attempt.passed
    ]
    return "\n".join([*failures, *[""] * bool(failures), *(f"{name:15}{row}" for name, row in rows.items())])


@click.command()
@click.argument("task_ids", metavar="[TASK_ID]...", nargs=-1)
@click.option(
    "--since",
    type=datetime.fromisoformat,
    metavar="TIME",
    help="Each task from this ISO time on.",
)
@click.option("--tenant", default=DEFAULT_TENANT, show_default=True, help="Whose tasks they are.")
@runtime_options
def export(task_ids: tuple[str, ...], since: datetime | None, tenant: str, **flags: Any) -> None:
    """Write tasks, whole, to standard output as JSON Lines.

    \b
    Example:
      skillyard export --since 2026-03-01 > day.jsonl
    """
    if bool(task_ids) == (since is not None):
        raise InvalidRequest("Give the ids of tasks, or --since.")

    async def write_all(runtime: "Runtime", out: TextIO) -> int:
        from skillyard.trajectories.export import export_task

        engine, caller = runtime.engine, Caller(tenant)
        ids = task_ids or [task.task_id async for task in _tasks_since(engine.services.store, tenant, since)][::-1]
        for task_id in task_ids:
            await engine.task(caller, task_id)
        for task_id in ids:
            async for piece in export_task(engine.services, caller, await engine.task(caller, task_id)):
                out.buffer.write(piece)
        out.buffer.flush()
        return 0

    run_command(flags, "inspect", write_all)


async def _tasks_since(store: "Store", tenant: str, since: datetime | None) -> AsyncIterator["Task"]:
    """Newest first."""
    before = None
    while since and (tasks := await store.newest_tasks(account_of(tenant), TASKS_PER_READ, None, None, before)):
        before = tasks[-1].task_id
        for task in tasks:
            if task.created_at < since.replace(tzinfo=since.tzinfo or UTC):
                return
            yield task


@click.command()
@file_argument
@click.option("--ignore", metavar="[SKILL:]FIELD", multiple=True, help="A field that may differ; repeat for more.")
@click.option("--live", is_flag=True, help="Also run the calls that have effects, and ask for approvals again.")
@runtime_options
@json_option
def replay(file: Path, ignore: tuple[str, ...], live: bool, as_json: bool, **flags: Any) -> None:
    """Check exported tasks against today's skills.

    It prints what differs. Idempotent calls really run. The others are only validated, unless you give --live.

    \b
    Example:
      skillyard replay day.jsonl --ignore created_at --ignore 'current_time:*'
    """
    from skillyard.runtime.observability import configure_logs
    from skillyard.testing import replay as replaying
    from skillyard.testing.recordings import read_recordings

    settings, out = settings_from(flags), sys.stdout
    configure_logs(settings, for_people=True)
    recordings = read_recordings(file, settings.limits.inline_result_bytes)

    async def replay_all(runtime: "Runtime") -> int:
        whole = replaying.Replayed()
        async with runtime:
            _warn_of_broken_files(runtime)
            for recording in recordings:
                replayed = await replaying.replay(runtime, recording, ignore, _ask_again if live else None)
                whole.calls, whole.ran = whole.calls + replayed.calls, whole.ran + replayed.ran
                whole.differences += replayed.differences
                if replayed.differences and not as_json:
                    lines = [f"Task {recording.task_id}", *map(str, replayed.differences)]
                    click.echo(printable("\n  ".join(lines)), out)
        if as_json:
            print_json(whole, out)
        else:
            counts = f"Calls: {whole.calls}, of which {whole.ran} ran. Differences: {len(whole.differences)}."
            click.echo(f"Tasks: {len(recordings)}. {counts}", out)
        return 1 if whole.differences else 0

    with redirect_stdout(sys.stderr):
        runtime = replaying.replay_runtime(settings)
        run_to_exit(runtime, replay_all(runtime))


def _ask_again(asked: "Interaction") -> "Decision":
    from skillyard.engine import Decision, read_answer

    click.secho(printable(asked.fallback_text), err=True, fg="yellow")
    while True:
        click.echo("> ", err=True, nl=False)
        action, _ = read_answer(asked, sys.stdin.readline() or "deny")
        if action in ("approve", "deny"):
            return Decision(action)
        click.echo("Reply approve or deny.", err=True)


def _warn_of_broken_files(runtime: "Runtime") -> None:
    from skillyard.testing.examples import broken_files

    for problem in broken_files(runtime.catalog.snapshot):
        click.secho(printable(str(problem)), err=True, fg="red")
