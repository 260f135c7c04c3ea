"""The service's end of one worker process."""

import asyncio
import codecs
import logging
import os
import pickle
import signal
import sys
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any

from skillyard.context.port import Notice, Port, Query, Request, UpdateValue
from skillyard.core.processes import NICENESS, lower_priority
from skillyard.core.redaction import Redactor, redact_log
from skillyard.core.skills import Code
from skillyard.workers.messages import LENGTH, Ask, Began, CallBack, Close, Done, Fault, Logged, Reply, pack

OUT_OF_MEMORY = 77
CLOSE_SECONDS = 12
EXIT_SECONDS = 2
OUTPUT_BYTES = 16 * 1024
OUTPUT_PAUSE_SECONDS = 0.01

# A call that lasts this long may be computing, and its worker then gives way to the service and to quick calls.
QUICK_SECONDS = 0.25

# Starting gives way too. A priority cannot be raised again, but on Linux each thread has its own.
_START = f"""# skillyard worker
import os, sys, threading
_, lifeline, *sys.path[:] = sys.argv
def load():
    sys.platform == "linux" and os.nice({NICENESS})
    import skillyard.workers.child
(loading := threading.Thread(target=load)).start()
loading.join()
sys.modules["skillyard.workers.child"].main(int(lifeline))
"""

logger = logging.getLogger("skillyard.workers")


class Died(Exception):
    """The text says how. Unless `had_begun`, the worker never took up what it was sent."""

    had_begun = False


class Worker:
    def __init__(self, code: Code, process: asyncio.subprocess.Process, lifeline: int) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.code = code
        self.pid = process.pid
        self.is_usable = True
        self.is_ending = False
        # Of the latest call, whose secrets may be in what the worker prints.
        self.redactor = Redactor()
        self._process = process
        self._input = process.stdin
        self._inbox: asyncio.Queue[Any] = asyncio.Queue(1)
        self._is_killed = False
        self._call_context = Context()
        self.ended = asyncio.create_task(self._live(process.stdout, process.stderr, lifeline), context=Context())

    @classmethod
    async def start(cls, code: Code) -> "Worker":
        theirs, ours = os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-u", "-X", "faulthandler", "-c", _START, str(theirs), *map(str, sys.path)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env=os.environ | {"PYTHONIOENCODING": "utf-8:backslashreplace"},
                pass_fds=[theirs] if sys.platform == "linux" else [],
            )
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        return cls(code, process, ours)

    def send(self, message: object) -> None:
        if not self._input.is_closing():
            self._input.write(pack(message))

    async def receive(self) -> Any:
        if isinstance(message := await self._inbox.get(), Died):
            raise message
        return message

    async def do(self, job: object, port: Port | None) -> Done:
        """Send a job, and serve what the worker asks of the port until it is done."""
        self._call_context = copy_context()
        self.send(job)
        assert isinstance(await self.receive(), Began)
        relay = _Relay(self, port) if port else None
        timer = asyncio.get_running_loop().call_later(QUICK_SECONDS, lower_priority, self.pid, True)
        try:
            while not isinstance(message := await self.receive(), Done):
                assert relay is not None
                relay.hear(message)
        except Died as died:
            died.had_begun = True
            raise
        finally:
            timer.cancel()
            if relay:
                relay.close()
        return message

    def close(self) -> None:
        """Let it close its resources, for a bounded time."""
        self.is_usable, self.is_ending = False, True
        self.send(Close())
        timer = asyncio.get_running_loop().call_later(CLOSE_SECONDS, self.kill)
        self.ended.add_done_callback(lambda _: timer.cancel())

    def kill(self) -> None:
        """With whatever it has started."""
        self._is_killed = True
        self._signal()
        while not self._inbox.empty():
            self._inbox.get_nowait()

    def _signal(self) -> None:
        self.is_usable, self.is_ending = False, True
        if self.ended.done():
            return
        # It has no group of its own until it has started.
        if self._process.returncode is None:
            with suppress(OSError):
                os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    async def _live(self, messages: asyncio.StreamReader, output: asyncio.StreamReader, lifeline: int) -> None:
        """The end of the event loop cancels this, and so ends the process too."""
        printing = asyncio.create_task(self._log_output(output))
        try:
            await self._read(messages)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        except Exception:
            logger.exception("A worker for %s sent what cannot be read", self.code.path)
        finally:
            self._signal()
            os.close(lifeline)
            self._input.close()
            with suppress(TimeoutError):
                async with asyncio.timeout(EXIT_SECONDS):
                    await messages.read()
                    await self._process.wait()
                    await asyncio.wait([printing])
            printing.cancel()
        if not self._is_killed:
            await self._inbox.put(Died(_cause(self._process.returncode)))

    async def _read(self, messages: asyncio.StreamReader) -> None:
        while True:
            (length,) = LENGTH.unpack(await messages.readexactly(LENGTH.size))
            message = pickle.loads(await messages.readexactly(length))
            if isinstance(message, Logged):
                self._call_context.run(_log, message)
                await asyncio.sleep(0)
            elif not self._is_killed:
                await self._inbox.put(message)

    async def _log_output(self, output: asyncio.StreamReader) -> None:
        decode, held, line = codecs.getincrementaldecoder("utf-8")("replace").decode, "", ""
        try:
            while chunk := await output.read(OUTPUT_BYTES):
                # A secret may be written in pieces, or run over several lines.
                shown, held = self.redactor.split(held + decode(chunk))
                lines, _, line = (line + shown).rpartition("\n")
                if len(line) > OUTPUT_BYTES:
                    lines, line = f"{lines}\n{line}", ""
                self._log_printed(lines)
                await asyncio.sleep(OUTPUT_PAUSE_SECONDS)
        finally:
            self._log_printed(line + held)

    def _log_printed(self, text: str) -> None:
        if text.strip():
            logger.warning("Worker %d printed: %s", self.pid, redact_log(text))


class _Relay:
    """Passes one call's messages to its port, and the replies back."""

    def __init__(self, worker: Worker, port: Port) -> None:
        self._worker = worker
        self._port = port
        self._requests: set[asyncio.Task[None]] = set()
        self._callbacks: dict[int, asyncio.Future[Reply]] = {}

    def hear(self, message: Notice | Ask | Reply) -> None:
        match message:
            case Notice():
                self._port.tell(message)
            case Ask(number, Query() as query):
                try:
                    self._worker.send(Reply(number, self._port.query(query)))
                except BaseException as raised:
                    self._worker.send(Reply(number, fault=Fault.of(raised)))
            case Ask(number, Request() as request, has_callback):
                self._requests.add(task := asyncio.create_task(self._request(number, request, has_callback)))
                task.add_done_callback(self._requests.discard)
            case Reply(number) if not (awaited := self._callbacks.pop(number)).done():
                awaited.set_result(message)

    def close(self) -> None:
        for task in self._requests:
            task.cancel()

    async def _request(self, number: int, request: Request[Any], has_callback: bool) -> None:
        def pass_on(*arguments: object) -> None:
            self._worker.send(CallBack(number, arguments, wants_reply=False))

        async def ask_back(*arguments: object) -> object:
            reply = self._callbacks[number] = self._port.loop.create_future()
            self._worker.send(CallBack(number, arguments, wants_reply=True))
            return (await reply).result()

        callback = ask_back if isinstance(request, UpdateValue) else pass_on
        try:
            self._worker.send(Reply(number, await self._port.request(request, callback if has_callback else None)))
        except asyncio.CancelledError:
            raise
        except BaseException as raised:
            self._worker.send(Reply(number, fault=Fault.of(raised)))


def _log(logged: Logged) -> None:
    """The worker has applied the logger's level, which the skill may have set."""
    record = logging.LogRecord(logged.logger, logged.level, "", 0, redact_log(logged.text), None, None)
    logging.getLogger(logged.logger).handle(record)


def _cause(status: int | None) -> str:
    if status == OUT_OF_MEMORY:
        return "ran out of memory"
    with suppress(ValueError):
        return f"was ended by {signal.Signals(-(status or 0)).name}"
    return f"exited with the status {status}"
