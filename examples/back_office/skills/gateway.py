"""A stand-in for a payment provider, with a provider's bad habits. Its books are in a file of its own.

It fails the first request under each key, refuses more than 2 requests at once or 15 in two seconds, and pays again
if asked again. The card `declined` is declined, and for `slow` the answer comes long after the money has moved.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

from skillyard import SkillError, resource

TABLES = """
CREATE TABLE IF NOT EXISTS requests (key TEXT, at REAL, is_refused INTEGER);
CREATE TABLE IF NOT EXISTS payments (number INTEGER PRIMARY KEY, key TEXT, order_id TEXT, amount INTEGER);
"""


class Client:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._places = threading.Semaphore(2)

    def pay(self, key: str, order: str, amount: int, card: str = "") -> dict[str, int]:
        """A negative amount is a refund."""
        with self._request(key):
            if card == "declined":
                raise SkillError("The card was declined.", "declined")
            ((number,),) = self._sql("INSERT INTO payments VALUES (NULL, ?, ?, ?) RETURNING number", key, order, amount)
            time.sleep(50 if card == "slow" else 0.05)
            return {"payment": number, "amount": amount}

    def find(self, key: str) -> dict[str, int] | None:
        with self._request(f"find {key}"):
            rows = self._sql("SELECT number, amount FROM payments WHERE key = ?", key)
            return {"payment": rows[0][0], "amount": rows[0][1]} if rows else None

    def balance(self, key: str) -> int:
        with self._request(key):
            return self._sql("SELECT COALESCE(SUM(amount), 0) FROM payments")[0][0]

    @contextmanager
    def _request(self, key: str) -> Iterator[None]:
        ((recent,),) = self._sql("SELECT COUNT(*) FROM requests WHERE at > ?", time.time() - 2)
        is_known = self._sql("SELECT 1 FROM requests WHERE key = ?", key)
        is_refused = recent >= 15 or not self._places.acquire(blocking=False)
        self._sql("INSERT INTO requests VALUES (?, ?, ?)", key, time.time(), is_refused)
        if is_refused:
            raise SkillError("Too many requests.", "rate_limited", retryable=True, details={"retry_after": 2})
        try:
            if not is_known:
                raise SkillError("The gateway had a hiccup, and did nothing.", "unavailable", retryable=True)
            yield
        finally:
            self._places.release()

    def _sql(self, statement: str, *values: object) -> list[tuple[int, ...]]:
        with self._lock, self._connection:
            return self._connection.execute(statement, values).fetchall()


@resource
def gateway_client() -> Iterator[Client]:
    with closing(sqlite3.connect("gateway.db", check_same_thread=False)) as connection:
        connection.executescript(TABLES)
        yield Client(connection)


Gateway = Annotated[Client, gateway_client]
