"""The shop's own data."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from queue import SimpleQueue
from typing import Annotated

from skillyard import resource


class Pool:
    def __init__(self, connections: list[sqlite3.Connection]) -> None:
        self._idle: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        for connection in connections:
            self._idle.put(connection)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        connection = self._idle.get()
        try:
            with connection:
                yield connection
        finally:
            self._idle.put(connection)


@resource
def shop_database() -> Iterator[Pool]:
    with ExitStack() as stack:
        pool = Pool(
            [stack.enter_context(closing(sqlite3.connect("shop.db", check_same_thread=False))) for _ in range(4)]
        )
        with pool.transaction() as db:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("CREATE TABLE IF NOT EXISTS deliveries (number INTEGER PRIMARY KEY, order_id TEXT, day TEXT)")
        yield pool


Database = Annotated[Pool, shop_database]
