"""A pytest plugin that makes a test of each example, and of each exported task.

It does nothing, and imports no more, until it is turned on.
"""

import asyncio
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from skillyard.core.errors import SkillyardError

if TYPE_CHECKING:
    from skillyard.runtime import Runtime
    from skillyard.settings import Settings

HELP = "Run the examples of Skillyard's skills, and replay the tasks in exported .jsonl files."
IGNORE_HELP = "A field that may differ when an exported task is replayed."
# How `skillyard export` begins a line, in any spacing and any of Unicode's encodings.
_EXPORT_START = re.compile(rb'\W*task_id\W+[0-9a-f-]{36}\W+tenant"')
_REPLAYING = pytest.StashKey[tuple[asyncio.Runner, "Runtime"]]()
SKILLS_HELP = "A skills directory whose examples to run, in place of those in the settings. Turns the plugin on."


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("skillyard")
    group.addoption("--skillyard", action="store_true", help=HELP)
    group.addoption("--skillyard-skills", action="append", metavar="DIR", help=SKILLS_HELP)
    group.addoption("--skillyard-ignore", action="append", default=[], metavar="[SKILL:]FIELD", help=IGNORE_HELP)
    parser.addini("skillyard_ignore", IGNORE_HELP, type="args")
    parser.addini("skillyard", HELP, type="bool", default=False)
    parser.addini("skillyard_skills", SKILLS_HELP, type="paths")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and report.passed and _is_on(collector.config):
        report.result.append(Examples.from_parent(collector, name="skillyard", nodeid="skillyard"))
    return report


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".jsonl" or not _is_on(parent.config):
        return None
    with file_path.open("rb") as file:
        is_export = _EXPORT_START.match(file.read(1000).replace(b"\0", b""))
    # Other files of JSON Lines may lie among the tests. One that is named outright must not be passed over.
    return Export.from_parent(parent, path=file_path) if is_export or parent.session.isinitpath(file_path) else None


def _directories(config: pytest.Config) -> list[object] | None:
    return config.getoption("skillyard_skills") or config.getini("skillyard_skills") or None


def _is_on(config: pytest.Config) -> bool:
    return bool(_directories(config) or config.getoption("skillyard") or config.getini("skillyard"))


def _started(config: pytest.Config, make: Callable[["Settings"], "Runtime"]) -> tuple[asyncio.Runner, "Runtime"]:
    from skillyard.settings import load_settings

    stack = ExitStack()
    config.add_cleanup(stack.close)
    # With a factory, the runner leaves the thread's own event loop to the other tests.
    runner = stack.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))
    try:
        runtime = make(load_settings({"skills": _directories(config)}))
        runner.run(runtime.start())
    except SkillyardError as error:
        raise pytest.Collector.CollectError(error.message) from None
    stack.callback(lambda: runner.run(runtime.__aexit__()))
    return runner, runtime


class Export(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from skillyard.testing.recordings import Recording, read_recordings
        from skillyard.testing.replay import replay, replay_runtime

        config = self.config
        if _REPLAYING not in config.stash:
            config.stash[_REPLAYING] = _started(config, replay_runtime)
        runner, runtime = config.stash[_REPLAYING]
        ignore = [*config.getoption("skillyard_ignore"), *config.getini("skillyard_ignore")]

        def faults(recording: Recording) -> list[str]:
            return list(map(str, runner.run(replay(runtime, recording, ignore)).differences))

        try:
            recordings = read_recordings(self.path, runtime.settings.limits.inline_result_bytes)
        except SkillyardError as error:
            raise self.CollectError(error.message) from None
        for recording in recordings:
            yield Check.from_parent(self, name=recording.task_id, faults=lambda it=recording: faults(it))


class Examples(pytest.Collector):
    def collect(self) -> Iterator[pytest.Item]:
        from skillyard.testing.examples import broken_files, cases_of, example_runtime, run_example

        runner, runtime = _started(self.config, example_runtime)
        snapshot = runtime.catalog.snapshot
        for number, problem in enumerate(broken_files(snapshot), 1):
            yield Check.from_parent(self, name=f"loading[{number}]", faults=lambda problem=problem: [str(problem)])
        for skill in snapshot.all_skills.values():
            for case in cases_of(skill):
                yield Check.from_parent(
                    self,
                    name=f"{skill.name}[{case.name}]",
                    faults=lambda case=case: runner.run(run_example(runtime, case)).faults,
                )


class Check(pytest.Item):
    def __init__(self, *, faults: Any, **node: Any) -> None:
        super().__init__(**node)
        self._faults = faults

    def runtest(self) -> None:
        if faults := self._faults():
            pytest.fail("\n".join(faults), pytrace=False)

    def reportinfo(self) -> tuple[str, None, str]:
        return "skillyard", None, self.name
