"""An isolated skill has all that a skill in the service has."""

import asyncio
import os
import subprocess
import sys

import pytest

from skillyard import Provider, SkillError, skill
from skillyard.sources.python_files import PythonFiles
from skillyard.testing import ScriptedModel
from tests.support.processes import is_alive
from tests.support.service import Process, call, outcomes, results, serving, until

EVERYTHING = """
    import enum
    from concurrent.futures import ThreadPoolExecutor
    from dataclasses import dataclass

    class Key(enum.StrEnum):
        COUNT = "count"

    @dataclass
    class Point:
        x: int

    class Mine(SkillError):
        def __init__(self):
            super().__init__("Sold out.", "sold_out", True, {"at": Point(1)})

    @skill
    async def add(a: int, b: int):
        return a + b

    @skill
    async def uses_all(ctx: Context):
        ctx.log("hello"), ctx.progress(done=1, total=2), ctx.note("Guessed.")
        await ctx.files.write("a.txt", "A")
        async with ctx.files.checkout() as checkout:
            (checkout.path / "b.txt").write_text((checkout.path / "a.txt").read_text() + "B")
        await asyncio.gather(*(ctx.state().update(Key.COUNT, lambda n: n + 1, 0) for _ in range(5)))
        await ctx.storage.set("raw", b"1")
        caught = []
        for attempt in ctx.state().update("count", lambda n: n / 0), ctx.call("nope"), ctx.files.read("none"):
            try:
                await attempt
            except Exception as error:
                caught.append([type(error).__name__, getattr(error, "code", None)])
        return {
            "sum": await ctx.call("add", {"a": 1, "b": 2}),
            "batch": [entry.status for entry in await ctx.batch([{"name": "add"}])],
            "file": (await ctx.files.read("b.txt")).decode(),
            "state": [await ctx.state().list(), await ctx.storage.list()],
            "said": await ctx.model.stream("Say it."),
            "about": [ctx.skills.get("add").name, 50 < ctx.remaining <= 60, len(ctx.idempotency_key)],
            "caught": caught,
            "point": Point(2),
        }

    @skill
    def threads(ctx: Context):
        with ThreadPoolExecutor(4) as pool:
            yield from pool.map(lambda n: ctx.wait(ctx.call("add", {"a": n, "b": 1})), range(8))

    @skill
    def picture():
        return {"pages": [Image(memoryview(b"GIF89a"), "image/gif", "one.gif")]}

    @skill
    def fails(how: str):
        if how == "result":
            return object()
        if how == "exit":
            sys.exit(3)
        raise {"own": Mine(), "bug": KeyError("k"), "stop": StopIteration()}[how]

    @skill
    async def passes_on(ctx: Context):
        await ctx.call("fails", {"how": "own"})

    @skill(permissions={"hosts": ["allowed.test"]})
    async def fetches(ctx: Context):
        await ctx.http.get("http://other.test/")
"""


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(inner) for key, inner in value.items() if key not in {"artifact_id", "duration_ms"}}
    return [comparable(inner) for inner in value] if isinstance(value, list) else value


async def test_each_outcome_is_the_same_as_in_the_service(folder, tmp_path):
    folder.write(EVERYTHING)
    calls = [call(name) for name in ("uses_all", "threads", "picture", "passes_on", "fetches")]
    calls += [call("fails", how=how) for how in ("own", "bug", "stop", "exit", "result")]
    seen = []
    for isolated in False, True:
        settings = {"skills": [folder.path], "policy": {"*": {"isolated": isolated}}, "model": ScriptedModel("a b c")}
        async with serving(tmp_path / str(isolated), **settings) as service:
            step = await service.calls(*calls, mode="sequential")
            events = [event["type"] for event in await service.events(step["task_id"])]
            counts = {kind: events.count(kind) for kind in ("log", "call.progress", "call.output", "call.finished")}
            seen.append((comparable(results(step)), counts))
    assert seen[1] == seen[0]
    everything, numbers, picture, *failed = outcomes(step)
    assert (everything["file"], everything["state"], everything["said"]) == ("AB", [{"count": 5}, ["raw"]], "a b c")
    assert [kind for kind, _ in everything["caught"]] == ["ZeroDivisionError", "PartFailed", "SkillError"]
    assert (numbers, picture["pages"][0]["path"], len(failed)) == (list(range(1, 9)), "one.gif", 7)


async def test_a_worker_is_kept_with_its_resources_and_closes_them_at_the_end(folder, tmp_path):
    folder.write("""
        @resource
        def pool():
            effect("opened")
            yield os.getpid()
            effect("closed")

        @skill(isolated=True)
        def where(pid: Annotated[int, pool]):
            return pid
    """)
    async with serving(tmp_path / "data", skills=[folder.path]) as service:
        first, second = outcomes(await service.calls(call("where"), call("where"), mode="sequential"))
        assert first == second != os.getpid()
    assert (folder.effects(), is_alive(first)) == (["opened", "closed"], False)


async def test_a_question_unwinds_the_call_and_frees_its_worker(serve_source, folder):
    service = await serve_source(
        """
        @skill(isolated=True)
        def pay():
            effect("paid")

        @skill(isolated=True, replayable=True)
        def asks(ctx: Context):
            ctx.wait(ctx.call("pay"))
            try:
                return ctx.wait(ctx.ask("Which?", choices=["a", "b"]))
            except Exception:
                return "caught"
        """,
        isolation={"processes": 1},
    )
    step = await service.calls(call("asks"))
    assert outcomes(await service.calls(call("pay"))) == [None]
    (question,) = step["additional_output"]["interactions"]
    assert outcomes((await service.answer(step["task_id"], question, "submit", "b")).json()) == ["b"]
    assert folder.effects() == ["paid", "paid"]


async def test_calls_run_side_by_side_and_the_queue_costs_them_no_time(serve_source):
    service = await serve_source(
        """
        @skill(isolated=True)
        def meet():
            effect("here")
            while count("here") < 2:
                pass
            time.sleep(1.5)
            return os.getpid()

        @skill(isolated=True, timeout=1)
        def brief():
            return os.getpid()
        """,
        isolation={"processes": 2},
    )
    first, second, third = outcomes(await service.calls(call("meet"), call("meet"), call("brief")))
    assert first != second and third in (first, second)


async def test_a_skill_with_a_backlog_keeps_no_other_behind_it(serve_source, folder):
    source = """
        def work(label: str):
            effect(label)

        many, one = skill(work, name="many", isolated=True), skill(work, name="one", isolated=True)
    """
    service = await serve_source(source, isolation={"processes": 1})
    await service.calls(*[call("many", label="many")] * 8, call("one", label="one"))
    assert folder.effects().index("one") <= 2


async def test_a_context_that_outlives_its_call_is_closed(serve_source):
    service = await serve_source("""
        kept = []

        @skill(isolated=True)
        async def keeps(ctx: Context):
            kept.append(ctx)
            kept[0].log("Still here.")
    """)
    step = await service.calls(call("keeps"), call("keeps"), mode="sequential")
    assert outcomes(step) == [None, ("failed", "context_closed")]


async def test_what_a_worker_prints_or_logs_is_redacted(folder, caplog):
    folder.write("""
        @skill(isolated=True, credentials=["bank"])
        def leaks(ctx: Context):
            token = ctx.credentials["bank"].token
            for piece in "printed ", token[:14], token[14:], " é\\n":
                os.write(1, piece.encode())
                time.sleep(0.03)
            logging.getLogger("mine").warning("logged %s", token)
            return token
    """)
    provider = Provider(PythonFiles(folder.path).load().skills, credentials={"bank": "first-half\nsecond-half"})
    assert await provider.execute("leaks") == "[redacted]"
    await until(lambda: "printed [redacted] é" in caplog.text and "logged [redacted]" in caplog.text)
    assert "half" not in caplog.text
    await provider.aclose()


async def test_the_trace_goes_on_in_the_worker(folder, tmp_path):
    folder.write("""
        @skill(isolated=True)
        def traced(ctx: Context):
            return ctx.trace_headers()["traceparent"]
    """)
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    async with Process(tmp_path, env={"OTEL_TRACES_EXPORTER": "console"}) as service:
        headers = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}
        step = await service.client.ok("POST", "/v1/calls", {"calls": [call("traced")]}, headers=headers)
    assert outcomes(step)[0].split("-")[1] == trace


async def test_a_reload_replaces_the_workers_and_a_broken_file_keeps_its_last_good_version(serve_source, folder):
    source = "import helper\n@skill(isolated=True)\ndef version():\n    return [helper.VERSION, os.getpid()]"
    folder.write("VERSION = 1", "helper")
    service = await serve_source(source, reload=True)

    async def version():
        return outcomes(await service.calls(call("version")))[0]

    async def is_new():
        return (await version())[0] == 2

    async def has_problems():
        return (await service.ok("GET", "/v1/skills"))["problems"]

    _, old = await version()
    folder.write("VERSION = 2", "helper")
    await until(is_new)
    await until(lambda: not is_alive(old))
    folder.write("VERSION = (", "helper")
    await until(has_problems)
    assert [number for number, _ in await asyncio.gather(version(), version())] == [2, 2]


@skill(isolated=True)
def process_id():
    return os.getpid()


def test_a_provider_has_workers_in_each_event_loop():
    provider = Provider([process_id])
    first, second = asyncio.run(provider.execute("process_id")), asyncio.run(provider.execute("process_id"))
    assert len({first, second, os.getpid()}) == 3
    assert not is_alive(first)


async def test_a_function_that_no_worker_can_import_is_refused():
    ran = []
    with pytest.raises(SkillError, match="top of a module") as raised:
        await Provider([skill(lambda: ran.append(1), name="local", isolated=True)]).execute("local")
    assert (raised.value.code, ran) == ("invalid_skill", [])


@pytest.mark.parametrize(("guard", "printed"), [('__name__ == "__main__"', "True"), ("True", "needs the guard")])
def test_a_programs_main_file_is_never_run_twice(tmp_path, guard, printed):
    (tmp_path / "main.py").write_text(
        "import asyncio, os\nfrom skillyard import Provider, skill\n"
        "@skill(isolated=True)\ndef where(): return os.getpid()\n"
        f"if {guard}:\n    open('runs', 'a').write('x')\n"
        "    print(asyncio.run(Provider([where]).execute('where')) != os.getpid())"
    )
    done = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert printed in (done.stdout if printed == "True" else done.stderr)
    assert (tmp_path / "runs").read_text() == "x"
