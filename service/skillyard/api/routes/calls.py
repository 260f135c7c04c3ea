"""Finding calls, across tasks."""

from datetime import datetime
from typing import Annotated, Literal

from litestar import Response, get
from litestar.params import FromQuery, QueryParameter
from msgspec import UNSET, Meta, Struct, UnsetType

from skillyard.api.replies import json_reply
from skillyard.api.requests import ApiRequest, TheCaller, TheRuntime
from skillyard.api.routes.tasks import name_parameter
from skillyard.core.calls import CallResult, CallStatus
from skillyard.core.errors import InvalidRequest
from skillyard.core.store import CallQuery
from skillyard.core.values import Json, shorten

PARAMETERS = ("skill", "status", "code", "task", "since", "until", "q", "limit", "before")

LatestStatus = Literal["running", CallStatus]


class FoundCall(CallResult, kw_only=True):
    """A call with its latest status."""

    status: LatestStatus  # type: ignore[assignment]
    task_id: str
    step_id: str
    parent_id: str | None
    arguments: Json
    idempotency_key: str
    started_at: Annotated[datetime, Meta(description="When it first started, waited or was refused.")]
    cut: Annotated[list[str], Meta(description="The fields that were too large to give whole.")] | UnsetType = UNSET


class FoundCalls(Struct):
    calls: list[FoundCall]
    has_more: bool
    cursor: str | None


@get("/v1/calls", operation_id="listCalls")
async def list_calls(
    request: ApiRequest,
    runtime: TheRuntime,
    caller: TheCaller,
    skill: Annotated[str | None, name_parameter(description="A glob of skill names.")] = None,
    status: FromQuery[LatestStatus | None] = None,
    code: Annotated[str | None, name_parameter(description="An error code.")] = None,
    of_task: Annotated[str | None, name_parameter(name="task", description="A task's id.")] = None,
    since: Annotated[str | None, QueryParameter(description="An ISO date or time. With no zone it is UTC.")] = None,
    until: Annotated[str | None, QueryParameter(description="The same, and not part of the span.")] = None,
    q: Annotated[str | None, name_parameter(description="Words that the arguments or the error must have.")] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=1000)] = 50,
    before: Annotated[str | None, QueryParameter(description="The `cursor` of the page before.")] = None,
) -> Response[FoundCalls]:
    """Find calls, newest first, child calls included."""
    # A misspelt filter would otherwise give every call, as if each one matched.
    for name in request.query_params:
        if name not in PARAMETERS:
            raise InvalidRequest(f"There is no parameter {shorten(name, 50)!r}. They are {', '.join(PARAMETERS)}.")
        if len(set(request.query_params.getall(name))) > 1:
            raise InvalidRequest(f"`{name}` takes one value. Search once for each.")
    span = _time("since", since), _time("until", until)
    query = CallQuery(limit, skill, status, code, of_task, *span, q, before, caller.allow)
    return json_reply(await runtime.engine.services.store.index.find_calls(caller.account, query))


def _time(name: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    # The plus of a zone arrives as a space, unless the client has escaped it.
    start, space, zone = text.rpartition(" ")
    try:
        return datetime.fromisoformat(f"{start}+{zone}" if space and ":" in start else text)
    except ValueError:
        raise InvalidRequest(f"`{name}` must be an ISO time, such as 2026-03-01 or 2026-03-01T14:30:00Z.") from None


routes = [list_calls]
