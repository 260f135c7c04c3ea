"""What a model is told when its code fails: where, why, what to change, and which calls have already run."""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic_monty import MontyCrashedError, MontyError, MontyRuntimeError, MontySyntaxError

from skillyard.core.calls import CallResult
from skillyard.core.values import Json, JsonObject, encode, shorten
from skillyard.sources.code.settings import CodeSettings

CALLS_SHOWN = 10
OUTPUT_SHOWN = 2000

_MODULES = (
    "asyncio, base64, collections, copy, csv, dataclasses, datetime, decimal, functools, hashlib, itertools, json, "
    "math, random, re, statistics, time and typing"
)
_ADVICE = {
    r"^ModuleNotFoundError|^ImportError": f"Tools need no import. The modules are {_MODULES}.",
    r"'coroutine'": "A tool's result is there only once it is awaited: `result = await tool(...)`.",
    r"support yield": "Build a list and return it.",
    r"the 'del' statement": "Use `.pop(key)`.",
    r"gather\(\) does not yet support keyword": "To go on past a failure, wrap each call in a function with `try`.",
    r"module 'asyncio' has no attribute": "Use `await asyncio.gather(...)`, or await the calls one by one.",
    r"^NotImplementedError": "This is a subset of Python. Write that part in a simpler way.",
    r"^PermissionError|not supported in this environment": "The code can reach nothing outside. Use a tool for that.",
    r"^NameError: name": 'Nothing is kept from earlier code. Reach a tool with a dot in its name by `call("a.b", {})`.',
    r"^RecursionError": "Use a loop.",
    r"^SyntaxError": "Send plain Python, with no fence round it. Nothing ran.",
}


class Fault(Exception):
    def __init__(self, message: str, line: int | None, code: str = "code_error") -> None:
        self.message = message
        self.line = line
        self.code = code


def fault_of(error: MontyError, last_line: int | None, settings: CodeSettings) -> Fault:
    """Monty gives no line for a limit. `last_line` is the last at which the code stopped."""
    raised = error if isinstance(error, MontyRuntimeError | MontySyntaxError) else None
    text, frames = (raised.display("type-msg"), raised.traceback()) if raised else (str(error), [])
    line = next((frame.line for frame in reversed(frames) if frame.filename != "<string>"), None)
    since = f" It was last seen at line {last_line}." if last_line and not line else ""
    if text.startswith("TimeoutError: feed time limit") or (isinstance(error, MontyCrashedError) and error.timed_out):
        message = f"The code computed for over {settings.compute_seconds:g} s.{since} Look for a loop that never ends."
        return Fault(message, line, "timeout")
    if text.startswith("MemoryError"):
        message = f"The code used over {settings.memory_bytes} bytes of memory.{since} Keep less at a time."
        return Fault(message, line, "limit_exceeded")
    if text.startswith("RuntimeError: suspension limit"):
        return Fault(
            "The code read the clock or slept too often. The clock moves only as it sleeps.", line, "limit_exceeded"
        )
    if raised is None:
        return Fault(f"The sandbox failed: {text}.{since}", None, "worker_died")
    advice = next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, text)), "")
    return Fault(f"{shorten(text, OUTPUT_SHOWN).rstrip('.')}. {advice}".strip(), line)


def explain(fault: Fault, code: str, calls: Sequence[tuple[CallResult, Json]], output: str) -> tuple[str, JsonObject]:
    """An error's message and details. `calls` holds each child's entry and arguments."""
    lines = [fault.message]
    if fault.line:
        source = "".join(code.split("\n")[fault.line - 1 : fault.line]).strip()
        lines = [f"At line {fault.line}, `{shorten(source, 200)}`: {fault.message}"]
    if ran := [(entry, arguments) for entry, arguments in calls if entry.status == "succeeded"]:
        counts = ", ".join(f"{count} of {name}" for name, count in Counter(entry.name for entry, _ in ran).items())
        lines.append(f"These calls have succeeded, and new code would run them again: {counts}. The last of them:")
        lines += [f"{entry.name} {_brief(given)} gave {_brief(entry.result)}" for entry, given in ran[-CALLS_SHOWN:]]
    if output:
        lines.append(f"It printed: {'…' * (len(output) > OUTPUT_SHOWN)}{output[-OUTPUT_SHOWN:]}")
    return "\n".join(lines), {"line": fault.line, "calls": dict(Counter(entry.status for entry, _ in calls))}


def _brief(value: Json) -> str:
    return shorten(encode(value).decode(), 200)
