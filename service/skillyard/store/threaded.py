"""What the drivers share: one writer thread that commits whatever has queued, with one sync for all of it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from skillyard.core.errors import Unavailable
from skillyard.core.store import LeaseLost
from skillyard.store.database import Row, Statement, Transaction

RETRY_SECONDS = 0.2
GATHERING_SECONDS = 0.02

Rows = Mapping[Statement, list[Row]]


class Refused(Unavailable):
    """The database works, and one of the transactions is at fault."""


class _Queued(Struct):
    transaction: Transaction
    done: asyncio.Future[None]
    topic: str | None
    retry_until: float


class ThreadedDatabase(ABC):
    groups_at_once = 1
    # Passes of the event loop for which a busy writer waits for more transactions.
    gathering_passes = 30

    def __init__(self, readers: int) -> None:
        self._queued: list[_Queued] = []
        self._writing: set[asyncio.Task[None]] = set()
        self._is_gathering = False
        self._closing = False
        self._is_busy = False
        self._writer = ThreadPoolExecutor(1, "skillyard-writer")
        self._readers = ThreadPoolExecutor(readers, "skillyard-reader")

    @abstractmethod
    def _read(self, sql: str, parameters: Row) -> list[Row]: ...

    @abstractmethod
    def _write(self, rows: Rows, topics: Sequence[str]) -> None:
        """One transaction. Raises `LeaseLost`, `Refused` or another `Unavailable`."""

    @abstractmethod
    def _close(self) -> None: ...

    async def fetch(self, sql: str, parameters: Row = ()) -> list[Row]:
        if self._closing:
            raise Unavailable("The service is shutting down.", retryable=True)
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._read, sql, parameters)

    def commit(self, transaction: Transaction, topic: str | None = None, patience: float = 0) -> asyncio.Future[None]:
        done = asyncio.get_running_loop().create_future()
        if self._closing:
            done.set_exception(Unavailable("The service is shutting down.", retryable=True))
            return done
        self._queued.append(_Queued(transaction, done, topic, time.monotonic() + patience))
        if not self._is_gathering and len(self._writing) < self.groups_at_once:
            self._is_gathering = True
            self._writing.add(asyncio.create_task(self._write_queued()))
        return done

    async def aclose(self) -> None:
        self._closing = True
        await asyncio.gather(*self._writing)
        self._writer.shutdown()
        self._readers.shutdown()
        self._close()

    async def _write_group(self, transactions: Sequence[Transaction], topics: Sequence[str]) -> list[Exception | None]:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._writer, write_apart, self._write, transactions, topics)

    async def _write_queued(self) -> None:
        try:
            while self._queued:
                self._is_gathering = True
                if self._is_busy:
                    await _let_others_queue(self.gathering_passes)
                group, self._queued, self._is_gathering = self._queued, [], False
                topics = [queued.topic for queued in group if queued.topic]
                transactions = [queued.transaction for queued in group]
                failures = await self._write_group(transactions, topics)
                self._is_busy = len(group) + len(self._queued) > 1 or len(self._writing) > 1
                retries = []
                for queued, failure in zip(group, failures, strict=True):
                    if type(failure) is Unavailable and time.monotonic() < queued.retry_until and not self._closing:
                        retries.append(queued)
                    else:
                        settle(queued.done, failure)
                if retries:
                    await asyncio.sleep(RETRY_SECONDS)
                    self._queued[:0] = retries
                if self._is_gathering:
                    return
        finally:
            self._writing -= {asyncio.current_task()}


async def _let_others_queue(passes: int) -> None:
    """Much of a commit's cost is fixed, so work that is under way gets to join it."""
    deadline = time.monotonic() + GATHERING_SECONDS
    for _ in range(passes):
        if time.monotonic() < deadline:
            await asyncio.sleep(0)


def by_statement(transactions: Sequence[Transaction]) -> Rows:
    rows = defaultdict(list)
    for transaction in transactions:
        for statement, row in transaction:
            rows[statement].append(row)
    return rows


def write_apart(
    write: Callable[[Rows, Sequence[str]], None], transactions: Sequence[Transaction], topics: Sequence[str] = ()
) -> list[Exception | None]:
    """Write them together, and if one is at fault, in halves until it fails alone."""
    try:
        write(by_statement(transactions), topics)
    except (LeaseLost, Refused) as fault:
        if len(transactions) == 1:
            return [fault]
        half = len(transactions) // 2
        return write_apart(write, transactions[:half], topics) + write_apart(write, transactions[half:], topics)
    except Unavailable as error:
        return [Unavailable(error.message, retryable=error.retryable) for _ in transactions]
    return [None] * len(transactions)


def check_guard(statement: Statement, changed: int, rows: int) -> None:
    if statement.guard and changed != rows:
        raise LeaseLost("Another process changed this first.", retryable=True)


def settle(done: asyncio.Future[None], failure: Exception | None) -> None:
    if done.cancelled():
        return
    if failure is None:
        done.set_result(None)
    else:
        done.set_exception(failure)
