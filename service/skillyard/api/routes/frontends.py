"""The routes of chat frontends. Their protocols have documents of their own, and their code loads on first use."""

from typing import Any

from litestar import Response, get, post
from litestar.params import FromPath

from skillyard.api.requests import ApiRequest


@post("/ai-sdk/chat", status_code=200, include_in_schema=False)
async def send_to_chat(request: ApiRequest) -> Response[Any]:
    from skillyard.api.frontends import ai_sdk

    return await ai_sdk.send(request)


@get("/ai-sdk/chat/{name:str}/stream", include_in_schema=False)
async def resume_chat(request: ApiRequest, name: FromPath[str]) -> Response[Any]:
    from skillyard.api.frontends import ai_sdk

    return await ai_sdk.resume(request, name)


@post("/ai-sdk/chat/{name:str}/stop", status_code=204, include_in_schema=False)
async def stop_chat(request: ApiRequest, name: FromPath[str]) -> None:
    from skillyard.api.frontends import ai_sdk

    await ai_sdk.stop(request, name)


@post("/ag-ui", status_code=200, include_in_schema=False)
async def run_thread(request: ApiRequest) -> Response[Any]:
    from skillyard.api.frontends import ag_ui

    return await ag_ui.run(request)


@post("/ag-ui/{name:str}/stop", status_code=204, include_in_schema=False)
async def stop_thread(request: ApiRequest, name: FromPath[str]) -> None:
    from skillyard.api.frontends import ag_ui

    await ag_ui.stop(request, name)


routes = [send_to_chat, resume_chat, stop_chat, run_thread, stop_thread]
