"""What real Agent Protocol clients need beyond the specification."""

import json
import tracemalloc
from datetime import datetime

from skillyard import skill
from skillyard.testing import ScriptedModel
from tests.support.service import TASKS, call, outcomes

JSON = {"content-type": "application/json"}


async def test_every_spelling_of_an_empty_body_makes_the_same_task(client):
    for body in b"", b"null", b"{}", b" \r\n", b'{"input": null, "additional_input": null, "eval_id": 1}':
        response = await client.post(TASKS, content=body, headers=JSON)
        task = response.json()
        assert (response.status_code, task["input"], task["additional_input"], task["artifacts"]) == (200, "", {}, [])
        assert datetime.fromisoformat(task["created_at"]).tzinfo
        assert (await client.request("GET", f"{TASKS}/{task['task_id']}", content=body, headers=JSON)).json() == task


async def test_a_task_keeps_keys_that_are_not_ours(client):
    given = {"debug": False, "mode": "benchmarks", "nested": {"a": [1]}}
    assert (await client.task(await client.create_task("Hi", **given)))["additional_input"] == given


async def test_without_a_model_a_step_is_the_last_and_says_what_to_do(client):
    task_id = await client.create_task("Say hello")
    response = await client.post(f"{TASKS}/{task_id}/steps", headers=JSON)
    step = response.json()
    assert (response.status_code, step["status"], step["is_last"]) == (200, "completed", True)
    assert (step["input"], step["additional_input"], step["artifacts"]) == ("", {}, [])
    assert step["additional_output"]["error"]["code"] == "no_model"
    assert "--model" in step["output"]
    assert (await client.task(task_id))["status"] == "failed"


async def test_no_spelling_of_continue_is_an_instruction_or_reopens_a_task(serve, echo, ran):
    spellings = [None, {"input": ""}, {"input": "y"}, {"input": "Count"}]
    model = ScriptedModel(*({"name": "echo", "arguments": {"n": n}} for n in range(3)), "Done", "Again")
    client = await serve(echo, model=model)
    task_id = await client.create_task("Count")
    steps = [await client.ok("POST", f"{TASKS}/{task_id}/steps", body) for body in spellings]
    assert [step["is_last"] for step in steps] == [False, False, False, True]
    assert [message.text for message in model.prompts[-1].messages if message.role == "user"] == ["Count"]

    for body in spellings:
        assert await client.ok("POST", f"{TASKS}/{task_id}/steps", body) == steps[-1]
    assert (await client.steps(task_id), len(ran)) == (steps, 3)
    assert (await client.step(task_id, "Once more"))["output"] == "Again"


async def test_continue_neither_approves_nor_adds_a_step_and_nothing_reopens_a_cancelled_task(serve, echo, ran):
    client = await serve(echo, approval=["echo"], limits={"continue_seconds": 0.01})
    task_id = await client.create_task("approve")
    paused = await client.step(task_id, calls=[call("echo")])
    for text in "", "y", "approve":
        assert await client.step(task_id, text) == paused

    await client.ok("POST", f"/v1/tasks/{task_id}/cancel")
    last = await client.step(task_id, "New text", calls=[call("echo")])
    assert (last["is_last"], (await client.task(task_id))["status"], ran) == (True, "cancelled", [])


async def test_a_batch_outside_additional_input_is_refused_and_not_taken_for_continue(client):
    task_id = await client.create_task()
    for path in TASKS, f"{TASKS}/{task_id}/steps":
        response = await client.post(path, json={"calls": [call("echo")]})
        assert (response.status_code, "additional_input" in response.json()["message"]) == (422, True)
    assert outcomes(await client.step(task_id, calls=[call("echo")])) == [{}]


async def test_tasks_and_steps_are_paged_oldest_first(client):
    tasks = [await client.create_task() for _ in range(12)]
    steps = [(await client.step(tasks[0], calls=[]))["step_id"] for _ in range(12)]
    for path, kind, ids in (TASKS, "task", tasks), (f"{TASKS}/{tasks[0]}/steps", "step", steps):
        pages = {
            "": ids[:10],
            "current_page=3&page_size=5": ids[10:],
            "page_size=10000": ids,
            "current_page=2147483647&page_size=2147483647": [],
        }
        for query, expected in pages.items():
            assert [item[f"{kind}_id"] for item in (await client.ok("GET", f"{path}?{query}"))[f"{kind}s"]] == expected
        pagination = (await client.ok("GET", f"{path}?page_size=5"))["pagination"]
        assert pagination == {"total_items": 12, "total_pages": 3, "current_page": 1, "page_size": 5}


async def test_our_own_list_goes_newest_first_by_cursor(client):
    idle = [await client.create_task(conversation="chat") for _ in range(3)]
    done = (await client.calls(call("echo")))["task_id"]

    async def listed(query):
        page = await client.ok("GET", f"/v1/tasks?{query}")
        return [task["task_id"] for task in page["tasks"]], page["has_more"]

    assert await listed("limit=2") == ([done, idle[2]], True)
    assert await listed(f"limit=2&before={idle[2]}") == ([idle[1], idle[0]], False)
    assert await listed("status=completed") == ([done], False)
    assert await listed("conversation=chat") == (idle[::-1], False)


async def test_a_page_of_large_steps_is_sent_whole_in_bounded_memory(serve, tmp_path):
    client = await serve(skill(name="large")(lambda: "x" * 500_000))
    task_id = await client.create_task()
    step_ids = [(await client.step(task_id, calls=[call("large")]))["step_id"] for _ in range(101)]
    steps, saved = f"{TASKS}/{task_id}/steps", tmp_path / "page.json"
    tracemalloc.start()
    try:
        async with client.stream("GET", f"{steps}?page_size=600") as response:
            with saved.open("wb") as file:
                async for chunk in response.aiter_raw():
                    file.write(chunk)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < saved.stat().st_size / 2
    page = json.loads(saved.read_bytes())
    assert [step["step_id"] for step in page["steps"]] == step_ids
    assert all(outcomes(step) == ["x" * 500_000] for step in page["steps"])
    assert page["pagination"] == {"total_items": 101, "total_pages": 1, "current_page": 1, "page_size": 600}
    for number, expected in (2, step_ids[11:22]), (10, step_ids[99:]), (11, []):
        page = await client.ok("GET", f"{steps}?page_size=11&current_page={number}")
        assert [step["step_id"] for step in page["steps"]] == expected


async def test_a_bad_parameter_or_field_is_named_and_a_blank_parameter_is_absent(client):
    for method, path, body, cause in [
        ("GET", f"{TASKS}?page_size=0", None, "A query parameter is invalid: Expected `int` >= 1 - at `page_size`."),
        ("GET", "/v1/tasks?status=lost", None, "It is one of cancelled, completed, failed, idle, running, waiting."),
        ("GET", "/v1/tasks?before=%00", None, "at `before`"),
        ("POST", "/v1/replies/read", None, "The request is invalid: Object missing required field `model_output`."),
        ("POST", "/v1/tasks/any/steer", {"input": 1}, "Expected `str`, got `int` - at `$.input`."),
    ]:
        response = await client.request(method, path, json=body)
        assert (response.status_code, cause in response.json()["message"]) == (422, True), response.text
    await client.ok("GET", "/v1/tasks?status=&conversation=&before=&limit=")


async def test_every_refusal_has_the_one_shape(client):
    task = f"{TASKS}/{await client.create_task()}"
    refusals = [
        (404, "GET", f"{TASKS}/missing", None),
        (404, "GET", f"{TASKS}/%00%ff/steps", None),
        (404, "POST", f"{TASKS}/missing/steps", None),
        (404, "POST", f"{TASKS}/missing/artifacts", None),
        (404, "GET", f"{task}/steps/missing", None),
        (404, "GET", f"{task}/artifacts/..%2f..%2fskillyard.db", None),
        (404, "GET", "/no/such/route", None),
        (405, "DELETE", TASKS, None),
        (422, "GET", f"{TASKS}?page_size=0", None),
        (422, "GET", f"{TASKS}?current_page=one", None),
        (422, "GET", "/v1/tasks?status=lost", None),
        (422, "POST", TASKS, {"input": 5}),
        (422, "POST", TASKS, []),
        (422, "POST", f"{task}/steps", {"additional_input": "text"}),
        (422, "POST", "/v1/calls", {}),
        (422, "POST", "/v1/calls", [call("echo")]),
        (422, "POST", "/v1/calls", {"calls": [{"name": "echo", "args": {}}]}),
        (422, "POST", "/v1/calls", {"calls": [], "mode": "sequentail"}),
    ]
    for status, method, path, body in refusals:
        response = await client.request(method, path, json=body)
        assert response.status_code == status, (path, response.text)
        assert list(response.json()) == ["code", "message", "retryable", "details"]
        assert response.json()["message"]
