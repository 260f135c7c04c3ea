"""Why a call cannot go on, and how that ended. A wait that someone must answer is an `Interaction`."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from skillyard.core.interactions import Answer, Interaction
from skillyard.core.policies import Limit
from skillyard.core.values import Json

WaitKind: TypeAlias = Literal["timer", "callback", "retry", "limit"]


class WaitInfo(Struct, frozen=True):
    """A wait that needs no person. It ends at `until` at the latest."""

    call_id: str
    kind: WaitKind
    until: datetime


class Wait(WaitInfo, frozen=True, omit_defaults=True):
    """A call began a wait. `number` counts its waits of that kind. A callback is open before it is awaited."""

    wait_id: str
    number: int = 0
    url: str | None = None
    is_awaited: bool = True
    limit: Limit | None = None
    needs_slot: bool = False


class WaitEnded(Struct, frozen=True):
    """How a wait ended. `values` is what was posted to a callback."""

    wait_id: str
    action: Literal["release", "expire", "withdraw"]
    values: Json = None


AnyWait: TypeAlias = Wait | Interaction
Ending: TypeAlias = WaitEnded | Answer


def shown_waits(waits: list[Wait]) -> list[WaitInfo]:
    return [WaitInfo(wait.call_id, wait.kind, wait.until) for wait in waits if wait.is_awaited]
