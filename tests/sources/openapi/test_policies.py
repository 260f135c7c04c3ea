"""The order of a batch's calls to one API, and the policies that govern them."""

import asyncio
import json

import pytest

from tests.support.service import call, outcomes
from tests.support.upstream import reply

PATHS = {"/": {method: {"operationId": method} for method in ("get", "put", "post")}}


@pytest.fixture
def service(serve, upstream, tmp_path):
    (spec := tmp_path / "spec.json").write_text(json.dumps({"openapi": "3.1.0", "paths": PATHS}))
    return lambda **settings: serve(openapi={"api": {"spec": str(spec), "base_url": upstream.url}}, **settings)


async def test_a_write_waits_for_the_calls_before_it_and_reads_run_together(service, upstream):
    client, together, running, overlaps = await service(), asyncio.Barrier(2), [], []

    async def hold(request):
        running.append(request.method)
        overlaps.append(list(running))
        await (together.wait() if request.method == "GET" else asyncio.sleep(0.05))
        running.remove(request.method)

    upstream.hold = hold
    await client.calls(*(call(f"api.{method}") for method in ("post", "put", "get", "get", "put")))
    assert overlaps == [["POST"], ["PUT"], ["GET"], ["GET", "GET"], ["PUT"]]


async def test_a_policy_lets_writes_overlap(service, upstream):
    client, together = await service(policy={"api.*": {"sequential": False, "timeout": 20}}), asyncio.Barrier(2)
    upstream.hold = lambda _: together.wait()
    assert outcomes(await client.calls(call("api.post"), call("api.put"))) == [{"ok": True}] * 2


async def test_a_policy_decides_whether_a_failure_may_be_tried_again(service, upstream):
    retry = {"attempts": 2, "delay": 0}
    policy = {"api.get": {"idempotent": False, "retry": retry}, "api.put": {"idempotent": True, "retry": retry}}
    client = await service(policy=policy)
    for name, result in ("api.get", ("failed", "http_error")), ("api.put", {"ok": True}):
        upstream.replies.append(reply(b"", 503))
        assert outcomes(await client.calls(call(name))) == [result]
