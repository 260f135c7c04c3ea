"""The routes that were made for the console: the inbox, the overview, skill folders and Markdown."""

import asyncio

import pytest

from skillyard import Context, SkillError, skill
from skillyard.api.routes import oversight
from tests.support.service import call, results, skillyard


@skill(approval=True)
def pay(cents: int) -> int:
    """Pay."""
    return cents


@skill(timeout=0.01)
async def hang() -> None:
    """Never end."""
    await asyncio.sleep(60)


@skill(undo="fail")
def book() -> str:
    """Book."""
    return "FL-7"


@skill
def fail(arguments: dict | None = None, result: str = "") -> None:
    """Fail."""
    raise SkillError("It is closed.")


@skill(idempotent=True)
async def nap(ctx: Context) -> None:
    """Sleep for a day."""
    await ctx.sleep(86_400)


def key_for(folder, *options):
    secret = skillyard(folder, "keys", "create", f"key{len(options)}", *options, "--data", "data").stdout.strip()
    return {"Authorization": f"Bearer {secret}"}


async def test_the_inbox_has_all_that_needs_a_person_until_it_is_settled(serve, monkeypatch, tmp_path):
    monkeypatch.setattr(oversight, "TASKS_AT_ONCE", 2)
    client = await serve(pay, hang, book, fail, nap)
    await client.calls(call("pay", cents=1))
    for _ in range(3):
        await client.calls(call("nap"))
    await client.calls(call("pick"), client_skills=[{"name": "pick", "description": "Pick.", "parameters": {}}])
    hung = await client.calls(call("hang", "h"))
    stuck = await client.calls(call("book", "b"), call("fail", after=["b"]), on_failure="undo")
    inbox = await client.ok("GET", "/v1/inbox")
    assert [asked["interaction"]["arguments"] for asked in inbox["questions"]] == [{"cents": 1}]
    assert [[found["id"] for found in inbox[name]] for name in ("unknown", "failed_undos")] == [["h"], ["b"]]
    assert (inbox["has_more"], inbox["error"]) == (False, None)

    def resolve(step, call_id, status):
        body = {"call_id": call_id, "status": status, "reason": "By phone"}
        return client.post(f"/v1/tasks/{step['task_id']}/resolve", json=body)

    assert (await resolve(hung, "h", "undone")).status_code == 422
    assert (await resolve(stuck, "b", "failed")).status_code == 409
    undone = (await resolve(stuck, "b", "undone")).json()["call"]
    assert (undone["status"], undone["reason"], "undo_error" in undone) == ("undone", "By phone", False)
    assert undone["previous"]["undo_error"] == results(stuck)[0]["undo_error"]
    assert (await resolve(stuck, "b", "undone")).status_code == 409
    assert (await client.ok("GET", "/v1/inbox"))["failed_undos"] == []

    stranger = key_for(tmp_path, "--tenant", "other")
    assert not any((await client.ok("GET", "/v1/inbox", headers=stranger)).values())


async def test_the_overview_counts_by_skill_within_the_keys_globs(serve, tmp_path):
    client = await serve(hang, book, fail)
    await client.calls(call("book"), call("book"), call("book", extra=1), call("fail"), call("hang"), call("missing"))
    overview = await client.ok("GET", "/v1/overview?hours=1")
    counts = [(each["name"], each["calls"], each["failures"]) for each in overview["skills"]]
    assert counts == [("book", 3, 1), ("fail", 1, 1), ("hang", 1, 1), ("missing", 1, 1)]
    assert overview["skills"][2]["p95_ms"] >= 9 and overview["skills"][3]["median_ms"] is None
    assert [(period["calls"], period["failures"]) for period in overview["periods"]] == [(0, 0)] * 23 + [(6, 4)]
    narrow = await client.ok("GET", "/v1/overview", headers=key_for(tmp_path, "--allow", "b*"))
    assert [each["name"] for each in narrow["skills"]] == ["book"]


async def test_an_overview_of_too_many_calls_says_so(serve, monkeypatch):
    monkeypatch.setattr(oversight, "COUNTED_CALLS", 3)
    monkeypatch.setattr(oversight, "CALLS_AT_ONCE", 1)
    client = await serve(book)
    await client.calls(*[call("book")] * 5)
    overview = await client.ok("GET", "/v1/overview")
    assert (overview["is_cut"], sum(period["calls"] for period in overview["periods"])) == (True, 3)


async def test_a_folder_is_found_and_read_but_nothing_beside_it(serve, tmp_path):
    for name in "pdf-forms", "slides":
        (tmp_path / "skills" / name).mkdir(parents=True)
        (tmp_path / "skills" / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Helps.\n---\n# How\n")
    (tmp_path / "skills/pdf-forms/é 1.html").write_text("<p>")
    (tmp_path / "skills/pdf-forms/.env").write_text("SECRET=1")
    client = await serve(skills=[str(tmp_path / "skills")])
    found = await client.ok("GET", "/v1/skills?q=fill+out+a+pdf+form")
    assert [folder["name"] for folder in found["folders"]] == ["pdf-forms"]
    folder = await client.ok("GET", "/v1/folders/pdf-forms")
    assert (folder["instructions"].strip(), folder["files"]) == ("# How", ["SKILL.md", "é 1.html"])
    file = await client.get("/v1/folders/pdf-forms/file", params={"path": "é 1.html"})
    assert (file.text, file.headers["content-type"]) == ("<p>", "application/octet-stream")
    for path in ".env", "../slides/SKILL.md", "missing":
        assert (await client.get("/v1/folders/pdf-forms/file", params={"path": path})).status_code == 404
    unnamed = await client.get("/v1/folders/pdf-forms/file?path=")
    assert (unnamed.status_code, "'path'" in unnamed.json()["message"]) == (422, True)

    reader = key_for(tmp_path, "--allow", "load_skill")
    assert (await client.ok("GET", "/v1/folders/pdf-forms", headers=reader))["files"] == []
    assert (await client.get("/v1/folders/pdf-forms/file?path=SKILL.md", headers=reader)).status_code == 403
    other = key_for(tmp_path, "--allow", "calculate", "--no-approve")
    assert (await client.get("/v1/folders/pdf-forms", headers=other)).status_code == 404


SPARSE_TABLE = "|a" * 50 + "\n" + "|-" * 50 + "\na" * 50


def spelt(node):
    if isinstance(node, str):
        return node
    return f"{node['tag']}{node.get('href', '')}{node.get('start', '')}({''.join(map(spelt, node['children']))})"


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("**a** `<b>`\nc", "p(strong(a) code(<b>)br()c)"),
        ("3. a\n4. b\n\n```js\nx\n```", "ol3(li(a)li(b))pre(x\n)"),
        ("|a|\n|-|\n|b|", "table(thead(tr(th(a)))tbody(tr(td(b))))"),
        ("<script>x</script>", "p(<script>x</script>)"),
        ("[a](javascript:x) [b](/v1/tasks) [c](//host)", "p([a](javascript:x) span(b) span(c))"),
        ("![a](https://example.com/a.png)", "p(!ahttps://example.com/a.png(a))"),
        ("*" * 4000 + "a" + "*" * 4000, "p(" + "strong(" * 28 + "a" + ")" * 29),
        ("> " * 100 + "deep", "> " * 100 + "deep"),
        ("[a]\n\n[a]: https://example.com", "p([a])p([a]: https://example.com)"),
        (SPARSE_TABLE, SPARSE_TABLE),
        ("", ""),
    ],
    ids=range(11),
)
async def test_markdown_becomes_safe_elements(serve, text, tree):
    client = await serve()
    (found,) = (await client.ok("POST", "/v1/markdown", {"texts": [text]}))["trees"]
    assert spelt(found) == f"div({tree})"


async def test_too_much_markdown_is_refused(serve):
    client = await serve()
    assert (await client.post("/v1/markdown", json={"texts": ["a" * 60_000] * 2})).status_code == 413
