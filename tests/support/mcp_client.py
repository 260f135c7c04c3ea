"""The official client, on the current revision or on the one before."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.support.service import until

ACCEPT = {"accept": "application/json, text/event-stream"}
CURRENT, OLDER = REVISIONS = ("2026-07-28", "2025-11-25")


@asynccontextmanager
async def connect(server, revision=CURRENT, headers=None, query="", **options):
    """`server` is a service's client, or the parameters of a process."""
    async with httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=30) as http:
        if url := getattr(server, "url", None):
            server = streamable_http_client(f"{url}/mcp{query}", http_client=http)
        mode = "auto" if revision == CURRENT else "legacy"
        async with Client(server, mode=mode, read_timeout_seconds=60, **options) as client:
            assert client.protocol_version == revision
            yield client


class Person:
    """Gives each answer in turn: an action, or a form's content."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.questions = []

    async def __call__(self, context, question):
        self.questions.append(question)
        answer = self.answers.pop(0)
        if isinstance(answer, types.ErrorData):
            return answer
        return types.ElicitResult(action=answer) if isinstance(answer, str) else accept(answer)


def accept(content=None):
    return types.ElicitResult(action="accept", content=content)


def text(result):
    return result.content[0].text


class ByHand:
    """Single requests on the current revision, for what the official client lacks or hides."""

    def __init__(self, service, headers=None, *, tasks=True, forms=True):
        self.service, self.headers = service, headers or {}
        extensions = {"io.modelcontextprotocol/tasks": {}} if tasks else {}
        self.capabilities = {"extensions": extensions} | ({"elicitation": {}} if forms else {})

    async def send(self, method, **params):
        """The reply's `result`, or its `error`."""
        meta = {
            types.PROTOCOL_VERSION_META_KEY: CURRENT,
            types.CLIENT_CAPABILITIES_META_KEY: self.capabilities,
        }
        name = params.get("name") or params.get("taskId") or ""
        routing = {"mcp-protocol-version": CURRENT, "mcp-method": method, "mcp-name": name}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        reply = (await self.service.post("/mcp", json=body, headers=ACCEPT | routing | self.headers)).json()
        return reply.get("result") or reply["error"]

    async def call(self, name, **arguments):
        return await self.send("tools/call", name=name, arguments=arguments)

    async def poll(self, handle, status):
        async def reached():
            task = await self.send("tasks/get", taskId=handle["taskId"])
            return task if task["status"] == status else None

        return await until(reached)

    async def answer(self, task, content=None):
        replies = {key: {"action": "accept", "content": content} for key in task["inputRequests"]}
        return await self.send("tasks/update", taskId=task["taskId"], inputResponses=replies)


async def listed(client):
    return {tool.name for tool in (await client.list_tools()).tools}
