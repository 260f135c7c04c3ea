import asyncio
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillyard.core.errors import ModelError
from skillyard.search import Document, Index, semantic
from tests.support.topics import TopicEmbedder

TEXTS = {
    "chinese": "查询指定城市的当前天气",
    "japanese": "猫の写真をダウンロードする",
    "korean": "서울의 날씨를 알려줍니다",
    "thai": "ตรวจสอบสภาพอากาศวันนี้",
    "hindi": "मौसम की जानकारी",
    "russian": "Прогноз погоды",
    "french": "Réserver un café",
    "names": "parseHTTPResponse for GitHub, then files.read_chunk",
    "english": "Converts currencies",
    "band": "The Who",
}
THINGS = {"a": "a red car", "b": "heavy rain", "c": "some money"}


async def filled(documents, embedder=None):
    index = Index(embedder)
    await index.update(documents)
    return index


async def found(index, query, limit=10, keep=None):
    return [hit.key for hit in await index.search(query, limit, keep)]


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("天气", "chinese"),
        ("北京今天天气怎么样？", "chinese"),
        ("猫", "japanese"),
        ("ﾀﾞｳﾝﾛｰﾄﾞ", "japanese"),
        ("날씨", "korean"),
        ("อากาศ", "thai"),
        ("मौसम", "hindi"),
        ("ПРОГНОЗ", "russian"),
        ("cafe", "french"),
        ("cafe\u0301", "french"),
        ("http", "names"),
        ("github", "names"),
        ("readChunk", "names"),
        ("converting the currency", "english"),
        ("the who", "band"),
        ('NOT "currency* (NEAR title: ^\0\ud800', "english"),
        pytest.param("lorem ipsum. " * 100_000 + "Which currency?", "english", id="at the end of a long query"),
    ],
)
async def test_a_query_finds_its_text_alone(query, key):
    assert await found(await filled(TEXTS), query) == [key]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.text(st.characters(exclude_categories=[])))
def test_any_text_can_be_indexed_and_asked_for(text):
    async def check():
        return await found(await filled({"it": f"{text} anchor"}), f"{text} anchor")

    assert asyncio.run(check()) == ["it"]


async def test_nothing_matches_an_empty_query_or_an_empty_index():
    assert await found(await filled(TEXTS), " ?! ") == []
    assert await found(await filled(TEXTS), "currency", limit=0) == []
    assert await found(Index(), "currency", limit=10**30) == []


async def test_a_title_counts_for_more():
    index = await filled({"text": Document("apple", "pear"), "title": Document("pear", "apple")})
    assert await found(index, "apple") == ["title", "text"]


async def test_a_short_second_request_is_not_drowned():
    orchard = {f"fruit{n}": "apple pear" for n in range(8)} | {"all": "apple pear plum quince"}
    index = await filled(
        orchard | {"tea": "tea in a pot"} | {f"other{n}": "has nothing to do with it" for n in range(200)}
    )
    assert "tea" not in await found(index, "apple pear plum quince, tea", limit=2)
    assert "tea" in await found(index, "apple pear plum quince. tea", limit=2)


@pytest.mark.parametrize("embedder", [lambda: None, TopicEmbedder])
async def test_keep_applies_before_the_limit(embedder):
    index = await filled({str(n): "car" for n in range(200)} | {"mine": "an old slow car"}, embedder())
    assert await found(index, "car", 1, lambda key: key == "mine") == ["mine"]


async def test_replaced_and_removed_texts_are_gone():
    index = await filled(THINGS, TopicEmbedder())
    await index.update({"a": "light drizzle"})
    index.remove(["b", "never there"])
    assert await found(index, "car") == []
    assert await found(index, "rain") == ["a"]


@pytest.mark.parametrize("with_numpy", [True, False])
async def test_embeddings_find_other_words_for_the_same_thing(with_numpy, monkeypatch):
    if with_numpy:
        pytest.importorskip("numpy")
    else:
        monkeypatch.setitem(sys.modules, "numpy", None)
    index = await filled(THINGS | {"d": "car rain", "blank": " "}, TopicEmbedder())
    assert await found(index, "automobile") == ["a", "d"]


async def test_unchanged_texts_and_stored_vectors_are_not_embedded_again():
    embedder = TopicEmbedder()
    first = await filled(THINGS, embedder)
    await first.update(THINGS)
    second = Index(embedder)
    await second.update(THINGS, vectors={key: first.vector(key) for key in THINGS})
    assert embedder.seen == list(THINGS.values())
    assert await found(second, "cash") == ["c"]


async def test_a_stored_vector_of_another_size_is_passed_over():
    index = Index(TopicEmbedder())
    await index.update(THINGS, vectors={"a": [1.0]})
    assert await found(index, "red") == ["a"]
    assert await found(index, "cash") == ["c"]


async def test_a_text_replaced_while_it_is_embedded_gets_the_new_vector():
    embedder = TopicEmbedder()
    embedder.open.clear()
    index = Index(embedder)
    await index.update({"a": "car"}, wait=False)
    await asyncio.wait_for(embedder.asked.wait(), 5)
    embedder.open.set()
    await index.update({"a": "rain"})
    assert index.vector("a") == [0, 1, 0]


@pytest.mark.parametrize("failure", [ModelError("down", retryable=True), ModelError("wrong key"), OSError()])
async def test_a_failing_embedder_leaves_words_and_is_not_pestered(failure):
    embedder = TopicEmbedder()
    embedder.failure = failure
    index = await filled(THINGS, embedder)
    embedder.seen.clear()
    assert await found(index, "rain") == ["b"]
    assert embedder.seen == []


async def test_embedding_catches_up_once_the_embedder_is_back(monkeypatch):
    monkeypatch.setattr(semantic, "REST_SECONDS", 0)
    embedder = TopicEmbedder()
    embedder.failure = ModelError("down", retryable=True)
    index = await filled(THINGS, embedder)
    embedder.failure = None
    assert await found(index, "drizzle") == ["b"]


async def test_a_silent_embedder_does_not_hold_a_search(monkeypatch):
    monkeypatch.setattr(semantic, "PATIENCE_SECONDS", 0.01)
    embedder = TopicEmbedder()
    index = await filled(THINGS, embedder)
    embedder.open.clear()
    assert await found(index, "rain") == ["b"]


async def test_one_refused_text_costs_the_others_nothing():
    index = await filled({"bad": "unembeddable"} | THINGS, TopicEmbedder())
    assert await found(index, "unembeddable") == ["bad"]
    assert await found(index, "automobile") == ["a"]


async def test_a_large_update_lets_other_tasks_run():
    index = Index()
    update = asyncio.create_task(index.update({str(n): "many words " * 50 for n in range(2000)}))
    await asyncio.sleep(0)
    assert 0 < len(index) < 2000
    await update


async def test_a_large_index_can_change_while_searches_run_or_are_cancelled():
    index = await filled({str(n): "common words" for n in range(2500)} | {"best": "common"})
    for n in range(20):
        searches = [asyncio.create_task(found(index, "common", 1, keep)) for keep in (None, None, str.isalpha)]
        await asyncio.sleep(0)
        searches[0].cancel()
        index.remove([str(n)])
        await index.update({f"new{n}": "more common words"})
        assert await asyncio.gather(*searches[1:]) == [["best"], ["best"]]


async def test_rare_words_leave_out_those_that_many_documents_hold():
    index = await filled({str(n): f"parcel {n} left the depot" for n in range(100)} | {"lost": "A parcel fell off"})
    assert len(await index.search("Parcels falling? It fell.")) == 10
    assert [hit.key for hit in await index.search("Parcels falling? It fell.", rare_words=True)] == ["lost"]
    assert await index.search("depot", rare_words=True) == []
