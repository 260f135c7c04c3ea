import pytest

from skillyard import skill
from skillyard.core.names import alias
from skillyard.core.permissions import Caller
from skillyard.core.skills import SkillFolder
from skillyard.sources.folders.skills import folder_skills
from skillyard.sources.sandbox import Sandbox, SandboxSettings
from skillyard.testing.scripted import ScriptedModel
from tests.support.agents import call, offered


def described(name, description):
    return skill(name=name, description=description, parameters={"type": "object"})(lambda **arguments: "ok")


MANY = [
    *(described(f"filler_{number}", f"Chore number {number}.") for number in range(40)),
    described("sky.forecast", "Get the weather forecast."),
    described("translate", "Translate into French."),
    described("secret_forecast", "Get the weather that only spies know."),
]
PERMITTED = ["filler_*", "sky.*", "translate", "search_skills"]
FOLDER_SKILLS = folder_skills(dict, Sandbox(SandboxSettings()))


async def first_prompt(start, text="Do the job.", *, options=None, **additional_input):
    model = ScriptedModel("Done.", prompt_window=4000)
    process = start(model, **options or {})
    await process.step(await process.task(text, **additional_input))
    return model.prompts[0]


async def test_all_skills_are_offered_when_they_fit_less_those_that_could_only_fail(start):
    assert offered(await first_prompt(start, options={"skills": FOLDER_SKILLS})) == ["add", "echo", "fail"]
    assert offered(await first_prompt(start, memory="m")) == ["add", "echo", "fail", "forget", "recall", "remember"]


async def test_a_large_catalogue_gives_the_best_few_and_then_what_is_found_and_used(start):
    weather = alias("sky.forecast")
    turns = call("translate"), call("search_skills", query="weather"), call(weather), "Rain.", "Done."
    model = ScriptedModel(*turns, max_tools=4)
    process = start(model, skills=MANY)
    task = await process.task("Translate it into French.", skills=PERMITTED)
    await process.finish(task)
    await process.finish(task, "Now do chore 27.")

    first, second, third, fourth, fifth = map(offered, model.prompts)
    assert all(len(names) == 4 and "search_skills" in names for names in (first, second, third, fourth, fifth))
    assert "translate" in first and weather not in first and second == first
    assert {"translate", weather} < set(third) and fourth == third
    assert "filler_27" in fifth
    assert "secret" not in str(model.prompts)


async def test_a_narrower_key_on_a_later_step_takes_away_what_was_on_offer(start):
    model = ScriptedModel(call("search_skills", query="weather"), call("add", a=1, b=1), "Done.", max_tools=4)
    process = start(model, skills=MANY)
    task = await process.task()
    await process.step(task)
    await process.step(task)
    await process.step(task, None, Caller(allow=("filler_*",)))
    assert "secret_forecast" in offered(model.prompts[1])
    assert [name.partition("_")[0] for name in offered(model.prompts[2])] == ["filler"] * 4


async def test_a_skill_too_large_for_the_window_is_left_out(start):
    prompt = await first_prompt(start, "Use the giant.", options={"skills": [described("giant", "Huge. " * 5000)]})
    assert offered(prompt) == ["add", "echo", "fail", "search_skills"]


async def test_folders_are_listed_only_to_a_task_that_may_load_them(start):
    options = {"skills": FOLDER_SKILLS, "folders": [SkillFolder("pdf-forms", "Fill in\nPDF forms.", "")]}
    prompt = await first_prompt(start, options=options)
    assert "- pdf-forms: Fill in PDF forms." in prompt.system and "load_skill" in offered(prompt)
    assert "pdf" not in (await first_prompt(start, options=options, skills=["add"])).system


async def test_of_too_many_folders_the_best_are_listed_and_the_rest_can_be_found(start):
    folders = [SkillFolder(f"guide-{number}", f"All about topic{number}.", "") for number in range(500)]
    prompt = await first_prompt(start, "Explain topic377.", options={"skills": FOLDER_SKILLS, "folders": folders})
    assert "guide-377" in prompt.system and "guide-488" not in prompt.system and "search_skills" in offered(prompt)
    found = await start(skills=FOLDER_SKILLS, folders=folders).execute(call("search_skills", query="topic488"))
    assert found.result["folders"] == [{"name": "guide-488", "description": "All about topic488."}]


@pytest.mark.parametrize("text", ["Ask me my name.", "Frag mich nach meinem Namen.", "问我的名字。"])
async def test_spare_places_go_to_everyday_skills_in_any_language(start, text):
    model = ScriptedModel("Done.", max_tools=4)
    everyday = [described(name, "Daily.") for name in ("ask_user", "calculate", "write_file")]
    process = start(model, skills=[*MANY, *everyday])
    await process.step(await process.task(text))
    assert {"calculate", "search_skills"} < set(offered(model.prompts[0]))
    assert "ask_user" in offered(model.prompts[0])
    assert "write_file" not in model.prompts[0].system


async def test_new_input_that_needs_no_new_skill_leaves_the_offer_alone(start):
    model = ScriptedModel("Done.", "Done.", max_tools=6)
    process = start(model, skills=MANY)
    task = await process.task("Do chore 27.")
    await process.finish(task)
    await process.finish(task, "Thank you.")
    assert model.prompts[0].tools == model.prompts[1].tools


@pytest.mark.parametrize(("count", "served"), [(1, 3), (6, 2)])
async def test_client_skills_come_first_in_every_offer(start, count, served):
    names = [f"tap_{number}" for number in range(count)]
    clients = [{"name": name, "description": "Tap.", "parameters": {"type": "object"}} for name in names]
    model = ScriptedModel(call("search_skills", query="weather"), "Done.", max_tools=4)
    process = start(model, skills=MANY)
    await process.finish(await process.task(client_skills=clients))
    assert [(offered(it)[:count], len(it.tools) - count) for it in model.prompts] == [(names, served)] * 2
    assert "search_skills" in offered(model.prompts[1])
