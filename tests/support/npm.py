"""Programs from npm, installed at pinned versions into a folder that git ignores."""

import fcntl
import os
import shutil
import subprocess

import pytest

from tests.support.data import ROOT

FOLDER = ROOT / ".venv-npm"


def npm_program(package, version, *, node_version=20):
    """The command that runs the package's `dist/index.js`."""
    node = _node(node_version)
    folder = FOLDER / f"{package.rpartition('/')[2]}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (ready := folder / "ready").exists():
            options = ["--prefix", str(folder), "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *options, f"{package}@{version}"], check=True, timeout=600)
            ready.touch()
    return [node, str(folder / "node_modules" / package / "dist/index.js")]


def _node(least):
    for node in filter(None, (shutil.which("node"), shutil.which(ROOT / ".venv-node/bin/node"))):
        version = subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout
        if int(version[1:].partition(".")[0]) >= least and shutil.which("npm"):
            return str(node)
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Node.js {least} or later is not installed")
