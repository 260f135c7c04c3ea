"""A server on stdio that needs no SDK, so it starts at once and can bend the rules: `mcp_by_hand.py MODE`.

`plain` and the kinds of paging speak 2025-06-18, and `modern` speaks 2026-07-28. Its tool `reply` returns the result
that it is given. Each call is noted in `calls.jsonl` in its folder.
"""

import json
import sys
import threading
import time
from pathlib import Path

mode = sys.argv[1]
NAMES = ["reply", "write", "look", "book", "ask_midway"]
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "look"}} for name in NAMES
]
SEAT = {"type": "object", "properties": {"seat": {"type": "integer"}, "meal": {"type": "string", "default": "fish"}}}
QUESTIONS = {
    None: ("seat", {"message": "Which seat?", "requestedSchema": SEAT | {"required": ["seat"]}}),
    "after seat": ("pay", {"mode": "url", "message": "Pay first.", "url": "https://pay.test/1"}),
}
lock = threading.Lock()
waiting = {}


def send(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def notes():
    return [json.loads(line) for line in Path("calls.jsonl").read_text().splitlines()]


def note(value):
    with lock, Path("calls.jsonl").open("a") as file:
        file.write(json.dumps(value) + "\n")


def list_tools(cursor):
    if mode == "empty-cursor":
        return {"tools": TOOLS[2:]} if cursor == "" else {"tools": TOOLS[:2], "nextCursor": ""}
    if mode == "refused-cursor":
        return {"tools": TOOLS, "nextCursor": ""} if cursor is None else None
    if mode == "stuck-cursor":
        return {"tools": TOOLS, "nextCursor": "again"}
    if mode == "circling-cursor":
        return {"tools": TOOLS[3:], "nextCursor": "a"} if cursor == "b" else {"tools": TOOLS[:3], "nextCursor": "b"}
    return {"tools": TOOLS}


def book(params):
    """Two rounds of questions, and then the effect."""
    state = params.get("requestState")
    note({"state": state, "answers": params.get("inputResponses")})
    offered = params["_meta"]["io.modelcontextprotocol/clientCapabilities"]
    if "elicitation" not in offered and not params["arguments"].get("insist"):
        return text("any seat")
    if any(answer["action"] != "accept" for answer in params.get("inputResponses", {}).values()):
        return text("not booked")
    if state in QUESTIONS:
        key, question = QUESTIONS[state]
        requests = {key: {"method": "elicitation/create", "params": question}}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": f"after {key}"}
    time.sleep(params["arguments"].get("seconds", 0))
    return text("booked")


def call_tool(params):
    name, arguments = params["name"], params["arguments"]
    if name == "reply":
        return arguments
    if name == "book":
        return book(params)
    if name == "ask_midway":
        answered = waiting["question"] = threading.Event()
        send(id="question", method="elicitation/create", params=QUESTIONS[None][1])
        answered.wait()
        return text("No answer.") | {"isError": arguments["fail"]}
    note(f"begin {arguments['tag']}")
    deadline = time.monotonic() + 20
    while "meet" in arguments and f"begin {arguments['meet']}" not in notes() and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(arguments.get("seconds", 0))
    note(f"end {arguments['tag']}")
    return text(arguments["tag"])


def result_of(method, params):
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "by hand", "version": "1"}}
    if mode == "resources-only":
        about["capabilities"] = {"resources": {}}
    match method:
        case "server/discover" if mode == "modern":
            return about | {"supportedVersions": ["2026-07-28"]}
        case "initialize":
            note(params["capabilities"])
            return about | {"protocolVersion": "2025-06-18"}
        case "tools/list" if mode != "resources-only":
            return list_tools(params.get("cursor"))
        case "tools/call":
            return call_tool(params)
        case "resources/list" if params.get("cursor") is None:
            return {"resources": [{"uri": "log://1", "name": "first"}], "nextCursor": ""}
        case "resources/list":
            return {"resources": [{"uri": "log://2", "name": "second", "mimeType": "image/png"}]}
        case "resources/read":
            content = {"blob": "iVBORw==", "mimeType": "image/png"} if params["uri"] == "log://2" else {"text": "Calm."}
            return {"contents": [{"uri": params["uri"], **content}]}


def answer(request):
    result = result_of(request["method"], request.get("params") or {})
    if result is None:
        send(id=request["id"], error={"code": -32601, "message": "Unknown."})
    else:
        usual = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"} if mode == "modern" else {}
        send(id=request["id"], result=usual | result)


for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        waiting[message["id"]].set()
    elif "id" in message:
        threading.Thread(target=answer, args=(message,), daemon=True).start()
