"""Takes a command to the process that holds its task, through the store, so that any replica can accept one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from skillyard.core import errors
from skillyard.core.errors import Error, SkillyardError, Unavailable
from skillyard.core.permissions import Caller
from skillyard.core.store import SERVICE_TENANT, Entry
from skillyard.core.tasks import Task
from skillyard.core.values import new_id
from skillyard.engine.services import Services
from skillyard.engine.task.commands import Command

POLL_SECONDS = 0.5
REPLY_POLL_SECONDS = 0.02

logger = logging.getLogger("skillyard.engine")


class Letter(Struct):
    """It is marked `taken` before it is applied, so that it is applied at most once."""

    caller: Caller
    task_id: str
    command: Command
    taken: bool = False
    changed: Task | None = None
    refusal: tuple[str, Error] | None = None


_decode = msgspec.json.Decoder(Letter).decode


class Mailbox:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._entries = services.entries
        self._answering: set[asyncio.Task[None]] = set()

    async def send(self, owner: str, letter: Letter) -> Task | None:
        """The task as amended, or None if the owner died without having taken the letter."""
        place = SERVICE_TENANT, _space(owner), new_id()
        await self._entries.put(*place, msgspec.json.encode(letter), topic=owner)
        try:
            while entry := await self._entries.get(*place):
                letter = _decode(entry.value)
                if letter.changed:
                    return letter.changed
                if letter.refusal:
                    kind, error = letter.refusal
                    raise getattr(errors, kind, Unavailable)(error.message, error.code, error.retryable, error.details)
                if not await self._services.store.is_alive(owner):
                    if letter.taken:
                        break
                    if await self._take(place, entry, letter):
                        return None
                await asyncio.sleep(REPLY_POLL_SECONDS)
            raise Unavailable("The process that held the task stopped. The change may or may not have been made.")
        finally:
            with suppress(Unavailable):
                await self._entries.delete(*place)

    async def collect(self, apply: Callable[[Caller, str, Command], Awaitable[Task]]) -> None:
        """Take up the letters that have come, and wait a while for more."""
        own_id = self._services.store.process_id
        with self._services.wakeups.watch(own_id) as wakeup:
            with suppress(Unavailable):
                for entry in await self._entries.list(SERVICE_TENANT, _space(own_id)):
                    await self._open((SERVICE_TENANT, _space(own_id), entry.key), entry, apply)
            await wakeup.wait(POLL_SECONDS)

    def close(self) -> None:
        for answering in self._answering:
            answering.cancel()

    async def _open(
        self, place: tuple[str, str, str], entry: Entry, apply: Callable[[Caller, str, Command], Awaitable[Task]]
    ) -> None:
        try:
            letter = _decode(entry.value)
        except msgspec.DecodeError:
            # It would otherwise stand in the way of every later one. Its sender finds it gone, and says so.
            logger.error("A change from another process cannot be read. Are all replicas of one version?")
            await self._entries.delete(*place)
            return
        if not letter.taken and await self._take(place, entry, letter):
            self._answering.add(answering := asyncio.create_task(self._answer(place, letter, apply)))
            answering.add_done_callback(self._answering.discard)

    async def _take(self, place: tuple[str, str, str], entry: Entry, letter: Letter) -> bool:
        letter.taken = True
        return await self._entries.swap(*place, msgspec.json.encode(letter), entry.version)

    async def _answer(
        self, place: tuple[str, str, str], letter: Letter, apply: Callable[[Caller, str, Command], Awaitable[Task]]
    ) -> None:
        try:
            letter.changed = await apply(letter.caller, letter.task_id, letter.command)
        except SkillyardError as refusal:
            letter.refusal = type(refusal).__name__, refusal.error
        except Exception:
            logger.exception("A change from another process failed")
            letter.refusal = "Unavailable", Error("internal_error", "The process that holds the task failed.")
        while True:
            try:
                return await self._entries.put(*place, msgspec.json.encode(letter))
            except Unavailable:
                await asyncio.sleep(POLL_SECONDS)


def _space(process_id: str) -> str:
    return f"mailbox/{process_id}"
