import asyncio
import base64
import sys
from contextlib import suppress

import pytest
from mcp import MCPError

from skillyard import Context, Retry, SkillError, skill
from skillyard.core.images import Image
from tests.support.mcp_client import CURRENT, ByHand, connect, listed, text
from tests.support.mcp_skills import SKILLS
from tests.support.service import call, outcomes, serving, until

HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


async def test_every_skill_is_a_tool_with_its_schemas_and_hints(service, revision):
    async with connect(service, revision) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert tools.keys() == {skill.name for skill in SKILLS}
    add, integer = tools["add"], {"type": "integer"}
    assert (add.description, add.input_schema["required"]) == ("Add two integers.", ["a", "b"])
    assert (add.output_schema if revision == CURRENT else add.output_schema["properties"]["result"]) == integer
    assert (add.annotations.idempotent_hint, tools["pay"].annotations.idempotent_hint) == (True, False)
    assert tools["echo"].input_schema == {"type": "object"}


async def test_a_result_is_text_and_structured_content_and_is_recorded(service, revision):
    references = {"a": {"$result": "c1"}, "b": {"$literal": 1}}
    async with connect(service, revision) as client:
        added = await client.call_tool("add", {"a": 2, "b": "3"})
        nothing = await client.call_tool("maybe")
        echoed = await client.call_tool("echo", references)
    expected = (5, None) if revision == CURRENT else ({"result": 5}, {"result": None})
    assert (added.structured_content, nothing.structured_content) == expected
    assert (text(added), text(nothing), added.is_error) == ("5", "null", False)
    assert "repaired" in added.content[1].text
    assert echoed.structured_content == references
    (step,) = await service.steps(added.meta["skillyard/task_id"])
    assert outcomes(step) == [5]


async def test_a_failure_is_a_tool_error_that_a_model_can_read(service, revision):
    async with connect(service, revision) as client:
        invalid = await client.call_tool("add", {"a": "many"})
        unknown = await client.call_tool("ad", {})
        refused = await client.call_tool("refuse")
    assert invalid.is_error and text(invalid).startswith("invalid_arguments: ") and "integer" in text(invalid)
    assert unknown.is_error and "Did you mean 'add'" in text(unknown)
    assert text(refused) == 'sold_out: Out of stock.\nDetails: {"left":0}'
    assert refused.meta["skillyard/error"]["code"] == "sold_out"


async def test_images_come_back_as_image_content_while_they_fit(serve, revision):
    @skill
    def charts() -> dict:
        sizes = {"a.png": 3000, "b.png": 3000, "c.png": 10}
        return {"charts": [Image(b"\x89" * size, "image/png", path) for path, size in sizes.items()]}

    async with connect(await serve(charts, limits={"body_bytes": 5000}), revision) as client:
        _, first, left_out, last, *links = (await client.call_tool("charts")).content
    shown = [(image.type, image.mime_type, base64.b64decode(image.data)) for image in (first, last)]
    assert shown == [("image", "image/png", b"\x89" * size) for size in (3000, 10)]
    assert "b.png is not shown" in left_out.text
    assert [link.name for link in links] == ["a.png", "b.png", "c.png"]


async def test_files_come_back_as_links_that_can_be_read(service, revision):
    async with connect(service, revision) as client:
        _, note, picture = (await client.call_tool("draw")).content
        assert (note.name, picture.mime_type, picture.size) == ("out/a b.txt", "image/png", 5)
        assert (await client.read_resource(note.uri)).contents[0].text == "héllo"
        assert base64.b64decode((await client.read_resource(picture.uri)).contents[0].blob) == b"\x89PNG\0"
        for wrong in (f"{note.uri}x", "skillyard://artifacts/nothing", "other://x"):
            with pytest.raises(MCPError, match="no"):
                await client.read_resource(wrong)


async def test_links_can_be_turned_off(serve, revision):
    async with connect(await serve(*SKILLS, mcp_server={"resource_links": False}), revision) as client:
        _, note, picture = (await client.call_tool("draw")).content
        assert (note.type, picture.type) == ("text", "text")
        assert (await client.read_resource(note.text.split()[-1])).contents[0].text == "héllo"


async def test_a_call_is_followed_through_a_sleep_a_retry_and_a_callback(serve, revision):
    urls, tries = [], []

    @skill(retry=Retry(delay=0.2))
    async def flaky() -> int:
        tries.append(1)
        if len(tries) == 1:
            raise SkillError("Not yet.", retryable=True)
        return len(tries)

    @skill(replayable=True)
    async def render(ctx: Context) -> list:
        await ctx.sleep(0.2)
        attempts = await ctx.call("flaky")
        urls.append((callback := await ctx.callback()).url)
        return [attempts, await callback.result()]

    service = await serve(flaky, render, limits={"hold_seconds": 0.05})
    async with connect(service, revision) as client:
        calling = asyncio.create_task(client.call_tool("render"))
        await service.post((await until(lambda: urls))[0], json="frames")
        assert text(await calling) == '[2,"frames"]'


async def test_the_list_may_be_kept_and_follows_a_reload(service, serve, tmp_path):
    listing = await ByHand(service).send("tools/list")
    assert (listing["ttlMs"], listing["cacheScope"]) == (10_000, "private")
    (skills := tmp_path / "skills").mkdir()
    async with connect(await serve(skills=[skills], reload=True)) as client:
        assert await listed(client) == set()
        (skills / "new.py").write_text("from skillyard import skill\nnew = skill(name='new')(lambda: 'fresh')\n")
        assert await until(lambda: listed(client)) == {"new"}


async def test_a_large_result_is_whole_for_a_program_and_short_for_a_model(serve):
    async with connect(await serve(*SKILLS, limits={"inline_result_bytes": 2000})) as client:
        result = await client.call_tool("big", {"size": 5000})
        assert result.structured_content == "x" * 5000 and len(text(result)) < 2000
        assert len((await client.read_resource(result.content[1].uri)).contents[0].text) == 5002


async def test_progress_is_forwarded_and_always_rises(service, revision):
    reports = []

    async def note(done, total, message):
        reports.append((done, total, message))

    async with connect(service, revision) as client:
        assert text(await client.call_tool("count", progress_callback=note)) == "counted"
        await until(lambda: len(reports) == 4)
    assert reports == [(0, None, "start"), (1, 2, "half"), (1.001, 2, "still half"), (2, 2, "all")]


@pytest.mark.parametrize("seconds_in_fast_lane", [0, 60])
async def test_a_cancel_stops_the_call(service, revision, ledger, monkeypatch, seconds_in_fast_lane):
    monkeypatch.setattr("skillyard.api.mcp.calling.QUICK_SECONDS", seconds_in_fast_lane)
    async with connect(service, revision) as client:
        calling = asyncio.create_task(client.call_tool("hang", {"ledger": str(ledger)}))
        await until(ledger.read_text)
        calling.cancel()
        with suppress(asyncio.CancelledError):
            await calling
        (task,) = (await service.ok("GET", "/v1/tasks"))["tasks"]
        await service.until_status(task["task_id"], "cancelled")
    await until(lambda: ledger.read_text() == "began\nended\n")


async def test_a_repeat_with_a_key_runs_nothing(service, revision, ledger):
    arguments, meta = {"ledger": str(ledger)}, {"skillyard/idempotency_key": "k"}
    async with connect(service, revision) as client:
        repeats = await asyncio.gather(*(client.call_tool("charge", arguments, meta=meta) for _ in range(3)))
        other = await client.call_tool("charge", {"ledger": f"{ledger}2"}, meta=meta)
    async with connect(service, revision, {"Idempotency-Key": "k"}) as client:
        repeats.append(await client.call_tool("charge", arguments))
    assert [text(result) for result in repeats] == ["charged"] * 4
    assert text(other).startswith("idempotency_key_reused") and ledger.read_text() == "charged\n"


async def test_bad_bodies_are_refused_and_run_nothing(serve):
    service = await serve(*SKILLS, limits={"body_bytes": 1000})
    start = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"a": '
    for value, status in (f'"{"x" * 1000}"', 413), ("NaN", 400), ("[" * 200 + "]" * 200, 400), ("", 400):
        assert (await service.post("/mcp", content=start + value + "}}}", headers=HEADERS)).status_code == status
    for body in "", "[]", "3", '{"id": 1}', '{"method": "notifications/cancelled", "params": 3}':
        assert (await service.post("/mcp", content=body, headers=HEADERS)).status_code == 400
    assert (await service.get("/mcp")).status_code == 405
    assert (await service.post("/mcp", json={}, headers={"origin": "http://other.example"})).status_code == 403
    assert (await service.ok("GET", "/v1/tasks"))["tasks"] == []


async def test_a_missing_extra_is_named(service, monkeypatch):
    monkeypatch.setattr("skillyard.api.mcp._is_loaded", False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    response = await service.post("/mcp", json={})
    assert response.status_code == 501 and ".[mcp]" in response.json()["message"]


async def test_one_skillyard_uses_the_skills_of_another(service, tmp_path):
    async with serving(tmp_path / "second", mcp={"far": {"url": f"{service.url}/mcp"}}) as second:
        step = await second.calls(call("far.add", a=1, b=2), call("far.refuse"), call("far.maybe"))
    assert outcomes(step) == [3, ("failed", "sold_out"), None]
