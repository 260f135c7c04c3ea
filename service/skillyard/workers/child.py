"""A worker process. It runs one call at a time, against a port that forwards each message to the service."""

import asyncio
import contextvars
import itertools
import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from opentelemetry import context as trace_context
from opentelemetry import propagate

from skillyard.context import Context, close_context
from skillyard.context.port import Notice, Query, Request
from skillyard.core.errors import SkillError
from skillyard.core.images import Image, Presented
from skillyard.core.values import Json, JsonObject
from skillyard.egress import Egress
from skillyard.schema import normalise
from skillyard.sources.functions import resources_of
from skillyard.sources.resources import close_resources
from skillyard.workers.loading import LoadedCode, use_packages
from skillyard.workers.messages import (
    LENGTH,
    Ask,
    Began,
    CallBack,
    Close,
    Done,
    Fault,
    Judge,
    Logged,
    Reply,
    Run,
    Setup,
    pack,
)
from skillyard.workers.process import OUT_OF_MEMORY

if TYPE_CHECKING:
    import httpx

Value = TypeVar("Value")

# A worker that holds this share of its memory after a call is replaced, so that a leak does not kill a later call.
FULL_SHARE = 0.8


def main(lifeline: int) -> None:
    channel = Channel()
    _end_with_the_service(lifeline)
    setup: Setup = channel.receive()
    _forward_logs(channel, setup)
    if setup.start_tracing:
        setup.start_tracing()
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # The service's own limit is lower.
            resource.setrlimit(resource.RLIMIT_DATA, (setup.memory_bytes, setup.memory_bytes))
    if setup.packages:
        use_packages(setup.packages)
    code = LoadedCode(setup.code)
    asyncio.run(Child(channel, setup, code).serve())


class Channel:
    """It takes over standard input and output, so that what a skill prints or reads cannot get in the way."""

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        self.sending = threading.RLock()
        os.dup2(nothing := os.open(os.devnull, os.O_RDWR), 0)
        os.dup2(2, 1)
        if sys.platform != "win32":
            # The service learns of a death by the end of the pipe, so no forked process may hold it open.
            os.register_at_fork(after_in_child=lambda: os.dup2(nothing, self._output.fileno()))

    def send(self, message: object) -> None:
        packed = pack(message)
        with self.sending:
            self._output.write(packed)
            self._output.flush()

    def receive(self) -> Any:
        if not (length := self._input.read(LENGTH.size)):
            _die()
        return pickle.loads(self._input.read(*LENGTH.unpack(length)))


class Child:
    def __init__(self, channel: Channel, setup: Setup, code: LoadedCode) -> None:
        self.channel = channel
        self.egress = Egress(setup.egress)
        self.numbers = itertools.count(1)
        self._memory_bytes = setup.memory_bytes
        self._code = code
        self._port: PipePort | None = None
        self._jobs: asyncio.Queue[Run | Judge | Close] = asyncio.Queue()

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        # A thread of its own, since a query blocks the loop until its reply has been read.
        threading.Thread(target=self._listen, args=[loop], name="skillyard-channel", daemon=True).start()
        self.channel.send(self._code.description)
        while not isinstance(job := await self._jobs.get(), Close):
            # As a task, so that the context variables that a call sets end with it.
            await loop.create_task(self._do(job), context=contextvars.Context())
        await close_resources(resources_of(self._code.skills.values()))
        await self.egress.aclose()

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            while not isinstance(message := self.channel.receive(), Close):
                if isinstance(message, Run | Judge):
                    loop.call_soon_threadsafe(self._jobs.put_nowait, message)
                elif port := self._port:
                    port.hear(message)
            loop.call_soon_threadsafe(self._jobs.put_nowait, message)
        except MemoryError:
            os._exit(OUT_OF_MEMORY)

    async def _do(self, job: Run | Judge) -> None:
        self.channel.send(Began())
        try:
            reply = Reply(0, await self._run(job) if isinstance(job, Run) else self._judge(job))
        except MemoryError:
            os._exit(OUT_OF_MEMORY)
        except BaseException as raised:
            reply = Reply(0, fault=Fault.of(raised))
        try:
            self.channel.send(Done(reply, _memory_in_use() > self._memory_bytes * FULL_SHARE))
        except MemoryError:
            os._exit(OUT_OF_MEMORY)

    async def _run(self, job: Run) -> object:
        skill = self._code.find(job.target)
        if job.trace_headers:
            trace_context.attach(propagate.extract(job.trace_headers))
        port = self._port = PipePort(self, job)
        context = Context(port)
        try:
            return _plain_result(await skill.run(job.arguments, context))
        finally:
            close_context(context)
            port.close()

    def _judge(self, job: Judge) -> bool:
        when = self._code.find(job.target).approvals[0].when
        return when is None or bool(when(job.arguments))


class PipePort:
    def __init__(self, child: Child, job: Run) -> None:
        self.call_id = job.call_id
        self.task_id = job.task_id
        self.loop = asyncio.get_running_loop()
        self._child = child
        self._grants = job.grants
        self._is_open = True
        self._replies: dict[int, Future[Reply]] = {}
        self._callbacks: dict[int, Callable[[CallBack], object]] = {}

    def tell(self, notice: Notice) -> None:
        self._send(notice)

    def query(self, query: Query[Value]) -> Value:
        value: Value = self._ask(Ask(next(self._child.numbers), query)).result().result()
        return value

    async def request(self, request: Request[Value], callback: Callable[..., Any] | None = None) -> Value:
        number, loop, context = next(self._child.numbers), asyncio.get_running_loop(), contextvars.copy_context()
        failures: list[BaseException] = []

        def call_back(asked: CallBack) -> None:
            assert callback is not None
            try:
                reply = Reply(number, callback(*asked.arguments))
            except BaseException as raised:
                failures.append(raised)
                reply = Reply(number, fault=Fault.of(raised))
            if asked.wants_reply:
                with suppress(SkillError):
                    self._send(reply)

        if callback:
            self._callbacks[number] = lambda asked: loop.call_soon_threadsafe(call_back, asked, context=context)
        reply = await asyncio.wrap_future(self._ask(Ask(number, request, callback is not None)))
        if failures:
            raise failures[0]
        value: Value = reply.result()
        return value

    def http_client(self) -> "httpx.AsyncClient":
        def allows(host: str) -> bool:
            self._check_open()
            return self._grants.allows("hosts", host)

        self._check_open()
        return self._child.egress.client(allows)

    async def in_thread(self, function: Callable[[], Value]) -> Value:
        def guarded() -> tuple[Any, BaseException | None]:
            # A future cannot carry StopIteration.
            try:
                return function(), None
            except BaseException as raised:
                return None, raised

        value, failure = await asyncio.to_thread(guarded)
        if failure is not None:
            raise Fault.of(failure).exception() if isinstance(failure, StopIteration) else failure
        result: Value = value
        return result

    def hear(self, message: Reply | CallBack) -> None:
        if isinstance(message, CallBack):
            if callback := self._callbacks.get(message.number):
                callback(message)
        elif reply := self._replies.pop(message.number, None):
            self._callbacks.pop(message.number, None)
            reply.set_result(message)

    def close(self) -> None:
        with self._child.channel.sending:
            self._is_open = False
        for number in list(self._replies):
            self.hear(Reply(number, fault=Fault.of(self._closed())))

    def _ask(self, ask: Ask) -> Future[Reply]:
        reply = self._replies[ask.number] = Future()
        reply.set_running_or_notify_cancel()
        self._send(ask)
        return reply

    def _send(self, message: object) -> None:
        # Under the lock, so that a stray thread's message cannot arrive during the next call.
        with self._child.channel.sending:
            self._check_open()
            self._child.channel.send(message)

    def _check_open(self) -> None:
        if not self._is_open:
            raise self._closed()

    def _closed(self) -> SkillError:
        return SkillError(f"The call {self.call_id!r} has ended, so its context is closed.", "context_closed")


def _plain_result(returned: object) -> object:
    """As JSON's own types, with each `Image` left in its place for the service to store."""
    if isinstance(returned, Presented):
        return Presented(_plain_result(returned.value), returned.text, [_plain_image(it) for it in returned.images])
    images: list[tuple[Image, JsonObject]] = []
    try:
        plain = normalise(returned, images)
    except ValueError as error:
        raise SkillError(f"The call ran, but its result cannot be made JSON: {error}", "invalid_result") from None
    places = {id(place): _plain_image(image) for image, place in images}

    def filled(value: Json) -> Json:
        if isinstance(value, dict):
            return places.get(id(value)) or {key: filled(inner) for key, inner in value.items()}
        return [filled(inner) for inner in value] if isinstance(value, list) else value

    return filled(plain) if places else plain


def _plain_image(image: Image) -> Image:
    return Image(bytes(image.data), image.media_type, image.path)


def _forward_logs(channel: Channel, setup: Setup) -> None:
    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            try:
                channel.send(Logged(record.name, record.levelno, self.format(record)))
            except Exception:
                self.handleError(record)

    logging.getLogger().addHandler(Forwarder())
    for name, level in setup.log_levels.items():
        logging.getLogger(name).setLevel(level)


def _memory_in_use() -> int:
    """As the limit counts it."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[5]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _end_with_the_service(lifeline: int) -> None:
    """In a process group of its own, whatever a skill starts ends with the worker, and Ctrl-C reaches neither."""
    if sys.platform != "win32":
        os.setpgid(0, 0)
    if sys.platform == "linux":
        import fcntl

        # The kernel kills the group when the pipe's other end closes, even while C code holds the interpreter's lock.
        os.set_inheritable(lifeline, False)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _die() -> NoReturn:
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
