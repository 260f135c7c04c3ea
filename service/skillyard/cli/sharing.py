"""The commands `new`, `pack`, `install` and `uninstall`."""

import contextlib
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skillyard.cli.common import print_json
from skillyard.core.errors import DefinitionError, SettingsError

if TYPE_CHECKING:
    from skillyard.sources.sharing.fetch import Origin
    from skillyard.sources.sharing.packages import Package

_skills_option = click.option(
    "--skills",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default="skills",
    show_default=True,
    help="The skills directory.",
)


@contextlib.contextmanager
def _explaining_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingsError(f"{error.filename or 'A file'} cannot be used: {error.strerror or error}.") from error


@click.command()
@click.argument("name")
@click.option("--folder", is_flag=True, help="Make a skill folder with a SKILL.md, not a Python file.")
@_skills_option
@_explaining_file_errors()
def new(name: str, folder: bool, directory: Path) -> None:
    """Start a new skill."""
    from skillyard.sources.sharing.scaffold import new_python_skill, new_skill_folder

    for path in (new_skill_folder if folder else new_python_skill)(name, directory):
        click.echo(f"Created {path}")
    call = f"""load_skill '{{"skill_name": "{name}"}}'""" if folder else f"""{name} '{{"text": "one two three"}}'"""
    where = "" if directory == Path("skills") else f" --skills {shlex.quote(str(directory))}"
    click.echo(f"Try it with: skillyard call {call}{where}", err=True)


@click.command()
@click.argument("skill")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="[default: NAME.zip]")
@click.option("--replace", is_flag=True, help="Write over an archive that exists.")
@_skills_option
@_explaining_file_errors()
def pack(skill: str, output: Path | None, replace: bool, directory: Path) -> None:
    """Make a zip archive of a skill. It prints the archive's entry for an index.

    SKILL is a skill folder, a .py file or a flow: its name in the skills directory, or its path.
    """
    from skillyard.sources.sharing import packing
    from skillyard.sources.sharing.packages import locate_package, read_package

    package = read_package(locate_package(skill, directory))
    archive = output or Path(f"{package.name}.zip")
    entry = packing.pack(package, archive, replace=replace)
    _list("Warning:", package.warnings, err=True)
    _list("Left out:", list(packing.left_out(package)), err=True)
    click.echo(f"Packed {archive}", err=True)
    print_json(entry, sys.stdout)


@click.command()
@click.argument("source")
@click.option("--index", metavar="URL", help="Look SOURCE up by name in this index.")
@click.option("--only", metavar="NAME", multiple=True, help="Take only this skill from a source that holds several.")
@click.option("--sha256", metavar="DIGEST", help="Refuse an archive with another digest.")
@click.option("--replace", is_flag=True, help="Replace an installed version that has no local changes.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@_skills_option
@_explaining_file_errors()
def install(
    source: str, index: str | None, only: Sequence[str], sha256: str | None, replace: bool, yes: bool, directory: Path
) -> None:
    """Install skills, running none of their code.

    SOURCE is a zip or tar archive (a path or a URL), a git URL with an optional #REF, or a name in an index.
    """
    import tempfile

    from skillyard.sources.sharing.fetch import fetch
    from skillyard.sources.sharing.installed import SkillsDirectory
    from skillyard.sources.sharing.packages import find_packages

    skills = SkillsDirectory(directory)
    with tempfile.TemporaryDirectory(prefix="skillyard-") as scratch:
        fetched = fetch(source, Path(scratch), index=index, sha256=sha256)
        found, skipped = find_packages(fetched.root)
        _list("Not installed:", skipped, err=True)
        _list("Left out:", fetched.left_out, err=True)
        packages = [package for package in _chosen(found, only) if not skills.holds(package)]
        if not packages:
            click.echo("Already installed.")
            return
        skills.check_room(packages, replace=replace)
        _show(packages, fetched.origin, directory)
        if not yes:
            click.confirm("Install?", abort=True)
        skills.install(packages, fetched.origin, replace=replace)
    _list("Installed", [str(directory / package.target) for package in packages])


@click.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Also remove installed files that were changed since.")
@_skills_option
@_explaining_file_errors()
def uninstall(name: str, force: bool, directory: Path) -> None:
    """Remove what `skillyard install` added for NAME."""
    from skillyard.sources.sharing.installed import SkillsDirectory

    removed, kept = SkillsDirectory(directory).uninstall(name, force=force)
    _list("Uninstalled", removed)
    _list("Kept, since it was not installed:", [str(directory / path) for path in kept])


def _chosen(packages: Sequence["Package"], only: Sequence[str]) -> list["Package"]:
    if not packages:
        raise DefinitionError(
            "The source holds no skill folder or flow that loads, and no .py file that imports skillyard."
        )
    names = [package.name for package in packages]
    if missing := [name for name in only if name not in names]:
        raise SettingsError(f"The source holds no skill named {missing[0]!r}. It holds {names}.")
    return [package for package in packages if not only or package.name in only]


def _show(packages: Sequence["Package"], origin: "Origin", directory: Path) -> None:
    _list("From", [origin.source, f"commit {origin.commit}" if origin.commit else f"SHA-256 {origin.sha256}"])
    for package in packages:
        verb = "Replace" if (directory / package.target).exists() else "Add"
        _list(f"\n{verb}", [f"{package.name}: {package.description}"])
        _list(" ", [f"{directory / name} ({path.stat().st_size} bytes)" for name, path in package.files().items()])
        _list("  Warning:", package.warnings)
        if package.kind == "python":
            click.echo("  This file will run inside the service, with all of its access and no sandbox.")
    click.echo()


def _list(label: str, lines: Sequence[str], *, err: bool = False) -> None:
    from skillyard.sources.sharing.index import printable

    for line in lines:
        click.echo(f"{label} {printable(line)}", err=err)
