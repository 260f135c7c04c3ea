"""The routes of chat frontends. Their protocols have documents of their own, and their code loads on first use."""

from typing import Any

from litestar import Response, get, post
from litestar.openapi import ResponseSpec
from litestar.params import FromPath

from skillyard.api.requests import ApiRequest
from skillyard.core.values import Json

NO_STREAM = {204: ResponseSpec(None, description="No reply is under way.", generate_examples=False)}


@post("/ai-sdk/chat", status_code=200, operation_id="sendToChat", body=Json, conflicts=True)
async def send_to_chat(request: ApiRequest) -> Response[Any]:
    """Send a message of the AI SDK's `useChat`. The reply is its UI message stream, as server-sent events."""
    from skillyard.api.frontends import ai_sdk

    return await ai_sdk.send(request)


@get("/ai-sdk/chat/{name:str}/stream", operation_id="resumeChat", responses=NO_STREAM)
async def resume_chat(request: ApiRequest, name: FromPath[str]) -> Response[Any]:
    """Rejoin the reply that a chat is getting, as server-sent events."""
    from skillyard.api.frontends import ai_sdk

    return await ai_sdk.resume(request, name)


@post("/ai-sdk/chat/{name:str}/stop", status_code=204, operation_id="stopChat")
async def stop_chat(request: ApiRequest, name: FromPath[str]) -> None:
    """Stop the reply that a chat is getting, and its calls."""
    from skillyard.api.frontends import ai_sdk

    await ai_sdk.stop(request, name)


@post("/ag-ui", status_code=200, operation_id="runThread", body=Json, conflicts=True)
async def run_thread(request: ApiRequest) -> Response[Any]:
    """Start an AG-UI run. The reply is its events, as server-sent events."""
    from skillyard.api.frontends import ag_ui

    return await ag_ui.run(request)


@post("/ag-ui/{name:str}/stop", status_code=204, operation_id="stopThread")
async def stop_thread(request: ApiRequest, name: FromPath[str]) -> None:
    """Stop an AG-UI thread's run, and its calls."""
    from skillyard.api.frontends import ag_ui

    await ag_ui.stop(request, name)


routes = [send_to_chat, resume_chat, stop_chat, run_thread, stop_thread]
