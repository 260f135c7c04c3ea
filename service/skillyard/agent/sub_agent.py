"""An agent as a skill. Its model's replies are in the log, so that entering it again makes the very same calls."""

from contextlib import aclosing
from functools import partial
from itertools import count

from msgspec.structs import replace

from skillyard.agent.dialogue import Dialogue, Resources
from skillyard.agent.finder import Reach, one_argument
from skillyard.agent.settings import SubAgentSettings
from skillyard.agent.wording import Persona
from skillyard.context import Context
from skillyard.core.calls import Call
from skillyard.core.errors import ModelError, SkillError
from skillyard.core.models import Completion, Message
from skillyard.core.permissions import Permissions
from skillyard.core.skills import Skill
from skillyard.core.values import JsonObject, shorten
from skillyard.engine import active_call, choose_model, engine_port, recorded_reply, rename_references, result_message


def sub_agent(name: str, settings: SubAgentSettings, resources: Resources) -> Skill:
    async def run(arguments: JsonObject, ctx: Context) -> str:
        call = active_call(ctx)
        model = choose_model(call.step, call.grants, settings.model)
        persona = Persona(name, settings.role, settings.goals)
        async with aclosing(Dialogue(resources, persona, model, call.grants.allows("skills", "recall"))) as dialogue:
            dialogue.hear([arguments["task"]])
            with dialogue.traced(call.step):
                return await _work_out(ctx, dialogue, settings.max_steps)

    task = {"type": "string", "minLength": 1, "description": "What to do, in full. The agent sees nothing else."}
    return Skill(
        name=name,
        description=settings.description,
        parameters=one_argument("task", task),
        returns={"type": "string"},
        run=run,
        timeout=settings.timeout,
        replayable=True,
        permissions=Permissions(skills=settings.skills),
        examples=[{"arguments": {"task": ""}, "error": "invalid_arguments"}],
        source=f"agents.{name}",
    )


async def _work_out(ctx: Context, dialogue: Dialogue, max_steps: int) -> str:
    called: list[str] = []
    try:
        for number in count(1):
            completion = await recorded_reply(
                active_call(ctx), f"agent/{number}", partial(_new_reply, ctx, dialogue, number, max_steps)
            )
            message = completion.message
            if completion.error:
                dialogue.record([*([message] if message.text else []), Message("user", completion.error.message)])
            elif message.calls:
                results = await _run_calls(ctx, message.calls)
                called += [call.name for call, it in zip(message.calls, results, strict=True) if not it.is_error]
                dialogue.record([message, *results])
            else:
                break
    except (ModelError, SkillError) as error:
        # Its caller must not take the work for undone, and have it all done again.
        done = f" Before that it called {shorten(', '.join(dict.fromkeys(called)), 500)}." if called else ""
        raise SkillError(f"{error.message}{done}", error.code, error.retryable and number == 1, error.details) from None
    return message.text


async def _new_reply(ctx: Context, dialogue: Dialogue, number: int, max_steps: int) -> Completion:
    call = active_call(ctx)
    step = call.step
    dialogue.check_progress()
    if number > max_steps:
        raise SkillError(f"{call.name} has used its {max_steps} turns, and has no answer.", "max_steps")
    if step.task.progress.turns >= step.max_turns:
        raise SkillError(f"The task has used its {step.max_turns} turns, so {call.name} has no answer.", "max_steps")
    # Counted first, so that agents running side by side cannot overdraw the budget.
    step.task.progress.turns += 1
    completion = await dialogue.reply(step, Reach.of(step, call), _unheard)
    if completion.message.calls and completion.message.text.strip():
        ctx.progress(completion.message.text)
    return completion


async def _run_calls(ctx: Context, calls: list[Call]) -> list[Message]:
    scheduler = engine_port(ctx).children
    child_ids = scheduler.next_ids(len(calls))
    ids = {call.id: child_id for call, child_id in zip(calls, child_ids, strict=True)}
    children = [
        replace(
            call,
            id=child_id,
            arguments=rename_references(call.arguments, ids),
            after=[ids.get(awaited, awaited) for awaited in call.after],
        )
        for call, child_id in zip(calls, child_ids, strict=True)
    ]
    entries = await scheduler.results(scheduler.start(children, by_model=True))
    return [result_message(call.id, entry) for call, entry in zip(calls, entries, strict=True)]


def _unheard(text: str, *, replace: bool = False) -> None:
    """A sub-agent speaks to its caller, not to the user."""
