"""Skillyard as it is installed, outside the checkout: from a wheel, from git, and by the Dockerfile's commands."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.docs.harness import Site
from tests.docs.pages import Block, blocks_of
from tests.support.data import ROOT
from tests.support.service import Process, call, outcomes

pytestmark = pytest.mark.timeout(600)

TOOLS = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
REPLY = '<tool_call>{"name": "add", "arguments": {"a": "2", "b": 3}}</tool_call>'
SKILL = '''
from skillyard import skill

@skill
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b
'''


def shell(command, folder, env=None):
    run = subprocess.run(command, shell=True, cwd=folder, env=os.environ | TOOLS | (env or {}), capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    return run.stdout.decode()


def instructions(stage, name):
    text = re.sub(r"\\\n\s*", "", (ROOT / "Dockerfile").read_text()).split("FROM ")[1:][stage]
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)


def variables(stage, name):
    return dict(pair.split("=", 1) for line in instructions(stage, name) for pair in shlex.split(line))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """What the Dockerfile copies for its build."""
    folder, allowed = tmp_path_factory.mktemp("source"), (ROOT / ".dockerignore").read_text().split()
    for name in (name for line in instructions(0, "COPY") for name in line.split()[:-1]):
        assert f"!{name}" in allowed
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    return folder


@pytest.fixture
def home(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills" / "mine.py").write_text(SKILL)
    return tmp_path


def install(home, requirement):
    shell(f"uv venv env && uv pip install --python env --constraint {ROOT}/requirements.lock {requirement}", home)
    return home / "env" / "bin" / "skillyard"


async def check_main_job(client, environment):
    listed = await client.ok("GET", "/v1/skills")
    sources = {each["name"]: each["source"] for each in listed["skills"]}
    assert (listed["problems"], Path(sources["calculate"]).is_relative_to(environment)) == ([], True)

    events = [event async for event in client.stream_events("POST", "/v1/calls", json={"model_output": REPLY})]
    assert outcomes(events[-1]["data"]) == [5]
    assert await client.steps(events[-1]["task_id"]) == [events[-1]["data"]]
    step = await client.calls(
        call("write_file", path="a.txt", content="6 * 7"),
        call("read_file", "read", path="a.txt"),
        call("calculate", expression={"$result": "read"}),
        call("current_time"),
    )
    assert [entry["error"] for entry in step["additional_output"]["results"]] == [None] * 4
    assert "42" in json.dumps(outcomes(step)[2])
    assert (await client.get("/docs")).is_success


async def test_the_wheel_does_the_main_job_and_the_readmes_steps_with_no_extra(source, home):
    # This builds the source distribution first, and the wheel from that.
    shell(f"uv build --out-dir {home}", source)
    (wheel,) = home.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"skillyard"}
    assert not [name for name in names if "__pycache__" in name]
    command = install(home, wheel)
    async with Process(home, command=(command, "serve", "--port", "0")) as server:
        await check_main_job(server.client, home / "env")
        assert all([(await server.client.get(path)).is_success for path in ("/", "/console/main.js")])

    def without_make(text):
        return re.sub(r'^make serve(?: ARGS="(.*)")?', r"skillyard serve --model none \1", text)

    (folder := home / "reader").mkdir()
    steps = [Block(language, without_make(text)) for language, text in blocks_of("README.md")]
    await Site(folder, command.parent, outside="").run(steps)


async def test_an_install_from_git_does_the_main_job(source, home):
    shutil.copytree(source, home / "repository")
    shutil.copy(ROOT / ".gitignore", home / "repository")
    identity = "-c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false"
    shell(f"git init && git add . && git {identity} commit -m Test", home / "repository")
    command = install(home, f"git+{(home / 'repository').as_uri()}")
    async with Process(home, command=(command, "serve", "--port", "0")) as server:
        await check_main_job(server.client, home / "env")


async def test_the_dockerfiles_commands_install_and_start_the_service(source, home):
    environment, key = home / "opt", "a-key-for-this-test-only-0123456789"
    (build,) = instructions(0, "RUN")
    shell(build.replace("/opt/skillyard", str(environment)), source, variables(0, "ARG"))
    installed = set(shell(f"uv pip freeze --python {environment}", home).splitlines())
    locked = {line.partition(" ;")[0] for line in (ROOT / "requirements.lock").read_text().splitlines()}
    assert [line.partition(" ")[0] for line in installed - locked] == ["skillyard"]
    assert not [line for line in installed if line.startswith(("pytest", "mypy", "ruff", "playwright"))]

    init, _, *command = [word for name in ("ENTRYPOINT", "CMD") for word in json.loads(*instructions(1, name))]
    assert init in instructions(1, "RUN")[0].split()
    env = variables(1, "ENV") | {"PATH": f"{environment}/bin:{os.defpath}", "SKILLYARD_PORT": "0"}
    env = {name: re.sub("^/data", str(home / "data"), value) for name, value in env.items()}
    with pytest.raises(AssertionError, match="--no-auth"):
        async with Process(home, command=command, env=env):
            pass

    async with Process(home, command=command, env=env | {"SKILLYARD_API_KEY": key}) as server:
        assert (await server.client.get("/v1/skills")).status_code == 401
        server.client.headers["authorization"] = f"Bearer {key}"
        await check_main_job(server.client, environment)
        check = json.loads(instructions(1, "HEALTHCHECK")[0].partition("CMD ")[2])
        shell(shlex.join(check), home, env | {"SKILLYARD_PORT": str(server.client.base_url.port)})
        assert await server.stop() == 0
    assert (home / "data" / "skillyard.db").exists()
