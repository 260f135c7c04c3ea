"""A PostgreSQL server of the tests' own, on loopback."""

import atexit
import os
import shutil
import subprocess
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

import pytest

from tests.support.ports import reserve_port


def programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")), shutil.which("pg_ctl")]
    if not found[0]:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("PostgreSQL is not installed")
    return Path(found[0]).parent


class Postgres:
    def __init__(self):
        self.programs = programs()
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="skillyard-postgres-"))
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port = reserve_port()
        self.numbers = count()
        self.run("initdb", "--pgdata=data", "--username=skillyard", "--auth=trust", "--encoding=UTF8", "--no-sync")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True, timeout=90)

    def start(self):
        options = f"-c listen_addresses=127.0.0.1 -c port={self.port} -c unix_socket_directories=''"
        self.run("pg_ctl", "start", "--pgdata=data", "--wait", "--log=log", f"--options={options}")

    def stop(self, mode="immediate"):
        self.run("pg_ctl", "stop", "--pgdata=data", "--wait", f"--mode={mode}")

    @property
    def pid(self):
        return int((self.folder / "data/postmaster.pid").read_text().split()[0])

    def url(self, database="postgres"):
        return f"postgresql://skillyard@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        import psycopg

        name = f"test_{next(self.numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


def ask(url, sql):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(sql).fetchone()[0]


@cache
def shared_server():
    server = Postgres().__enter__()
    atexit.register(server.__exit__)
    return server


@cache
def _database_at(data):
    return shared_server().new_database()


def database_for(data):
    """With TEST_STORE=postgres the suite runs on PostgreSQL, with a database in place of each data folder's file."""
    return _database_at(Path(data).resolve()) if os.environ.get("TEST_STORE") == "postgres" else None
