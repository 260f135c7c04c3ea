"""A model's server on loopback that plays given replies, well-behaved or not, and records its requests."""

import asyncio
import contextlib
import json
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

DONE = b"data: [DONE]\n\n"
HANG = object()
BREAK = object()


@dataclass
class Response:
    """Each part is sent by itself. `HANG` waits for the client to leave, and `BREAK` drops the connection."""

    parts: list
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    raw: bytes
    time: float

    @property
    def body(self):
        return json.loads(self.raw)


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode("utf-8", "backslashreplace")


def stream(*parts):
    parts = [event(part) if isinstance(part, dict) else part for part in parts]
    return Response(parts, headers={"content-type": "text/event-stream"})


def plain(body, status=200, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response([content], status, {"content-type": "application/json", **headers})


def refusal(status, message="No", **headers):
    return plain({"error": {"message": message}}, status, **headers)


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def piece(name=None, arguments=None, **fields):
    """A chunk with part of one call; `fields` are its `id`, `index` and so on."""
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    return chunk(tool_calls=[{"function": function, **fields}])


def says(*texts):
    return stream(*(chunk(content=text) for text in texts), chunk("stop"), DONE)


def calls(*named_arguments):
    pieces = [piece(name, json.dumps(value), id=f"c{n}", index=n) for n, (name, value) in enumerate(named_arguments)]
    return stream(*pieces, chunk("tool_calls"), DONE)


class Heard:
    """A text listener that keeps what a client would now be showing."""

    def __init__(self):
        self.text = ""
        self.pieces = []
        self.started = asyncio.Event()

    def __call__(self, text, *, replace=False):
        self.text = text if replace else self.text + text
        self.pieces.append((text, replace))
        self.started.set()


class ModelServer:
    """Use it with `async with`. A reply is a `Response`, or a function of the `Request` that gives one."""

    def __init__(self, *replies):
        self.replies = deque(replies)
        self.requests = []
        self.connections = []
        self.client_left = asyncio.Event()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for _, writer in self.connections:
            writer.close()
        await asyncio.gather(*(task for task, _ in self.connections))

    async def _serve(self, reader, writer):
        self.connections.append((asyncio.current_task(), writer))
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            while await self._answer(reader, writer):
                pass

    async def _answer(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        raw = await reader.readexactly(int(headers.get("content-length", 0)))
        self.requests.append(Request(first.split()[1], headers, raw, time.time()))
        reply = self.replies.popleft() if self.replies else plain({"error": {"message": "no reply is left"}}, 410)
        reply = reply(self.requests[-1]) if callable(reply) else reply
        fields = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items())
        writer.write(f"HTTP/1.1 {reply.status} Status\r\n{fields}transfer-encoding: chunked\r\n\r\n".encode())
        for part in reply.parts:
            if part is HANG:
                await reader.read()
                self.client_left.set()
            if part is HANG or part is BREAK:
                return False
            writer.write(b"%x\r\n%b\r\n" % (len(part), part) if part else b"")
            await writer.drain()
        writer.write(b"0\r\n\r\n")
        return True


def conforms(body, request_type):
    """Whether an official SDK's request type takes the body with no field lost or changed."""
    from pydantic import TypeAdapter

    def whole(value):
        if isinstance(value, dict):
            return {key: whole(item) for key, item in value.items()}
        return [whole(item) for item in value] if isinstance(value, Iterable) and not isinstance(value, str) else value

    if request_type not in _adapters:
        _adapters[request_type] = TypeAdapter(request_type)
    return whole(_adapters[request_type].validate_python(body)) == body


_adapters = {}
