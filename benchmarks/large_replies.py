"""The cost of reading a large reply, and what it costs other callers: python -m benchmarks.large_replies [--no-http]

Reading is timed as CPU time. A stall is the longest that another thread waited for the interpreter's lock.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import threading
import time
from pathlib import Path

import httpx

from benchmarks.servers import running, skillyard_calls, skillyard_command
from skillyard.replies import read_reply

MEGABYTE = 1_000_000
CALL = '<tool_call>{"name": "add", "arguments": {"a": '
# The text before, the unit that is repeated, and the text after.
REPLIES = {
    "prose": ("", "The ferry leaves the harbour at nine, if the tide allows it. ", ""),
    "a file in JSON": (f'{CALL}"', 'print(\\"a line\\", values[0])\\n', '"}}</tool_call>'),
    "a file in tags": ('<invoke name="add"><parameter name="a">', "<p>a line</p>\n", "</parameter></invoke>"),
    "a file in Python": ("[add(a='", "print(\\'a line\\')\\n", "')]"),
    "reasoning": ("<think>", "Perhaps the tide is low, so that the ferry waits. ", f"</think>{CALL}1}}}}</tool_call>"),
    "numbers": (f"{CALL}[", "1234.5, 678, ", "0]}}</tool_call>"),
    "hostile: calls": ("", f"{CALL}1}}}}</tool_call>\nAgain.\n", ""),
    "hostile: escapes": ("[add(a='", "\\n", "')]"),
    "hostile: lists": (f"{CALL}[", "[],", "0]}}</tool_call>"),
    "hostile: brackets": ("", "[{", ""),
    "hostile: half tags": ("", "<t", ""),
    "hostile: closers": ("<function=add><parameter=a>", "</parameter>", ""),
    "hostile: spaces": ("<tool_call>", " ", "x"),
    "hostile: one word": ("<tool_call>", "a", " !"),
    "hostile: fence": ("```json\n", '"name":"a"\n', "```"),
}


def reply_of(kind, size):
    before, unit, after = REPLIES[kind]
    return before + unit * (size // len(unit)) + after


def read(text):
    """The CPU seconds of the reading thread, what it read, and the longest stall."""
    done, stall = [], 0.0

    def work():
        reply = read_reply(text, "add".__eq__)
        done.extend((time.thread_time(), "refused" if reply.error else "calls" if reply.calls else "answer"))

    thread = threading.Thread(target=work)
    used = time.process_time()
    thread.start()
    while True:
        time.sleep(0.001)
        before, used = used, time.process_time()
        stall = max(stall, used - before)
        if not thread.is_alive():
            return *done, stall


def linearity():
    print(f"{'Reply':20} {'0.1 MB':>9} {'1 MB':>9} {'10 MB':>9} {'10 MB / 1 MB':>13} {'stall at 10 MB':>15}")
    for kind in REPLIES:
        seconds, outcomes, stalls = zip(*(read(reply_of(kind, MEGABYTE * n // 10)) for n in (1, 10, 100)), strict=True)
        times = " ".join(f"{1000 * each:6.0f} ms" for each in seconds)
        print(f"{kind:20} {times} {seconds[2] / seconds[1]:12.1f}x {1000 * stalls[2]:12.0f} ms ", *outcomes)


async def waits_during(client, work):
    """The times of one caller's small calls, one after another, until the work is done."""
    work, waits = asyncio.ensure_future(work), []
    while not work.done():
        began = time.perf_counter()
        (await client.post("/v1/calls", json=skillyard_calls(1).request(1))).raise_for_status()
        waits.append(1000 * (time.perf_counter() - began))
    await work
    return f"median {statistics.median(waits):5.1f} ms, worst {max(waits):5.0f} ms, of {len(waits)} calls"


async def other_caller(folder):
    async def send(path, body):
        for _ in range(3):
            (await client.post(path, content=body)).raise_for_status()

    async with (
        running(skillyard_command(folder), folder, skillyard_calls(1)) as server,
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{server.port}", timeout=120) as client,
    ):
        print(f"\nAnother caller, with the service idle: {await waits_during(client, asyncio.sleep(2))}")
        for kind, size in ("prose", 1), ("hostile: brackets", 1), ("hostile: brackets", 10), ("hostile: half tags", 10):
            body = json.dumps({"model_output": reply_of(kind, size * MEGABYTE)}).encode()
            # The first route only reads the reply. The second also stores it and sends it back as history.
            for path in "/v1/replies/read", "/v1/calls":
                print(f"With {size} MB of {kind} at {path}: {await waits_during(client, send(path, body))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-http", action="store_true")
    http = not parser.parse_args().no_http
    linearity()
    if http:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(other_caller(Path(folder)))
