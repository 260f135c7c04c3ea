"""A web page as readable text."""

import asyncio
import re
from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import urljoin

from skillyard import Context, SkillError, skill

PAGE_CHARACTERS = 12_000
# Parsing costs by the tag, and a thread that parses cannot be stopped when its call times out.
MAX_TAGS = 200_000

TEXT_TYPE = re.compile(r"text/.*|.*[/+](json|xml|yaml|toml|javascript|x-yaml|x-ndjson|x-sh)")

UNREAD = {"script", "style", "template", "noscript", "svg", "iframe", "nav", "select", "dialog", "title"}
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
CLOSED_BY_A_SIBLING = {"p", "li", "dt", "dd", "tr", "td", "th"}
HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
PARAGRAPHS = {"p", "pre", "blockquote", "table", "ul", "ol", "dl", "hr", "figure", *HEADINGS}
LINES = {"br", "div", "li", "tr", "dt", "dd", "main", "section", "article", "header", "footer", "aside", "form"}
LINES |= {"address", "caption", "figcaption", "details", "summary"}

EXAMPLE = "https://example.com/"
EXAMPLE_PAGE = "<!doctype html><title>Tea</title><nav>Home</nav><h1>Green tea</h1><p>Steep at 80&deg;C."


@skill(
    idempotent=True,
    examples=[
        {
            "arguments": {"url": EXAMPLE},
            "result": {"url": EXAMPLE, "title": "Tea", "text": "# Green tea\n\nSteep at 80°C.", "next_start": None},
            "mocks": {"http": [{"method": "GET", "url": EXAMPLE, "status": 200, "text": EXAMPLE_PAGE}]},
        },
        {
            "arguments": {"url": EXAMPLE},
            "error": "http_error",
            "mocks": {"http": [{"method": "GET", "url": EXAMPLE, "status": 404, "text": ""}]},
        },
        {"arguments": {"url": "ftp://example.com/"}, "error": "invalid_arguments"},
    ],
)
async def fetch_url(url: str, ctx: Context, start: int = 0, links: bool = False) -> dict[str, Any]:
    """Fetch a public web page and return its readable text.

    Args:
        url: The page's address, starting with http:// or https://.
        start: For the rest of a long page, the next_start of the previous result.
        links: Keep the address of each link.
    """
    import httpx

    try:
        async with ctx.http.stream("GET", url.strip(), headers={"accept": "text/html, text/*, */*;q=0.5"}) as response:
            status, media_type = response.status_code, response.headers.get("content-type", "")
            if not response.is_success:
                message = f"{response.url.host} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
                raise SkillError(f"{message}.", "http_error", status in (408, 429) or status >= 500, {"status": status})
            media_type = media_type.partition(";")[0].strip().lower()
            if media_type not in ("", "application/octet-stream") and not TEXT_TYPE.fullmatch(media_type):
                raise SkillError(f"The page is {media_type[:100]}, which is not text.", "unsupported_content")
            content = await response.aread()
    except (httpx.InvalidURL, ValueError) as error:
        raise SkillError(f"The URL is not valid: {error}", "invalid_arguments") from None
    except httpx.RemoteProtocolError:
        raise SkillError("The page redirects to an address that is not valid.", "http_error") from None
    found_at = str(response.url.copy_with(userinfo=b""))
    title, text = await asyncio.to_thread(
        read_page, content, media_type, response.charset_encoding, found_at if links else None
    )
    return {"url": found_at, "title": title, **part_of(text, start)}


def read_page(content: bytes, media_type: str, charset: str | None, link_base: str | None) -> tuple[str, str]:
    from w3lib.encoding import html_to_unicode

    text = html_to_unicode(charset and f"text/html; charset={charset}", content)[1].replace("\r\n", "\n")
    if "\x00" in text[:1024]:
        raise SkillError("The page holds binary data, not text.", "unsupported_content")
    if "html" not in media_type and not text.lstrip()[:14].lower().startswith(("<!doctype html", "<html")):
        return "", text
    reader, unread = PageReader(link_base), ""
    if text.count("<") > MAX_TAGS:
        text = "<".join(text.split("<", MAX_TAGS)[:-1])
        unread = f"\n[cut: the page has more than {MAX_TAGS} tags, and the rest cannot be read.]"
    # The parser raises on an unknown "<![", and `close` takes quadratic time on an unfinished tag. The last tag
    # flushes the text that `close` would.
    reader.feed(text.replace("<![", "<!") + "<br>")
    return " ".join(reader.title.split())[:300], reader.text + unread


def part_of(text: str, start: int) -> dict[str, Any]:
    if not 0 <= start < max(len(text), 1):
        raise SkillError(f"The page has {len(text)} characters, so start cannot be {start}.", "invalid_arguments")
    end = start + PAGE_CHARACTERS
    if end >= len(text):
        return {"text": text[start:], "next_start": None}
    end = text.rfind("\n", end - 1000, end) + 1 or end
    note = f"[cut: {len(text) - end} more characters. Call again with start={end}.]"
    return {"text": f"{text[start:end]}\n{note}", "next_start": end}


class Element(NamedTuple):
    tag: str
    unread: bool
    link: str


class PageReader(HTMLParser):
    """Keeps headings, lists, table rows and preformatted text. A page with a `main` element is read from that alone."""

    def __init__(self, link_base: str | None) -> None:
        super().__init__()
        self.title = ""
        self._link_base = link_base
        self._open: list[Element] = []
        self._inside = Counter[str]()
        self._unread = 0
        self._row_has_begun = False
        self._page: list[str] = []
        self._main: list[str] = []
        self._gap = self._marker = ""

    @property
    def text(self) -> str:
        return "".join(self._main or self._page).strip()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        if tag in CLOSED_BY_A_SIBLING and self._open and self._open[-1].tag == tag:
            self.handle_endtag(tag)
        self._part(tag)
        if tag in VOID:
            return
        target = self._link(given.get("href")) if tag == "a" else ""
        unread = tag in UNREAD or given.get("hidden", "until-found") != "until-found"
        self._open.append(Element(tag, unread, target))
        self._inside[tag] += 1
        self._unread += unread
        if not self._unread:
            self._marker = HEADINGS.get(tag, "- " if tag == "li" else self._marker)
            if tag in ("tr", "td", "th"):
                self._next_cell(tag)

    def handle_endtag(self, tag: str) -> None:
        while self._inside[tag]:
            closed, unread, target = self._open[-1]
            if target and not self._unread:
                self._write(f" <{target}>")
            self._open.pop()
            self._inside[closed] -= 1
            self._unread -= unread
            self._part(closed)
            if closed == "li" or closed in HEADINGS:
                self._marker = ""
            if closed == tag:
                return

    def handle_data(self, data: str) -> None:
        if self._inside["title"] and not self._inside["svg"]:
            self.title += data
        if self._unread:
            return
        if self._inside["pre"]:
            self._write(data)
            return
        if data[:1].isspace():
            self._gap = self._gap or " "
        if words := data.split():
            self._write(" ".join(words))
            self._gap = " " if data[-1].isspace() else ""

    def _part(self, tag: str) -> None:
        if not self._unread and self._gap != "\n\n":
            self._gap = "\n\n" if tag in PARAGRAPHS else "\n" if tag in LINES else self._gap

    def _next_cell(self, tag: str) -> None:
        if tag != "tr" and self._row_has_begun:
            self._gap = self._gap or " "
            self._write("|")
            self._gap = " "
        self._row_has_begun = tag != "tr"

    def _write(self, text: str) -> None:
        self._page.append(self._gap + self._marker + text)
        if self._inside["main"]:
            self._main.append(self._page[-1])
        self._gap = self._marker = ""

    def _link(self, href: str | None) -> str:
        with suppress(ValueError):
            if self._link_base and href and not href.startswith("#"):
                target = urljoin(self._link_base, href.strip())
                return target if target.startswith(("http://", "https://")) else ""
        return ""
