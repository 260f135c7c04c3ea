"""One parameter's value, written in its `style`. Every piece of a value is escaped; only delimiters are not."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from skillyard.core.errors import DefinitionError
from skillyard.core.values import Json, JsonObject

# Swagger 2.0 has the tab, and allows all three in a path or a header too.
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
STYLES = {
    "path": ("simple", "label", "matrix", *_DELIMITERS),
    "query": ("form", "deepObject", *_DELIMITERS),
    "header": ("simple", *_DELIMITERS),
    "cookie": ("form",),
}
_RESERVED_BUT_HARMLESS = ":/?@!$'()*,"

escape = partial(quote, safe="")


@dataclass(frozen=True)
class Parameter:
    name: str
    location: str
    style: str
    explode: bool
    as_json: bool = False
    allow_reserved: bool = False

    @classmethod
    def described(cls, name: str, location: str, node: JsonObject, *, as_json: bool = False) -> "Parameter":
        if location not in STYLES:
            raise DefinitionError(f"The parameter {name!r} must be `in` one of {', '.join(STYLES)}.")
        style = node.get("style") or STYLES[location][0]
        if style not in STYLES[location]:
            raise DefinitionError(f"The {location} parameter {name!r} cannot have the style {style!r}.")
        explode = bool(node.get("explode", style == "form"))
        return cls(name, location, style, explode, as_json, location == "query" and bool(node.get("allowReserved")))

    def in_path(self, value: Json) -> str:
        value = self._prepared(value)
        if self.style == "matrix":
            return "".join(f";{key}={text}" for key, text in self._pairs(value, escape, ","))
        if self.style == "label":
            return "." + self._joined(value, escape, "." if self.explode else ",")
        return self._joined(value, escape, quote(self._delimiter, safe=","))

    def in_header(self, value: Json) -> str:
        return self._joined(self._prepared(value), str, self._delimiter)

    def in_pairs(self, value: Json) -> list[tuple[str, str]]:
        """Escaped names and values, for a query, a form or cookies."""
        value = self._prepared(value)
        if self.style == "deepObject":
            return _bracketed(self.name, value)
        escaped = partial(quote, safe=_RESERVED_BUT_HARMLESS) if self.allow_reserved else escape
        return self._pairs(value, escaped, quote(self._delimiter, safe=","))

    @property
    def _delimiter(self) -> str:
        return _DELIMITERS.get(self.style, ",")

    def _prepared(self, value: Json) -> Json:
        return as_json_text(value) if self.as_json else value

    def _pairs(self, value: Json, escaped: Callable[[str], str], delimiter: str) -> list[tuple[str, str]]:
        if self.explode and isinstance(value, dict):
            return [
                (escape(key), escaped(as_text(item)))
                for key, items in value.items()
                for item in (items if isinstance(items, list) else [items])
                if item is not None
            ]
        if self.explode and isinstance(value, list):
            return [(escape(self.name), escaped(as_text(item))) for item in value]
        return [] if value in ([], {}) else [(escape(self.name), self._joined(value, escaped, delimiter))]

    def _joined(self, value: Json, escaped: Callable[[str], str], delimiter: str) -> str:
        if isinstance(value, dict):
            link = "=" if self.explode else delimiter
            return delimiter.join(escaped(key) + link + escaped(as_text(item)) for key, item in value.items())
        return delimiter.join(escaped(as_text(item)) for item in (value if isinstance(value, list) else [value]))


def as_json_text(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_text(value: Json) -> str:
    # JSON Schema takes 2.0 for an integer, and servers do not take "2.0".
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return str(int(value))
    return "" if value is None else value if isinstance(value, str) else as_json_text(value)


def _bracketed(name: str, value: Json) -> list[tuple[str, str]]:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for key, item in items for pair in _bracketed(f"{name}[{key}]", item)]
    return [] if value is None else [(escape(name), escape(as_text(value)))]
