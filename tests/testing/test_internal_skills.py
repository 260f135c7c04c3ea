from skillyard import skill
from skillyard.testing import Harness
from tests.support.service import skillyard

FILE = """
from skillyard import Context, skill

@skill(internal=True, examples=[{"arguments": {}, "result": "real"}])
async def inner():
    return "real"

@skill(examples=[{"arguments": {}, "result": "mock", "mocks": {"calls": {"inner": "mock"}}}])
async def outer(ctx: Context):
    return await ctx.call("inner")
"""


def test_an_internal_skill_has_examples_and_mocks_and_no_table_asks(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/both.py").write_text(FILE)
    (tmp_path / "skillyard.toml").write_text("[policy.outer]\napproval = true")
    assert "2 passed, 0 failed" in skillyard(tmp_path, "test").stdout


async def test_the_harness_runs_an_internal_skill():
    assert await Harness().run(skill(lambda: 7, name="seven", internal=True)) == 7
