"""A task's `call.progress` events, as progress notifications."""

import msgspec

from skillyard.api.mcp.peer import Request
from skillyard.core.events import Event

# The protocol wants each number above the last, also when only the message is new.
NUDGE = 0.001


class Progress:
    def __init__(self, request: Request) -> None:
        self._session = request.session
        self._done = -NUDGE
        self._total: float | None = None

    async def forward(self, event: Event[msgspec.Raw]) -> None:
        if event.type != "call.progress":
            return
        report = msgspec.json.decode(event.data)
        # A child counts on a scale of its own, so only its message is passed on.
        done, total = (report["done"], report["total"]) if report["parent_id"] is None else (None, None)
        self._done = done if isinstance(done, int | float) and done > self._done else self._done + NUDGE
        self._total = total if isinstance(total, int | float) else self._total
        message = None if report["message"] is None else str(report["message"])
        await self._session.report_progress(self._done, self._total, message)
