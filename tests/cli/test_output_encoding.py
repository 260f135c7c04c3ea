import json
import os
import subprocess
import sys

import pytest

TEXT = "天气 é 🌧"


@pytest.fixture
def printed(tmp_path):
    (tmp_path / "skills").mkdir()
    source = f'from skillyard import skill\n@skill\ndef sky() -> str:\n    """{TEXT}"""\n    return "{TEXT}"\n'
    (tmp_path / "skills" / "sky.py").write_text(source, "utf-8")

    def run(*words):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        command = [sys.executable, "-m", "skillyard", *words]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True).stdout

    return run


def test_json_is_whole_in_a_pipe_that_is_not_utf8(printed):
    assert json.loads(printed("call", "sky")) == TEXT
    assert TEXT in [skill["description"] for skill in json.loads(printed("skills", "--json"))["skills"]]


def test_text_is_escaped_in_a_pipe_that_is_not_utf8(printed):
    assert TEXT.encode("cp1252", "backslashreplace") in printed("skills")
