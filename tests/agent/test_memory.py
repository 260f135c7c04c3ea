import pytest

from skillyard.agent import facts
from skillyard.core.errors import ModelError
from skillyard.core.permissions import Caller
from skillyard.testing.scripted import ScriptedModel
from tests.support.agents import ANYONE, call, text_of
from tests.support.topics import TopicEmbedder

CAR = "Ann has a red automobile."


async def remember(process, fact, memory="ann"):
    return await process.execute(call("remember", fact=fact), memory=memory)


async def recalled(process, query, memory="ann", caller=ANYONE):
    return [it["fact"] for it in (await process.execute(call("recall", query=query), caller, memory=memory)).result]


async def test_facts_belong_to_one_tenant_and_key(start):
    process = start()
    await remember(process, CAR)
    await remember(process, "ann has a  RED automobile")
    await remember(process, "她住在京都。", memory=7)
    assert await recalled(process, "red") == ["ann has a RED automobile"]
    assert await recalled(process, "京都", memory="7") == ["她住在京都。"]
    assert await recalled(process, "red", memory="bob") == await recalled(process, "red", caller=Caller("other")) == []


@pytest.mark.parametrize("requested", [call("remember", fact="x"), call("recall", query="x"), call("forget", fact="x")])
async def test_without_a_key_the_skills_say_how_to_give_one(start, requested):
    error = (await start().execute(requested)).error
    assert error.code == "no_memory" and '"memory"' in error.message


async def test_a_process_sees_what_another_remembers_and_forgets(start):
    one, other = start(), start()
    assert await recalled(one, "red") == []
    await remember(other, CAR)
    assert await recalled(one, "red") == [CAR]
    await other.execute(call("forget", fact=CAR), memory="ann")
    assert await recalled(one, "red") == []


async def test_forget_takes_no_near_match_but_suggests_it(start):
    process = start()
    await remember(process, CAR)
    error = (await process.execute(call("forget", fact="the red automobile"), memory="ann")).error
    assert (error.code, error.details) == ("not_found", {"suggestions": [CAR]})
    assert await recalled(process, "red") == [CAR]


async def test_vectors_survive_a_restart_and_are_made_again_for_another_embedder(start):
    first = start(embedder=TopicEmbedder())
    await remember(first, CAR)
    await first.aclose()

    same, other = TopicEmbedder(), TopicEmbedder()
    other.name = "other"
    assert await recalled(start(embedder=same), "car") == await recalled(start(embedder=other), "car") == [CAR]
    assert (same.seen, other.seen) == (["car"], [CAR, "car"])


async def test_with_the_embedder_down_facts_are_kept_and_found_by_words(start):
    embedder = TopicEmbedder()
    embedder.failure = ModelError("It is down.", retryable=True)
    process = start(embedder=embedder)
    assert (await remember(process, CAR)).status == "succeeded"
    assert await recalled(process, "red") == [CAR]


async def test_the_nearest_and_the_newest_facts_reach_the_prompt(start):
    model = ScriptedModel("Red.", "No idea.")
    process = start(model)
    for fact in CAR, *(f"Note {number} was filed." for number in range(20)):
        await remember(process, fact)
    await process.step(await process.task("What colour is my automobile?", memory="ann"))
    await process.step(await process.task("What colour is my automobile?"))

    shown, keyless = map(text_of, model.prompts)
    assert CAR in shown and "Note 19 " in shown and "Note 2 " not in shown
    assert CAR not in keyless


async def test_facts_only_add_to_the_prompt_until_one_is_forgotten(start):
    model = ScriptedModel(call("remember", fact="Ann likes tea."), "Noted.", "Yes.", "No idea.")
    process = start(model)
    await remember(process, CAR)
    task = await process.task(memory="ann")
    await process.finish(task)
    await remember(process, "Ann has a cat.")
    await process.finish(task, "Has she a pet?")
    await process.execute(call("forget", fact=CAR), memory="ann")
    await process.finish(task, "What does she drive?")

    first, second, third, last = model.prompts
    for earlier, later in (first, second), (second, third):
        assert later.messages[: len(earlier.messages)] == earlier.messages
    assert second.messages[-1].role == "tool"
    assert (text_of(third).count(CAR), text_of(third).count("Ann has a cat.")) == (1, 1)
    assert CAR not in text_of(last) and "Ann has a cat." in text_of(last)


async def test_a_blank_fact_and_one_too_many_are_refused(start, monkeypatch):
    monkeypatch.setattr(facts, "MAX_FACTS", 1)
    process = start()
    assert (await remember(process, " ")).error.code == "invalid_arguments"
    assert [(await remember(process, CAR)).status for _ in range(2)] == ["succeeded"] * 2
    assert (await remember(process, "Another.")).error.code == "limit_exceeded"
