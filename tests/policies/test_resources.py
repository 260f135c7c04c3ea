import asyncio
import sqlite3
import threading
from contextlib import closing
from typing import Annotated

import pytest

from skillyard import DefinitionError, Provider, SkillError, resource, skill
from skillyard.testing import Harness
from tests.support.service import call, outcomes, serving, skillyard, until

FILE = """
from __future__ import annotations
import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from skillyard import resource, skill

if TYPE_CHECKING:
    from nowhere import Pool

def note(text):
    with open(Path(__file__).parents[1] / "notes", "a") as notes:
        notes.write(text + "\\n")

@resource
async def pool():
    note("open VERSION")
    yield VERSION
    note("close VERSION")

@skill
async def use(pool: Annotated[Pool, pool], hold: bool = False):
    note("held") if hold else None
    while hold and not (Path(__file__).parents[1] / "release").exists():
        await asyncio.sleep(0.01)
    return pool
"""


@pytest.fixture
def log():
    return []


@pytest.fixture(params=["async", "sync"])
def pool(request, log):
    async def waiting():
        log.append("open")
        await asyncio.sleep(0.02)
        yield len(log)
        log.append("close")

    def blocking():
        log.append("open")
        yield len(log)
        log.append("close")

    return resource(waiting if request.param == "async" else blocking)


@pytest.fixture
def use(pool):
    @skill
    def use(opened: Annotated[int, pool], /, label: str = "") -> int:
        """Use it."""
        return opened

    return use


async def test_it_is_opened_once_by_concurrent_first_calls_and_closed_at_shutdown(tmp_path, use, log):
    async with serving(tmp_path, use) as client:
        assert log == []
        steps = await asyncio.gather(*(client.calls(*[call("use")] * 5) for _ in range(4)))
        assert [outcomes(step) for step in steps] == [[1] * 5] * 4
        assert list((await client.ok("GET", "/v1/skills/use"))["parameters"]["properties"]) == ["label"]
        assert outcomes(await client.calls(call("use", opened=7))) == [("failed", "invalid_arguments")]
        assert log == ["open"]
    assert log == ["open", "close"]


@pytest.mark.parametrize("door", ["provider", "harness"])
def test_a_program_of_ones_own_closes_it_with_its_event_loop(use, log, door):
    provider = Provider([use])

    async def twice():
        harness = Harness()
        return [await (provider.execute("use") if door == "provider" else harness.run(use)) for _ in range(2)]

    assert [asyncio.run(twice()), asyncio.run(twice())] == [[1, 1], [3, 3]]
    assert log == ["open", "close"] * 2


async def test_a_provider_can_close_it_earlier(use, log):
    provider = Provider([use])
    await provider.execute("use")
    await provider.aclose()
    assert log == ["open", "close"]
    assert await provider.execute("use") == 3


@pytest.mark.parametrize("failure", [OSError("postgres://user:hunter2@db"), SystemExit(1), None])
@pytest.mark.parametrize("is_async", [True, False])
async def test_a_failed_opening_fails_its_calls_and_the_next_tries_again(log, failure, is_async):
    def blocking():
        log.append("try")
        if len(log) > 1:
            yield "open"
        elif failure:
            raise failure

    async def waiting():
        for value in blocking():
            yield value

    flaky = resource(waiting if is_async else blocking)

    @skill
    async def use(opened: Annotated[str, flaky]) -> str:
        return opened

    provider = Provider([use])
    (entry,) = await provider.batch([{"name": "use"}])
    assert (entry.status, entry.error.code, entry.error.retryable) == ("failed", "unavailable", True)
    assert "hunter2" not in entry.error.message
    assert await provider.execute("use") == "open"


async def test_a_slow_opening_fails_the_call_before_it_could_be_unknown_and_goes_on(log):
    ready = asyncio.Event()

    @resource
    async def slow():
        log.append("open")
        await ready.wait()
        yield "open"

    @skill(timeout=10)
    async def use(opened: Annotated[str, slow]) -> str:
        return opened

    provider = Provider([use])
    (entry,) = await provider.batch([{"name": "use"}])
    assert (entry.status, entry.error.code) == ("failed", "unavailable")
    ready.set()
    assert (await provider.execute("use"), log) == ("open", ["open"])


async def test_one_resource_may_use_another_which_is_closed_after_it(pool, log):
    @resource
    def outer(inner: Annotated[int, pool]):
        # SQLite refuses to be closed by another thread than the one that opened it.
        with closing(sqlite3.connect(":memory:")):
            yield inner, threading.current_thread() is threading.main_thread()
        log.append("close outer")

    @skill(parameters={"type": "object"})
    async def use(opened: Annotated[tuple, outer] | None = None):
        return opened

    provider = Provider([use])
    assert await provider.execute("use", {"opened": "from the caller"}) == [1, False]
    await provider.aclose()
    assert log == ["open", "close outer", "close"]


async def test_a_skills_error_is_not_thrown_into_its_resource(pool, log):
    @skill
    async def fail(opened: Annotated[int, pool]):
        raise SkillError("No.", f"saw_{opened}")

    entries = await Provider([fail]).batch([{"name": "fail"}] * 2, sequential=True)
    assert ([entry.error.code for entry in entries], log) == (["saw_1"] * 2, ["open"])


def needs_an_argument(address):
    yield address


@pytest.mark.parametrize("function", [lambda: 1, "name", needs_an_argument])
def test_only_a_generator_that_needs_nothing_else_is_a_resource(function):
    with pytest.raises(DefinitionError, match="resource"):
        resource(function)


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/use.py").write_text(FILE.replace("VERSION", "1"))
    (tmp_path / "notes").touch()
    return lambda: (tmp_path / "notes").read_text().splitlines()


async def test_a_reload_closes_the_old_one_once_its_calls_have_ended(tmp_path, notes):
    async with serving(tmp_path / "data", skills=[tmp_path / "skills"], reload=True) as client:
        held = asyncio.create_task(client.calls(call("use", hold=True)))
        await until(lambda: "held" in notes())
        (tmp_path / "skills/use.py").write_text(FILE.replace("VERSION", "2"))

        async def is_reloaded():
            return outcomes(await client.calls(call("use"))) == [2]

        await until(is_reloaded)
        assert notes() == ["open 1", "held", "open 2"]
        (tmp_path / "release").touch()
        assert outcomes(await held) == [1]
        await until(lambda: "close 1" in notes())
        (tmp_path / "skills/use.py").unlink()
        await until(lambda: "close 2" in notes())
    assert len(notes()) == 5


def test_the_command_line_closes_what_it_opened_and_check_opens_nothing(tmp_path, notes):
    skillyard(tmp_path, "check")
    assert skillyard(tmp_path, "call", "use").stdout.strip() == "1"
    assert notes() == ["open 1", "close 1"]
