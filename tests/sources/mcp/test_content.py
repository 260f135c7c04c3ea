"""What a server's lists, results and resources become."""

import base64
import json

import pytest

from tests.support.service import call, outcomes, results

PIXELS = base64.b64encode(b"\x89PNG" + bytes(range(256)) * 8).decode()
PICTURE = {"type": "image", "mimeType": "image/png", "data": PIXELS}
TOOLS = ["t.ask_midway", "t.book", "t.look", "t.reply", "t.write"]


def text(value):
    return {"type": "text", "text": value}


async def listed(client):
    listing = await client.ok("GET", "/v1/skills")
    return sorted(skill["name"] for skill in listing["skills"] if skill["name"].startswith("t.")), listing["problems"]


async def shown(client, structured, *content):
    """The call's result, and the text and the images of the tool message that a model gets for it."""
    result = {"content": content} | ({} if structured is None else {"structuredContent": structured})
    reply = {"role": "assistant", "content": [{"type": "tool_use", "id": "one", "name": "t.reply", "input": result}]}
    step = await client.ok("POST", "/v1/calls", {"model_output": reply})
    [entry], [block] = results(step), step["additional_output"]["messages"][-1]["content"]
    parts = [text(block["content"])] if isinstance(block["content"], str) else block["content"]
    images = [part["source"]["data"] for part in parts if part["type"] == "image"]
    return entry["result"], "".join(part.get("text", "") for part in parts), images


@pytest.mark.parametrize(
    ("mode", "warnings"), [("empty-cursor", 0), ("refused-cursor", 0), ("stuck-cursor", 1), ("circling-cursor", 1)]
)
async def test_paging_keeps_every_tool_once(by_hand, mode, warnings):
    names, problems = await listed(await by_hand(mode))
    assert names == TOOLS
    assert [(item["severity"], "repeats a cursor" in item["message"]) for item in problems] == [
        ("warning", True)
    ] * warnings


async def test_a_model_reads_what_came_beside_the_structured_value_and_nothing_twice(by_hand):
    client = await by_hand()
    value = {"rows": [{"n": 1}, {"n": 2}], "title": "Tides"}
    compact = json.dumps(value, separators=(",", ":"))
    assert await shown(client, value, text("High water at six.")) == (value, f"High water at six.\n\n{compact}", [])
    for repeat in [json.dumps(dict(reversed(value.items())), indent=2)], ["Tides\n"], ['{"n": 1}', '{"n": 2}'], []:
        assert await shown(client, value, *map(text, repeat)) == (value, compact, [])
    link = {"type": "resource_link", "uri": "log://9", "name": "nine"}
    assert "log://9" in (await shown(client, value, link))[1]


@pytest.mark.parametrize(
    ("structured", "content"),
    [
        ({"width": 1}, [PICTURE]),
        ({"content": [PICTURE]}, [PICTURE]),
        ({"content": [PICTURE]}, [text(json.dumps({"content": [PICTURE]}))]),
        ({"png": PIXELS, "url": f"data:image/png;base64,{PIXELS}"}, [PICTURE]),
    ],
    ids=["beside", "in both", "only inside", "as text"],
)
async def test_a_model_sees_an_image_once_and_reads_no_base64(by_hand, structured, content):
    result, words, images = await shown(await by_hand(), structured, *content)
    assert (result, images) == (structured, [PIXELS])
    assert PIXELS[:40] not in words
    assert words.count("artifact_id") == (2 if "url" in structured else 1)


async def test_an_embedded_resource_that_the_structured_value_holds_is_not_repeated(by_hand):
    client = await by_hand()
    blob = {"type": "resource", "resource": {"uri": "file:///a.bin", "blob": PIXELS}}
    _, words, _ = await shown(client, {"content": [blob]}, blob)
    assert (words.count("a.bin"), PIXELS[:40] in words) == (1, False)
    page = {"type": "resource", "resource": {"uri": "log://1", "text": "Calm."}}
    assert (await shown(client, {"sea": "Calm."}, page))[1] == '{"sea":"Calm."}'


async def test_files_without_a_structured_value(by_hand):
    sound = {"type": "audio", "mimeType": "audio/mpeg", "data": "AAAA"}
    (words, picture, audio), _, images = await shown(await by_hand(), None, text("Both."), PICTURE, sound)
    assert (words, picture["type"], picture["size"], images) == ("Both.", "image", 2052, [PIXELS])
    assert audio.keys() == picture.keys() - {"type"} == {"path", "artifact_id", "media_type", "size"}


async def test_what_only_looks_like_a_file_is_left_alone(by_hand):
    value = {"layers": [PICTURE | {"data": "see the notes"}, {"type": "image", "name": "sky"}, {"type": ["image"]}]}
    result, words, images = await shown(await by_hand(), value)
    assert (result, json.loads(words), images) == (value, value, [])


async def test_resources_are_listed_and_read(by_hand):
    client = await by_hand("resources-only")
    assert await listed(client) == (["t.list_resources", "t.read_resource"], [])
    reads = [call("t.read_resource", uri=f"log://{number}") for number in (1, 2)]
    found, words, picture = outcomes(await client.calls(call("t.list_resources"), *reads))
    assert found == {
        "resources": [
            {"uri": "log://1", "name": "first"},
            {"uri": "log://2", "name": "second", "mimeType": "image/png"},
        ],
        "templates": [],
    }
    assert (words, picture["type"], picture["size"]) == ("Calm.", "image", 4)


async def test_a_link_can_be_read_though_the_server_announced_no_resources(by_hand):
    client = await by_hand()
    link = {"type": "resource_link", "uri": "log://9", "name": "nine"}
    assert outcomes(await client.calls(call("t.reply", content=[link]))) == [link]
    assert outcomes(await client.calls(call("t.read_resource", uri="log://9"))) == ["Calm."]
