import asyncio
from dataclasses import replace

import pytest

from skillyard import Context, SkillError, skill
from skillyard.engine import Engine
from skillyard.sources.knowledge.bases import Knowledge
from skillyard.sources.knowledge.settings import KnowledgeSettings
from skillyard.testing import Harness, ScriptedModel
from tests.support.service import call, outcomes

TOKEN = "tok-4f9a1c77e2"


@skill(idempotent=True)
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def test_a_batch_runs_together_and_reports_in_order_with_no_substitution():
    barrier = asyncio.Barrier(2)

    async def meet(**arguments):
        await barrier.wait()
        return arguments

    @skill(timeout=10)
    def parent(ctx: Context):
        link = {"value": {"$result": "c1/1"}}
        entries = ctx.wait(ctx.batch([{"name": "meet"}, {"name": "absent"}, {"name": "meet", "arguments": link}]))
        return [(entry.id, entry.error.code if entry.error else entry.result) for entry in entries]

    assert await Harness({"meet": meet}).run(parent) == [
        ["c1/1", {}],
        ["c1/2", "unknown_skill"],
        ["c1/3", {"value": {"$result": "c1/1"}}],
    ]


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ([{"name": "ok", "after": ["c1"]}], "invalid_arguments"),
        (["ok"], "invalid_arguments"),
        ([{"name": add}], "invalid_arguments"),
        ([{"name": "ok", "arguments": {"a": object()}}], "invalid_arguments"),
        ([{"name": "ok"}] * 256, "limit_exceeded"),
    ],
)
async def test_a_bad_batch_runs_nothing(more, code):
    harness = Harness({"ok": 1})
    async with harness.context() as ctx:
        with pytest.raises(SkillError) as raised:
            await ctx.batch([{"name": "ok"}, *more])
    assert (raised.value.code, harness.calls) == (code, [])


async def test_forbidden_skills_are_in_no_list_or_suggestion(start):
    async def look(ctx):
        ctx.skills.get("add").parameters.clear()
        with pytest.raises(SkillError) as raised:
            ctx.skills.get("adds")
        return [it.name for it in ctx.skills.list()], ctx.skills.get("add").parameters["required"], raised.value.details

    host, only_add = start(skills=[add, skill(add, name="add2")]), {"permissions": {"skills": ["add"]}}
    assert await host.run(look, **only_add) == [["add"], ["a", "b"], {"suggestions": ["add"]}]
    assert await host.run(lambda ctx: ctx.skills.get("add2"), **only_add) == "permission_denied"


async def test_only_permitted_knowledge_is_listed_and_searched(host, tmp_path):
    async def search(ctx):
        return list(ctx.knowledge.names), [passage.base for passage in await ctx.knowledge.retrieve("refund")]

    assert await host.run(search) == "no_knowledge"
    for name in "public", "private":
        (tmp_path / name).mkdir()
        (tmp_path / name / "rules.md").write_text("A refund takes a week.")
    knowledge = Knowledge({name: KnowledgeSettings(str(tmp_path / name)) for name in ("public", "private")})
    await knowledge.load()
    host.engine = Engine(replace(host.services, knowledge=knowledge))
    public = {"permissions": {"knowledge": ["pub*"]}}
    assert await host.run(search, **public) == [["public"], ["public"]]
    assert await host.run(search, permissions={"knowledge": False}) == "permission_denied"
    for base, code in ("private", "permission_denied"), ("publik", "invalid_arguments"):
        assert await host.run(lambda ctx, base=base: ctx.knowledge.retrieve("a", bases=[base]), **public) == code
    await knowledge.aclose()


async def test_no_part_works_after_its_call():
    async with Harness(model=ScriptedModel("Hi")).context() as ctx:
        state, storage, task, model, skills = ctx.state(), ctx.storage, ctx.task, ctx.model, ctx.skills
    for use in [
        lambda: state.set("k", 1),
        lambda: state.update("k", str),
        lambda: storage.get("k"),
        lambda: model.invoke("Hi"),
        lambda: ctx.knowledge.retrieve("a"),
        lambda: ctx.batch([]),
        lambda: ctx.credentials["a"],
        lambda: ctx.http,
        skills.list,
        task.history,
        task.end,
        task.cancel,
    ]:
        with pytest.raises(SkillError, match="context is closed"):
            await use()


async def test_only_declared_credentials_are_there():
    @skill(credentials=[{"provider": "shop"}])
    def peek(ctx: Context):
        assert (ctx.credentials["shop"].token, list(ctx.credentials)) == (TOKEN, ["shop"])
        assert "bank" not in ctx.credentials
        return ctx.credentials["bank"]

    with pytest.raises(SkillError, match="peek did not declare 'bank'"):
        await Harness(credentials={"shop": TOKEN, "bank": "other-token"}).run(peek)


async def test_a_secret_reaches_nothing_that_is_stored_or_shown():
    model = ScriptedModel("Fine.")
    harness = Harness(credentials={"shop": TOKEN}, model=model, answers=["b"])
    async with harness.context() as ctx:
        ctx.log("x" * 9990 + TOKEN)
        ctx.progress(TOKEN)
        ctx.reply(TOKEN)
        ctx.task.end(TOKEN)
        await ctx.output({TOKEN: TOKEN})
        await ctx.ask(TOKEN, choices=[TOKEN, "b"])
        await ctx.state().set("set", TOKEN)
        await ctx.state().update("updated", lambda _: [TOKEN])
        await ctx.storage.set("k", TOKEN.encode())
        await ctx.files.write("a.txt", TOKEN)
        await ctx.model.invoke(TOKEN, system=TOKEN)
        stored = await ctx.storage.get("k")
    for kept in harness.events, harness.state, harness.files, model.prompts, stored:
        assert TOKEN[:8] not in str(kept)
        assert "[redacted]" in str(kept)


async def test_http_is_one_client_that_keeps_to_the_calls_hosts(host):
    import httpx

    from skillyard.egress import Egress, EgressSettings

    async def fetch(ctx):
        assert ctx.http is ctx.http
        return (await ctx.http.get("https://shop.example/")).text

    assert await host.run(fetch) == "no_egress"
    egress = Egress(EgressSettings(), httpx.MockTransport(lambda request: httpx.Response(200, text=request.url.host)))
    host.engine = Engine(replace(host.services, egress=egress))
    assert await host.run(fetch, permissions={"hosts": ["shop.*"]}) == "shop.example"
    assert await host.run(fetch, permissions={"hosts": ["bank.*"]}) == "permission_denied"


@pytest.mark.parametrize(
    ("arguments", "kind", "text", "outcome"),
    [
        ({}, "form", "42", "42"),
        ({"choices": []}, "form", "Oslo", "Oslo"),
        ({}, "form", "deny", ("failed", "denied")),
        ({"choices": ["Red", "Blue", "Red"]}, "choice", "blue", "Blue"),
        ({"confirm": True}, "confirmation", "approve", True),
        ({"confirm": True}, "confirmation", "deny", False),
    ],
)
async def test_ask_user_is_answered_by_the_next_input(serve, arguments, kind, text, outcome):
    client = await serve(bundled=True)
    task_id = await client.create_task()
    step = await client.step(task_id, calls=[call("ask_user", question="Well?", **arguments)])
    assert (step["output"].splitlines()[0], step["additional_output"]["interactions"][0]["kind"]) == ("Well?", kind)
    assert outcomes(await client.step(task_id, text)) == [outcome]
