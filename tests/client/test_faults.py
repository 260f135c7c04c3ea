"""The client behind a proxy that loses replies, and across a restart."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from skillyard import AsyncClient, Client, Context, skill
from skillyard.client import Unavailable
from tests.support.ports import reserve_port
from tests.support.service import Process, call, until


@asynccontextmanager
async def proxy(url, alter):
    """Passes requests on. It closes the connection after a piece of a reply that `alter` changes."""

    async def relay(reader, writer):
        from_service, to_service = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))

        async def forward():
            while data := await reader.read(65536):
                to_service.write(data)
            to_service.close()

        forwarding = asyncio.create_task(forward())
        while data := await from_service.read(65536):
            writer.write(altered := alter(data))
            if altered != data:
                break
        forwarding.cancel()
        writer.close()
        to_service.close()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.fixture
def charges():
    return []


@pytest.fixture
async def service(serve, charges):
    @skill
    async def charge(ctx: Context, seconds: float = 0) -> int:
        charges.append(ctx.idempotency_key)
        for part in "one", "two":
            ctx.progress(part)
            await asyncio.sleep(seconds / 2)
        return len(charges)

    return await serve(charge)


async def test_a_call_whose_replies_are_lost_runs_once(service, charges):
    faults = [b"", b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 4\r\nconnection: close\r\n\r\n<h1>"]
    async with proxy(service.url, lambda data: faults.pop() if faults else data) as url:
        with Client(url) as client:
            assert await asyncio.to_thread(client.call, "charge") == 1
    assert (faults, len(charges)) == ([], 1)


async def test_a_call_that_outlasts_the_timeout_is_joined(service, charges):
    async with AsyncClient(service.url, timeout=0.2) as client:
        assert await client.call("charge", {"seconds": 0.6}) == 1
    assert len(charges) == 1


async def test_giving_up_names_the_key_with_which_a_repeat_is_safe(service, charges):
    async with proxy(service.url, lambda _: b"") as url, AsyncClient(url, retries=1) as client:
        with pytest.raises(Unavailable, match="may have been carried out") as raised:
            await client.call("charge")
    assert not raised.value.retryable
    async with AsyncClient(service.url) as client:
        assert await client.call("charge", idempotency_key=raised.value.details["idempotency_key"]) == 1
    assert len(charges) == 1


async def test_a_stream_that_breaks_inside_an_event_misses_and_repeats_none(service, charges):
    places = [b'"message":"two"', b'"message":"one"']

    def cut(data):
        return data.partition(places.pop())[0] if places and places[-1] in data else data

    task_id = await service.create_task()
    async with proxy(service.url, cut) as url:
        with Client(url) as client:
            events = await asyncio.to_thread(list, client.stream_step(task_id, calls=[call("charge", seconds=1)]))
    assert [event.id for event in events] == [event["id"] for event in await service.events(task_id)]
    assert (places, len(charges)) == ([], 1)


async def test_a_call_that_waits_for_an_answer_outlasts_a_restart(tmp_path):
    (tmp_path / "skillyard.toml").write_text('approval = ["calculate"]')
    port = reserve_port()
    async with AsyncClient(f"http://127.0.0.1:{port}", retries=20) as client:
        async with Process(tmp_path, "--port", port):
            calling = asyncio.create_task(client.call("calculate", {"expression": "6 * 7"}, wait_for_answers=True))
            (task,) = await until(lambda: client.tasks(status="waiting"))
        async with Process(tmp_path, "--port", port):
            await client.answer(task.task_id, task.interactions[0].interaction_id, "approve")
            assert await calling == 42
            assert len(await client.tasks()) == 1
