import asyncio
import shutil
import tarfile

import pytest

from skillyard import SkillError
from skillyard.sources.environments import Environments
from tests.support.folders import failure, make_folder, needs_bubblewrap, provider_for, write_tree
from tests.support.wheels import offer_wheels

pytestmark = needs_bubblewrap

SCRIPT = "import msgspec, tides\nprint(tides.VERSION, end='')\n"
INLINE = '#!/usr/bin/env -S uv run\n# /// script\n# dependencies = [\n#   "tides==1.0",\n# ]\n# ///\n' + SCRIPT
RUN = {"skill_name": "demo", "script_name": "scripts/a.py"}


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    return offer_wheels(tmp_path / "wheels", monkeypatch, tides=["1.0", "2.0", "3.0"])


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"scripts/a.py": INLINE, "requirements.txt": "tides==2.0"}, "1.0"),
        ({"scripts/a.py": INLINE.replace("\n", "\r\n").encode("utf-16")}, "1.0"),
        ({"requirements.txt": "# Pinned\r\n\r\ntides >=1, \\\r\n <3  # why\r\n".encode("utf-16")}, "2.0"),
        ({"requirements.txt": "tides==2.0", "scripts/requirements.txt": "tides==1.0; os_name != 'x'"}, "1.0"),
        ({}, "3.0"),
    ],
    ids=["inline", "windows", "requirements", "nearest", "setting"],
)
async def test_a_script_gets_what_it_declares_beside_the_services_packages(tmp_path, files, version):
    make_folder(tmp_path, files={"scripts/a.py": SCRIPT, **files})
    provider = provider_for(tmp_path, install_packages=True, packages=["tides"])
    assert (await provider.execute("run_skill_script", RUN))["stdout"] == version


async def test_a_shell_script_and_run_python_get_packages_too(tmp_path):
    make_folder(tmp_path, files={"a.py": SCRIPT, "a.sh": 'python3 "$SKILL_DIR/a.py"', "requirements.txt": "tides<2"})
    provider = provider_for(tmp_path, install_packages=True, packages=["tides"])
    assert (await provider.execute("run_skill_script", {**RUN, "script_name": "a.sh"}))["stdout"] == "1.0"
    assert (await provider.execute("run_python", {"code": INLINE}))["stdout"] == "3.0"


async def test_an_environment_is_installed_once_and_cannot_be_changed(tmp_path, wheels):
    make_folder(tmp_path, files={"scripts/a.py": INLINE + "open(tides.__file__, 'w')"})
    for _ in range(2):
        error = await failure(provider_for(tmp_path, install_packages=True), "run_skill_script", **RUN)
        assert error.details["stdout"] == "1.0" and "Read-only" in error.message
        shutil.rmtree(wheels, ignore_errors=True)


@pytest.mark.parametrize("script", [INLINE, "raise SystemExit('Please run: pip install -U tides')"])
async def test_with_installing_off_the_error_names_the_package_and_the_settings(tmp_path, script):
    make_folder(tmp_path, files={"scripts/a.py": script})
    error = await failure(provider_for(tmp_path), "run_skill_script", **RUN)
    assert error.code == "script_failed"
    assert all(word in error.message for word in ("'tides'", "install_packages = true", "`packages`"))
    assert not (tmp_path / ".skillyard").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"requirements.txt": "tides==9"}, "tides==9"),
        ({"requirements.txt": "tides @ file:///wheels/tides.whl"}, "by name"),
        ({"requirements.txt": "--find-links wheels\ntides"}, "by name"),
        ({"requirements.txt": "-e ."}, "by name"),
        ({"scripts/a.py": INLINE.replace("tides==1.0", "tides\\n--no-binary tides")}, "by name"),
        ({"scripts/a.py": INLINE.replace("# ]", "#")}, "inline metadata"),
    ],
)
async def test_what_cannot_be_installed_runs_nothing(tmp_path, files, cause):
    make_folder(tmp_path, files={"scripts/a.py": SCRIPT, **files})
    error = await failure(provider_for(tmp_path, install_packages=True), "run_skill_script", **RUN)
    assert error.code == "install_failed" and cause in error.message


async def test_a_source_package_is_never_built(tmp_path, wheels):
    source = write_tree(tmp_path / "ebb-1.0", {"setup.py": "", "PKG-INFO": "Name: ebb\nVersion: 1.0\n"})
    with tarfile.open(wheels / "ebb-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    with pytest.raises(SkillError, match="no usable wheels"):
        await Environments(tmp_path / "cache").get(["ebb"])


async def test_installs_that_race_or_run_out_of_time_leave_one_whole_environment(tmp_path):
    cache = tmp_path / "cache"
    with pytest.raises(SkillError) as caught:
        await Environments(cache).get(["tides"], seconds=0.001)
    assert caught.value.retryable
    [place] = set(await asyncio.gather(*(Environments(cache).get(["tides"]) for _ in range(3))))
    assert (place / "tides.py").read_text() == "VERSION = '3.0'"
    assert {path.name for path in cache.iterdir()} == {"downloads", place.name}
