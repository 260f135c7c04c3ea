"""A pytest plugin that makes each example a test. It does nothing, and imports no more, until it is turned on."""

import asyncio
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from skillyard.core.errors import SkillyardError

HELP = "Run the examples of Skillyard's skills."
SKILLS_HELP = "A skills directory whose examples to run, in place of those in the settings. Turns the plugin on."


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("skillyard")
    group.addoption("--skillyard", action="store_true", help=HELP)
    group.addoption("--skillyard-skills", action="append", metavar="DIR", help=SKILLS_HELP)
    parser.addini("skillyard", HELP, type="bool", default=False)
    parser.addini("skillyard_skills", SKILLS_HELP, type="paths")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    config = collector.config
    if isinstance(collector, pytest.Session) and report.passed:
        directories = config.getoption("skillyard_skills") or config.getini("skillyard_skills")
        if directories or config.getoption("skillyard") or config.getini("skillyard"):
            examples = Examples.from_parent(collector, name="skillyard", nodeid="skillyard")
            examples.directories = directories or None
            report.result.append(examples)
    return report


class Examples(pytest.Collector):
    directories: list[object] | None

    def collect(self) -> Iterator[pytest.Item]:
        from skillyard.settings import load_settings
        from skillyard.testing.examples import broken_files, cases_of, example_runtime, run_example

        stack = ExitStack()
        self.config.add_cleanup(stack.close)
        # With a factory, the runner leaves the thread's own event loop to the other tests.
        runner = stack.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))
        try:
            runtime = example_runtime(load_settings({"skills": self.directories}))
            runner.run(runtime.start())
        except SkillyardError as error:
            raise self.CollectError(error.message) from None
        stack.callback(lambda: runner.run(runtime.__aexit__()))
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
