"""Noticing the words that a small model has miscopied from a request into a call.

In a sentence a word is one token with the space before it. In a call it must be spelt without that space, and so
`meadow` comes out as `Meadow` or `méadow`. In quotes it is already spelt that way.
"""

import json
import re
from difflib import get_close_matches

from skillyard.core.calls import Call
from skillyard.core.models import Prompt
from skillyard.core.names import alias
from skillyard.models.local.second_try import Retry, arguments_of, newest_request, with_quotes, with_request

_WORD = re.compile(r"\w+(?:[.\-/@']\w+)*")
# A longer text is the model's own writing, and a longer request is too slow to compare with.
_LONGEST_COPY = 60
_LONGEST_REQUEST = 2000


def recopying(prompt: Prompt, call: Call) -> Retry:
    """Quotes what the call nearly copied. The second try must use nothing but words that were given."""
    request = newest_request(prompt)
    for text in _new_texts(prompt, call):
        if len(text) <= _LONGEST_COPY and len(request) <= _LONGEST_REQUEST:
            request = _quote_nearest(request, text)
    return Retry(with_request(prompt, request), lambda again: not _new_texts(prompt, again))


def _new_texts(prompt: Prompt, call: Call) -> list[str]:
    """The arguments that hold a word which is in neither the conversation nor the skill's schema."""
    schemas = [json.dumps(tool.parameters, ensure_ascii=False) for tool in prompt.tools if _names(call, tool.name)]
    seen = set(_WORD.findall(" ".join([*schemas, *(message.text for message in prompt.messages)])))
    values = arguments_of(call).values()

    def is_new(word: str) -> bool:
        # A given word with an extension is a file name that the model has chosen.
        return word[0].isalpha() and word not in seen and word.rpartition(".")[0] not in seen

    return [value for value in values if isinstance(value, str) and any(map(is_new, _WORD.findall(value)))]


def _names(call: Call, skill: str) -> bool:
    return alias(call.name) == alias(skill)


def _quote_nearest(request: str, text: str) -> str:
    words, length = list(_WORD.finditer(request)), len(_WORD.findall(text))
    stretches = {
        request[first.start() : last.end()].casefold(): (first.start(), last.end())
        for position, first in enumerate(words)
        for last in words[position : position + length]
    }
    nearest = get_close_matches(text.casefold(), stretches, n=1)
    return with_quotes(request, *stretches[nearest[0]]) if nearest else request
