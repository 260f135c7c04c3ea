from urllib.parse import parse_qsl, urlsplit

import pytest

from skillyard.core.errors import SettingsError
from tests.support.service import call, outcomes, results
from tests.support.upstream import reply
from tests.support.web import site

QUERY = "tea & cake #1 茶"


@pytest.fixture
async def engine():
    async with site() as served:
        yield served


def parameters(seen):
    return dict(parse_qsl(urlsplit(seen.target).query))


async def test_it_is_not_offered_without_an_endpoint(serve):
    client = await serve(bundled=True)
    assert outcomes(await client.calls(call("web_search", query="tea"))) == [("failed", "unknown_skill")]


@pytest.mark.parametrize(("provider", "missing"), [("searxng", "url"), ("brave", "api_key")])
async def test_a_half_made_table_stops_the_start(serve, provider, missing):
    with pytest.raises(SettingsError, match=missing):
        await serve(web_search={"provider": provider})


async def test_searxng_is_asked_though_its_address_is_private(serve, engine):
    hits = [{"title": "Infobox"}, *({"url": f"https://{n}.test/", "title": "a &lt; b", "content": None} for n in "abc")]
    engine.pages["/searx/search"] = reply({"results": hits, "unresponsive_engines": [["one", "timeout"]]})
    client = await serve(web_search={"provider": "searxng", "url": f"{engine.url}/searx/"})
    found = [{"title": "a &lt; b", "url": f"https://{n}.test/", "snippet": ""} for n in "ab"]
    assert outcomes(await client.calls(call("web_search", query=QUERY, limit=2))) == [found]
    assert parameters(engine.requests[0]) == {"q": QUERY, "format": "json"}
    assert "text/html" in engine.requests[0].headers["accept"]
    assert engine.requests[0].headers["accept-language"]


async def test_searxng_s_faults_are_not_passed_off_as_no_results(serve, engine):
    client = await serve(web_search={"provider": "searxng", "url": engine.url})
    for engine.pages["/search"], words in [
        (reply(b"Forbidden", 403), "search.formats"),
        (reply({"results": [], "unresponsive_engines": [["one", "timeout"]]}), "one: timeout"),
        (reply({"other": "service"}), "not that of searxng"),
        (reply(b"<html>"), "not JSON"),
    ]:
        assert words in results(await client.calls(call("web_search", query="tea")))[0]["error"]["message"]


async def test_brave_gets_its_token_and_may_find_nothing(serve, engine):
    hit = {"url": "https://a.test/", "title": "Tea &amp; cake", "description": "It&#x27;s time"}
    client = await serve(web_search={"provider": "brave", "url": engine.url, "api_key": "token\n"})
    for engine.pages["/"], found in [
        (reply({"type": "search", "web": {"results": [hit]}}), [("Tea & cake", "https://a.test/", "It's time")]),
        (reply({"type": "search"}), []),
    ]:
        (result,) = outcomes(await client.calls(call("web_search", query=QUERY)))
        assert [(page["title"], page["url"], page["snippet"]) for page in result] == found
    assert engine.requests[0].headers["x-subscription-token"] == "token"
    assert parameters(engine.requests[0]) == {"q": QUERY, "count": "5", "text_decorations": "false"}


async def test_brave_is_not_sent_more_words_than_it_takes(serve, engine):
    engine.pages["/"] = reply({"type": "search"})
    client = await serve(web_search={"provider": "brave", "url": engine.url, "api_key": "token"})
    step = await client.calls(call("web_search", query="tea " * 50), call("web_search", query="tea " * 51))
    assert (outcomes(step), len(engine.requests)) == ([[], ("failed", "invalid_arguments")], 1)
    assert "at most 50" in results(step)[1]["error"]["message"]
