"""BFCL multi-turn base over HTTP: python -m benchmarks.harnesses.bfcl [--kills N]

It needs `pip install --no-deps bfcl-eval mpmath`. A task's state is BFCL's own objects, pickled.
"""

import ast
import base64
import inspect
import json
import pickle
from functools import partial
from importlib import import_module, resources

from bfcl_eval.constants.executable_backend_config import CLASS_FILE_PATH_MAPPING, MULTI_TURN_FUNC_DOC_FILE_MAPPING
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import state_checker
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils import execute_multi_turn_func_call

from benchmarks.harnesses.episodes import Episode, main
from skillyard import Context, skill
from tests.support.bfcl import _schema as json_schema

QUESTIONS = "BFCL_v4_multi_turn_base.json"


def rows(*path):
    return [json.loads(line) for line in resources.files("bfcl_eval").joinpath("data", *path).read_text().splitlines()]


def packed(instance):
    return base64.b64encode(pickle.dumps(instance)).decode()


def unpacked(text):
    return pickle.loads(base64.b64decode(text))


def skills():
    def as_skill(api, function):
        async def run(ctx: Context, **arguments):
            instance = unpacked(await ctx.state().get(api))
            result = getattr(instance, function["name"])(**arguments)
            await ctx.state().set(api, packed(instance))
            return result

        parameters = json_schema(function["parameters"])
        return skill(run, name=function["name"], description=function["description"], parameters=parameters)

    return {
        function["name"]: as_skill(api, function)
        for api in {api for row in rows(QUESTIONS) for api in row["involved_classes"]}
        for function in rows("multi_turn_func_doc", MULTI_TURN_FUNC_DOC_FILE_MAPPING[api])
    }


def as_call(source, apis):
    """An answer is Python, and may give arguments by position."""
    call = ast.parse(source, mode="eval").body
    name, classes = call.func.id, [getattr(import_module(CLASS_FILE_PATH_MAPPING[api]), api) for api in apis]
    _, *names = inspect.signature(next(getattr(it, name) for it in classes if hasattr(it, name))).parameters
    given = dict(zip(names, call.args, strict=False)) | {keyword.arg: keyword.value for keyword in call.keywords}
    return name, {key: ast.literal_eval(value) for key, value in given.items()}


def run_by_bfcl(row, sources, label):
    return execute_multi_turn_func_call(sources, row["initial_config"], row["involved_classes"], label, row["id"])[1]


def is_right(row, truth, state):
    expected = run_by_bfcl(row, [source for turn in truth for source in turn], "truth")
    return state_checker({api: unpacked(text) for api, text in state.items()}, expected)["valid"]


def episodes():
    truths = {row["id"]: row["ground_truth"] for row in rows("possible_answer", QUESTIONS)}
    return [
        Episode(
            row["id"],
            {api: packed(instance) for api, instance in run_by_bfcl(row, [], "seed").items()},
            [
                (said[0]["content"], [as_call(source, row["involved_classes"]) for source in sources])
                for said, sources in zip(row["question"], truths[row["id"]], strict=True)
            ],
            partial(is_right, row, truths[row["id"]]),
        )
        for row in rows(QUESTIONS)
    ]


if __name__ == "__main__":
    main(__spec__.name, episodes)
