import asyncio
from dataclasses import replace

import pytest

from skillyard import Context, SkillError, skill
from skillyard.core.errors import Error
from skillyard.core.models import Completion, Message, Usage
from skillyard.engine import Engine
from skillyard.testing import Harness, ScriptedModel
from tests.support.agents import ANYONE, call
from tests.support.service import until


async def test_invoke_counts_its_tokens_against_the_task():
    model = ScriptedModel(*(Completion(Message("assistant", text), Usage(10, 2)) for text in ("One.", "Two.")))
    async with Harness(model=model).context() as ctx:
        assert await ctx.model.invoke("Count.", system="Be brief.") == "One."
        assert await ctx.model.invoke([Message("user", "Count."), Message("assistant", "One.")]) == "Two."
        assert ctx.model.usage == ctx.task.record.usage == Usage(20, 4)
        assert ctx.model.count_tokens("word " * 100) >= 100
    assert [(prompt.system, len(prompt.messages)) for prompt in model.prompts] == [("Be brief.", 1), ("", 2)]


async def test_a_stream_is_a_reply_that_a_retry_rewrites():
    class Retrying(ScriptedModel):
        async def complete(self, prompt, on_text):
            on_text("A false st")
            on_text("", replace=True)
            return await super().complete(prompt, on_text)

    @skill
    def tell(ctx: Context) -> str:
        return ctx.wait(ctx.model.stream("Tell a story."))

    harness = Harness(model=Retrying("Once upon a time."))
    assert await harness.run(tell) == "Once upon a time."
    assert harness.replies == ["Once upon a time."]


async def test_a_call_that_is_entered_again_gets_the_replies_it_got_before():
    @skill(replayable=True)
    async def draft(ctx: Context):
        drafts = [await ctx.model.invoke("Draft it."), await ctx.model.stream("Draft it.")]
        return await ctx.call("send", {"text": await ctx.ask("Which?", choices=drafts)})

    harness = Harness({"send": lambda text: text}, model=ScriptedModel("A", "B", "C", "D"), answers=["B", "C"])
    assert [await harness.run(draft), await harness.run(draft)] == ["B", "C"]
    assert harness.replies == ["B", "D"]


async def test_a_reply_that_was_cut_off_is_an_error():
    cut_off = Completion(Message("assistant", "Half a"), Usage(), Error("unreadable_reply", "It was cut off."))
    async with Harness(model=ScriptedModel(cut_off)).context() as ctx:
        with pytest.raises(SkillError, match="cut off"):
            await ctx.model.invoke("Write.")


async def test_only_permitted_models_are_listed_and_used(start):
    async def names(ctx):
        return ctx.model.names

    assert await start().run(lambda ctx: ctx.model.invoke("Hi")) == "no_model"
    host = start(ScriptedModel(name="large"), ScriptedModel("Hello", name="small"))
    small = {"permissions": {"models": ["small"]}}
    assert await host.run(names, **small) == ["small"]
    assert await host.run(lambda ctx: ctx.model.invoke("Hi", model="small"), **small) == "Hello"
    assert await host.run(lambda ctx: ctx.model.invoke("Hi"), **small) == "permission_denied"
    assert await host.run(lambda ctx: ctx.model.rerank("q", ["a"]), **small) == "permission_denied"


async def test_rerank_scores_each_text(host):
    class Counting:
        async def rerank(self, query, texts):
            return [text.count(query) for text in texts]

    assert await host.run(lambda ctx: ctx.model.rerank("a", ["a"])) == "no_model"
    host.engine = Engine(replace(host.services, reranker=Counting()))
    assert await host.run(lambda ctx: ctx.model.rerank("a", ["b", "banana"])) == [0, 3]


async def test_a_model_request_from_a_thread_stops_when_its_call_is_cancelled(start):
    seen = []

    class Hanging(ScriptedModel):
        async def complete(self, prompt, on_text):
            seen.append("asked")
            try:
                await asyncio.Event().wait()
            finally:
                seen.append("stopped")

    @skill
    def think(ctx: Context):
        ctx.wait(ctx.model.invoke("Think."))

    host = start(Hanging(), skills=[think])
    task_id = await host.task()
    step = asyncio.create_task(host.step(task_id, calls=[call("think")]))
    await until(lambda: seen)
    await host.engine.cancel(ANYONE, task_id)
    await step
    await until(lambda: not host.services.threads.any_overdue)
    assert seen == ["asked", "stopped"]
