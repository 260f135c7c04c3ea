"""A task that the released code stored gains no new meanings, and can be forked where it stands."""

from tests.store.test_format_1 import SKILLS, released  # noqa: F401
from tests.support.service import TASKS, Process, call, outcomes, skillyard


async def test_keys_that_came_later_mean_nothing_in_it_or_in_its_fork(released, tmp_path):  # noqa: F811
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/more.py").write_text(SKILLS)
    given = {"state": {"n": 100}, "repairs": False, "shared_workspace": "w"}
    async with Process(tmp_path, env=released | {"SKILLYARD_DATABASE": ""}) as server:
        source = await server.client.create_task(**given)
        first = await server.client.step(source, calls=[call("count")])
        await server.client.step(source, calls=[call("count"), call("write_file", path="a", content="old")])
    assert "Artifacts: 1" in skillyard(tmp_path, "backup", "copy", env={"SKILLYARD_DATABASE": ""}).stdout

    async with Process(tmp_path, env={"SKILLYARD_DATABASE": ""}) as server:
        client, path = server.client, f"/v1/tasks/{source}/fork"
        assert (await client.post(path, json={"step_id": first["step_id"]})).status_code == 409
        fork = (await client.ok("POST", path))["task_id"]
        for task_id in source, fork:
            calls = [call("functions.count"), call("read_file", path="a"), call("write_file", path="b", content="")]
            assert outcomes(await client.step(task_id, calls=calls))[:2] == [3, "old"]
        assert outcomes(await client.calls(call("list_files"), **given)) == [[]]
        assert (await client.task(fork))["call_counts"] == {"succeeded": 3}
        assert (await client.ok("GET", f"{TASKS}/{fork}/artifacts"))["pagination"]["total_items"] == 2
