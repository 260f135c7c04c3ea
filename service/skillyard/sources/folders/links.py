"""Where a skill folder points to files: the Markdown links in its instructions, and its symbolic links."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from skillyard.sources.folders.files import Bounds, is_unicode, walk

_CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_LINK = re.compile(
    r"(?:\]\(|^ {0,3}\[[^\]\n^]{1,200}\]:) {0,8}(?:<([^<>\n]{1,1024})>|([^\s<>()]{1,1024}))", re.MULTILINE
)
# Not a URL, a site's own path or a placeholder such as `url` and `{name}.md`.
_FILE = re.compile(r"\.\./[^\0]*|[^/:{$\0][^:{$\0]*\.[A-Za-z]\w{0,7}")
_SHOWN = 5


def linked_paths(instructions: str) -> list[str]:
    """Relative to the folder. A link in a code sample is no link."""
    targets = (unquote((link[1] or link[2]).partition("#")[0]) for link in _LINK.finditer(_CODE.sub("", instructions)))
    paths = (posixpath.normpath(target.replace("\\", "/")) for target in targets)
    return list(dict.fromkeys(path for path in paths if _FILE.fullmatch(path)))


def link_warnings(folder: Path, instructions: str, bounds: Bounds) -> Iterator[str]:
    """`folder` is resolved."""
    contents = walk(folder, bounds)
    # A file that is named in the wrong letter case is found all the same.
    listed = {name.casefold() for name in contents.files}
    names = [name for name in linked_paths(instructions) if name.casefold() not in listed] + contents.other_links
    targets = {name: Path(os.path.realpath(folder / name)) for name in names}
    if missing := {name: None for name, target in targets.items() if not os.path.exists(target)}:  # noqa: PTH110
        yield f"It links to {_some(list(missing))}, where there is no file."
    outside = {
        name: target
        for name, target in targets.items()
        if name not in missing and not target.is_relative_to(folder) and not bounds.allows(folder, target)
    }
    if outside:
        places = {target if target.is_dir() else target.parent for target in outside.values()}
        needed = sorted(str(place) for place in places if places.isdisjoint(place.parents) and is_unicode(str(place)))
        yield (
            f"It links to {_some(list(outside))}, outside the folder, which cannot be read. "
            f"To allow that, add {_some(needed)} to `shared_folders` under [sandbox]."
        )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
