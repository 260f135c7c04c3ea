"""`web_search`, over the SearXNG or Brave endpoint that the operator names."""

import html
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from skillyard.core.errors import SkillError
from skillyard.core.skills import Skill
from skillyard.core.values import JsonObject, shorten

if TYPE_CHECKING:
    import httpx

BRAVE_URL = "https://api.search.brave.com/res/v1/web/search"
BRAVE_WORDS = 50
DEFAULT_RESULTS = 5
PARAMETERS = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "minLength": 1, "maxLength": 400, "description": "What to search for."},
        "limit": {"type": "integer", "minimum": 1, "maximum": 20, "default": DEFAULT_RESULTS},
    },
    "required": ["query"],
    "additionalProperties": False,
}


class WebSearchSettings(Struct, frozen=True, forbid_unknown_fields=True):
    provider: Literal["searxng", "brave"]
    url: Annotated[
        Annotated[str, Meta(pattern=r"^https?://\S+$")] | None,
        Meta(description="The SearXNG instance, or an endpoint to use in place of Brave's."),
    ] = None
    api_key: Annotated[str | None, Meta(description="Brave's subscription token. Write it as `${NAME}`.")] = None

    def __post_init__(self) -> None:
        if self.provider == "searxng" and not self.url:
            raise ValueError("searxng needs the url of an instance")
        if self.provider == "brave" and not re.fullmatch(r"\s*[!-~]+\s*", self.api_key or ""):
            raise ValueError("brave needs an api_key, in ASCII with no space in it")


class _Hit(Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None
    description: str | None = None


class _Hits(Struct):
    results: list[_Hit]
    unresponsive_engines: list[list[str]] = []


class _BraveReply(Struct):
    """Brave leaves `web` out when it finds nothing."""

    type: Literal["search"]
    web: _Hits | None = None


def web_search_skill(settings: WebSearchSettings, client: Callable[[], "httpx.AsyncClient"]) -> Skill:
    async def run(arguments: JsonObject, _: object) -> list[dict[str, str]]:
        from skillyard.sources.responses import exchange

        limit = int(arguments.get("limit", DEFAULT_RESULTS))
        reply = await exchange(client(), _request(settings, arguments["query"], limit), idempotent=True)
        if settings.provider == "searxng" and reply.status == 403:
            raise SkillError("SearXNG refused. Its settings.yml must list json under search.formats.", "http_error")
        reply.raise_for_status(idempotent=True)
        try:
            return (_brave_results if settings.provider == "brave" else _searxng_results)(reply.json())[:limit]
        except msgspec.ValidationError as error:
            raise SkillError(f"The reply is not that of {settings.provider}: {error}.", "invalid_result") from None

    return Skill(
        name="web_search",
        description="Search the web. Gives the title, URL and a snippet of each page found, best first.",
        parameters=PARAMETERS,
        run=run,
        idempotent=True,
        examples=[_example(settings)],
        source="web_search",
    )


def _endpoint(settings: WebSearchSettings) -> str:
    if settings.provider == "brave":
        return settings.url or BRAVE_URL
    return f"{(settings.url or '').rstrip('/').removesuffix('/search')}/search"


def _request(settings: WebSearchSettings, query: str, limit: int) -> "httpx.Request":
    import httpx

    if settings.provider == "brave":
        if (words := len(query.split())) > BRAVE_WORDS:
            message = f"The query has {words} words, and Brave takes at most {BRAVE_WORDS}. Shorten it."
            raise SkillError(message, "invalid_arguments")
        headers = {"accept": "application/json", "x-subscription-token": (settings.api_key or "").strip()}
        params = {"q": query, "count": str(limit), "text_decorations": "false"}
    else:
        # SearXNG's limiter turns away a request without these. `format` decides what the reply is.
        headers = {"accept": "application/json, text/html;q=0.9", "accept-language": "en"}
        params = {"q": query, "format": "json"}
    return httpx.Request("GET", _endpoint(settings), params=params, headers=headers)


def _searxng_results(body: object) -> list[dict[str, str]]:
    hits = msgspec.convert(body, _Hits)
    # Otherwise a model would take an outage to mean that nothing on the web matches.
    if not hits.results and hits.unresponsive_engines:
        failed = ", ".join(": ".join(engine) for engine in hits.unresponsive_engines)
        raise SkillError(f"Nothing was found, and these engines did not answer: {failed}.", "unavailable", True)
    return [_result(hit.title or "", hit.url, hit.content or "") for hit in hits.results if hit.url]


def _brave_results(body: object) -> list[dict[str, str]]:
    web = msgspec.convert(body, _BraveReply).web
    return [
        _result(html.unescape(hit.title or ""), hit.url, html.unescape(hit.description or ""))
        for hit in (web.results if web else ())
        if hit.url
    ]


def _result(title: str, url: str, snippet: str) -> dict[str, str]:
    return {"title": title, "url": url, "snippet": shorten(snippet, 1000)}


def _example(settings: WebSearchSettings) -> JsonObject:
    page = {"title": "JSON Schema", "url": "https://json-schema.org/"}
    snippet = "A vocabulary for validating JSON."
    reply: JsonObject = {"results": [page | {"content": snippet}]}
    if settings.provider == "brave":
        reply = {"type": "search", "web": {"results": [page | {"description": snippet}]}}
    return {
        "arguments": {"query": "json schema"},
        "result": [page | {"snippet": snippet}],
        "mocks": {"http": [{"method": "GET", "url": _endpoint(settings), "status": 200, "json": reply}]},
    }
