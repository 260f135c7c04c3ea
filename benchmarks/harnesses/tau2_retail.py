"""τ²-bench retail over HTTP: python -m benchmarks.harnesses.tau2_retail [--kills N]

It needs Python 3.12, and `pip install -e` of a clone of sierra-research/tau2-bench. Each task is seeded with the whole
database, and its final hash must be the one that τ²-bench's own environment has after the same calls.
"""

import os
from contextlib import suppress
from functools import partial

# τ²-bench imports LiteLLM, which would download a list of prices.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

from tau2.domains.retail.data_model import RetailDB
from tau2.domains.retail.environment import get_environment, get_tasks
from tau2.domains.retail.tools import RetailTools

from benchmarks.harnesses.episodes import Episode, main
from skillyard import Context, SkillError, skill


def skills():
    toolkit = RetailTools(None)

    def as_skill(name, tool):
        writes = toolkit.tool_mutates_state(name)

        async def run(ctx: Context, **arguments):
            tools = RetailTools(RetailDB.model_validate(await ctx.state().get("db")))
            try:
                return tools.use_tool(name, **arguments)
            except ValueError as error:
                raise SkillError(str(error)) from None
            finally:
                if writes:
                    await ctx.state().set("db", tools.db.model_dump())

        function = tool.openai_schema["function"]
        return skill(run, idempotent=not writes, **function)

    return {name: as_skill(name, tool) for name, tool in toolkit.get_tools().items()}


def is_right(actions, state):
    environment = get_environment()
    for action in actions:
        with suppress(ValueError):
            environment.make_tool_call(action.name, **action.arguments)
    return RetailTools(RetailDB.model_validate(state["db"])).get_db_hash() == environment.get_db_hash()


def episodes():
    seed = {"db": get_environment().tools.db.model_dump()}
    return [
        Episode(task.id, seed, [("", [(it.name, it.arguments) for it in actions])], partial(is_right, actions))
        for task in get_tasks()
        for actions in [task.evaluation_criteria.actions or []]
    ]


if __name__ == "__main__":
    main(__spec__.name, episodes)
