"""Model replies in each form, and a short way to say what was read from one."""

import json

from skillyard.replies import read_reply


def is_skill(name):
    return name.removeprefix("functions.") in ("add", "echo", "ping", "search", "fs.read")


def read(output):
    return read_reply(output, is_skill)


def outcome(output):
    reply = read(output)
    if reply.error:
        assert (reply.error.code, reply.error.retryable) == ("unreadable_reply", False)
        assert all(call.error for call in reply.calls)
        return "refuse"
    return [(call.name, call.arguments) for call in reply.calls if not call.error] or "none"


def chat_message(calls):
    entries = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": None, "tool_calls": entries}


def responses_items(calls):
    return [
        {"type": "function_call", "call_id": f"c{n}", "name": name, "arguments": arguments}
        for n, (name, arguments) in enumerate(calls)
    ]


def anthropic_blocks(calls):
    return [{"type": "tool_use", "id": f"c{n}", "name": name, "input": value} for n, (name, value) in enumerate(calls)]


def gemini_reply(calls):
    parts = [{"functionCall": {"name": name, "args": value}} for name, value in calls]
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


def bedrock_reply(calls):
    blocks = [
        {"toolUse": {"toolUseId": f"c{n}", "name": name, "input": value}} for n, (name, value) in enumerate(calls)
    ]
    return {"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": "tool_use"}


def ollama_reply(calls):
    entries = [{"function": call} for call in _objects(calls)]
    return {"message": {"role": "assistant", "content": "", "tool_calls": entries}, "done": True, "done_reason": "stop"}


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _objects(calls, key="arguments"):
    return [{"name": name, key: arguments} for name, arguments in calls]


def _hermes(calls):
    return "\n".join(f"<tool_call>\n{_json(call)}\n</tool_call>" for call in _objects(calls))


def _python_call(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def qwen(calls):
    def function(name, arguments):
        parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
        return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"

    return "\n".join(function(*call) for call in calls)


TEXT_FORMS = {
    "objects": lambda calls: "".join(map(_json, _objects(calls))),
    "array": lambda calls: json.dumps(_objects(calls), indent=1),
    "after prose": lambda calls: f"On it: {_json(_objects(calls))}",
    "fenced": lambda calls: f"On it.\n```json\n{_json(_objects(calls))}\n```\nBack soon.",
    "trailing comma": lambda calls: f"{json.dumps(_objects(calls))[:-1]},]",
    "encoded": lambda calls: _json(_objects((name, _json(arguments)) for name, arguments in calls)),
    "python dict": lambda calls: repr(_objects(calls)),
    "hermes": _hermes,
    "after a draft": lambda calls: f"<think>\n{_hermes([('search', calls[0][1])])}\n</think>\n{_hermes(calls)}",
    "mistral array": lambda calls: f"[TOOL_CALLS] {_json(_objects(calls))}",
    "mistral names": lambda calls: "".join(f"[TOOL_CALLS]{name}[ARGS]{_json(value)}" for name, value in calls),
    "python tag": lambda calls: f"<|python_tag|>{'; '.join(map(_json, _objects(calls, 'parameters')))}<|eom_id|>",
    "function tag": lambda calls: "".join(f"<function={name}>{_json(value)}</function>" for name, value in calls),
    "python list": lambda calls: f"[{', '.join(_python_call(*call) for call in calls)}]",
    "autogpt": lambda calls: "\n".join(_json({"thoughts": {}, "command": call}) for call in _objects(calls, "args")),
    "message": lambda calls: _json(chat_message((name, _json(arguments)) for name, arguments in calls)),
}
