"""Runs a flow: its calls become one batch of children, and their results its output."""

from collections.abc import Sequence
from dataclasses import replace

from skillyard.context import Context
from skillyard.core.calls import Call, CallResult, error_of
from skillyard.core.errors import SkillError
from skillyard.core.values import Json, JsonObject, shorten
from skillyard.engine import (
    CONDITION_FALSE,
    ActiveCall,
    Children,
    Deferred,
    Group,
    Results,
    Skipped,
    engine_port,
    was_passed_over,
)
from skillyard.sources.flows.flow import Flow, FlowSkill, Node, line_of
from skillyard.sources.flows.values import Known


async def run_flow(flow: Flow, arguments: JsonObject, ctx: Context) -> Json:
    port, parameters = engine_port(ctx), flow.defaults | arguments
    call, prefix = port.call, f"{ctx.call_id}/"
    if call.was_entered:
        _check_unchanged(flow, call)
    else:
        _check_skills(flow, call)
    items: list[Call] = []
    calls = [_call(node, prefix, parameters, port.children, items) for node in flow.nodes]
    outcomes = await port.children.outcomes(port.children.start(calls, flow.sequential))
    _raise_failure(flow, [outcome.entry for outcome in outcomes], [*calls, *items], call)
    succeeded = {node.id: it for node, it in zip(flow.nodes, outcomes, strict=True) if it.entry.error is None}
    results = await Results.of(call.step, succeeded)
    try:
        return Known(parameters, results).fill(flow.output)
    except SkillError as error:
        message = f"The flow's calls ran, but its output cannot be made. {error.message}"
        raise SkillError(message, "invalid_result") from None


def _call(node: Node, prefix: str, parameters: JsonObject, children: Children, made: list[Call]) -> Call:
    """A child's id comes from the file alone, so it is the same whichever call ends first, and after any pause."""
    call_id = prefix + node.id

    def known(results: Results) -> Known:
        values = Known(parameters, results.without_prefix(prefix))
        for need, is_required in node.needs.items():
            if is_required and need not in values.results:
                raise Skipped(f"It needs the call {need!r}, which a condition left out.", CONDITION_FALSE)
        if not node.filters and not values.holds(node.condition):
            raise Skipped("Its condition is false.", CONDITION_FALSE)
        return values

    def expand(results: Results) -> list[Call]:
        values = known(results)
        items = values.fill(node.for_each)
        if not isinstance(items, list):
            raise SkillError(f"`for_each` needs a list, and got {shorten(repr(items), 100)}.", "invalid_arguments")
        scopes = [replace(values, item=item) for item in items]
        chosen = {index: scope for index, scope in enumerate(scopes) if not node.filters or scope.holds(node.condition)}
        children.reserve([f"{call_id}[{index}]" for index in chosen])
        members = [
            Call(f"{call_id}[{index}]", node.name, {"$literal": scope.fill(node.arguments)})
            for index, scope in chosen.items()
        ]
        made.extend(members)
        return members

    # The arguments as written identify the call in the record, as the real ones are not known while it waits.
    written, after = {"$literal": node.arguments}, [prefix + need for need in node.needs]
    if node.for_each is not None:
        return Group(call_id, node.name, written, after, expand=expand)
    return Deferred(call_id, node.name, written, after, fill=lambda results: known(results).fill(node.arguments))


def _check_skills(flow: Flow, call: ActiveCall) -> None:
    """A flow that cannot reach its end must not do the first half of its work."""
    catalog, pending, seen = call.step.catalog, [(call.name, flow)], {call.name}
    for name, reached in pending:
        for node in reached.nodes:
            if (found := catalog.find_for_code(node.name)) is None:
                unknown = catalog.unknown(node.name, call.grants)
                message = f"{_name(reached, node, name)} cannot be made, so nothing ran. {unknown.message}"
                raise SkillError(message, unknown.code, details=unknown.details)
            inner = found.skill
            if isinstance(inner, FlowSkill) and inner.name not in seen and call.grants.allows("skills", inner.name):
                seen.add(inner.name)
                pending.append((inner.name, inner.flow))


def _check_unchanged(flow: Flow, call: ActiveCall) -> None:
    """Otherwise a call that was renamed while the flow waited would run again under its new id."""
    prefix = f"{call.id}/"
    repeats = {prefix + node.id: node.for_each is not None for node in flow.nodes}
    for child in call.step.replay.children(call.id):
        own_id, bracket, _ = child.id.removeprefix(prefix).partition("[")
        now_repeats = repeats.get(prefix + own_id)
        if now_repeats is None or (child.started and now_repeats != bool(bracket)):
            raise SkillError(
                f"The call {own_id!r} of {call.name} was changed or removed since it began, so it cannot resume.",
                "replay_mismatch",
            )


def _raise_failure(flow: Flow, entries: Sequence[CallResult], calls: Sequence[Call], call: ActiveCall) -> None:
    """An effect that may have happened matters most. Otherwise the first failure does, as others follow from it."""
    failures = [
        (node, entry, error)
        for node, entry in zip(flow.nodes, entries, strict=True)
        if (error := error_of(entry)) and not was_passed_over(entry)
    ]
    if not failures:
        return
    node, entry, error = min(failures, key=lambda it: (it[1].status != "unknown", it[1].status != "failed"))
    prefix = f"{call.id}/"
    ends = (record.entry for request in calls if (record := call.step.replay.calls.get(request.id)))
    done = [end.id.removeprefix(prefix) for end in ends if end and end.status == "succeeded"]
    note = f" These calls of {call.name} did succeed: {shorten(', '.join(sorted(done)), 500)}." if done else ""
    name = _name(flow, replace(node, id=entry.id.removeprefix(prefix)), call.name)
    raise type(error)(f"{name} failed. {error.message}{note}", error.code, error.retryable, error.details)


def _name(flow: Flow, node: Node, flow_name: str) -> str:
    return f"The call {node.id!r} (line {line_of(flow.lines, node.place)} of {flow_name})"
