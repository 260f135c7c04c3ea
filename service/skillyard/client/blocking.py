"""The blocking client. It runs `AsyncClient`'s coroutines over I/O that blocks, so none of them ever suspends.

That needs no event loop and no thread, and so works in a notebook, in several threads and under Ctrl-C.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from skillyard.client.asynchronous import AsyncClient
from skillyard.client.in_process import App
from skillyard.core.errors import InvalidRequest

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def _run(coroutine: Coroutine[Any, Any, Value]) -> Value:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        value: Value = finished.value
        return value
    raise AssertionError("A coroutine of the blocking client suspended.")


def _blocking(
    method: Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, Value]],
) -> Callable[Concatenate["Client", Arguments], Value]:
    @wraps(method)
    def run(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        return _run(method(client._inner, *args, **kwargs))

    return run


def _iterating(
    method: Callable[Concatenate[AsyncClient, Arguments], AsyncGenerator[Value]],
) -> Callable[Concatenate["Client", Arguments], Generator[Value]]:
    @wraps(method)
    def iterate(client: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Generator[Value]:
        items = method(client._inner, *args, **kwargs)
        try:
            while True:
                yield _run(items.__anext__())
        except StopAsyncIteration:
            return
        finally:
            _run(items.aclose())

    return iterate


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._response.iter_raw():
            yield chunk

    async def aclose(self) -> None:
        self._response.close()


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self) -> None:
        # A whole client, since a bare transport ignores the environment's proxies.
        self._http = httpx.Client(limits=httpx.Limits(max_connections=None))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = self._http.send(request, stream=True)
        return httpx.Response(response.status_code, headers=response.headers, stream=_Body(response))

    async def aclose(self) -> None:
        self._http.close()


class _Inner(AsyncClient):
    @staticmethod
    async def _sleep(seconds: float) -> None:
        time.sleep(seconds)

    def _transport(self, url: str | App) -> httpx.AsyncBaseTransport:
        if not isinstance(url, str):
            raise InvalidRequest("Client takes an address. To run an app in this process, use AsyncClient.")
        return _Transport()


class Client:
    """A client of the service at `url`. It has the methods of `AsyncClient`, and they block."""

    def __init__(self, url: str, key: str | None = None, *, retries: int = 8, timeout: float = 300) -> None:
        self._inner = _Inner(url, key, retries=retries, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.aclose)
    skills = _blocking(AsyncClient.skills)
    call = _blocking(AsyncClient.call)
    batch = _blocking(AsyncClient.batch)
    wait = _blocking(AsyncClient.wait)
    results = _blocking(AsyncClient.results)
    create_task = _blocking(AsyncClient.create_task)
    task = _blocking(AsyncClient.task)
    tasks = _blocking(AsyncClient.tasks)
    run = _blocking(AsyncClient.run)
    steer = _blocking(AsyncClient.steer)
    cancel = _blocking(AsyncClient.cancel)
    delete = _blocking(AsyncClient.delete)
    step = _blocking(AsyncClient.step)
    stream_step = _iterating(AsyncClient.stream_step)
    steps = _blocking(AsyncClient.steps)
    events = _iterating(AsyncClient.events)
    answer = _blocking(AsyncClient.answer)
    upload = _blocking(AsyncClient.upload)
    download = _blocking(AsyncClient.download)
