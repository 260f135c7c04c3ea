"""The bundled skill `run_code`: a model's Python, in Monty's sandbox, with the other skills as its functions."""

from importlib.util import find_spec

from skillyard.context import Context, port_of
from skillyard.core.policies import Limit
from skillyard.core.skills import Skill
from skillyard.core.values import JsonObject
from skillyard.sources.code.settings import CodeSettings

__all__ = ["CodeSettings", "code_skills"]

DESCRIPTION = (
    "Run Python that calls your other tools, to do many calls, or to loop over and filter their results, in one go. "
    "Each tool is an async function that takes keywords, as in `order = await get_order(id=7)`, and "
    '`await call("tool.name", {"id": 7})` reaches any tool by its name. `asyncio.gather` runs calls side by side, '
    'and a failed call raises an exception. `help("name")` prints a tool\'s signature and result type. '
    "You get the last expression's value and what was printed. "
    "There is no network, no file and no package, only such modules as json, re, math, datetime and collections."
)


def code_skills(settings: CodeSettings) -> list[Skill]:
    """None without the extra `code`."""

    async def run(arguments: JsonObject, ctx: Context) -> JsonObject:
        from skillyard.sources.code.program import Program

        return await Program(arguments["code"], port_of(ctx), settings).run()

    run_code = Skill(
        name="run_code",
        description=DESCRIPTION,
        parameters={
            "type": "object",
            "properties": {
                "code": {"type": "string", "minLength": 1, "description": "The program. It may await at its top level."}
            },
            "required": ["code"],
            "additionalProperties": False,
        },
        returns={
            "type": "object",
            "properties": {
                "value": {"description": "The last expression."},
                "output": {"type": "string", "description": "What it printed."},
            },
            "required": ["value", "output"],
        },
        run=run,
        timeout=settings.timeout,
        sequential=True,
        replayable=True,
        halts_on_unknown=True,
        limit=Limit("run_code", concurrent=settings.programs),
        examples=[{"arguments": {"code": "print('six')\n2 * 3"}, "result": {"value": 6, "output": "six\n"}}],
        source="bundled",
    )
    return [run_code] if find_spec("pydantic_monty") else []
