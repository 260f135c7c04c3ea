"""An Inspect task whose tools are Skillyard's, over MCP. Each sample is a conversation, so it has its own basket."""

import json
import os

import httpx
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer
from inspect_ai.solver import solver, use_tools
from inspect_ai.tool import mcp_connection, mcp_server_http, mcp_tools

URL = os.environ.get("YARD_URL", "http://127.0.0.1:8000")

SAMPLES = [
    Sample("Get me 2 of apple and 1 of pear.", target='{"apple": 2, "pear": 1}'),
    Sample("Get me 5 of apple.", target='{"apple": 5}'),
    Sample("Get me 1 of pear, then 3 of plum, then another 2 of pear.", target='{"pear": 3, "plum": 3}'),
]


@solver
def with_skills():
    async def solve(state, generate):
        server = mcp_server_http(url=f"{URL}/mcp", headers={"Skillyard-Conversation": state.uuid}, timeout=60)
        tools = mcp_tools(server, tools=["*_basket"])
        async with mcp_connection(tools):
            return await generate(await use_tools(tools)(state, generate))

    return solve


@scorer(metrics=[accuracy()])
def final_basket():
    """It scores what the model did, and not what it says that it did."""

    async def score(state, target):
        async with httpx.AsyncClient(timeout=60) as client:
            body = {"conversation": state.uuid, "calls": [{"name": "show_basket"}]}
            step = (await client.post(f"{URL}/v1/calls", json=body)).raise_for_status().json()
        basket = step["additional_output"]["results"][0]["result"]
        return Score(value=CORRECT if basket == json.loads(target.text) else INCORRECT, answer=json.dumps(basket))

    return score


@task
def shopping():
    return Task(SAMPLES, solver=with_skills(), scorer=final_basket(), message_limit=20)
