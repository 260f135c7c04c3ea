import asyncio
import os
from types import SimpleNamespace

import pytest

from skillyard.core.errors import ModelError, SkillError
from skillyard.sources.knowledge.bases import Knowledge
from skillyard.sources.knowledge.folder import MAX_BYTES
from skillyard.sources.knowledge.settings import KnowledgeSettings
from tests.support.topics import TopicEmbedder

POLICY = "# Café\n\n## Refunds\n\nRefunds take five days – no more.\n"


def base(folder, files, **options):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return KnowledgeSettings(str(folder), **options)


async def sources(knowledge, query, **filters):
    return [passage.source for passage in await knowledge.retrieve(query, **filters)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
async def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    knowledge = Knowledge({"shop": base(tmp_path, {"Policy.MD": POLICY.replace("\n", newline).encode(encoding)})})
    problems = (await knowledge.load()).problems
    [passage] = await knowledge.retrieve("refund")
    assert (passage.heading, passage.line, passage.text) == ("Café > Refunds", 5, "Refunds take five days – no more.")
    assert [problem.severity for problem in problems] == ["warning"] * (encoding == "cp1252")


async def test_a_file_that_was_cut_inside_a_character_keeps_the_rest(tmp_path):
    knowledge = Knowledge({"notes": base(tmp_path, {"a.txt": "当前天气很好".encode()[:-1]})})
    [problem] = (await knowledge.load()).problems
    assert "could not be read" in problem.message
    assert await sources(knowledge, "天气") == ["a.txt"]


async def test_a_guessed_encoding_is_named(tmp_path):
    knowledge = Knowledge({"notes": base(tmp_path, {"a.txt": "Pociąg do Łodzi odjeżdża o świcie.".encode("cp1250")})})
    [problem] = (await knowledge.load()).problems
    assert "cp1250" in problem.message
    assert await sources(knowledge, "pociąg") == ["a.txt"]


async def test_the_skill_goes_through_the_context(tmp_path):
    knowledge = Knowledge({"shop": base(tmp_path, {"policy.md": POLICY}, description="Shop rules")})
    [skill] = (await knowledge.load()).skills
    assert skill.idempotent and "shop (Shop rules)" in skill.description
    [passage] = await skill.run({"query": "refund", "bases": [], "limit": 1.0}, SimpleNamespace(knowledge=knowledge))
    assert passage.items() >= {"base": "shop", "source": "policy.md", "line": 5}.items()
    assert await skill.run({"query": "refund"}, SimpleNamespace(knowledge=Knowledge({}))) == []


async def test_no_bases_no_skill():
    assert not (await Knowledge({}).load()).skills


async def test_added_changed_and_removed_files_show_at_once(tmp_path):
    knowledge = Knowledge({"notes": base(tmp_path, {"a.md": "apple", "b.md": "pear"})})
    assert await sources(knowledge, "apple") == ["a.md"]
    base(tmp_path, {"a.md": "melon", "new/c.txt": "apple"})
    (tmp_path / "b.md").unlink()
    assert await sources(knowledge, "apple pear") == ["new/c.txt"]
    assert await sources(knowledge, "melon") == ["a.md"]


async def test_a_change_that_keeps_size_and_date_is_seen(tmp_path):
    knowledge = Knowledge({"notes": base(tmp_path, {"a.md": "apple", "copy.tmp": "melon"})})
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    await knowledge.load()
    (tmp_path / "copy.tmp").replace(tmp_path / "a.md")
    assert await sources(knowledge, "melon") == ["a.md"]


async def test_a_moved_passage_gets_its_new_line_and_keeps_its_vector(tmp_path):
    embedder = TopicEmbedder()
    knowledge = Knowledge({"notes": base(tmp_path, {"a.md": "# One\nrain"})}, embedder)
    assert [passage.line for passage in await knowledge.retrieve("drizzle")] == [2]
    base(tmp_path, {"a.md": "# Zero\nmoney\n# One\nrain"})
    assert [passage.line for passage in await knowledge.retrieve("drizzle")] == [4]
    assert sum("rain" in text for text in embedder.seen) == 1


async def test_filters(tmp_path):
    one = base(tmp_path / "one", {"top.md": "apple", "deep/[1].txt": "apple"})
    knowledge = Knowledge({"one": one, "two": base(tmp_path / "two", {"other.txt": "apple"})})
    assert len(await sources(knowledge, "apple")) == 3
    assert len(await sources(knowledge, "apple", limit=2)) == 2
    assert await sources(knowledge, "apple", bases=["two"]) == ["other.txt"]
    assert await sources(knowledge, "apple", bases=[]) == []
    assert await sources(knowledge, "apple", source="**/*.md") == ["top.md"]
    assert await sources(knowledge, "apple", source="deep/*") == ["deep/[1].txt"]
    assert await sources(knowledge, "apple", source="deep/[1].txt") == ["deep/[1].txt"]
    with pytest.raises(SkillError, match="no knowledge base named 'three'"):
        await knowledge.retrieve("apple", bases=["three"])


async def test_a_missing_folder_is_reported_and_read_once_it_is_there(tmp_path):
    knowledge = Knowledge({"notes": KnowledgeSettings(str(tmp_path / "later"))})
    [problem] = (await knowledge.load()).problems
    assert "later" in problem.source and "No such file" in problem.message
    with pytest.raises(SkillError, match="notes cannot be read"):
        await knowledge.retrieve("apple")
    base(tmp_path / "later", {"a.md": "apple"})
    assert await sources(knowledge, "apple") == ["a.md"]


async def test_each_skipped_file_is_reported_and_the_rest_load(tmp_path):
    folder = tmp_path / "notes"
    files = {"good.md": "apple", ".git/x.md": "apple", "logo.png": "apple", "binary.txt": bytes(range(256))}
    settings = base(folder, files | {"paper.pdf": "apple", "huge.txt": b"a" * (MAX_BYTES + 1)})
    (tmp_path / "private.md").write_text("apple")
    for name, target in {"out.md": tmp_path / "private.md", "broken.md": "gone", "loop": folder}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.md")
    knowledge = Knowledge({"notes": settings})
    skipped = {problem.source.rpartition("/")[2] for problem in (await knowledge.load()).problems}
    assert skipped == {"binary.txt", "paper.pdf", "huge.txt", "out.md", "broken.md", "loop", "pipe.md"}
    assert await sources(knowledge, "apple") == ["good.md"]


async def test_a_cancelled_search_does_not_disturb_another(tmp_path):
    knowledge = Knowledge({"notes": base(tmp_path, {"a.md": "apple"})})
    first, second = (asyncio.create_task(sources(knowledge, "apple")) for _ in range(2))
    for _ in range(3):
        await asyncio.sleep(0)
    first.cancel()
    assert await second == ["a.md"]


async def longest_first(query, texts):
    return [float(len(text)) for text in texts]


async def broken(query, texts):
    raise ModelError("It could not be downloaded.")


@pytest.mark.parametrize(
    ("rerank", "scorer", "best"),
    [(True, longest_first, "long.md"), (False, longest_first, "short.md"), (True, broken, "short.md")],
)
async def test_reranking_looks_past_the_limit(tmp_path, rerank, scorer, best):
    settings = base(tmp_path, {"short.md": "apple", "long.md": "apple, among many other words"}, rerank=rerank)
    knowledge = Knowledge({"notes": settings}, None, SimpleNamespace(rerank=scorer))
    assert await sources(knowledge, "apple", limit=1) == [best]
