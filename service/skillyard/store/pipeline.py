"""Commits to PostgreSQL in one round trip each, through libpq's pipeline mode.

A transaction is sent whole, and the server ends it by itself: it commits, or rolls back at the first error. So guards
are checked in SQL, and the next transaction can be sent before this one is answered. It runs on the event loop, since
a thread would have to win the interpreter's lock back for every statement.
"""

import asyncio
import math
import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, count
from typing import NamedTuple

import anyio
import psycopg
from psycopg import adapt, errors, pq
from psycopg.abc import Transformer

from skillyard.store.database import Row, Statement
from skillyard.store.threaded import Rows

ROWS_AT_ONCE = 32
GREATEST_DEPTH = 6
# A plan that was made while a table was small may read all of it, and the server would keep it until it next analyses.
PLAN_SECONDS = 1
UNKNOWN, BYTEA, BIGINT, TEXT, DOUBLE = 0, 17, 20, 25, 701
# Plain SQL has no other way to raise an error.
GUARDED = "WITH guarded AS ({} RETURNING 1) SELECT 1 / CAST(COUNT(*) = {} AS INTEGER) FROM guarded"
GuardFailed = errors.DivisionByZero

_REPLAN = Statement("DISCARD PLANS")
_ROW = re.compile(r"(?<=VALUES )\([?, ]+\)")


class ReplyLost(psycopg.OperationalError):
    """The transaction may or may not be stored."""


class _Prepared(NamedTuple):
    name: bytes
    dumpers: Transformer
    formats: list[pq.Format]


class _Command(NamedTuple):
    statement: Statement
    rows: int
    types: tuple[int, ...]


class Pipeline:
    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self._connection = connection
        self._libpq = connection.pgconn
        self._quickest_trip = min(self._empty_trip() for _ in range(3))
        self._quickest_commit = math.inf
        self._libpq.enter_pipeline_mode()
        # libpq closes its own socket at a fault, which would leave whoever waits on it waiting for good.
        self._socket = socket.socket(fileno=socket.dup(connection.fileno()))
        self._prepared: dict[_Command, _Prepared] = {}
        self._names = (b"write_%d" % number for number in count())
        self._reading = asyncio.Lock()
        self._unanswered = 0
        self._is_broken = False
        self._plans_expire = time.monotonic() + PLAN_SECONDS

    @property
    def depth(self) -> int:
        """How many transactions are worth having on their way, once one has been committed: as many as the server
        could sync while one goes there and back. More would only be smaller, and wait for each other's syncs."""
        syncing = max(self._quickest_commit - self._quickest_trip, self._quickest_commit / GREATEST_DEPTH)
        return max(round(self._quickest_commit / syncing), 1)

    def is_usable(self) -> bool:
        """A drop that is seen before anything is sent leaves no doubt about what was stored."""
        if not (self._is_broken or self._unanswered):
            try:
                # The first read may bring only the server's last words.
                self._libpq.consume_input()
                self._libpq.consume_input()
            except psycopg.OperationalError:
                self.close()
        return not self._is_broken

    async def commit(self, rows: Rows) -> None:
        """Any error but `ReplyLost` means that nothing was stored."""
        if time.monotonic() >= self._plans_expire:
            rows, self._plans_expire = {_REPLAN: [()], **rows}, time.monotonic() + PLAN_SECONDS
        commands = list(_commands(rows))
        for command, _ in commands:
            if command not in self._prepared:
                await self._prepare(command)
        # Every value is converted before the first is sent, so that a bad one leaves no half of a transaction behind.
        executions = [self._execution(self._prepared[command], values) for command, values in commands]
        self._quickest_commit = min(self._quickest_commit, await self._exchange(executions, ReplyLost))

    def close(self) -> None:
        self._is_broken = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if not self._unanswered:
            self._connection.close()
            self._socket.close()

    def _empty_trip(self) -> float:
        began = time.perf_counter()
        self._libpq.exec_(b"")
        return time.perf_counter() - began

    async def _prepare(self, command: _Command) -> None:
        """It costs a round trip, once on each connection."""
        name, types = next(self._names), command.types * command.rows
        sql = _sql(command).encode(self._connection.info.encoding)
        trip = await self._exchange([partial(self._libpq.send_prepare, name, sql, types)], psycopg.OperationalError)
        self._quickest_trip = min(self._quickest_trip, trip)
        dumpers = adapt.Transformer(self._connection)
        dumpers.set_dumper_types([oid or TEXT for oid in types], pq.Format.BINARY)
        self._prepared[command] = _Prepared(name, dumpers, [pq.Format.BINARY] * len(types))

    def _execution(self, prepared: _Prepared, values: Row) -> Callable[[], None]:
        dumped = prepared.dumpers.dump_sequence(values, ())
        return partial(self._libpq.send_query_prepared, prepared.name, dumped, prepared.formats)

    async def _exchange(self, sends: Sequence[Callable[[], None]], lost: type[psycopg.Error]) -> float:
        """Returns how many seconds it took."""
        began = time.perf_counter()
        if self._is_broken:
            raise psycopg.OperationalError("the connection is lost")
        self._unanswered += 1
        try:
            for send in sends:
                send()
            self._libpq.pipeline_sync()
            # Replies come in the order of sending, and the lock is given in the order of asking.
            async with self._reading:
                failure = await self._reply()
        except BaseException as error:
            self._is_broken = True
            if isinstance(error, psycopg.Error | OSError):
                raise lost(str(error)) from error
            raise
        finally:
            self._unanswered -= 1
            if self._is_broken:
                self.close()
        if failure:
            raise failure
        return time.perf_counter() - began

    async def _reply(self) -> psycopg.Error | None:
        failure = None
        while True:
            if self._is_broken or self._connection.closed:
                raise failure or psycopg.OperationalError("the connection is lost")
            if self._libpq.is_busy():
                await self._receive()
            elif result := self._libpq.get_result():
                if result.status == pq.ExecStatus.PIPELINE_SYNC:
                    return failure
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    failure = failure or errors.error_from_result(result, self._connection.info.encoding)

    async def _receive(self) -> None:
        if self._libpq.flush():
            # The server may have stopped reading until its replies are read.
            with anyio.move_on_after(0.01):
                await anyio.wait_writable(self._socket)
        else:
            await anyio.wait_readable(self._socket)
        self._libpq.consume_input()


def with_postgres_functions(sql: str) -> str:
    return re.sub(r"json_each\((.+?)\)", r"json_array_elements_text(CAST(\1 AS json))", sql)


def _commands(rows: Rows) -> Iterator[tuple[_Command, Row]]:
    """Rows go together in powers of two, so that few statements need be prepared."""
    for statement, values in rows.items():
        types = tuple(map(_type, zip(*values, strict=True)))
        start, size = 0, ROWS_AT_ONCE if _takes_many_rows(statement.sql) else 1
        while start < len(values):
            while start + size > len(values):
                size //= 2
            yield _Command(statement, size, types), tuple(chain.from_iterable(values[start : start + size]))
            start += size


def _type(column: Row) -> int:
    """The server infers the type of text and of nulls."""
    kinds = set(map(type, column))
    return DOUBLE if float in kinds else BIGINT if int in kinds else BYTEA if bytes in kinds else UNKNOWN


@lru_cache(256)
def _takes_many_rows(sql: str) -> bool:
    """An upsert may not meet one key twice. An update or a deletion would become a join, and a plan for that which
    was made while the table was small would go on reading all of it."""
    return sql.startswith("INSERT") and "DO UPDATE" not in sql and _ROW.search(sql) is not None


def _sql(command: _Command) -> str:
    sql, numbers = with_postgres_functions(command.statement.sql), count(1)
    sql = _ROW.sub(lambda row: ", ".join([row[0]] * command.rows), sql)
    sql = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
    return GUARDED.format(sql, command.rows) if command.statement.guard else sql
