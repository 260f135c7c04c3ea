"""Every server scenario of the protocol's own suite. A check may fall short only for a reason that is given here."""

import asyncio
import json
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import mkdtemp

import pytest

from tests.support import mcp_conformance_skills
from tests.support.npm import npm_program

LEFT_OUT = {
    "Prompts are not declared": [
        "prompts-list",
        "prompts-get-simple",
        "prompts-get-with-args",
        "prompts-get-embedded-resource",
        "prompts-get-with-image",
        "sep-2322-non-tool-incomplete",
        "sep-2549-prompts-list-caching-hints",
    ],
    "Completion, logging and subscriptions are not declared": [
        "completion-complete",
        "logging-set-level",
        "tools-call-with-logging",
        "resources-subscribe",
        "resources-unsubscribe",
    ],
    "No skill asks the client for sampling or roots": [
        "tools-call-sampling",
        "sep-2322-sampling-incomplete",
        "sep-2322-list-roots-incomplete",
        "sep-2322-multiple-inputs-incomplete",
        "sep-2322-respect-client-capabilities",
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
    ],
    "Files are links, never audio or embedded resources": [
        "tools-call-audio",
        "tools-call-embedded-resource",
        "tools-call-mixed-content",
    ],
    "A broken stream is not resumed": ["server-sse-priming-event", "server-sse-retry-field"],
    "The service chooses its resources' addresses and its questions' keys": [
        "resources-read-text",
        "resources-read-binary",
        "resources-templates-read",
        "sep-2322-elicitation-incomplete",
        "sep-2322-ignore-unexpected-params",
    ],
}
EXPECTED = {check for checks in LEFT_OUT.values() for check in checks}
TRIES = 3


def short_of(checks):
    return {check["id"] for check in json.loads(checks.read_text()) if check["status"] in {"FAILURE", "WARNING"}}


@pytest.mark.parametrize("lane", ["fast", "sdk"])
async def test_the_server_scenarios(serve, tmp_path, monkeypatch, lane):
    suite = npm_program("@modelcontextprotocol/conformance", "0.2.0-alpha.12", node_version=22)
    if lane == "sdk":
        monkeypatch.setattr("skillyard.api.mcp.http.FAST_REVISIONS", ())
    (references := tmp_path / "skills/notes/references").mkdir(parents=True)
    (references / "style.md").write_text("Be brief.")
    (references.parent / "SKILL.md").write_text("---\nname: notes\ndescription: Take notes.\n---\nWrite it down.\n")
    shutil.copy(mcp_conformance_skills.__file__, tmp_path / "skills")
    service = await serve(skills=[tmp_path / "skills"], mcp_server={"task_only": ["failing_job"]})

    async def shortfalls(*selection):
        """By scenario. Each has a folder named server-SCENARIO-TIME."""
        folder = Path(mkdtemp(dir=tmp_path))
        command = [*suite, "server", "--url", f"{service.url}/mcp", *selection, "--output-dir", folder]
        await asyncio.to_thread(subprocess.run, command, timeout=600)
        return {
            re.match(r"server-(.+)-\d{4}-\d\d-\d\dT", it.name)[1]: short_of(it / "checks.json")
            for it in folder.iterdir()
        }

    found = await shortfalls("--suite", "all")
    assert len(found) == 65
    # Some checks allow the service only half a second, which a busy machine may miss.
    for _ in range(TRIES - 1):
        for scenario in [scenario for scenario, short in found.items() if short - EXPECTED]:
            found |= await shortfalls("--scenario", scenario)
    assert set().union(*found.values()) == EXPECTED
