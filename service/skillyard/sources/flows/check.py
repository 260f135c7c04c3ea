"""The faults of flows that only the whole catalogue can show."""

from collections.abc import Iterator
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from skillyard.catalog.snapshot import Snapshot
from skillyard.core.permissions import Grants
from skillyard.core.skills import Problem, Skill
from skillyard.sources.flows.flow import Flow, FlowSkill, Node, Place, line_of
from skillyard.sources.flows.values import marker_of


def check_flows(snapshot: Snapshot) -> list[Problem]:
    flows = {name: skill for name, skill in snapshot.all_skills.items() if isinstance(skill, FlowSkill)}
    problems = []
    inner_flows: dict[str, dict[str, Node]] = {name: {} for name in flows}
    for name, skill in flows.items():
        flow = skill.flow
        for node in flow.nodes:
            found = snapshot.find_for_code(node.name)
            if found is None:
                problems.append(_problem(flow, (*node.place, "name"), snapshot.unknown_to_author(node.name).message))
                continue
            if not Grants().narrowed(skill.permissions).allows("skills", found.skill.name):
                message = f"The flow's own `permissions` forbid {node.name}."
                problems.append(_problem(flow, (*node.place, "name"), message))
            problems += _argument_problems(flow, node, found.skill)
            if found.skill.name in flows:
                inner_flows[name].setdefault(found.skill.name, node)
    for cycle, node in _cycles(inner_flows):
        message = f"These flows call each other in a cycle: {' -> '.join(cycle)}."
        problems.append(_problem(flows[cycle[0]].flow, (*node.place, "name"), message))
    return problems


def _argument_problems(flow: Flow, node: Node, skill: Skill) -> Iterator[Problem]:
    if marker_of(node.arguments):
        return
    schema, place = skill.parameters, (*node.place, "arguments")
    declared = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    unused = [name for name in declared if name not in node.arguments]
    meant = []
    for name in node.arguments:
        near = [] if name in declared else get_close_matches(name, unused, 1, 0.6 if is_closed else 0.8)
        if near or (is_closed and name not in declared):
            meant += near
            hint = f"Did you mean {near[0]!r}?" if near else f"It has: {', '.join(declared) or 'none'}."
            message = f"{skill.name} has no parameter {name!r}. {hint}"
            yield _problem(flow, (*place, name), message, "error" if is_closed else "warning")
    for name in schema.get("required", ()):
        if name not in node.arguments and name not in meant:
            yield _problem(flow, place, f"{skill.name} needs the argument {name!r}.")


def _cycles(calls: dict[str, dict[str, Node]]) -> Iterator[tuple[list[str], Node]]:
    """Each cycle, with the call by which its first flow enters it."""
    while True:
        try:
            TopologicalSorter(calls).prepare()
            return
        except CycleError as error:
            cycle = list(reversed(error.args[1]))
        nodes = [calls[caller].pop(called) for caller, called in pairwise(cycle)]
        yield cycle, nodes[0]


def _problem(flow: Flow, place: Place, message: str, severity: str = "error") -> Problem:
    return Problem(flow.path, message, line_of(flow.lines, place), severity)
