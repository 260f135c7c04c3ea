"""A static JSON file that lists archives of skills."""

import logging
import re
from typing import Annotated
from urllib.parse import urljoin

import msgspec
from msgspec import Meta, Struct

from skillyard.core.errors import SettingsError
from skillyard.core.text import decode_text
from skillyard.core.values import Json
from skillyard.sources.folders.files import nearest, not_found
from skillyard.sources.sharing import download

logger = logging.getLogger(__name__)

_MAX_BYTES = 20 << 20
# Persian, Hindi and emoji are spelt with them.
_JOINERS = "\u200c\u200d"


class IndexEntry(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One archive. In the file, `url` may be relative to the index."""

    name: Annotated[str, Meta(min_length=1)]
    description: str = ""
    url: str
    sha256: Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")]
    version: str = ""


class _Index(Struct):
    skills: list[Json]


def search_index(url: str, query: str = "") -> list[IndexEntry]:
    """The entries that hold a word of `query`, best first, or all with no query. `url` may be a path. It blocks."""
    entries = _read_index(url)
    words = re.findall(r"[^\W_]+", query.casefold())
    if not words:
        return entries
    scores = dict.fromkeys(entries, 0.0)
    for word in words:
        # A word of Latin letters must start a word; other scripts are not always written with spaces.
        pattern = re.compile(rf"(?<![a-z]){word.removesuffix('s') or word}" if word.isascii() else word)
        found = [entry for entry in scores if pattern.search(f"{entry.name} {entry.description}".casefold())]
        for entry in found:
            scores[entry] += (2 if pattern.search(entry.name.casefold()) else 1) / len(found)
    return sorted((entry for entry, score in scores.items() if score), key=lambda entry: -scores[entry])


def find_entry(url: str, name: str) -> IndexEntry:
    entries = _read_index(url)
    matches = {entry for entry in entries if entry.name == name}
    if len(matches) > 1:
        raise SettingsError(f"The index lists {name!r} {len(matches)} times. Install the one you want by its URL.")
    if not matches:
        raise SettingsError(not_found("skill in the index", name, nearest(name, (e.name for e in entries))).message)
    return matches.pop()


def printable(text: str) -> str:
    """A stranger's text as one line that cannot steer a terminal."""
    line = " ".join(text.split())
    return "".join(character if character.isprintable() or character in _JOINERS else "?" for character in line)


def _read_index(url: str) -> list[IndexEntry]:
    shown = download.without_secrets(url)
    try:
        index = msgspec.json.decode(decode_text(download.read(url, _MAX_BYTES)), type=_Index)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SettingsError(f'{shown} is not an index, which is JSON like {{"skills": [...]}}: {error}') from error
    base = url if download.is_web(url) else download.local_path(url).resolve().as_uri()
    entries = []
    for position, item in enumerate(index.skills, 1):
        try:
            entries.append(_entry(item, base))
        except (msgspec.ValidationError, ValueError) as error:
            logger.warning("Entry %d of %s was skipped: %s", position, shown, error)
    return entries


def _entry(item: Json, base: str) -> IndexEntry:
    entry = msgspec.convert(item, IndexEntry)
    url = urljoin(base, entry.url)
    if download.is_web(base) and not download.is_web(url):
        raise ValueError("an index on the web can only point to the web")
    name, description, version = map(printable, (entry.name, entry.description, entry.version))
    return IndexEntry(name=name, description=description, url=url, sha256=entry.sha256.lower(), version=version)
