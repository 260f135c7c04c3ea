"""Keeps an example off the network: httpx is answered from its mocks, and any other connection is refused."""

import asyncio
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

import httpx
from msgspec import UNSET

from skillyard.core.values import encode
from skillyard.testing.example_format import HttpMock


class MockNetwork:
    """Mocks of one request answer in turn, and the last of them goes on answering."""

    def __init__(self, mocks: Sequence[HttpMock]) -> None:
        self._mocks = mocks
        self._used: set[int] = set()
        self.refused: list[str] = []

    @property
    def unused(self) -> list[str]:
        return [
            f"{mock.method.upper()} {mock.url}" for index, mock in enumerate(self._mocks) if index not in self._used
        ]

    def answer(self, request: httpx.Request) -> httpx.Response:
        fitting = [index for index, mock in enumerate(self._mocks) if _fits(mock, request)]
        if not fitting:
            self.refused.append(f"{request.method} {request.url}")
            raise httpx.ConnectError("The example has no mock for this request.", request=request)
        index = next((index for index in fitting if index not in self._used), fitting[-1])
        self._used.add(index)
        mock = self._mocks[index]
        is_json = mock.json is not UNSET
        body = encode(mock.json) if is_json else (mock.text or "").encode()
        headers = httpx.Headers({"content-type": "application/json" if is_json else "text/plain; charset=utf-8"})
        headers.update(mock.headers)
        return httpx.Response(mock.status, headers=headers, stream=httpx.ByteStream(body))

    @contextmanager
    def installed(self) -> Iterator[None]:
        """For the whole process, so that a thread which the skill starts is covered too."""

        def refuse(address: object) -> NoReturn:
            self.refused.append(f"a connection to {address}")
            raise ConnectionRefusedError("An example may not use the network.")

        def guarded(name: str) -> Any:
            original = getattr(socket.socket, name)

            def method(sock: socket.socket, *arguments: Any) -> Any:
                is_network = sock.family in (socket.AF_INET, socket.AF_INET6)
                return refuse(arguments[-1]) if is_network else original(sock, *arguments)

            return method

        def look_up(host: object = None, port: object = None, *_: object, **__: object) -> NoReturn:
            refuse(f"{host}:{port}")

        async def answer(_: object, request: httpx.Request) -> httpx.Response:
            return self.answer(request)

        async def connect(_: object, host: object = None, port: object = None, **__: object) -> NoReturn:
            look_up(host, port)

        with ExitStack() as stack:
            for target, name, stand_in in (
                (httpx.AsyncHTTPTransport, "handle_async_request", answer),
                (httpx.HTTPTransport, "handle_request", lambda _, request: self.answer(request)),
                (socket, "getaddrinfo", look_up),
                *((socket.socket, name, guarded(name)) for name in ("connect", "connect_ex", "sendto")),
                # uvloop connects without the socket module.
                (asyncio.get_running_loop(), "create_connection", connect),
            ):
                stack.enter_context(patch.object(target, name, stand_in))
            yield


def _fits(mock: HttpMock, request: httpx.Request) -> bool:
    """The request may have further query parameters, in any order."""
    if mock.method.upper() != request.method:
        return False
    if "*" in mock.url:
        pattern = re.escape(mock.url).replace(r"\*", ".*")
        return re.fullmatch(rf"{pattern}(\?.*)?", str(request.url)) is not None
    wanted, sent = httpx.URL(mock.url), request.url
    return (wanted.scheme, wanted.netloc, wanted.path) == (sent.scheme, sent.netloc, sent.path) and set(
        wanted.params.multi_items()
    ) <= set(sent.params.multi_items())
