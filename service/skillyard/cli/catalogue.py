"""The commands `skills` and `check`."""

import re
import sys
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TextIO

import click
import msgspec

from skillyard.cli.common import json_option, print_json, printable, run_command, runtime_options
from skillyard.core.permissions import Caller
from skillyard.core.skills import POLICY_TYPES, Problem, Skill
from skillyard.core.values import Json, JsonObject

if TYPE_CHECKING:
    from skillyard.runtime import Runtime

SUMMARY_CHARACTERS = 100


@click.command()
@click.argument("query", nargs=-1)
@click.option("--limit", type=click.IntRange(1), help="How many to show.  [default: all, or 10 with a query]")
@click.option(
    "--format",
    "tools",
    type=click.Choice(["openai", "responses", "anthropic", "gemini", "bedrock"]),
    help="Print tool definitions.",
)
@click.option("--index", metavar="URL", help="Search this index of shared skills, not the installed ones.")
@runtime_options
@json_option
def skills(
    query: tuple[str, ...], limit: int | None, tools: Any, index: str | None, as_json: bool, **flags: Any
) -> None:
    """List the skills, or search them by what they do."""
    if index:
        from skillyard.sources.sharing.index import search_index

        entries = search_index(index, " ".join(query))[:limit]
        if as_json:
            print_json({"skills": entries}, sys.stdout)
        else:
            _print_rows([(entry.name, entry.description) for entry in entries], sys.stdout)
        return

    async def show(runtime: "Runtime", out: TextIO) -> int:
        from skillyard.catalog.listing import list_skills

        listed = await list_skills(runtime.catalog.snapshot, runtime.search, Caller(), " ".join(query), limit, tools)
        if as_json or tools:
            print_json(listed, out)
            return 0
        folders = [(f"{folder.name}/", folder.description) for folder in listed.folders]
        _print_rows([(skill["name"], skill["description"]) for skill in listed.skills] + folders, out)
        _print_problems(listed.problems, sys.stderr)
        return 0

    run_command(flags, "inspect", show)


@click.command()
@click.argument("name", required=False)
@runtime_options
@json_option
def check(name: str | None, as_json: bool, **flags: Any) -> None:
    """Lint the skills, or one of them, and show their policies. It fails on whatever loading only warns of."""

    async def lint_all(runtime: "Runtime", out: TextIO) -> int:
        snapshot = runtime.catalog.snapshot
        chosen = [skill for skill in snapshot.all_skills.values() if name in (None, skill.name)]
        problems = list(snapshot.problems)
        if name and name in snapshot.folders:
            problems = [problem for problem in problems if problem.source.startswith(snapshot.folders[name].source)]
        elif name and chosen:
            problems = [problem for problem in problems if _concerns(problem, chosen[0])]
        elif name:
            problems.append(Problem(name, snapshot.unknown_to_author(name).message))
        problems += [problem for skill in chosen for problem in _lint(skill)]
        policies = {skill.name: shown for skill in chosen if (shown := _policies(skill))}
        if as_json:
            print_json({"skills": len(chosen), "problems": problems, "policies": policies}, out)
        else:
            _print_policies(policies, out)
            _print_problems(problems, out)
            click.echo(
                f"Checked {len(chosen)} skills: {len(problems) or 'no'} problem{'s' * (len(problems) != 1)}.", out
            )
        return 1 if problems else 0

    run_command(flags, "inspect", lint_all)


def _concerns(problem: Problem, skill: Skill) -> bool:
    """Whether it is a fault in the skill's own policies, or in a table that matches it."""
    table = re.match(r'\[policy\."(.*?)"\]: ', problem.message)
    return fnmatchcase(skill.name, table[1]) if table else problem.message.startswith(f"{skill.name}: ")


def _policies(skill: Skill) -> JsonObject:
    from skillyard.catalog.listing import skill_info

    info = skill_info(skill)
    options = {option: getattr(info, option, None) or getattr(skill, option) for option in ("approvals", *POLICY_TYPES)}
    return {option: msgspec.to_builtins(value) for option, value in options.items() if value}


def _print_policies(policies: dict[str, JsonObject], out: TextIO) -> None:
    for name, options in policies.items():
        click.secho(name, out, bold=True)
        approvals = [("approval", approval) for approval in options.pop("approvals", ())]
        for option, value in *approvals, *options.items():
            click.echo(printable(f"  {option}: {_setting(value)}"), out)


def _setting(value: Json) -> str:
    def text(part: Json) -> str:
        return part if isinstance(part, str) else msgspec.json.encode(part).decode()

    if not isinstance(value, dict):
        return text(value)
    return " ".join(f"{key}={text(part)}" for key, part in value.items() if part not in (None, []))


def _lint(skill: Skill) -> Iterator[Problem]:
    from skillyard.schema import lint
    from skillyard.testing.example_format import lint_examples

    faults = [] if skill.description.strip() else ["It has no description, so a model cannot tell when to use it."]
    faults += [f"In its parameters: {fault}" for fault in lint(skill.parameters)]
    faults += [f"In its result: {fault}" for fault in lint(skill.returns or {})]
    yield from (Problem(skill.source, f"{skill.name}: {fault}", severity="warning") for fault in faults)
    yield from lint_examples(skill)


def _print_rows(rows: list[tuple[str, str]], out: TextIO) -> None:
    width = max((len(name) for name, _ in rows), default=0)
    for name, description in rows:
        summary = " ".join(description.split())
        summary = summary if len(summary) <= SUMMARY_CHARACTERS else f"{summary[: SUMMARY_CHARACTERS - 1]}…"
        click.echo(f"{click.style(printable(name).ljust(width), bold=True)}  {printable(summary)}", out)
    if not rows:
        click.echo("No skill matches.", err=True)


def _print_problems(problems: Iterable[Problem], out: TextIO) -> None:
    for problem in problems:
        click.secho(printable(str(problem)), out, fg="red" if problem.severity == "error" else "yellow")
