"""Chooses the database and the place for artifacts."""

import asyncio
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from skillyard.core.errors import SettingsError
from skillyard.core.store import Blobs
from skillyard.settings import Settings
from skillyard.store.blobs import FolderBlobs
from skillyard.store.database import Database
from skillyard.store.sqlite import SqliteDatabase

SQLITE_SCHEME = "sqlite:///"
POSTGRES_SCHEMES = ("postgresql://", "postgres://")
NEEDS_EXTRA = "{} needs an extra: install Skillyard with [postgres]."


def postgres_url(settings: Settings) -> str | None:
    return settings.database if settings.database and settings.database.startswith(POSTGRES_SCHEMES) else None


def sqlite_path(settings: Settings) -> Path:
    if settings.database is None or postgres_url(settings):
        return Path(settings.data).expanduser() / "skillyard.db"
    if not settings.database.startswith(SQLITE_SCHEME):
        raise SettingsError(f"The database must be given as postgresql://USER@HOST/NAME or {SQLITE_SCHEME}PATH.")
    return Path(settings.database.removeprefix(SQLITE_SCHEME))


def has_database(settings: Settings) -> bool:
    return postgres_url(settings) is not None or sqlite_path(settings).exists()


def private_paths(settings: Settings) -> list[Path]:
    """What no script and no reader of a skill folder may see."""
    database = sqlite_path(settings)
    names = [
        settings.data,
        settings.config,
        settings.vault.key_file,
        *(f"{database}{suffix}" for suffix in ("", "-wal", "-shm")),
    ]
    return [Path(name).expanduser() for name in names if name]


async def open_database(settings: Settings) -> Database:
    url = postgres_url(settings)
    if url is None:
        return SqliteDatabase(sqlite_path(settings))
    connect: Callable[[str, float], Database] = _postgres().PostgresDatabase
    return await asyncio.to_thread(connect, url, settings.limits.lease_seconds)


def check_connections(settings: Settings, processes: int) -> None:
    """Refuses to start more processes than the database has connections for."""
    if url := postgres_url(settings):
        _postgres().check_connections(url, processes)


def _postgres() -> ModuleType:
    try:
        from skillyard.store import postgres
    except ImportError:
        raise SettingsError(NEEDS_EXTRA.format("PostgreSQL")) from None
    return postgres


def open_blobs(settings: Settings) -> Blobs:
    if settings.artifacts is None:
        return FolderBlobs(Path(settings.data).expanduser().resolve() / "artifacts")
    place = re.fullmatch(r"s3://([\w.-]+)(/.*)?", settings.artifacts, re.ASCII)
    if place is None:
        raise SettingsError("The place for artifacts must be given as s3://BUCKET or s3://BUCKET/PREFIX.")
    try:
        from skillyard.store.objects import ObjectBlobs
    except ImportError:
        raise SettingsError(NEEDS_EXTRA.format("Storage in S3")) from None
    return ObjectBlobs(place[1], (place[2] or "").strip("/"))
