"""`remember`, `recall` and `forget`."""

from collections.abc import Awaitable, Callable

from skillyard.agent.facts import Facts, Memory
from skillyard.agent.finder import one_argument
from skillyard.agent.sizes import as_json
from skillyard.context import Context
from skillyard.core.errors import SkillError
from skillyard.core.skills import Skill
from skillyard.core.values import JsonObject
from skillyard.engine import active_call

MAX_CHARACTERS = 2000
_RECALLED = 10


def memory_skills(memory: Memory) -> list[Skill]:
    def skill(
        action: Callable[[Facts, str], Awaitable[object]], description: str, argument: str, meaning: str
    ) -> Skill:
        async def run(arguments: JsonObject, ctx: Context) -> object:
            if not (text := arguments[argument].strip()):
                raise SkillError(f"The {argument} is empty.", "invalid_arguments")
            return await action(await memory.facts(active_call(ctx).step), text)

        return Skill(
            name=action.__name__,
            description=description,
            parameters=one_argument(argument, {"type": "string", "maxLength": MAX_CHARACTERS, "description": meaning}),
            run=run,
            idempotent=True,
            sequential=action is not recall,
            examples=[{"arguments": {argument: "The user likes tea."}, "error": "no_memory"}],
            source="bundled",
        )

    return [
        skill(remember, "Remember a fact for later tasks.", "fact", "One whole sentence that is clear by itself."),
        skill(recall, "Search the facts that were remembered.", "query", "What you want to know."),
        skill(forget, "Forget a remembered fact that is wrong or unwanted.", "fact", "The fact, word for word."),
    ]


async def remember(facts: Facts, text: str) -> str:
    await facts.add(text)
    return "Remembered."


async def recall(facts: Facts, query: str) -> list[JsonObject]:
    return [{"fact": fact.text, "date": f"{fact.time:%Y-%m-%d}"} for fact in await facts.search(query, _RECALLED)]


async def forget(facts: Facts, text: str) -> str:
    if await facts.remove(text):
        return "Forgotten."
    near = [fact.text for fact in await facts.search(text, 3)]
    hint = f" Did you mean {' or '.join(map(as_json, near))}?" if near else ""
    raise SkillError(
        f"No fact has these words, so none was forgotten.{hint}", "not_found", False, {"suggestions": near}
    )
