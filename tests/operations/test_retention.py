import asyncio
import os
import shutil
import subprocess
import sys
import time
from contextlib import aclosing

import pytest

from skillyard import Context, skill
from skillyard.core.errors import Unavailable
from skillyard.runtime import retention
from skillyard.runtime.retention import DAY_SECONDS, Retention
from skillyard.runtime.storage import open_blobs, open_database
from skillyard.settings import Settings
from skillyard.store.records import SqlStore
from tests.support.postgres import database_for
from tests.support.service import TASKS, Process, call, until

TABLES = "tasks", "steps", "events", "artifacts", "request_keys", "entries"


@skill
async def keep(ctx: Context) -> None:
    """Leave a file and some state."""
    await ctx.files.write("a.txt", "kept")
    await ctx.state().set("key", 1)


@pytest.fixture
def settings(tmp_path):
    return Settings(data=str(tmp_path / "data"), database=database_for(tmp_path / "data"))


@pytest.fixture
async def database(settings):
    async with aclosing(await open_database(settings)) as database:
        yield database


async def finished_task(client, key=""):
    step = await client.ok("POST", "/v1/calls", {"calls": [call("keep")]}, headers={"idempotency-key": key})
    return step["task_id"]


async def rows(database):
    return {table: (await database.fetch(f"SELECT COUNT(*) FROM {table}"))[0][0] for table in TABLES}


def folders(tmp_path):
    return {folder.name for folder in (tmp_path / "data/artifacts").iterdir()}


async def test_the_setting_deletes_a_finished_task_and_keeps_an_unfinished_one(serve, tmp_path):
    client = await serve(keep, retention_days=0.2 / DAY_SECONDS, approval=["keep"])
    waiting, idle = await finished_task(client), await client.create_task()
    cancelled = await client.create_task()
    await client.ok("POST", f"{TASKS}/{cancelled}/artifacts", files={"file": ("a.txt", b"a")})
    await client.ok("POST", f"/v1/tasks/{cancelled}/cancel")
    await until(lambda: not folders(tmp_path))
    listed = await client.ok("GET", TASKS)
    assert [task["task_id"] for task in listed["tasks"]] == [waiting, idle]
    assert listed["pagination"]["total_items"] == 2


async def test_nothing_of_a_pruned_task_is_left(serve, settings, database, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "BATCH_TASKS", 2)
    client = await serve(keep)
    before = await rows(database)
    for number in range(5):
        await finished_task(client, str(number))
    assert all(count > before[table] for table, count in (await rows(database)).items())
    pruning = Retention(1, database, open_blobs(settings))
    assert await pruning.prune(time.time() + DAY_SECONDS - 600) == 0
    assert await pruning.prune(time.time() + DAY_SECONDS + 1) == 5
    assert (await rows(database), folders(tmp_path)) == (before, set())


async def test_age_counts_from_the_last_change(serve, settings, database):
    client = await serve(keep)
    old_but_used, unused = await finished_task(client), await finished_task(client)
    between = time.time()
    await client.step(old_but_used, calls=[call("keep")])
    await client.ok("POST", f"/v1/tasks/{old_but_used}/cancel")
    assert await Retention(1, database, open_blobs(settings)).prune(between + DAY_SECONDS) == 1
    assert (await client.get(f"/v1/tasks/{unused}")).status_code == 404
    assert (await client.task(old_but_used))["status"] == "cancelled"


@pytest.mark.parametrize("reopened_before", ["task", "delete_task"])
async def test_a_task_reopened_meanwhile_keeps_everything(serve, settings, database, monkeypatch, reopened_before):
    client = await serve(keep)
    task_id = await finished_task(client)
    original = getattr(SqlStore, reopened_before)

    async def reopen_first(*arguments):
        monkeypatch.setattr(SqlStore, reopened_before, original)
        await client.step(task_id, calls=[call("keep")])
        return await original(*arguments)

    monkeypatch.setattr(SqlStore, reopened_before, reopen_first)
    assert await Retention(1, database, open_blobs(settings)).prune(time.time() + DAY_SECONDS + 1) == 0
    steps = await client.steps(task_id)
    assert len(steps) == 2
    assert (await client.get(f"{TASKS}/{task_id}/artifacts/{steps[0]['artifacts'][0]['artifact_id']}")).text == "kept"


async def test_files_that_an_outage_left_go_in_a_later_pass(serve, settings, database, tmp_path):
    class Out:
        async def delete(self, task_id):
            raise Unavailable("Out.")

    task_id, later = await finished_task(await serve(keep)), time.time() + DAY_SECONDS + 1
    with pytest.raises(Unavailable):
        await Retention(1, database, Out()).prune(later)
    assert folders(tmp_path) == {task_id}
    await Retention(1, database, open_blobs(settings)).prune(later)
    assert folders(tmp_path) == set()


async def test_two_replicas_pruning_at_once_keep_the_count_right(serve, settings, database):
    client = await serve(keep)
    await asyncio.gather(*(finished_task(client) for _ in range(10)))
    await client.create_task()
    async with aclosing(await open_database(settings)) as other:
        replicas = [Retention(1, each, open_blobs(settings)) for each in (database, other)]
        assert sum(await asyncio.gather(*(each.prune(time.time() + DAY_SECONDS + 1) for each in replicas))) == 10
    assert (await client.ok("GET", TASKS))["pagination"]["total_items"] == 1


async def test_idle_tasks_have_a_setting_of_their_own(serve):
    client = await serve(keep, idle_retention_days=0.2 / DAY_SECONDS)
    finished, idle = await finished_task(client), await client.create_task()

    async def is_gone():
        return (await client.get(f"/v1/tasks/{idle}")).status_code == 404

    await until(is_gone)
    assert (await client.task(finished))["status"] == "completed"


async def test_what_a_killed_upload_left_is_swept_once_it_is_old(settings, database, tmp_path):
    def files():
        return {path for path in (tmp_path / "data/artifacts").rglob("*") if path.is_file()}

    async def endless():
        yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="big"\r\n\r\n'
        while True:
            yield b"a" * 50_000
            await asyncio.sleep(0.01)

    async with Process(tmp_path, "--data", "data") as server:
        path = f"{TASKS}/{await server.client.create_task()}/artifacts"
        await server.client.ok("POST", path, files={"file": ("whole", b"a")})
        whole, headers = files(), {"content-type": "multipart/form-data; boundary=b"}
        upload = asyncio.create_task(server.client.post(path, content=endless(), headers=headers))
        await until(lambda: files() - whole)
        server.kill()
        await asyncio.gather(upload, return_exceptions=True)
    sweeping = Retention(None, database, open_blobs(settings))
    await sweeping.prune(time.time())
    assert files() > whole
    await sweeping.prune(time.time() + DAY_SECONDS)
    assert files() == whole


FILL_AND_PRUNE = """
import asyncio, os, time
from contextlib import aclosing, suppress
from pathlib import Path
from skillyard.core.errors import Unavailable
from skillyard.core.store import Change
from skillyard.core.tasks import Task
from skillyard.core.values import new_id, now
from skillyard.runtime.retention import DAY_SECONDS, Retention
from skillyard.store.blobs import FolderBlobs
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import SqliteDatabase

async def main():
    async with aclosing(SqliteDatabase(Path("skillyard.db"))) as database:
        store, retention = SqlStore(database), Retention(1, database, FolderBlobs(Path("artifacts")))
        await retention.prune(time.time())
        for size in 100_000, 10:
            with suppress(Unavailable):
                while True:
                    task = Task(new_id(), "default", "", {}, now(), "completed", lease=1, last_event=1)
                    await store.commit(task, Change([b"a" * size]))
        stored, full = await store.count_tasks("default"), os.path.getsize("skillyard.db")
        assert await retention.prune(time.time() + 2 * DAY_SECONDS) == stored > 100
        assert os.path.getsize("skillyard.db") < full / 10

asyncio.run(main())
"""


def test_retention_frees_a_full_disk_and_the_file_shrinks(tmp_path):
    if not shutil.which("bwrap"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("bubblewrap is not installed")
    small_disk = "bwrap", "--dev-bind", "/", "/", "--size", str(48 * 2**20), "--tmpfs", tmp_path, "--chdir", tmp_path
    ran = subprocess.run(
        [*small_disk, sys.executable, "-c", FILL_AND_PRUNE], capture_output=True, text=True, timeout=90
    )
    assert ran.returncode == 0, ran.stderr
