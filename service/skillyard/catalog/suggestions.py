"""The known names that are nearest to a misspelt one. A search takes no longer among more names."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from itertools import islice

SUGGESTIONS = 3
LONGEST_NAME = 128
# What one search may read of the index, ask about permission, and compare letter by letter.
POSTINGS = 6000
CANDIDATES = 200
COMPARED_LETTERS = 80


class NameIndex:
    def __init__(self, names: Iterable[str]) -> None:
        self._by_trigram: dict[str, list[str]] = defaultdict(list)
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        for name in sorted(names):
            ending = name.lower()
            for trigram in _trigrams(ending):
                self._by_trigram[trigram].append(name)
            while ending := ending.partition(".")[2]:
                self._by_ending[ending].append(name)

    def nearest(self, word: str, is_allowed: Callable[[str], bool]) -> list[str]:
        """Names that are spelt much like it, or else those that end with it after a dot."""
        word = word[:LONGEST_NAME].lower()
        likely = islice(filter(is_allowed, self._candidates(word)), SUGGESTIONS + COMPARED_LETTERS // (len(word) + 1))
        names = {name.lower(): name for name in likely}
        if near := get_close_matches(word, names, SUGGESTIONS):
            return [names[match] for match in near]
        return list(islice(filter(is_allowed, self._by_ending.get(word, [])[:CANDIDATES]), SUGGESTIONS))

    def _candidates(self, word: str) -> list[str]:
        """By the trigrams that they share with it. The rarest say most, so those are counted first."""
        shared: Counter[str] = Counter()
        left = POSTINGS
        for names in sorted((self._by_trigram.get(trigram, []) for trigram in _trigrams(word)), key=len):
            shared.update(names[:left])
            left = max(left - len(names), 0)
        best = sorted(shared, key=shared.__getitem__, reverse=True)[:CANDIDATES]
        return sorted(best, key=lambda name: (-shared[name], abs(len(name) - len(word))))


def _trigrams(text: str) -> Iterable[str]:
    padded = f"  {text}  "
    return dict.fromkeys(padded[start : start + 3] for start in range(len(text) + 2))
