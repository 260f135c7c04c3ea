"""The command `test`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from skillyard.cli.common import json_option, print_json, printable, run_to_exit, runtime_options, settings_from
from skillyard.core.errors import NotFound
from skillyard.core.permissions import Grants
from skillyard.core.skills import Skill

if TYPE_CHECKING:
    from skillyard.runtime import Runtime


@click.command()
@click.argument("name", required=False)
@runtime_options
@json_option
def test(name: str | None, as_json: bool, **flags: Any) -> None:
    """Run the examples of your skills, or of one.

    With no skills of your own, it tests the bundled ones. Nothing is recorded, and no request leaves the machine.
    """
    from skillyard.runtime.observability import configure_logs
    from skillyard.testing.examples import example_runtime

    settings, out = settings_from(flags), sys.stdout
    configure_logs(settings, for_people=True)
    with redirect_stdout(sys.stderr):
        runtime = example_runtime(settings)
        run_to_exit(runtime, _run_all(runtime, name, as_json, out))


async def _run_all(runtime: "Runtime", name: str | None, as_json: bool, out: TextIO) -> int:
    from skillyard.testing.examples import broken_files, cases_of, run_example

    async with runtime:
        snapshot = runtime.catalog.snapshot
        problems, skills = broken_files(snapshot), list(snapshot.all_skills.values())
        if name is None:
            own = [skill for skill in skills if not _is_bundled(skill)]
            skills = own if own or problems else skills
        elif name in snapshot.all_skills:
            problems, skills = [], [snapshot.all_skills[name]]
            if not skills[0].examples:
                raise NotFound(f"{name} has no examples. Give it some with @skill(examples=[...]).")
        else:
            raise NotFound("\n".join([snapshot.unknown(name, Grants()).message, *map(str, problems)]))
        verdicts = []
        for case in [case for skill in skills for case in cases_of(skill)]:
            verdicts.append(verdict := await run_example(runtime, case))
            if not as_json:
                mark = click.style("ok  ", fg="green") if verdict.passed else click.style("FAIL", fg="red")
                lines = [f"{verdict.skill}[{verdict.example}]", *verdict.faults]
                click.echo(f"{mark} " + printable("\n     ".join(lines)), out)
    passed = sum(verdict.passed for verdict in verdicts)
    failed, untested = len(verdicts) - passed, [skill.name for skill in skills if not skill.examples]
    if as_json:
        counts = {"passed": passed, "failed": failed, "without_examples": untested}
        print_json(counts | {"examples": verdicts, "problems": problems}, out)
    else:
        for problem in problems:
            click.secho(printable(str(problem)), out, fg="red")
        unloaded = f" Problems in loading: {len(problems)}." if problems else ""
        click.echo(f"{passed} passed, {failed} failed. Skills without examples: {len(untested)}.{unloaded}", out)
    return 1 if failed or problems else 0


def _is_bundled(skill: Skill) -> bool:
    from skillyard.runtime.directories import bundled_directory

    is_built_in = skill.source in {"bundled", "knowledge", "web_search"}
    return is_built_in or Path(skill.source).is_relative_to(bundled_directory())
