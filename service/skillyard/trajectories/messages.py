"""A task's whole trajectory, as the messages of one provider's format."""

import re
from collections.abc import AsyncIterator, Sequence
from types import SimpleNamespace
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from skillyard.catalog.listing import ToolFormat, tool_definitions
from skillyard.catalog.stubs import python_stub
from skillyard.core.calls import CallResult
from skillyard.core.models import Message, Tool
from skillyard.core.permissions import Caller, Grants
from skillyard.core.store import Store, StoredStep
from skillyard.core.tasks import Task
from skillyard.core.values import Json, JsonObject
from skillyard.engine import Services, client_skills, decode_plan, decode_step, step_messages, with_data
from skillyard.models.history import own_id
from skillyard.replies import Reply, history_messages

STEPS_PER_READ = 20
# Every provider takes such an id.
_USABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


class Trajectory(Struct):
    """All that was said, called and returned in a task, whoever chose the calls."""

    messages: Annotated[list[JsonObject], Meta(description="They begin with `system`, if the format has that role.")]
    system: Annotated[str | None, Meta(description="The latest system prompt, if the service's model was asked.")]
    tools: Annotated[
        list[JsonObject],
        Meta(description="Those that the service's model was offered or, if none was asked, that the task may use."),
    ]


async def read_trajectory(services: Services, caller: Caller, task: Task, format: ToolFormat) -> Trajectory:
    messages = [_user_message(format, task.input)] if task.input else []
    system, offered, ids = None, dict[str, Tool](), set[str]()
    async for stored in _steps(services.store, task):
        plan = decode_plan(stored.row.plan)
        system = plan.system or system
        offered |= {tool.name: tool for tool in plan.tools or ()}
        for message in step_messages(stored):
            if message.role == "user":
                messages.append(_user_message(format, message.text))
            elif message.role == "assistant":
                # Ids such as c1 come again in each step, and providers refuse a repeat.
                calls = [replace(call, id=own_id(call.id, ids, _USABLE_ID)) for call in message.calls]
                # The caller's own reply keeps its reasoning and signatures.
                reply = plan.reply if plan.reply and plan.reply.format == format else _as_reply(format, message)
                messages += history_messages(reply, calls, await _results(services, task, stored))
    if system and format not in ("anthropic", "gemini", "bedrock"):
        messages.insert(0, {"role": "system", "content": system})
    tools = list(offered.values()) if system else _usable_tools(services, task)
    return Trajectory(messages, system, _definitions(_seen_by(caller, services, task, tools), format))


async def _steps(store: Store, task: Task) -> AsyncIterator[StoredStep]:
    for after in range(0, task.progress.steps, STEPS_PER_READ):
        for stored in await store.steps(task.task_id, after, STEPS_PER_READ):
            yield stored


async def _results(services: Services, task: Task, stored: StoredStep) -> list[CallResult]:
    results = decode_step(stored.body).additional_output.results
    for entry in results:
        if entry.images:
            entry.images = [await with_data(services, task.task_id, image) for image in entry.images]
    return results


def _usable_tools(services: Services, task: Task) -> list[Tool]:
    catalog, own = services.catalog.snapshot, Grants().only_skills(task.additional_input.get("skills"))
    grants = own
    for globs in task.progress.allows:
        grants = grants.only_skills(globs)
    declared = [found.tool for name, found in client_skills(task).items() if own.allows("skills", name)]
    return declared + [catalog.registered[skill.name].tool for skill in catalog.visible(grants)]


def _seen_by(caller: Caller, services: Services, task: Task, tools: Sequence[Tool]) -> list[Tool]:
    catalog, grants = services.catalog.snapshot, Grants().only_skills(caller.allow)
    declared = {found.tool.name for found in client_skills(task).values()}

    def is_seen(tool: Tool) -> bool:
        found = catalog.find(tool.name)
        return tool.name in declared or grants.allows("skills", found.skill.name if found else tool.name)

    return list(filter(is_seen, tools))


def _definitions(tools: Sequence[Tool], format: ToolFormat) -> list[JsonObject]:
    if format != "python":
        return tool_definitions(tools, format)
    return [asdict(tool) | {"stub": python_stub(SimpleNamespace(**asdict(tool), returns=None))} for tool in tools]


def _user_message(format: ToolFormat, text: str) -> JsonObject:
    if format == "gemini":
        return {"role": "user", "parts": [{"text": text}]}
    return {"role": "user", "content": [{"text": text}] if format == "bedrock" else text}


def _as_reply(format: ToolFormat, message: Message) -> Reply:
    """The reply as that provider would have sent it, with a blank for each call, which its writer fills in."""
    text, calls = message.text, message.calls

    def parts(said: JsonObject, blank: JsonObject) -> list[Json]:
        return [said] * bool(text.strip()) + [blank] * len(calls)

    match format:
        case "responses":
            kept = parts({"type": "message", "role": "assistant", "content": text}, {"type": "function_call"})
        case "anthropic":
            kept = parts({"type": "text", "text": text}, {"type": "tool_use"})
        case "gemini":
            kept = parts({"text": text}, {"functionCall": {"id": ""}})
        case "bedrock":
            kept = parts({"text": text}, {"toolUse": {}})
        case _:
            return Reply("text", text, calls)
    return Reply(format, text, calls, original=kept)
