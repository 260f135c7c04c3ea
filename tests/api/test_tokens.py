from tests.support.service import TASKS


async def test_a_token_reads_its_own_tasks_artifacts_and_adds_none(serve):
    client = await serve(api_key="an-admin-key")
    client.headers["x-api-key"] = "an-admin-key"
    task_id, other_id = await client.create_task(), await client.create_task()
    mine, other = f"{TASKS}/{task_id}/artifacts", f"{TASKS}/{other_id}/artifacts"
    file = {"file": ("a.txt", b"a")}
    my_id, others_id = [(await client.ok("POST", path, files=file))["artifact_id"] for path in (mine, other)]
    token = {"token": (await client.ok("POST", f"/v1/tasks/{task_id}/token"))["token"]}
    del client.headers["x-api-key"]
    assert (await client.get(f"{mine}/{my_id}", params=token)).content == b"a"
    assert [each["artifact_id"] for each in (await client.ok("GET", mine, params=token))["artifacts"]] == [my_id]
    refused = other, f"{other}/{others_id}", f"{mine}/{others_id}"
    assert [(await client.get(path, params=token)).status_code for path in refused] == [401, 401, 404]
    assert (await client.post(mine, params=token, files=file)).status_code == 401
    assert (await client.get(f"{mine}/{my_id}")).status_code == 401
