"""Skillyard as the client that the MCP conformance suite runs: it calls each skill of the server at the given URL."""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from skillyard.sources.mcp import connection
from tests.support.service import results, serving

ARGUMENTS = {"add_numbers": {"a": 2, "b": 3}, "valid_tool": {"region": "north"}}


async def run(client, name, arguments):
    step = await client.calls({"name": f"s.{name}", "arguments": arguments})
    while asked := step["additional_output"].get("interactions"):
        values = dict.fromkeys(asked[0]["schema"]["properties"], True)
        step = (await client.answer(step["task_id"], asked[0], "submit", values)).json()
    [result] = results(step)
    assert result["status"] == "succeeded", result
    return result["result"]


async def main(url, data):
    connection.START_SECONDS = 60
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls", [])
    arguments = ARGUMENTS | {call["name"]: call["arguments"] for call in given}
    async with serving(Path(data), mcp={"s": {"url": url}}, database=None) as client:
        listing = (await client.ok("GET", "/v1/skills"))["skills"]
        skills = {skill["name"][2:]: skill for skill in listing if skill["name"].startswith("s.")}
        if observed := skills.pop("json_schema_2020_12_tool", None):
            arguments["json_schema_echo"] = {"schema": observed["parameters"]}
        if skills.pop("read_resource", None):
            for resource in (await run(client, "list_resources", {}))["resources"]:
                await run(client, "read_resource", {"uri": resource["uri"]})
        for name in skills:
            await run(client, name, arguments.get(name, {}))


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(sys.argv[-1], folder))
