"""Calls that a provider has already set apart from the text."""

from collections.abc import Sequence

from skillyard.core.calls import Call
from skillyard.core.errors import Error
from skillyard.core.values import Json
from skillyard.replies.arguments import read_arguments
from skillyard.replies.faults import CutOff, Unreadable, unreadable_reply
from skillyard.replies.ids import settle_ids
from skillyard.replies.safety import storable_text


def structured_calls(
    raw: Sequence[tuple[Json, Json, Json]], cut_off: bool, why: CutOff | None = None
) -> tuple[list[Call], Error | None]:
    """One call for each (id, name, arguments). If the reply is cut off, every call carries the error returned."""
    calls = []
    for given_id, name, arguments in raw:
        call = Call(given_id, storable_text(name) if isinstance(name, str) else "")
        try:
            call.arguments, call.repairs = read_arguments(arguments, encoded=True)
        except CutOff:
            cut_off = True
        except Unreadable as fault:
            message = f"The call did not run, because {fault}. Send its arguments again as one valid JSON object."
            call.error = Error("invalid_arguments", message)
        if not call.name:
            call.error = Error("unknown_skill", "The call has no name. Send it again with the name of a skill.")
        calls.append(call)
    settle_ids(calls)
    if not cut_off:
        return calls, None
    error = unreadable_reply(why or CutOff())
    for call in calls:
        call.error = error
    return calls, error
