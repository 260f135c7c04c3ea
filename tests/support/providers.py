"""Replies in Anthropic's and the Responses API's forms, and stand-ins that enforce each provider's published rules."""

import json
from collections import deque

from tests.support.model_server import ModelServer, calls, conforms, refusal, says, stream

USAGE = {"input_tokens": 5, "cache_read_input_tokens": 20, "output_tokens": 1}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "content": [], "usage": USAGE}


def events(*blocks, stop="end_turn"):
    yield {"type": "message_start", "message": MESSAGE}
    for index, (block, *deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 9}}
    yield {"type": "message_stop"}


def text(*pieces):
    return [{"type": "text", "text": ""}, *({"type": "text_delta", "text": piece} for piece in pieces)]


def use(id, name, *pieces):
    start = {"type": "tool_use", "id": id, "name": name, "input": {}}
    return [start, *({"type": "input_json_delta", "partial_json": piece} for piece in pieces)]


def thinking(signature):
    return [{"type": "thinking", "thinking": "", "signature": ""}, {"type": "signature_delta", "signature": signature}]


def reasoning_item(id):
    return {"type": "reasoning", "id": id, "summary": [], "encrypted_content": f"sealed-{id}"}


def message_item(id, words, **fields):
    content = [{"type": "output_text", "text": words, "annotations": []}]
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content, **fields}


def call_item(id, name, arguments="{}"):
    return {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments}


def response(*items, status="completed", **fields):
    usage = {"input_tokens": 7, "output_tokens": 3}
    whole = {"id": "resp_1", "object": "response", "model": "gpt-dated", "status": status, "error": None}
    return whole | {"output": list(items), "usage": usage, **fields}


def response_events(*items, status="completed", **fields):
    yield {"type": "response.created", "response": response(status="in_progress")}
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": {"type": item["type"]}}
        if item["type"] == "message":
            yield {"type": "response.output_text.delta", "output_index": index, "delta": item["content"][0]["text"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{status}", "response": response(*items, status=status, **fields)}


class StrictProvider(ModelServer):
    """Plays turns, each a text or a call. A request that breaks a rule gets a 400, and is listed in `broken`."""

    def __init__(self, *turns):
        super().__init__(*[self._reply] * (2 * len(turns)))
        self.turns, self.broken = deque(turns), []

    def _reply(self, request):
        if faults := list(self.faults(request.path, request.body)):
            self.broken += faults
            return refusal(400, faults[0])
        return self.play(request.body, f"t{len(self.requests)}", self.turns.popleft())


class StrictChat(StrictProvider):
    spec = "openai:m"

    def faults(self, path, body):
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

        if path != "/v1/chat/completions" or not conforms(body, CompletionCreateParamsStreaming):
            yield "Not a chat request."
        owed = []
        for message in body["messages"]:
            if message.get("tool_call_id") != (owed.pop(0) if owed else None):
                yield "Each call must be followed by its result."
            owed += [call["id"] for call in message.get("tool_calls", [])]

    def play(self, body, id, turn):
        return says(turn) if isinstance(turn, str) else calls((turn["name"], turn["arguments"]))


class StrictResponses(StrictProvider):
    spec = "responses:m"

    def faults(self, path, body):
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

        if path != "/v1/responses" or body["store"] or not conforms(body, ResponseCreateParamsStreaming):
            yield "Not a stateless request."
        items = body["input"]
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            id = item.get("id", "")
            if id.startswith("rs_") and (item != reasoning_item(id) or after.get("id", "")[3:] != id[3:]):
                yield f"Item {id} must be unchanged, and be followed by its item."
            if (id.startswith("fc_") or item.get("role") == "assistant") and before.get("id") != f"rs_{id[3:]}":
                yield f"Item {id} was provided without its reasoning."
            if item.get("type") == "function_call" and after.get("call_id") != item["call_id"]:
                yield "No output was found for a call."

    def play(self, body, id, turn):
        if isinstance(turn, str):
            item = message_item(f"ms_{id}", turn, phase="final_answer")
        else:
            item = call_item(id, turn["name"], json.dumps(turn["arguments"]))
        return stream(*response_events(reasoning_item(f"rs_{id}"), item))


class StrictAnthropic(StrictProvider):
    spec = "anthropic:m"

    def __init__(self, *turns):
        super().__init__(*turns)
        self._prefixes = {}

    def faults(self, path, body):
        from anthropic.types.message_create_params import MessageCreateParamsStreaming

        if path != "/v1/messages" or not conforms(body, MessageCreateParamsStreaming):
            yield "Not a messages request."
        owed = []
        for position, message in enumerate(body["messages"]):
            blocks = message["content"]
            if [block.get("tool_use_id") for block in blocks[: len(owed)]] != owed:
                yield "Results must come first in the next message."
            owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
            prefix = body.get("system"), body.get("tools"), body["messages"][:position]
            if any(self._prefixes[block["signature"]] != prefix for block in blocks if block["type"] == "thinking"):
                yield "Invalid `signature` in `thinking` block. The block is bound to a different conversation."

    def play(self, body, id, turn):
        self._prefixes[id] = body.get("system"), body.get("tools"), body["messages"]
        if isinstance(turn, str):
            return stream(*events(thinking(id), text(turn)))
        return stream(*events(thinking(id), use(id, turn["name"], json.dumps(turn["arguments"])), stop="tool_use"))
