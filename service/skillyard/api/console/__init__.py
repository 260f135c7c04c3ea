"""The web console: static files that use only the public API."""

from functools import cache
from pathlib import Path

from litestar import get
from litestar.params import FromPath

from skillyard.api.replies import Reply, bytes_reply
from skillyard.core.errors import NotFound

MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    # With no policy allowed, the browser refuses every assignment that would parse text as HTML.
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-cache",
}


@get("/", public=True)
async def get_console() -> Reply:
    """The console's page."""
    return _files()["index.html"]


@get("/console/{name:str}", public=True)
async def get_console_file(name: FromPath[str]) -> Reply:
    """One of the console's scripts, styles and images."""
    if name not in _files():
        raise NotFound(f"The console has no file {name!r}.")
    return _files()[name]


routes = [get_console, get_console_file]


@cache
def _files() -> dict[str, Reply]:
    return {
        path.name: bytes_reply(path.read_bytes(), 200, HEADERS, MEDIA_TYPES[path.suffix])
        for path in Path(__file__).with_name("static").iterdir()
        if path.suffix in MEDIA_TYPES
    }
