"""One run of a model's code.

After a wait or a crash the code runs again from the top, and its finished calls are replayed. It then has to do
the same again. So its seed is fixed, its clock moves only as it sleeps, and it is given results in the order in
which it asked for them, whichever came first.
"""

import asyncio
import builtins
import re
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from keyword import iskeyword
from typing import Any, NamedTuple

from pydantic_monty import (
    AsyncFunctionSnapshot,
    AsyncMonty,
    AsyncNameLookupSnapshot,
    AsyncSnapshot,
    ExternalResult,
    ExternalSettledResult,
    MontyComplete,
    MontyError,
    OSPolicy,
    ResourceLimits,
)

from skillyard.catalog.listing import SkillInfo
from skillyard.catalog.stubs import python_stub
from skillyard.context import port as messages
from skillyard.context.port import Port
from skillyard.core.calls import CallResult
from skillyard.core.errors import Interrupted, SkillError
from skillyard.core.processes import lower_priority
from skillyard.core.values import Json, JsonObject
from skillyard.sources.code.faults import Fault, explain, fault_of
from skillyard.sources.code.settings import CodeSettings
from skillyard.sources.code.values import TooMuch, Values

# Besides its calls, a program stops for each import, name, sleep and look at the clock.
STOPS_FOR_A_CALL = 10
OTHER_STOPS = 10_000

_UNAWAITED = re.compile(r"<(coroutine (object \w+|external_future\(\d+\))|gather\(\d+\))>")


class _Asked(NamedTuple):
    name: str
    arguments: Json
    line: int


class Program:
    def __init__(self, code: str, port: Port, settings: CodeSettings) -> None:
        self._code = code
        self._encoded = code.encode()
        self._port = port
        self._settings = settings
        self._output = bytearray()
        self._printed = 0
        self._values = Values(settings.value_bytes)
        self._skills: dict[str, SkillInfo] = {}
        self._line: int | None = None
        # A call starts only once the code awaits something, so one whose `await` was forgotten has no effect.
        self._asked: dict[int, _Asked] = {}
        self._running: deque[tuple[int, str]] = deque()
        self._started: dict[str, _Asked] = {}
        self._sleeping: dict[int, float] = {}
        self._began: float | None = None
        self._slept = 0.0

    async def run(self) -> JsonObject:
        try:
            value = await self._evaluate()
        except TooMuch as error:
            raise await self._failure(Fault(str(error), self._line, "limit_exceeded")) from None
        except (Fault, MontyError) as raised:
            fault = raised if isinstance(raised, Fault) else fault_of(raised, self._line, self._settings)
            raise await self._failure(fault) from None
        # Any that the code left running when another failed.
        if any(entry.status == "unknown" for entry in await self._entries([id for _, id in self._running])):
            raise await self._failure(None)
        return {"value": value, "output": self._shown_output()}

    async def _evaluate(self) -> Json:
        settings = self._settings
        limits: ResourceLimits = {
            "max_feed_duration_secs": settings.compute_seconds,
            "max_memory": settings.memory_bytes,
            "max_suspensions": settings.calls * STOPS_FOR_A_CALL + OTHER_STOPS,
        }
        seed = self._port.query(messages.GetKey())
        policy: OSPolicy = {"datetime": "call_host", "sleep": "call_host", "random_start": {"seed": seed}}
        async with AsyncMonty(max_processes=1) as pool, pool.checkout(limits=limits, os_policy=policy) as session:
            if session.worker_pid:
                lower_priority(session.worker_pid)
            if prelude := _prelude(self._code):
                await session.feed_run(prelude)
            stop = await session.feed_start(self._code, print_callback=lambda _, text: self._print(text))
            while not isinstance(stop, MontyComplete):
                self._line = self._encoded.count(b"\n", 0, stop.position.start) + 1
                stop = await self._resume(stop)
        for asked in self._asked.values():
            raise Fault(f"The call of {asked.name} was never awaited, so it did not run. Add `await`.", asked.line)
        value, self._line = stop.output, self._code.rstrip().count("\n") + 1
        if isinstance(value, str) and _UNAWAITED.fullmatch(value):
            raise Fault("The last expression was never awaited, so it did not run. Add `await`.", self._line)
        try:
            return await self._values.json(value)
        except ValueError as error:
            raise Fault(f"{error} End with plain lists, dicts, texts and numbers.", self._line) from None

    async def _resume(self, stop: AsyncSnapshot) -> AsyncSnapshot:
        assert not isinstance(stop, MontyComplete)
        if isinstance(stop, AsyncNameLookupSnapshot):
            name = stop.variable_name
            is_known = stop.object_id is None and (name in {"call", "help"} or self._refusal(name) is None)
            return await (stop.resume(value=_function_named(name)) if is_known else stop.resume())
        if not isinstance(stop, AsyncFunctionSnapshot):
            return await stop.resume(await self._next_result())
        answer = await self._system_call(stop) if stop.is_os_function else await self._function_call(stop)
        return await (stop.resume(answer) if answer else stop.resume_not_handled())

    async def _function_call(self, stop: AsyncFunctionSnapshot) -> ExternalResult:
        name, args, kwargs = stop.function_name, stop.args, stop.kwargs
        try:
            if name == "help" and len(args) == 1:
                self._print(python_stub(self._skill(getattr(args[0], "name", str(args[0])))))
                return {"return_value": None}
            if name == "call" and (args or self._refusal(name)):
                name, arguments = _name_and_arguments(*args, **kwargs)
            elif refusal := self._refusal(name):
                return {"exception": NameError(f"{refusal.code}: {refusal.message}")}
            elif args:
                taken = self._skill(name).parameters.get("properties", ())
                raise TypeError(f"{name}() takes only keywords: {name}({', '.join(f'{key}=...' for key in taken)})")
            else:
                arguments = kwargs
            asked = _Asked(name, await self._values.json(arguments), self._line or 1)
        except SkillError as error:
            return {"exception": RuntimeError(f"{error.code}: {error.message}")}
        except (TypeError, ValueError) as error:
            return {"exception": TypeError(f"invalid_arguments: {error}")}
        if len(self._started) + len(self._asked) >= (most := self._settings.calls):
            raise Fault(f"A program may make {most} calls. Split the work.", self._line, "limit_exceeded")
        self._asked[stop.call_id] = asked
        return {"future": ...}

    def _skill(self, name: str) -> SkillInfo:
        if name not in self._skills:
            self._skills[name] = self._port.query(messages.GetSkill(name, chosen_by_model=True))
        return self._skills[name]

    def _refusal(self, name: str) -> SkillError | None:
        try:
            self._skill(name)
        except SkillError as error:
            return error
        return None

    async def _system_call(self, stop: AsyncFunctionSnapshot) -> ExternalResult | None:
        match stop.function_name:
            case "asyncio.sleep":
                self._sleeping[stop.call_id] = self._slept + stop.args[0]
                return {"future": ...}
            case "time.sleep":
                await self._sleep_until(self._slept + stop.args[0])
                return {"return_value": None}
            case "time.time":
                return {"return_value": await self._now()}
            case "date.today":
                return {"return_value": datetime.fromtimestamp(await self._now(), UTC).date()}
            case "datetime.now":
                zone = stop.args[0] if stop.args else None
                return {"return_value": datetime.fromtimestamp(await self._now(), zone or UTC).replace(tzinfo=zone)}
        return None

    async def _next_result(self) -> dict[int, ExternalSettledResult]:
        for number, asked in list(self._asked.items()):
            try:
                (id,) = self._port.query(messages.StartCalls([(asked.name, asked.arguments)], chosen_by_model=True))
            except SkillError as error:
                raise Fault(error.message, asked.line, error.code) from None
            self._started[id] = self._asked.pop(number)
            self._running.append((number, id))
        if not self._running:
            number = min(self._sleeping, key=self._sleeping.__getitem__)
            await self._sleep_until(self._sleeping.pop(number))
            return {number: {"return_value": None}}
        number, id = self._running.popleft()
        (entry,) = await self._entries([id])
        # The engine skips or cancels the other calls once one is `unknown`.
        if entry.status in {"unknown", "skipped", "cancelled"}:
            raise await self._failure(None)
        if entry.error:
            return {number: {"exception": RuntimeError(f"{entry.error.code}: {entry.error.message}")}}
        return {number: {"return_value": entry.result}}

    async def _now(self) -> float:
        if self._began is None:
            self._began = await self._port.request(messages.GetStartTime())
        return self._began + self._slept

    async def _sleep_until(self, moment: float) -> None:
        seconds, self._slept = moment - self._slept, max(moment, self._slept)
        try:
            if seconds > 0:
                await self._port.request(messages.Sleep(seconds))
        except SkillError as error:
            if error.code != "wait_refused":
                raise Fault(error.message, self._line, error.code) from None
            await asyncio.sleep(seconds)

    async def _failure(self, fault: Fault | None) -> SkillError:
        """It says which calls ran, since a model that mends its code would otherwise repeat them."""
        entries = await self._entries(list(self._started))
        unknown = next((entry for entry in entries if entry.status == "unknown"), None)
        if unknown and unknown.error:
            message = f"The outcome of {unknown.name} is unknown, so the code was stopped. {unknown.error.message}"
            fault = Fault(message, self._started[unknown.id].line, unknown.error.code)
        elif fault is None:
            fault = Fault("One of the code's calls was stopped, and so was the code.", self._line, "cancelled")
        calls = [(entry, self._started[entry.id].arguments) for entry in entries]
        message, details = explain(fault, self._code, calls, self._shown_output())
        return (Interrupted if unknown else SkillError)(message, fault.code, False, details)

    async def _entries(self, ids: list[str]) -> list[CallResult]:
        return await self._port.request(messages.AwaitCalls(ids)) if ids else []

    def _print(self, text: str) -> None:
        encoded = text.encode(errors="replace")
        self._printed += len(encoded)
        self._output += encoded[: self._settings.output_bytes - len(self._output)]

    def _shown_output(self) -> str:
        cut = self._printed - len(self._output)
        return self._output.decode(errors="ignore") + (f"… [cut: {cut} more bytes]" if cut else "")


def _prelude(code: str) -> str:
    """At the top level, Monty reads `id` in `[id for id in ids]` as the builtin, unless that name is a global too."""
    targets = " ".join(re.findall(r"\bfor\b(.{1,200}?)\bin\b", code, re.DOTALL))
    names = sorted(name for name in vars(builtins).keys() & re.findall(r"\w+", targets) if name.isalpha())
    return "".join(f"try:\n    {name} = {name}\nexcept NameError:\n    pass\n" for name in names if not iskeyword(name))


def _name_and_arguments(
    name: object = None, arguments: object = None, *more: object, **keywords: Any
) -> tuple[str, Json]:
    if more or keywords or not isinstance(name, str):
        raise TypeError('call() takes a name and a dict: call("name", {"key": value})')
    return name, {} if arguments is None else arguments


def _function_named(name: str) -> Callable[[], None]:
    """Monty only takes its name, and reports a call of it as it does any other."""

    def function() -> None: ...

    function.__name__ = name
    return function
