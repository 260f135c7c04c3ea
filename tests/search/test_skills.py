import asyncio

from skillyard.core.skills import Skill, SkillFolder
from skillyard.search import SkillSearch
from tests.support import bfcl
from tests.support.topics import TopicEmbedder


def skill(name, description="", parameters=None):
    return {name: Skill(name=name, description=description, parameters=parameters or {}, run=None)}


async def names(search, skills, query, limit=10, keep=None):
    return [found.name for found in await search.search(skills, query, limit, keep)]


async def test_words_alone_find_what_the_leaderboards_questions_need():
    asked = bfcl.questions()
    skills = bfcl.catalogue(asked)
    assert (len(asked), len(skills)) == (1000, 769)
    assert await bfcl.share_found(SkillSearch(), skills, asked) >= 0.94


async def test_an_exact_name_comes_first_unless_it_is_kept_out():
    skills = skill("read_reads", "Read, read.") | skill("read", "Open a file and give back all that it holds.")
    search = SkillSearch()
    assert await names(search, skills, "reading") == ["read_reads", "read"]
    assert await names(search, skills, "read", 1) == ["read"]
    assert await names(search, skills, "read", keep=lambda name: name != "read") == ["read_reads"]


async def test_parameters_are_searched_but_not_schema_keywords():
    unit = {"anyOf": [{"enum": ["kelvin", 3]}, True], "description": "A scale."}
    skills = skill("convert", parameters={"type": "object", "properties": {"targetUnit": {"items": unit}}})
    search = SkillSearch()
    for query in ("kelvin", "scale", "target"):
        assert await names(search, skills, query) == ["convert"]
    assert await names(search, skills, "object properties") == []


async def test_a_new_snapshot_embeds_only_what_changed():
    embedder = TopicEmbedder()
    search = SkillSearch(embedder)
    assert await names(search, skill("drive", "car") | skill("pay", "money"), "cash") == ["pay"]
    embedder.seen.clear()
    newer = skill("drive", "car") | skill("forecast", "rain")
    assert await names(search, newer, "cash drizzle") == ["forecast"]
    assert embedder.seen == ["forecast\nrain", "cash drizzle"]


async def test_a_large_catalogue_is_searched_by_words_until_it_is_embedded():
    embedder = TopicEmbedder()
    embedder.open.clear()
    skills = {name: each for n in range(1000) for name, each in skill(f"s{n}", "money").items()} | skill("go", "car")
    search = SkillSearch(embedder)
    assert await asyncio.wait_for(names(search, skills, "car"), 4) == ["go"]
    assert await names(search, skills, "automobile") == []
    embedder.open.set()
    await search.prepare(skills)
    assert await names(search, skills, "automobile") == ["go"]


async def test_closing_ends_the_background_work():
    embedder = TopicEmbedder()
    embedder.open.clear()
    search, before = SkillSearch(embedder), asyncio.all_tasks()
    await search.search({name: each for n in range(200) for name, each in skill(f"s{n}").items()}, "s1")
    assert asyncio.all_tasks() > before
    await search.aclose()
    assert asyncio.all_tasks() == before


async def test_a_search_cancelled_while_indexing_leaves_no_stale_skill():
    search, old = SkillSearch(), skill("job", "car")
    await search.search(old, "car")
    cancelled = asyncio.create_task(search.search(skill("job", "rain"), "rain"))
    await asyncio.sleep(0)
    assert cancelled.cancel()
    assert await names(search, old, "car") == ["job"]


async def test_the_start_of_a_word_finds_it_but_a_whole_word_comes_first():
    skills = skill("salesforce.query", "Look up a record.") | skill("report", "Sum up the sales.")
    skills |= skill("calculate", "Work out a sum.") | skill("staff", "List the organisation of a café.")
    search = SkillSearch()
    assert await names(search, skills, "salesf") == ["salesforce.query"]
    assert await names(search, skills, "sales") == ["report", "salesforce.query"]
    for query, name in {"calculat": "calculate", "Organisa": "staff", "CAF": "staff", "list organ": "staff"}.items():
        assert await names(search, skills, query) == [name]
    assert await names(search, skills, "force") == []
    assert await names(search, skill("report", "Sum up."), "salesf") == []


async def test_folders_are_found_as_skills_are():
    described = {"pdf-forms": "Fills in forms in PDF files.", "slides": "Makes a presentation."}
    folders = {name: SkillFolder(name, description, name) for name, description in described.items()}
    search = SkillSearch()
    for query, name in {"fill out a pdf form": "pdf-forms", "presen": "slides", "slides": "slides"}.items():
        assert await names(search.folders, folders, query) == [name]
