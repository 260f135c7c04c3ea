"""Reading a model's reply without running it."""

import dataclasses
from typing import Annotated

from litestar import post
from litestar.params import JSONBody
from msgspec import Meta, Struct

from skillyard.api.requests import TheCaller, TheRuntime
from skillyard.catalog.snapshot import Snapshot
from skillyard.core.calls import Call
from skillyard.core.errors import Error, InvalidRequest, SkillError
from skillyard.core.permissions import Caller, Grants
from skillyard.core.values import Json
from skillyard.engine import (
    BatchInput,
    arrange,
    needs_approval,
    read_plan,
    referenced_ids,
    safe_error,
    sequential_test,
    substitute,
)


class ReplyRequest(Struct):
    model_output: Annotated[Json, Meta(description="Raw text, or an OpenAI or Anthropic message or response.")]


class ReadCall(Struct):
    """A call as it would run. Arguments that hold another call's result are not checked, as that is not yet known."""

    id: str
    name: str
    arguments: Json
    repairs: list[str]
    needs: Annotated[list[str], Meta(description="Ids of the calls that must succeed first.")]
    error: Error | None = None
    approval: Annotated[bool, Meta(description="Whether it would wait for a person's approval.")] = False


class Reading(Struct):
    """With an `error`, nothing in the reply would run."""

    text: str
    error: Error | None
    calls: list[ReadCall]


@post("/v1/replies/read", operation_id="readReply", status_code=200)
async def read_model_reply(runtime: TheRuntime, caller: TheCaller, data: JSONBody[ReplyRequest]) -> Reading:
    """Show the calls in a model's reply as they would run. Nothing runs, and nothing is stored."""
    services = runtime.engine.services
    catalog = _as_seen_by(caller, services.catalog.snapshot)
    plan = await read_plan(BatchInput(model_output=data.model_output), catalog, services.limits, ())
    if plan is None:
        raise InvalidRequest("model_output must be a model's raw text, or its message.")
    waits, faults = arrange(plan.calls, sequential_test(catalog, False))
    calls = []
    for call in plan.calls:
        if call.id in faults:
            call.error = Error("invalid_arguments", faults[call.id])
        read = _check(call, list(waits[call.id].needs), catalog)
        if read.error is None:
            read.approval = needs_approval(
                catalog.skills[read.name], services.approvals, None if read.needs else read.arguments
            )
        calls.append(read)
    return Reading(plan.text, plan.error, calls)


routes = [read_model_reply]


def _as_seen_by(caller: Caller, catalog: Snapshot) -> Snapshot:
    """A skill that the caller may not use reads exactly as one that does not exist."""
    if caller.allow is None:
        return catalog
    visible = catalog.visible(Grants().only_skills(caller.allow))
    return dataclasses.replace(catalog, registered={skill.name: catalog.registered[skill.name] for skill in visible})


def _check(call: Call, needs: list[str], catalog: Snapshot) -> ReadCall:
    found = catalog.find(call.name)
    read = ReadCall(call.id, found.skill.name if found else call.name, call.arguments, call.repairs, needs, call.error)
    if call.error is not None:
        return read
    try:
        if found is None:
            raise catalog.unknown(call.name, Grants())
        read.repairs += found.name_repairs(call.name)
        if not referenced_ids(call.arguments):
            read.arguments, repairs = found.parameters.accept(substitute(call.arguments, {}))
            read.repairs += repairs
    except SkillError as raised:
        read.error = safe_error(raised)
    return read
