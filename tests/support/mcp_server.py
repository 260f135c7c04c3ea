"""A server on the official SDK: `mcp_server.py current|older|sse [FD]`. Given a socket's FD it speaks HTTP."""

import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

revision, *descriptor = sys.argv[1:]


async def as_before_discovery(ctx, call_next):
    if ctx.method == "server/discover":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(ctx)


server = MCPServer("test", log_level="CRITICAL", middleware=[as_before_discovery] if revision != "current" else [])


class Facts(BaseModel):
    pid: int
    revision: str
    environment: dict[str, str]
    cwd: str
    key: str | None


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
async def facts(ctx: Context) -> Facts:
    """Describe this process."""
    key = (ctx.headers or {}).get("x-key")
    return Facts(pid=os.getpid(), revision=ctx.protocol_version, environment=os.environ, cwd=str(Path.cwd()), key=key)


@server.tool(structured_output=False)
async def shout(text: str) -> str:
    return text.upper()


@server.tool()
async def refuse() -> str:
    raise ToolError("Out of stock.")


@server.tool()
async def draw() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
async def count(ctx: Context) -> int:
    await ctx.report_progress(1, 2, "half")
    return 2


@server.tool()
async def hang(marker: str) -> str:
    """Note that it began, and wait until it is cancelled."""
    with Path(marker).open("a") as file:
        file.write("began\n")
    try:
        await anyio.sleep_forever()
    finally:
        Path(f"{marker}.cancelled").touch()


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(shout, name="grown")
    await (ctx.session.send_tool_list_changed() if revision != "current" else ctx.notify_tools_changed())
    return "grown"


if descriptor:
    app = server.sse_app(sse_path="/mcp") if revision == "sse" else server.streamable_http_app()
    config = uvicorn.Config(app, log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(descriptor[0]))])
else:
    server.run()
