"""Skill files that have an environment of their own."""

import asyncio
import os
import socket
import zipfile
from pathlib import Path

import pydantic.v1
import pytest

from tests.support.service import Process, call, outcomes, serving, skillyard, until
from tests.support.wheels import offer_wheels

ISOLATED = "[tool.skillyard]\nisolated = true"
WHERE = "effect(os.getpid())\n@skill\ndef where(): return {}"


def needing(*requirements):
    return f"dependencies = {list(requirements)}\n{ISOLATED}"


async def listed(service, *names, problems=0):
    async def holds():
        found = await service.ok("GET", "/v1/skills")
        is_whole = {skill["name"] for skill in found["skills"]} >= set(names) and len(found["problems"]) == problems
        return found if is_whole else None

    return await until(holds, 90)


async def test_each_file_has_its_own_packages_and_the_service_imports_none(serve, folder, tmp_path, monkeypatch):
    # A worker has imported the service's own docstring_parser by the time that it reads the file.
    offer_wheels(tmp_path / "wheels", monkeypatch, docstring_parser=["0.1", "0.2"])
    for name, version in ("old", "0.1"), ("new", "0.2"):
        source = f"import docstring_parser\neffect(os.getpid())\n@skill\ndef {name}(): return docstring_parser.VERSION"
        folder.write(source, name, needing("skillyard", f"docstring_parser=={version}"))
    service = await serve(skills=[folder.path], policy={"new": {"isolated": False}})
    await listed(service, "old", "new")
    assert outcomes(await service.calls(call("old"), call("new"))) == ["0.1", "0.2"]
    assert len(folder.effects()) == 2 and str(os.getpid()) not in folder.effects()


async def test_it_may_use_pydantic_1(serve, folder, tmp_path, monkeypatch):
    wheels = offer_wheels(tmp_path / "wheels", monkeypatch, pydantic=["1.10"])
    with zipfile.ZipFile(wheels / "pydantic-1.10-py3-none-any.whl", "a") as wheel:
        # pydantic 2 carries the whole of it.
        for path in Path(pydantic.v1.__file__).parent.glob("*.py"):
            wheel.writestr(f"pydantic/{path.name}", path.read_text().replace("pydantic.v1", "pydantic"))
    source = """
        import pydantic

        class Line(pydantic.BaseModel):
            sku: str = pydantic.Field(alias="SKU")
            url: pydantic.HttpUrl | None = None

        class Order(pydantic.BaseModel):
            lines: list[Line]

        @skill
        def twice(order: Order) -> list:
            return [pydantic.VERSION[:2], Order(lines=order.lines * 2)]
    """
    folder.write(source, metadata=needing("pydantic<2"))
    service = await serve(skills=[folder.path])
    await listed(service, "twice")
    step = await service.calls(
        *(call("twice", order={"lines": [{"SKU": "a"} | more]}) for more in ({}, {"url": "x:y"}))
    )
    assert outcomes(step) == [["1.", {"lines": [{"SKU": "a", "url": None}] * 2}], ("failed", "invalid_arguments")]


async def test_the_service_starts_while_an_environment_is_being_built(serve, folder, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent_index:
        (tmp_path / "uv.toml").write_text(f"index-url = 'http://127.0.0.1:{silent_index.getsockname()[1]}'")
        for name in [name for name in os.environ if name.startswith("UV_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
        folder.write(WHERE.format(1), "slow", needing("slow"))
        folder.write("@skill\ndef ready(): return 1", "ready")
        service = await serve(skills=[folder.path])
        assert outcomes(await service.calls(call("ready"), call("where"))) == [1, ("failed", "unknown_skill")]


@pytest.mark.parametrize(
    ("source", "metadata", "expected"),
    [
        ("", needing("absent"), "absent could not be installed"),
        ("", f"dependencies = [\n{ISOLATED}", "metadata is broken"),
        ("", "isolated = true", "needs `isolated = true` under"),
        ("", ISOLATED.replace("true", "'yes'"), "needs `isolated = true` under"),
        ("", ISOLATED.replace("true", "True"), "metadata is broken"),
        ("1 / 0", ISOLATED, "ZeroDivisionError"),
        ("ctypes.string_at(0)", ISOLATED, "SIGSEGV while it imported mine.py"),
        ("from skillyard import hook\nwatch = hook('start')(print)", ISOLATED, "cannot have a hook"),
    ],
)
async def test_a_file_that_cannot_load_is_a_problem(serve, folder, tmp_path, monkeypatch, source, metadata, expected):
    offer_wheels(tmp_path / "wheels", monkeypatch)
    folder.write(f"{WHERE.format(1)}\n{source}", metadata=metadata)
    found = await listed(await serve(skills=[folder.path]), problems=1)
    (problem,) = found["problems"]
    assert (problem["source"], found["skills"]) == (str(folder.path / "mine.py"), [])
    assert expected in problem["message"]
    assert str(os.getpid()) not in folder.effects()


async def test_another_file_cannot_import_it_into_the_service(serve, folder):
    folder.write(WHERE.format(1), metadata=ISOLATED)
    folder.write("import mine", "other")
    (problem,) = (await listed(await serve(skills=[folder.path]), "where", problems=1))["problems"]
    assert "only workers import it" in problem["message"]


async def test_its_options_hold_and_its_approval_rule_runs_in_a_worker(serve, folder):
    source = """
        from skillyard import Retry

        @skill(approval=Approval(lambda given: 100 / given["amount"] < 1, ["amount"]), retry=Retry(2), timeout=7)
        def pay(amount: int) -> int:
            return amount

        @skill(permissions={"skills": False})
        async def confined(ctx: Context):
            await ctx.call("pay", {"amount": 1})
    """
    folder.write(source, metadata=ISOLATED)
    service = await serve(skills=[folder.path])
    _, pay = (await listed(service, "pay"))["skills"]
    assert (pay["timeout"], pay["retry"]["attempts"], pay["isolated"]) == (7, 2, True)
    step = await service.calls(*(call("pay", amount=amount) for amount in (5, 500, 0)), call("confined"))
    assert outcomes(step) == [5, ("waiting", None), ("waiting", None), ("failed", "permission_denied")]


async def test_it_reloads_and_keeps_its_last_good_version(serve, folder):
    folder.write(WHERE.format(1), metadata=ISOLATED)
    service = await serve(skills=[folder.path], reload=True)
    await listed(service, "where")
    seen = []

    async def gives(expected):
        seen.extend(outcomes(await service.calls(call("where"))))
        return seen[-1] == expected

    folder.write(WHERE.format(2), metadata=ISOLATED)
    await until(lambda: gives(2))
    folder.write(WHERE.format("("), metadata=ISOLATED)
    assert "last good version" in (await listed(service, problems=1))["problems"][0]["message"]
    assert await gives(2) and set(seen) <= {1, 2}
    (folder.path / "mine.py").unlink()
    await until(lambda: gives(("failed", "unknown_skill")))
    await listed(service, problems=0)


async def test_after_a_restart_its_skills_are_there_at_once(folder, tmp_path):
    folder.write(WHERE.format(1), metadata=ISOLATED)
    async with serving(tmp_path / "data", skills=[folder.path]) as service:
        await listed(service, "where")
    async with serving(tmp_path / "data", skills=[folder.path]) as service:
        assert outcomes(await service.calls(call("where"))) == [1]


async def test_recovery_waits_for_a_file_that_has_changed_since_the_crash(folder, tmp_path):
    source = "time.sleep({0})\n@skill(idempotent=True)\ndef slow():\n    effect(1)\n    time.sleep({1})\n    return {1}"
    folder.write(source.format(0, 100), metadata=ISOLATED)
    async with Process(tmp_path) as service:
        await listed(service.client, "slow")
        task = await service.client.create_task()
        step = asyncio.create_task(service.client.step(task, calls=[call("slow")]))
        await until(lambda: folder.effects() and service.client.events(task, "call.started"))
        service.kill()
        await asyncio.gather(step, return_exceptions=True)
    folder.write(source.format(1.5, 0), metadata=ISOLATED)
    async with Process(tmp_path) as service:
        await until(lambda: service.client.events(task, "step.finished"))
        assert outcomes((await service.client.steps(task))[-1]) == [0]


def test_a_command_waits_for_it(folder, tmp_path):
    folder.write(WHERE.format(41), metadata=ISOLATED)
    done = skillyard(tmp_path, "call", "where")
    assert (done.returncode, done.stdout.strip()) == (0, "41"), done.stderr
