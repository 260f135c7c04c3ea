"""Tokens for browsers, whose EventSource, links and images cannot send a key."""

from datetime import datetime

from litestar import post
from msgspec import Struct

from skillyard.api.requests import ApiRequest, TheTask


class Token(Struct):
    token: str
    expires_at: datetime


@post("/v1/tasks/{task_id:str}/token", operation_id="createTaskToken", status_code=200)
async def create_token(request: ApiRequest, task: TheTask) -> Token:
    """Make a short-lived token that reads this task's events and artifacts, as `?token=`, and nothing else."""
    return Token(*request.runtime.keys.token(request.api_key, task.task_id))


routes = [create_token]
