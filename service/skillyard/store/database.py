"""What a driver must offer, and the migrations that every driver applies."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, Protocol, TypeAlias

from skillyard.core.errors import SettingsError
from skillyard.core.values import encode

Row: TypeAlias = tuple[Any, ...]

CREATE_VERSIONS = "CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY)"
READ_VERSION = "SELECT COALESCE(MAX(number), 0) FROM migrations"


class Statement(NamedTuple):
    """SQL with `?` placeholders. If a `guard` changes no row, its transaction fails with `LeaseLost`.

    One that `is_quick` writes a single row, found by its key.
    """

    sql: str
    guard: bool = False
    is_quick: bool = False


Transaction: TypeAlias = Sequence[tuple[Statement, Row]]


class Database(Protocol):
    @property
    def process_id(self) -> str: ...

    async def is_alive(self, process_id: str) -> bool: ...

    async def fetch(self, sql: str, parameters: Row = ()) -> list[Row]: ...

    def commit(self, transaction: Transaction, topic: str | None = None, patience: float = 0) -> asyncio.Future[None]:
        """Transactions may share one commit, with their statements regrouped, so none may depend on their order.

        Other processes are told of `topic`. If the database is out, it is tried again for `patience` seconds.
        """

    def listen(self, ring: Callable[[str | None], None]) -> None:
        """Hear the topics of other processes' commits. None means that any may have been missed."""

    async def aclose(self) -> None: ...


def json_list(texts: Iterable[str | None]) -> str:
    """A parameter for `json_each(?)`, which gives each text as a row with the column `value`."""
    return encode(list(texts)).decode()


def migration_statements(version: int) -> list[str]:
    """The statements that bring a database at `version` up to date."""
    scripts = sorted((files(__package__) / "migrations").iterdir(), key=lambda script: script.name)
    if version > len(scripts):
        raise SettingsError(
            f"The database is from a newer Skillyard (format {version}; this one knows {len(scripts)}), "
            "and was left untouched. Upgrade Skillyard to open it."
        )
    statements = []
    for number, script in enumerate(scripts[version:], version + 1):
        statements += [sql for sql in script.read_text("utf-8").split(";\n") if sql.strip()]
        statements.append(f"INSERT INTO migrations VALUES ({number})")
    return statements
