import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.data import ROOT

EXAMPLE = ROOT / "examples/inspect_ai"


@pytest.fixture
def inspect_python():
    """Inspect pins libraries that the service uses too, so it has an environment of its own, which git ignores."""
    folder, uv = ROOT / ".venv-inspect", find_uv_bin()
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run(
        [uv, "pip", "install", "--quiet", "--python", folder, "-r", EXAMPLE / "requirements.txt"], check=True
    )
    return folder / "bin/python"


@pytest.mark.timeout(600)
async def test_each_sample_has_a_conversation_and_is_scored_by_its_final_state(serve, inspect_python, tmp_path):
    client = await serve(skills=[EXAMPLE / "skills"])
    done = await asyncio.to_thread(
        subprocess.run,
        [inspect_python, Path(__file__).with_name("inspect_mock.py"), EXAMPLE / "shopping.py"],
        cwd=tmp_path,
        env=os.environ | {"YARD_URL": client.url, "XDG_DATA_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    scores = [[1, "C", '{"apple": 2, "pear": 1}'], [2, "C", '{"apple": 5}'], [3, "I", '{"pear": 3}']]
    assert json.loads(done.stdout) == sorted(scores * 2)
    tasks = (await client.ok("GET", "/v1/tasks"))["tasks"]
    assert len({task["additional_input"]["conversation"] for task in tasks}) == 6
