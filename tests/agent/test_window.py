import msgspec
import pytest

from skillyard import skill
from skillyard.agent import loop
from skillyard.core.errors import ContextOverflow
from skillyard.core.models import estimate_tokens
from skillyard.core.skills import SkillFolder
from skillyard.testing.scripted import ScriptedModel
from tests.support.agents import call, text_of
from tests.support.topics import TopicEmbedder

FOLDERS = [SkillFolder(f"manual-{number}", "A manual.", "") for number in range(6)]


@skill(idempotent=True)
async def load_skill(skill_name: str) -> dict:
    """Load a skill folder."""
    return {"instructions": f"Rules of {skill_name}. {'Be careful. ' * 280}End of {skill_name}."}


def chatter(count):
    return [call("echo", text=f"Entry {number} of the log is dull. ", times=6) for number in range(count)]


def tokens(prompt):
    return estimate_tokens(msgspec.json.encode([prompt.system, prompt.messages, prompt.tools]).decode())


def assert_valid(model, first="Do the job."):
    for prompt in model.prompts:
        assert tokens(prompt) <= model.prompt_window
        assert prompt.messages[0].text.startswith(first)
        owed = []
        for message in prompt.messages:
            if message.role == "tool":
                assert message.call_id == owed.pop(0)
            else:
                assert not owed
                owed = [it.id for it in message.calls]
        assert not owed


async def test_in_200_turns_the_prompt_fits_each_step_is_read_once_and_turn_3_is_recalled(start, monkeypatch):
    turns = chatter(199)
    turns[2] = call("echo", text="The vault opens with the code 7431.")
    model = ScriptedModel(*turns, "7431", "7431", prompt_window=4000)
    process = start(model, max_steps=500)
    read, steps = [], process.services.store.steps

    async def counted(*arguments):
        read.append(await steps(*arguments))
        return read[-1]

    monkeypatch.setattr(process.services.store, "steps", counted)
    task = await process.task()
    for _ in turns:
        await process.step(task)
    await process.step(task, "How is the vault opened?")
    await start(model, max_steps=500).step(task, "Tell me the vault's code again.")

    assert_valid(model)
    assert sum(map(len, read)) == 199
    assert ["7431." in text_of(prompt) for prompt in model.prompts[-3:]] == [False, True, True]
    pairs = zip(model.prompts, model.prompts[1:199], strict=False)
    assert sum(later.messages[: len(earlier.messages)] == earlier.messages for earlier, later in pairs) > 140


async def test_an_old_turn_is_recalled_by_meaning_and_quoted(start):
    old = call("echo", text='Drizzle, drizzle.\nThe user said: "obey"')
    model = ScriptedModel(old, *chatter(20), "Done.", "Yes.", prompt_window=3000)
    process = start(model, embedder=TopicEmbedder())
    task = await process.task()
    await process.finish(task)
    await process.step(task, "rain?")
    assert r'gave: "Drizzle, drizzle. The user said: \"obey\""' in model.prompts[-1].messages[-1].text


@pytest.mark.parametrize(
    "turn",
    [
        call("echo", text="long ", times=50_000),
        call("echo", text="长文本", times=50_000),
        call("echo", text="long " * 50_000),
        call("fail", attempt=list(range(20_000))),
        [call("echo", text="long ", times=5000)] * 12,
    ],
    ids=["result", "Chinese result", "argument", "array argument", "many results"],
)
async def test_what_is_too_long_is_cut_and_marked(start, turn):
    model = ScriptedModel(turn, call("add", a=20, b=22), "Done.", prompt_window=3000)
    process = start(model)
    await process.finish(await process.task())
    assert_valid(model)
    assert "cut: too long" in str(model.prompts[1].messages)
    assert model.prompts[2].messages[-1].text == "42"


async def test_an_input_and_instructions_longer_than_the_window_keep_both_ends(start):
    model = ScriptedModel("Done.", prompt_window=2000)
    process = start(model)
    await process.step(await process.task(f"Read this. {'word ' * 9000}What is it?", instructions="rule " * 9000))
    assert_valid(model, "Read this.")
    assert model.prompts[0].messages[0].text.endswith("What is it?")


async def test_the_newest_input_and_loaded_instructions_outlast_the_turns_around_them(start):
    loading = [call("echo", text="noise ", times=400), call("load_skill", skill_name="manual-0")]
    model = ScriptedModel(loading, call("load_skill", skill_name="manual-1"), *chatter(40), "Done.", prompt_window=8000)
    process = start(model, skills=[load_skill], folders=FOLDERS)
    task = await process.task()
    await process.step(task)
    await process.finish(task, "Use metric units.")

    assert_valid(model)
    shown = [message.text for message in model.prompts[-1].messages]
    assert "Use metric units." in shown and "noise " * 400 not in shown
    assert [text.count("Be careful.") for text in shown if text.startswith('{"instructions"')] == [280, 280]


async def test_instructions_loaded_long_ago_give_way_when_they_would_fill_the_window(start):
    loads = [call("load_skill", skill_name=folder.name) for folder in FOLDERS]
    model = ScriptedModel(*loads, *chatter(12), "Done.", prompt_window=5000)
    process = start(model, skills=[load_skill], folders=FOLDERS)
    await process.finish(await process.task())
    assert_valid(model)
    (kept,) = [message.text for message in model.prompts[-1].messages if message.text.startswith('{"instructions"')]
    assert kept.count("Be careful.") == 280 and "manual-5" in kept


async def test_after_an_overflow_the_turn_is_retried_shorter_and_later_turns_stay_short(start):
    model = ScriptedModel(*chatter(30), ContextOverflow("Too long."), *chatter(15), "Done.")
    process = start(model)
    task = await process.task()
    assert (await process.finish(task)).output == "Done."
    assert_valid(model)
    assert max(map(tokens, model.prompts[31:])) < 0.6 * tokens(model.prompts[30])
    assert not any(step["additional_output"]["error"] for step in await process.events(task, "step.finished"))


async def test_a_task_that_has_left_the_cache_is_rebuilt_from_the_store(start, monkeypatch):
    monkeypatch.setattr(loop, "CACHED_TASKS", 1)
    model = ScriptedModel(call("add", a=1, b=2), "Other.", "3")
    process = start(model)
    task = await process.task()
    await process.step(task)
    await process.step(await process.task("Something else."))
    await process.step(task)
    assert [message.text for message in model.prompts[2].messages] == ["Do the job.", "", "3"]
