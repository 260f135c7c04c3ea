import asyncio
import time
from contextlib import aclosing

import pytest

from skillyard import Context, skill
from skillyard.core.errors import Unavailable
from skillyard.runtime.retention import DAY_SECONDS, Retention
from skillyard.runtime.storage import open_blobs, open_database
from skillyard.settings import Settings
from skillyard.store.backup import back_up
from skillyard.store.holds import SqlHolds
from tests.support.objects import point_at, shared_object_server
from tests.support.postgres import database_for, shared_server
from tests.support.service import TASKS, call, outcomes, serving, skillyard

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@skill
async def put(ctx: Context, path: str, text: str) -> None:
    """Write a file."""
    await ctx.files.write(path, text)


@skill(idempotent=True)
async def files(ctx: Context) -> dict:
    """Every file's text, which is the same in a checkout."""
    found = {file.path: (await ctx.files.read(file.path)).decode() for file in await ctx.files.list()}
    async with ctx.files.checkout() as folder:
        assert {path: (folder.path / path).read_text() for path in found} == found
    return found


async def write(client, workspace, **texts):
    calls = [call("put", path=path, text=text) for path, text in texts.items()]
    step = await client.calls(*calls, shared_workspace=workspace)
    assert outcomes(step) == [None] * len(texts)
    return step["task_id"]


async def seen_by(client, task_id):
    (found,) = outcomes(await client.step(task_id, calls=[call("files")]))
    return found


async def delete(client, *task_ids):
    for task_id in task_ids:
        assert (await client.delete(f"/v1/tasks/{task_id}")).status_code == 204


async def downloads(client, task_id):
    path = f"{TASKS}/{task_id}/artifacts"
    listed = (await client.ok("GET", path))["artifacts"]
    return [(await client.get(f"{path}/{file['artifact_id']}")).text for file in listed]


class Place:
    """A data folder, with its files in the folder or in S3."""

    def __init__(self, data, server=None):
        self.data, self.server = data, server
        self.prefix = server and server.new_prefix()
        self.artifacts = server and f"s3://files/{self.prefix}"

    def count(self):
        if self.server:
            return len(self.server.objects(self.prefix))
        return sum(path.is_file() for path in (self.data / "artifacts").rglob("*"))

    async def prune(self, days=None):
        settings = Settings(data=str(self.data), database=database_for(self.data), artifacts=self.artifacts)
        async with aclosing(await open_database(settings)) as database:
            await Retention(days, database, open_blobs(settings)).prune(time.time() + DAY_SECONDS + 1)

    async def rows_left(self):
        settings = Settings(data=str(self.data), database=database_for(self.data))
        async with aclosing(await open_database(settings)) as database:
            tables = "holds", "workspace_tasks", "entries WHERE tenant != ''"
            return [row for table in tables for row in await database.fetch(f"SELECT * FROM {table}")]


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return Place(tmp_path / "data")
    point_at(monkeypatch, shared_object_server().url)
    return Place(tmp_path / "data", shared_object_server())


async def test_tasks_with_one_name_share_their_files_and_the_last_write_wins(serve):
    client = await serve(put, files)
    reader, other = [await client.create_task(shared_workspace=name) for name in ("trip", "Trip")]
    await write(client, "trip", a="1", b="1")
    assert await seen_by(client, reader) == {"a": "1", "b": "1"}
    await client.ok("POST", f"{TASKS}/{reader}/artifacts", files={"file": ("a", b"2")})
    writer = await write(client, "trip", b="3")
    assert await seen_by(client, reader) == await seen_by(client, writer) == {"a": "2", "b": "3"}
    assert await downloads(client, reader) == ["2", "3"]
    assert outcomes(await client.calls(call("files"), shared_workspace="trip")) == [{"a": "2", "b": "3"}]
    assert await seen_by(client, other) == await seen_by(client, await client.create_task()) == {}


@pytest.mark.parametrize("name", ["", 7, True, {"name": "a"}])
async def test_a_value_that_is_no_name_shares_nothing(serve, name):
    client = await serve(put, files)
    await write(client, name, a="1")
    assert outcomes(await client.calls(call("files"), shared_workspace=name)) == [{}]


async def test_a_name_is_its_tenants_own(serve, tmp_path):
    made = [skillyard(tmp_path, "keys", "create", name, "--tenant", name, "--data", "data") for name in "ab"]
    client = await serve(put, files)
    client.headers["authorization"] = f"Bearer {made[0].stdout.strip()}"
    (file,) = (await client.task(await write(client, "trip", a="1")))["artifacts"]
    client.headers["authorization"] = f"Bearer {made[1].stdout.strip()}"
    task_id = await client.create_task(shared_workspace="trip")
    assert await seen_by(client, task_id) == {}
    assert (await client.get(f"{TASKS}/{task_id}/artifacts/{file['artifact_id']}")).status_code == 404


async def test_steps_on_two_replicas_run_side_by_side_and_see_each_others_writes(serve, place):
    both = asyncio.Barrier(2)

    @skill(sequential=True)
    async def swap(ctx: Context, mine: str, theirs: str) -> str:
        """Write one file, and read the other."""
        await ctx.files.list()
        await both.wait()
        await ctx.files.write(mine, mine)
        await both.wait()
        return (await ctx.files.read(theirs)).decode()

    settings = {"database": shared_server().new_database(), "artifacts": place.artifacts}
    one, two = [await serve(swap, put, files, **settings) for _ in range(2)]
    steps = await asyncio.gather(
        one.calls(call("swap", mine="a", theirs="b"), shared_workspace="w"),
        two.calls(call("swap", mine="b", theirs="a"), shared_workspace="w"),
    )
    assert list(map(outcomes, steps)) == [["b"], ["a"]]
    await asyncio.gather(*(write(client, "w", a=str(n)) for n, client in enumerate([one, two] * 8)))
    await delete(two, await write(one, "w", a="last"), steps[1]["task_id"])
    assert await seen_by(two, steps[0]["task_id"]) == {"a": "last", "b": "b"}


async def test_of_a_file_and_a_folder_with_one_name_only_one_is_made(serve):
    client = await serve(put, files)
    steps = await asyncio.gather(
        *(client.calls(call("put", path=path, text=""), shared_workspace="w") for path in ("a/b", "a/b/c"))
    )
    assert {outcomes(step)[0] for step in steps} == {None, ("failed", "invalid_path")}
    assert len(await seen_by(client, steps[0]["task_id"])) == 1


async def test_reading_anothers_image_makes_no_new_version(serve):
    client = await serve(bundled=True)
    uploader = await client.create_task(shared_workspace="w")
    file = await client.ok("POST", f"{TASKS}/{uploader}/artifacts", files={"file": ("a.png", PNG)})
    step = await client.calls(call("read_file", path="a.png"), shared_workspace="w")
    assert (outcomes(step)[0]["artifact_id"], step["artifacts"]) == (file["artifact_id"], [])
    assert (await client.get(f"{TASKS}/{step['task_id']}/artifacts/{file['artifact_id']}")).content == PNG


async def test_a_current_version_outlives_its_task_until_the_last_task_goes(serve, place):
    client = await serve(put, files, artifacts=place.artifacts)
    stays = await client.create_task(shared_workspace="w")
    first, second = await write(client, "w", a="old", b="kept", c="kept"), await write(client, "w", a="new")
    await delete(client, first)
    assert place.count() == 3
    await place.prune(days=1)
    assert (await client.get(f"/v1/tasks/{second}")).status_code == 404
    assert await seen_by(client, stays) == {"a": "new", "b": "kept", "c": "kept"}

    await client.step(stays, calls=[call("put", path="b", text="own")])
    await place.prune()
    assert (place.count(), sorted(await downloads(client, stays))) == (3, ["kept", "new", "own"])
    await delete(client, stays)
    assert (place.count(), await place.rows_left()) == (0, [])
    assert await seen_by(client, await write(client, "w", **{"a/b": "fresh"})) == {"a/b": "fresh"}


@pytest.mark.parametrize("broken", ["spent", "release", "delete_unheld"])
async def test_a_deletion_that_broke_off_is_finished_by_the_next_sweep(serve, tmp_path, monkeypatch, broken):
    async def stop(*_):
        raise Unavailable("Stopped.")

    client, place = await serve(put, files), Place(tmp_path / "data")
    writer, last = await write(client, "w", a="1"), await client.create_task(shared_workspace="w")
    await delete(client, writer)
    with monkeypatch.context() as patch:
        patch.setattr(SqlHolds, broken, stop)
        assert (await client.delete(f"/v1/tasks/{last}")).status_code == 503
    assert place.count() == 1
    await place.prune()
    assert (place.count(), await place.rows_left()) == (0, [])


async def test_a_backup_has_the_files_of_tasks_that_are_gone(serve, tmp_path):
    client, data = await serve(put, files, database=None), tmp_path / "data"
    writer, stays = await write(client, "w", a="shared"), await client.create_task(shared_workspace="w")
    source = await write(client, None, a="inherited")
    fork = (await client.ok("POST", f"/v1/tasks/{source}/fork"))["task_id"]
    await delete(client, writer, source)
    made = await back_up(data / "skillyard.db", open_blobs(Settings(data=str(data))), [], tmp_path / "copy")
    assert (made.artifacts, made.missing) == (2, [])
    async with serving(tmp_path / "copy", files, database=None) as restored:
        assert [await seen_by(restored, it) for it in (stays, fork)] == [{"a": "shared"}, {"a": "inherited"}]
