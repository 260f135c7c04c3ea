"""BM25 over an SQLite FTS5 table in memory."""

import asyncio
import sqlite3
import weakref
from collections.abc import Callable
from contextlib import closing
from itertools import count

from skillyard.search.words import document_words

_TITLE_WEIGHT = 4.0
_MAX_CHARACTERS = 100_000
_WORTH_A_THREAD = 2000
_ROWS_AT_ONCE = 1000
_BEST = "SELECT rowid, -bm25(words, ?) AS score FROM words WHERE words MATCH ? ORDER BY score DESC LIMIT ?"
_MATCH_AFTER = "SELECT rowid FROM words WHERE words MATCH ? LIMIT 1 OFFSET ?"
_TOKENIZER = "unicode61 remove_diacritics 2 categories 'L* N* Co M*'"


class Lexical:
    """With `by_start`, a word finds those that begin with it. Nothing is stemmed then, since stems lack endings."""

    def __init__(self, by_start: bool = False) -> None:
        tokenizer, self._term = (_TOKENIZER, '"{}"*') if by_start else (f"porter {_TOKENIZER}", '"{}"')
        # SQLite serialises the threads that share a connection, but Python's cache would share statements among them.
        self._db = sqlite3.connect(":memory:", check_same_thread=False, cached_statements=0)
        self._searching = asyncio.Lock()
        weakref.finalize(self, self._db.close).atexit = False
        self._db.execute(f'CREATE VIRTUAL TABLE words USING fts5(title, text, tokenize="{tokenizer}")')
        self._rows: dict[str, int] = {}
        self._keys: dict[int, str] = {}
        self._next_row = count()

    def put(self, key: str, title: str, text: str) -> None:
        self.remove(key)
        row = next(self._next_row)
        self._db.execute(
            "INSERT INTO words(rowid, title, text) VALUES (?, ?, ?)",
            (row, document_words(title[:_MAX_CHARACTERS]), document_words(text[:_MAX_CHARACTERS])),
        )
        self._rows[key], self._keys[row] = row, key

    def remove(self, key: str) -> None:
        if (row := self._rows.pop(key, None)) is not None:
            del self._keys[row]
            self._db.execute("DELETE FROM words WHERE rowid = ?", (row,))

    def commit(self) -> None:
        self._db.commit()

    def is_rare(self, word: str, most_texts: int) -> bool:
        return self._db.execute(_MATCH_AFTER, (self._term.format(word), most_texts)).fetchone() is None

    async def best(self, words: list[str], limit: int, keep: Callable[[str], bool] | None) -> dict[str, float]:
        """The scores of the best texts that have any of the words."""
        if not words:
            return {}
        values = (_TITLE_WEIGHT, " OR ".join(map(self._term.format, words)), -1 if keep else limit)
        async with self._searching:
            # All the scoring and sorting is done before the first row comes.
            if len(self._keys) > _WORTH_A_THREAD:
                rows = await asyncio.to_thread(self._select, values)
            else:
                rows = self._select(values)
            scores: dict[str, float] = {}
            with closing(rows):
                for seen, (row, score) in enumerate(rows, 1):
                    if (key := self._keys.get(row)) is not None and (not keep or keep(key)):
                        scores[key] = score
                    if len(scores) >= limit:
                        break
                    if seen % _ROWS_AT_ONCE == 0:
                        await asyncio.sleep(0)
            return scores

    def _select(self, values: tuple[float, str, int]) -> sqlite3.Cursor:
        """A method, so that the connection stays open for a thread whose search was cancelled."""
        return self._db.execute(_BEST, values)
