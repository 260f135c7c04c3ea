"""The protocol's own servers and conformance suite, from npm."""

import asyncio
import base64
import os
import shlex
import subprocess
import sys

import pytest

from tests.support.data import ROOT
from tests.support.npm import npm_program
from tests.support.service import call, outcomes, results

SERVERS = "2026.8.31"
# Left out are those for what is not offered: OAuth discovery, skills, and elicitation before 2026-07-28.
SCENARIOS = [
    "initialize",
    "tools_call",
    "sse-retry",
    "request-metadata",
    "sep-2322-client-request-state",
    "http-standard-headers",
    "http-custom-headers",
    "http-invalid-tool-headers",
    "json-schema-ref-no-deref",
    "json-schema-2020-12-preservation",
]

pytestmark = pytest.mark.usefixtures("patient_start")


async def call_every_skill(client, prefix, arguments):
    """One batch, in the order given. Returns each result's entry by its tool's name."""
    listing = await client.ok("GET", "/v1/skills")
    names = {skill["name"] for skill in listing["skills"] if skill["name"].startswith(f"{prefix}.")}
    assert (names, listing["problems"]) == ({f"{prefix}.{name}" for name in arguments}, [])
    step = await client.calls(*({"name": f"{prefix}.{name}", "arguments": given} for name, given in arguments.items()))
    assert [entry for entry in results(step) if entry["status"] != "succeeded"] == []
    return dict(zip(arguments, outcomes(step), strict=True))


@pytest.fixture
async def files(serve, tmp_path):
    (folder := tmp_path / "files").mkdir()
    command = [*npm_program("@modelcontextprotocol/server-filesystem", SERVERS), str(folder)]
    return await serve(mcp={"fs": {"command": command}}), folder


async def test_every_tool_of_the_filesystem_server(files):
    client, folder = files
    (folder / "dot.png").write_bytes(b"\x89PNG")
    (folder / "log.txt").write_text("ebb\n")
    log = {"path": "log.txt"}
    got = await call_every_skill(
        client,
        "fs",
        {
            "read_file": log,
            "read_text_file": log,
            "read_media_file": {"path": "dot.png"},
            "read_multiple_files": {"paths": ["log.txt"]},
            "get_file_info": log,
            "list_directory": {"path": "."},
            "list_directory_with_sizes": {"path": "."},
            "directory_tree": {"path": "."},
            "search_files": {"path": ".", "pattern": "*.png"},
            "list_allowed_directories": {},
            "create_directory": {"path": "old"},
            "write_file": {"path": "new.txt", "content": "flood\n"},
            "edit_file": log | {"edits": [{"oldText": "ebb", "newText": "slack"}]},
            "move_file": {"source": "dot.png", "destination": "old/dot.png"},
        },
    )
    assert got["read_multiple_files"]["content"].startswith("log.txt:\n")
    assert [(folder / name).read_text() for name in ("new.txt", "log.txt")] == ["flood\n", "slack\n"]


async def test_edits_of_one_file_in_one_batch_all_take_effect(files):
    client, folder = files
    words = ["port", "bow", "stern", "keel", "mast"]
    (folder / "boat.txt").write_text("\n".join(words))
    edits = [
        call("fs.edit_file", path="boat.txt", edits=[{"oldText": word, "newText": word.upper()}]) for word in words
    ]
    step = await client.calls(*edits, call("fs.read_text_file", path="boat.txt"))
    assert outcomes(step)[-1] == {"content": "\n".join(words).upper()}


async def test_every_tool_of_the_everything_server(serve):
    client = await serve(mcp={"all": {"command": npm_program("@modelcontextprotocol/server-everything", SERVERS)}})
    got = await call_every_skill(
        client,
        "all",
        {
            "echo": {"message": "ahoy"},
            "get-annotated-message": {"messageType": "success", "includeImage": True},
            "get-env": {},
            "get-resource-links": {"count": 2},
            "get-resource-reference": {"resourceType": "Blob"},
            "get-structured-content": {"location": "Chicago"},
            "get-sum": {"a": 2, "b": 3},
            "get-tiny-image": {},
            "gzip-file-as-resource": {"data": f"data:text/plain;base64,{base64.b64encode(b'ahoy').decode()}"},
            "toggle-simulated-logging": {},
            "toggle-subscriber-updates": {},
            "trigger-long-running-operation": {"duration": 0.1, "steps": 2},
            "simulate-research-query": {"topic": "tides"},
            "list_resources": {},
            "read_resource": {"uri": "demo://resource/dynamic/text/1"},
        },
    )
    assert got["simulate-research-query"].startswith("# Research Report: tides")
    assert got["get-tiny-image"][1]["type"] == "image"
    assert all(got["list_resources"].values())
    [archive] = outcomes(await client.calls(call("all.read_resource", uri=got["gzip-file-as-resource"]["uri"])))
    assert archive["media_type"] == "application/gzip"


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_the_conformance_suite(scenario, tmp_path):
    suite = npm_program("@modelcontextprotocol/conformance", "0.2.0-alpha.12", node_version=22)
    client = shlex.join([sys.executable, "-m", "tests.support.mcp_conformance_client"])
    command = [*suite, "client", "--command", client, "--scenario", scenario, "--timeout", "120000"]
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "capture_output": True, "text": True}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
