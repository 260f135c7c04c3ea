import gzip
import json
import re
import socket

import pytest

from skillyard import Provider
from skillyard.core.errors import DefinitionError, Error
from skillyard.sources import responses
from skillyard.sources.endpoint import Endpoint, endpoint_skill
from tests.support.upstream import HANG_UP, outcome, reply, serving


@pytest.fixture
async def server():
    async with serving() as server:
        yield server


async def post(server, *replies, url=None, arguments=None, **options):
    server.replies += replies
    endpoint = Endpoint("Charge a card.", {"type": "object"}, url or f"{server.url}/charge?key=hush", **options)
    return await outcome(Provider([endpoint_skill("charge", endpoint, server.client)]), "charge", arguments)


async def test_arguments_are_the_body_and_the_reply_is_the_result(server):
    result = await post(server, reply({"id": 7}), arguments={"note": "café", "cents": 2**70})
    [request] = server.requests
    assert (result.status, result.result) == ("succeeded", {"id": 7})
    assert (request.method, request.target) == ("POST", "/charge?key=hush")
    assert json.loads(request.body) == {"note": "café", "cents": 2**70}
    assert re.fullmatch(r"00-[0-9a-f]{32}-[0-9a-f]{16}-0[0-9a-f]", request.headers["traceparent"])


async def test_calls_share_neither_a_key_nor_a_cookie(server):
    await post(server, reply({}, set_cookie="session=alice"))
    await post(server)
    first, second = server.requests
    assert first.headers["idempotency-key"] != second.headers["idempotency-key"]
    assert "cookie" not in second.headers


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (reply(b"", 204), None),
        (reply('"é"'.encode("utf-8-sig")), "é"),
        (reply('"é"'.encode("utf-16")), "é"),
        (reply('"é"'.encode("latin-1"), content_type="application/json; charset=latin-1"), "é"),
        (reply(gzip.compress(b"[1]"), content_encoding="gzip"), [1]),
    ],
)
async def test_json_is_read_however_it_is_encoded(server, answer, result):
    call = await post(server, answer)
    assert (call.status, call.result) == ("succeeded", result)


async def test_an_image_is_saved_for_a_model_to_see(server):
    call = await post(server, reply(b"GIF89a", content_type="image/gif"))
    assert (call.result["type"], call.result["media_type"], call.result["size"]) == ("image", "image/gif", 6)
    assert [image.path for image in call.images] == [call.result["path"]]


async def test_an_error_in_our_shape_is_passed_on(server):
    body = {"code": "declined", "message": "The card was declined.", "retryable": False, "details": {"bank": 5}}
    assert (await post(server, reply(body, 402))).error == Error(**body)


@pytest.mark.parametrize(
    ("answer", "once", "repeatable"),
    [
        (reply({"detail": "no"}, 404), ("failed", "http_error", False), ("failed", "http_error", False)),
        (reply(b"", 429), ("failed", "http_error", True), ("failed", "http_error", True)),
        (reply(b"", 500), ("failed", "http_error", False), ("failed", "http_error", True)),
        (reply(b"", 503), ("failed", "http_error", False), ("failed", "http_error", True)),
        (reply(b"", 504), ("unknown", "interrupted", False), ("failed", "http_error", True)),
        (HANG_UP, ("unknown", "interrupted", False), ("failed", "interrupted", True)),
        (reply(b"[1", content_length=9), ("unknown", "interrupted", False), ("failed", "interrupted", True)),
        (reply(b"<html>"), ("failed", "invalid_result", False), ("failed", "invalid_result", False)),
        (reply(b"[" * 100_000), ("failed", "invalid_result", False), ("failed", "invalid_result", False)),
    ],
    ids=["404", "429", "500", "503", "504", "hang-up", "cut-off", "not-json", "too-deep"],
)
async def test_a_failure_is_retryable_only_when_that_is_safe(server, answer, once, repeatable):
    for idempotent, expected in ((False, once), (True, repeatable)):
        call = await post(server, answer, idempotent=idempotent)
        assert (call.status, call.error.code, call.error.retryable) == expected
        assert "hush" not in repr(call.error)
    assert len(server.requests) == 2


async def test_a_refused_connection_ran_nothing(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        call = await post(server, url=f"http://user:hush@127.0.0.1:{deaf.getsockname()[1]}/")
    assert (call.status, call.error.code, call.error.retryable) == ("failed", "unavailable", True)
    assert "hush" not in call.error.message


async def test_a_reply_is_bounded_after_decompression(server, monkeypatch):
    monkeypatch.setattr(responses, "MAX_REPLY_BYTES", 10_000)
    call = await post(server, reply(gzip.compress(b" " * 20_000 + b"1"), content_encoding="gzip"))
    assert call.error.code == "invalid_result"
    assert "did run" in call.error.message


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_never_sends_a_side_effect_twice(server, status):
    call = await post(server, reply(b"", status, location="/other"))
    assert "was not followed" in call.error.message
    assert len(server.requests) == 1


async def test_an_idempotent_call_follows_redirects_within_its_origin_only(server):
    call = await post(server, reply(b"", 307, location="/other"), reply(5), idempotent=True, arguments={"a": 1})
    assert (call.result, server.requests[1].target, server.requests[1].body) == (5, "/other", b'{"a":1}')
    async with serving() as elsewhere:
        call = await post(server, reply(b"", 307, location=elsewhere.url), idempotent=True)
    assert (call.error.code, elsewhere.requests) == ("http_error", [])


@pytest.mark.parametrize(
    "url", ["", "/x", "file:///x", "ftp://h/", "http://", "http://h:x/", "http://h:99999", "http://a b"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(DefinitionError, match="URL must"):
        endpoint_skill("s", Endpoint("", {}, url), None)


@pytest.mark.parametrize("status", [502, 504])
async def test_a_gateways_error_in_our_shape_still_leaves_the_effect_unknown(server, status):
    answer = reply({"code": "upstream_timeout", "message": "No answer.", "retryable": True}, status)
    for idempotent, ending in ((False, "unknown"), (True, "failed")):
        call = await post(server, answer, idempotent=idempotent)
        assert (call.status, call.error.retryable) == (ending, idempotent)
