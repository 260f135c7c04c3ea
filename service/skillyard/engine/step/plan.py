"""What a step is to do. It is stored before anything runs, so that any process can finish the step."""

import asyncio
import re
from collections.abc import Callable, Container, Sequence
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from skillyard.catalog.snapshot import Snapshot
from skillyard.core.calls import Call
from skillyard.core.errors import Error, InvalidRequest
from skillyard.core.limits import Limits
from skillyard.core.models import Message, Tool, Usage
from skillyard.core.values import Json, JsonObject, encode
from skillyard.engine.call.ordering import Placement, arrange, may_be_linked, sequential_test
from skillyard.replies import Reply, read_reply, structured_calls

Shape = TypeVar("Shape")
# Reading a longer reply would keep other requests waiting.
READ_IN_PLACE_BYTES = 16 * 1024
Name = Annotated[str, Meta(max_length=512, pattern="^[^\\x00]*$")]


class RequestedCall(Struct, forbid_unknown_fields=True):
    """A call. An argument may be `{"$result": id, "pointer": "/a/0"}`, which stands for another call's result."""

    name: str
    id: Name | None = None
    arguments: Json = None
    after: Annotated[list[str], Meta(description="Ids of calls that must succeed first.")] | None = None


class BatchInput(Struct):
    """The calls of a step: given outright, or to be read out of a model's reply."""

    calls: list[RequestedCall] | None = None
    model_output: Annotated[Json, Meta(description="Raw text, or a provider's message or response.")] = None
    mode: Annotated[Json, Meta(description="Beside a batch: `concurrent`, the default, or `sequential`.")] = None
    on_failure: Annotated[Json, Meta(description="Beside a batch: `undo` undoes its calls if one fails.")] = None
    skills: Annotated[list[str], Meta(description="Globs that narrow the skills that may be used.")] | None = None


class TaskInput(BatchInput):
    """What Skillyard reads of a task's `additional_input`. Other keys are kept as given."""

    model: Annotated[str, Meta(description="The name of a configured model.")] | None = None
    instructions: Annotated[str, Meta(description="Added to the model's system prompt.")] | None = None
    max_steps: Annotated[int, Meta(gt=0, description="Model turns before the task is ended.")] | None = None
    max_tokens: Annotated[int, Meta(gt=0, description="Tokens read and written before it is ended.")] | None = None
    memory: Annotated[Name | int | None, Meta(description="Tasks with the same key share remembered facts.")] = None
    webhook: Annotated[str, Meta(max_length=2048, description="A URL to tell when it finishes or waits.")] | None = None
    client_skills: Annotated[Json, Meta(description="`[{name, description, parameters}]`: skills that you run.")] = None
    state: Annotated[Json, Meta(description="An object that seeds the task's state. No model sees it.")] = None
    repairs: Annotated[Json, Meta(description="With `false`, a call that would need a repair fails.")] = None
    shared_workspace: Annotated[Json, Meta(description="A name. Tasks with the same one share their files.")] = None
    conversation: Annotated[Name | int | None, Meta(description="Groups tasks, and names a scope of state.")] = None
    actor: Annotated[Name | int | None, Meta(description="Who the task is for. Names a scope of state.")] = None
    subject: Annotated[Name | int | None, Meta(description="The group or object that it concerns.")] = None


class Request(Struct):
    """The body of a task or a step."""

    input: str | None = None
    additional_input: JsonObject | None = None


def read_as(value: Json, shape: type[Shape], subject: str = "request") -> Shape:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"The {subject} is invalid: {explained(error, shape)}.") from None


def explained(error: msgspec.ValidationError, shape: type) -> str:
    """msgspec names the choices of no field, so they are looked up."""
    if wrong := re.fullmatch(r"Invalid enum value .* - at `\$\.(\w+)`", str(error)):
        schema = msgspec.json.schema(shape)["$defs"][shape.__name__]["properties"][wrong[1]]
        choices = [choice for option in schema.get("anyOf", [schema]) for choice in option.get("enum", ())]
        return f"{error}. It is one of {', '.join(map(str, choices))}"
    return str(error)


def has_batch(additional_input: JsonObject) -> bool:
    return additional_input.get("calls") is not None or additional_input.get("model_output") is not None


class Plan(Struct, omit_defaults=True):
    calls: list[Call] = []
    sequential: bool = False
    skills: list[str] | None = None
    # The event at which the batch began. A resume step keeps it, and replays the log from there.
    since: int = 0
    # The service's model has yet to choose the calls.
    thinking: bool = False
    said: list[str] = []
    # A model's turn: `reply` from the caller's model, or `message`, less its calls, from the service's.
    reply: Reply | None = None
    message: Message | None = None
    text: str = ""
    # What the service's model was offered, each only if it differs from the turn before.
    system: str | None = None
    tools: list[Tool] | None = None
    usage: Usage | None = None
    error: Error | None = None
    last: bool = False
    undoes: bool = False
    is_undoing: bool = False
    # The step ended with something waiting, so a resume step reports the batch.
    paused: bool = False
    # An earlier step has reported the batch in full, before an unknown call of it was resolved.
    revises: bool = False


decode_plan = msgspec.json.Decoder(Plan).decode


async def read_plan(batch: BatchInput, catalog: Snapshot, limits: Limits, client_skills: Container[str]) -> Plan | None:
    """As `plan_batch`, in a thread if there is much to read."""
    size = sum(len(call.arguments) for call in batch.calls or () if isinstance(call.arguments, str))
    if size + (0 if batch.model_output is None else len(encode(batch.model_output))) > READ_IN_PLACE_BYTES:
        return await asyncio.to_thread(plan_batch, batch, catalog, limits, client_skills)
    return plan_batch(batch, catalog, limits, client_skills)


def plan_batch(batch: BatchInput, catalog: Snapshot, limits: Limits, client_skills: Container[str] = ()) -> Plan | None:
    """None if the input holds no batch."""
    if batch.calls is None and batch.model_output is None:
        return None
    if batch.mode not in (None, "concurrent", "sequential"):
        raise InvalidRequest('The mode must be "concurrent" or "sequential". Nothing ran.')
    if batch.calls is not None and batch.model_output is not None:
        raise InvalidRequest("Give either calls or model_output, not both.")
    plan = Plan(sequential=batch.mode == "sequential", skills=batch.skills, undoes=batch.on_failure == "undo")
    if batch.calls is not None:
        plan.calls = checked_calls(batch.calls, sequential_test(catalog, plan.sequential), limits)
        return plan
    reply = plan.reply = read_reply(batch.model_output, lambda name: name in client_skills or catalog.knows(name))
    check_size(reply.calls, limits)
    plan.calls, plan.text, plan.error = reply.calls, reply.text, reply.error
    plan.last = not reply.calls and reply.error is None
    return plan


def check_size(calls: Sequence[object], limits: Limits) -> None:
    if len(calls) > limits.batch_calls:
        raise InvalidRequest(
            f"The batch has {len(calls)} calls and the limit is {limits.batch_calls}. Nothing ran; send fewer at once."
        )


def checked_calls(
    requested: Sequence[RequestedCall], placement: Callable[[Call], Placement], limits: Limits
) -> list[Call]:
    check_size(requested, limits)
    taken = {call.id for call in requested}
    calls: dict[str, Call] = {}
    for number, call in enumerate(requested, 1):
        call_id = call.id or f"c{number}"
        while not call.id and call_id in taken:
            call_id += "_"
        if call_id in calls:
            raise InvalidRequest(f"The id {call_id!r} is used by more than one call. Nothing ran.")
        made = calls[call_id] = Call(
            call_id, call.name, {} if call.arguments is None else call.arguments, call.after or []
        )
        if isinstance(made.arguments, str):
            # Callers pass on the JSON text that their model's provider gave them.
            (read,), _ = structured_calls([("id", call.name, made.arguments)], cut_off=False)
            made.arguments, made.error = read.arguments, read.error
            made.repairs = [] if read.error else read.repairs or ["Decoded the arguments from a JSON string."]
    for call_id in calls:
        if "/" in call_id and any(call_id.startswith(f"{other}/") for other in calls):
            raise InvalidRequest(f"The id {call_id!r} could be that of another call's child. Nothing ran.")
    batch = list(calls.values())
    if may_be_linked(batch) and (faults := arrange(batch, placement)[1]):
        raise InvalidRequest(f"{next(iter(faults.values()))} Nothing ran.", details={"calls": list(faults)})
    return batch
