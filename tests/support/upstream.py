"""An HTTP server on a real socket that records each request as sent, and answers as it is told."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import httpx

from skillyard import Provider
from skillyard.sources.openapi.loader import load_openapi
from skillyard.sources.openapi.settings import OpenApiSettings

HANG_UP = b""


@dataclass
class Seen:
    method: str
    target: str
    headers: httpx.Headers
    body: bytes


def reply(body=None, status=200, **headers):
    """Bytes are sent as they are, and anything else as JSON."""
    if not isinstance(body, bytes):
        body, headers = json.dumps(body).encode(), {"content_type": "application/json"} | headers
    headers = {"content_length": len(body), "connection": "close"} | headers
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


class Upstream:
    def __init__(self, client):
        self.client = client
        self.requests = []
        self.replies = []
        self.hold = None

    async def serve(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = httpx.Headers([line.partition(": ")[::2] for line in lines], encoding="utf-8")
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            self.requests.append(Seen(*first.split()[:2], headers, body))
            if self.hold:
                await self.hold(self.requests[-1])
            writer.write(self.replies.pop(0) if self.replies else reply({"ok": True}))
            await writer.drain()
        writer.close()

    async def load(self, path, document, **settings):
        """The source `api`, from a document's bytes or from its fields."""
        if not isinstance(document, bytes):
            document = json.dumps({"openapi": "3.0.3"} | document).encode()
        path.write_bytes(document)
        return await load_openapi("api", OpenApiSettings(str(path), **{"base_url": self.url} | settings), self.client)


@asynccontextmanager
async def serving():
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        upstream = Upstream(client)
        async with await asyncio.start_server(upstream.serve, "127.0.0.1", 0) as upstream.server:
            upstream.url = f"http://127.0.0.1:{upstream.server.sockets[0].getsockname()[1]}"
            yield upstream


class Workspace:
    """Carries files into and out of the task of each call, which a `Provider` drops when the call ends."""

    def __init__(self, **files):
        self.files = files

    def provider(self, skills):
        return Provider([replace(skill, run=partial(self._run, skill)) for skill in skills])

    async def _run(self, skill, arguments, ctx):
        for path, content in list(self.files.items()):
            await ctx.files.write(path, content)
        result = await skill.run(arguments, ctx)
        for artifact in await ctx.files.list():
            self.files[artifact.path] = await ctx.files.read(artifact.path)
        return result


async def outcome(provider, name, arguments=None):
    [result] = await provider.batch([{"name": name, "arguments": arguments or {}}])
    return result
