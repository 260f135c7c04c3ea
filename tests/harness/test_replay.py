import json
import os
import subprocess
import sys

import pytest

from skillyard import Approval, Context, Provider, SkillError, hook, skill
from skillyard.core.errors import Interrupted
from skillyard.engine import Decision
from skillyard.runtime import Runtime
from skillyard.settings import Settings
from skillyard.testing import ScriptedModel
from skillyard.testing.recordings import read_recordings
from skillyard.testing.replay import replay
from tests.support.service import TASKS, call, outcomes, serving, skillyard


class Day:
    """Records traffic, and replays it. `effects` holds only what happened after the recording."""

    def __init__(self, folder):
        self.folder, self.effects, self.settings = folder, [], {"bundled": True}

    async def record(self, skills, *batches, answer=("approve",), model=None, **additional_input):
        async with serving(self.folder / "data", *skills, model=model, **self.settings) as client:
            task = await client.create_task(**additional_input)
            await client.post(f"{TASKS}/{task}/artifacts", files={"file": ("given.txt", b"given")})
            for batch in batches:
                step = await client.step(task, **batch if isinstance(batch, dict) else {"calls": batch})
                while asked := step["additional_output"]["interactions"]:
                    step = (await client.answer(task, asked[0], *answer)).json()
            (self.folder / "day.jsonl").write_bytes((await client.get(f"/v1/tasks/{task}/export")).content)
        self.recorded, self.effects[:] = list(self.effects), []
        return outcomes(step)

    async def replay(self, skills, ignore=(), approver=None, **settings):
        settings = Settings(data=str(self.folder / "none"), skills=(), **settings)
        (recording,) = read_recordings(self.folder / "day.jsonl", self.settings.get("limits", {}).get(INLINE, 2**20))
        async with Runtime(settings, "inspect", Provider(skills).catalog) as runtime:
            replayed = await replay(runtime, recording, ignore, approver)
        assert not (self.folder / "none").exists()
        return [f"{difference.name}: {difference.message}" for difference in replayed.differences]

    def skill(self, name, result=None, **options):
        async def run(**arguments):
            self.effects.append(name)
            if isinstance(result, Exception):
                raise result
            return result

        return skill(run, name=name, **{"parameters": {"type": "object"}} | options)


INLINE = "inline_result_bytes"
NEEDS_ID = {"type": "object", "required": ["id"]}


@pytest.fixture
def day(tmp_path):
    return Day(tmp_path)


def parent(name, *children, **options):
    async def run(ctx: Context):
        return [await ctx.call(*[child] if isinstance(child, str) else child) for child in children]

    return skill(run, name=name, **options)


async def test_each_kind_of_difference_is_found_and_no_effect_is_repeated(day):
    then = [day.skill("price", {"total": 5}, idempotent=True), day.skill("tax", 1, idempotent=True)]
    then += [day.skill("charge"), day.skill("ship"), day.skill("find", parameters=NEEDS_ID)]
    await day.record(then, *([call(it.name)] for it in then))
    assert await day.replay(then) == []
    assert day.effects == ["price", "tax"]

    now = [day.skill("price", {"total": 6}, idempotent=True), day.skill("tax", SkillError("No."), idempotent=True)]
    now += [day.skill("charge", parameters=NEEDS_ID), day.skill("find", idempotent=True)]
    price, tax, charge, ship, find = await day.replay(now)
    assert price == "price: The result at /total was 5, and is 6."
    assert tax == "tax: It had a result, and now has the error skill_error: No."
    assert charge.startswith("charge: Invalid arguments. id")
    assert ship.startswith("ship: There is no skill named 'ship'.")
    assert find == "find: It had the error invalid_arguments, and would now be accepted."
    assert day.effects == ["price", "tax"] * 2


@pytest.mark.parametrize(
    ("ignore", "left"),
    [
        ([], 3),
        (["at"], 1),
        (["list:a?"], 1),
        (["other:at"], 3),
        (["/items/*/at"], 2),
        (["list:/at", "id"], 1),
        (["list:*"], 0),
        (["items"], 1),
    ],
)
async def test_fields_can_be_ignored(day, ignore, left):
    then, now = (day.skill("list", {"at": n, "items": [{"at": n, "id": n}]}, idempotent=True) for n in (1, 2))
    await day.record([then], [call("list")])
    assert len(await day.replay([now], ignore)) == left


async def test_children_with_effects_get_their_recorded_outcomes_at_any_depth(day):
    @skill(idempotent=True)
    async def careful(ctx: Context):
        with pytest.raises(SkillError, match="Declined") as raised:
            await ctx.call("decline")
        return raised.value.code

    inner = parent("inner", ("charge", {"n": 1}), "read", ("charge", {"n": 2}), "careful", idempotent=True)
    skills = [day.skill("charge", "paid", internal=True), day.skill("read", 7, idempotent=True), inner, careful]
    skills += [day.skill("decline", SkillError("Declined.", "declined")), parent("outer", "inner", idempotent=True)]
    assert await day.record(skills, [call("outer")]) == [[["paid", 7, "paid", "declined"]]]
    assert (await day.replay(skills), day.effects) == ([], ["read"])

    skills[2] = parent("inner", ("charge", {"n": 3}), "read", idempotent=True)
    found = await day.replay(skills, ["outer:*"])
    assert found[0] == "charge: The argument at /n was 1, and is 3."
    assert found[1:] == ["charge: Its parent no longer makes this call."]
    skills[2] = parent("inner", "wire", idempotent=True)
    found = await day.replay([*skills, day.skill("wire")])
    assert "It now calls wire with {}, which is not in the record" in found[0]
    assert day.effects == ["read", "read"]


async def test_a_changed_child_is_caught_under_a_parent_that_does_not_run(day):
    others = [parent("order", "price", "charge", replayable=True), day.skill("charge")]
    await day.record([*others, day.skill("price", 1, idempotent=True, internal=True)], [call("order")])
    found = await day.replay([*others, day.skill("price", 2, idempotent=True, internal=True)])
    assert (found, day.effects) == (["price: The result was 1, and is 2."], ["price"])


@pytest.mark.parametrize("is_child", [False, True])
@pytest.mark.parametrize(
    ("then", "now", "settings"),
    [
        ({"approval": True}, {}, {}),
        ({}, {"approval": True}, {}),
        ({}, {"approval": Approval(when=lambda arguments: 1 / 0)}, {}),
        ({}, {}, {"approval": ("wip*",)}),
        ({}, {"credentials": ["bank"]}, {}),
        ({"idempotent": False}, {}, {}),
        ({}, {"idempotent": False, "replayable": True}, {}),
    ],
)
async def test_a_guarded_call_does_not_run_and_neither_do_its_children(day, then, now, settings, is_child):
    def skills(options):
        async def wipe(ctx: Context):
            day.effects.append("wipe")
            return await ctx.call("delete")

        wipe = skill(wipe, **{"idempotent": True} | options)
        return [wipe, day.skill("delete", 1, idempotent=True), parent("outer", "wipe", idempotent=True)]

    await day.record(skills(then), [call("outer" if is_child else "wipe")])
    assert await day.replay(skills(now), **settings) == []
    is_only_not_idempotent = "idempotent" in then | now
    assert day.effects == (["delete"] if is_only_not_idempotent and not is_child else [])


async def test_nothing_is_undone_again_and_what_was_undone_is_not_done_again(day):
    skills = [day.skill("charge", undo="refund"), day.skill("reserve", idempotent=True, undo="release")]
    skills += [day.skill(name, idempotent=True) for name in ("refund", "release")]
    skills += [day.skill("check", SkillError("No."), idempotent=True)]
    skills += [parent("order", "charge", "reserve", "check", idempotent=True, on_failure="undo")]
    batch = {"calls": [call("charge"), call("reserve"), call("check")], "mode": "sequential", "on_failure": "undo"}
    await day.record(skills, batch, [call("order")])
    assert day.recorded == ["charge", "reserve", "check", "release", "refund"] * 2
    assert (await day.replay(skills), day.effects) == ([], ["check", "check"])


async def test_a_failure_that_is_new_undoes_nothing_that_was_recorded(day):
    skills = [day.skill("charge", undo="refund"), day.skill("refund", idempotent=True)]
    skills += [parent("order", "charge", "check", idempotent=True, on_failure="undo")]
    await day.record([*skills, day.skill("check", idempotent=True)], [call("order")])
    (found,) = await day.replay([*skills, day.skill("check", SkillError("No."), idempotent=True)])
    assert (found[:42], day.effects) == ("order: It had a result, and now has the er", ["check"])


async def test_an_unknown_call_is_neither_run_nor_reconciled(day):
    skills = [day.skill("charge", Interrupted("Lost."), reconcile="settle"), parent("order", "charge", idempotent=True)]
    skills += [day.skill("settle", SkillError("Who knows?"), idempotent=True)]
    await day.record(skills, [call("charge")], [call("order")])
    assert day.recorded == ["charge", "settle"] * 2
    assert (await day.replay(skills), day.effects) == ([], [])


async def test_calls_that_never_ran_do_not_run_and_hooks_stay_silent(day):
    @hook("start")
    def audit(info):
        day.effects.append("audit")
        if info.name == "delete":
            raise SkillError("Not you.")

    skills = [day.skill(name, idempotent=True) for name in ("delete", "later", "read")]
    skills += [audit, parent("outer", "delete", idempotent=True)]
    await day.record(skills, [call("delete", "a"), call("later", after=["a"]), call("read"), call("outer")])
    assert (await day.replay(skills), day.effects) == ([], ["read"])


async def test_a_call_keeps_the_ids_that_make_it_idempotent(day):
    @skill(idempotent=True)
    async def charge(ctx: Context, n: int = 0):
        day.effects.append((ctx.idempotency_key, ctx.task_id, ctx.call_id))

    skills = [charge, parent("sure", "charge", ("charge", {"n": 1}), idempotent=True), parent("order", "charge")]
    await day.record(skills, [call("charge")], [call("charge")], [call("sure")], [call("order")])
    assert (await day.replay(skills), day.effects) == ([], day.recorded)
    assert len(set(day.effects)) == 5


async def test_a_call_sees_the_state_and_files_that_it_saw_then(day):
    @skill
    async def write(ctx: Context, text: str):
        day.effects.append("write")
        await ctx.state().update("log", lambda log: [*log, text])
        await ctx.state().delete("gone")
        await ctx.files.write("note.txt", text)

    @skill(idempotent=True)
    async def read(ctx: Context, write: str = ""):
        if write:
            await ctx.call("write", {"text": write})
        files = [(await ctx.files.read(file.path)).decode() for file in await ctx.files.list()]
        return [(await ctx.state().get("log"))[-2:], await ctx.state().get("gone"), files]

    steps = [call("read")], [call("write", text="a")], [call("read")], [call("read", write="b")]
    seed = {"log": [str(n) for n in range(9000)], "gone": 1}
    assert await day.record([write, read], *steps, state=seed) == [[["a", "b"], None, ["given", "b"]]]
    assert (await day.replay([write, read]), day.effects) == ([], [])


async def test_answers_pauses_and_a_models_replies_come_from_the_record(day):
    @skill(idempotent=True)
    async def quiz(ctx: Context):
        await ctx.sleep(0.01)
        return [await ctx.ask("Which?", choices=["red", "blue"]), await ctx.model.invoke("Say a word.")]

    recorded = await day.record([quiz], [call("quiz")], answer=("submit", "blue"), model=ScriptedModel("Harbour"))
    assert (recorded, await day.replay([quiz])) == ([["blue", "Harbour"]], [])


async def test_large_results_and_arguments_are_compared_whole(day):
    @skill(idempotent=True)
    async def count(items: list[int]) -> int:
        return len(items)

    day.settings["limits"] = {INLINE: 2000}
    then, now = (day.skill("many", [*range(2000), last], idempotent=True) for last in (0, 1))
    await day.record([then, count], [call("many", "a"), call("count", items={"$result": "a"})])
    assert await day.replay([now, count]) == ["many: The result at /2000 was 0, and is 1."]


async def test_a_fork_has_its_sources_files_and_runs_none_of_the_calls_that_it_inherited(day):
    skills = [day.skill("before", idempotent=True), day.skill("after", idempotent=True)]
    async with serving(day.folder / "data", *skills, bundled=True) as client:
        source = await client.create_task()
        await client.step(source, calls=[call("before"), call("write_file", path="a.txt", content="kept")])
        fork = (await client.ok("POST", f"/v1/tasks/{source}/fork"))["task_id"]
        step = await client.step(fork, calls=[call("after"), call("read_file", path="a.txt")])
        (day.folder / "day.jsonl").write_bytes((await client.get(f"/v1/tasks/{fork}/export")).content)
    assert "kept" in str(outcomes(step))
    for approver in None, lambda _: Decision("deny"):
        day.effects.clear()
        assert (await day.replay(skills, approver=approver), day.effects) == ([], ["after"])


@pytest.mark.parametrize("action", ["approve", "deny"])
async def test_live_runs_effects_and_asks_again_but_never_with_redacted_arguments(day, action):
    skills = [day.skill("charge", approval=True), day.skill("note"), day.skill("login", idempotent=True)]
    await day.record(skills, [call("charge")], [call("note")], [call("login", token="Bearer [redacted]")])
    assert (await day.replay(skills), day.effects) == ([], [])
    asked = []
    found = await day.replay(skills, approver=lambda question: asked.append(question.title) or Decision(action))
    assert asked == ["Run charge?"]
    assert (len(found), day.effects) == ((0, ["charge", "note"]) if action == "approve" else (1, ["note"]))


SHOP = """
from pathlib import Path
from skillyard import skill

@skill(idempotent=True)
def price(item: str) -> dict:
    return {"item": item, "total": 5}

@skill(approval=True)
def charge() -> None:
    with Path("charges").open("a") as file:
        file.write("x")
"""


def test_from_the_command_line_and_under_pytest(tmp_path):
    def run_pytest(*arguments):
        command = [sys.executable, "-m", "pytest", "-q", "--skillyard", "-k", "day", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/shop.py").write_text(SHOP)
    (tmp_path / "tasks.jsonl").write_text('{"input": "Not an export."}\n')
    skillyard(tmp_path, "call", "price", '{"item": "thé\\u2028"}')
    skillyard(tmp_path, "call", "charge", input="approve\n")
    exported = skillyard(tmp_path, "export", "--since", "2020-01-01").stdout
    first, second = (json.loads(line)["task_id"] for line in exported.split("\n")[:-1])
    assert skillyard(tmp_path, "export", first, second).stdout == exported
    missing = skillyard(tmp_path, "export", first, "nope")
    assert (missing.returncode, missing.stdout) == (2, "")
    (tmp_path / "day.jsonl").write_bytes(exported.replace("\n", "\r\n").encode("utf-16"))

    same = skillyard(tmp_path, "replay", "day.jsonl")
    assert (same.returncode, same.stdout) == (0, "Tasks: 2. Calls: 2, of which 1 ran. Differences: 0.\n")
    (tmp_path / "skills/shop.py").write_text(SHOP.replace("5", "60"))
    changed = skillyard(tmp_path, "replay", "day.jsonl")
    assert changed.returncode == 1 and first in changed.stdout and "/total was 5, and is 60" in changed.stdout
    assert "1 failed, 1 passed" in run_pytest().stdout
    assert "2 passed" in run_pytest("day.jsonl", "--skillyard-ignore", "total").stdout
    assert (tmp_path / "charges").read_text() == "x"

    live = skillyard(tmp_path, "replay", "day.jsonl", "--live", "--ignore", "total", "--json", input="eh\napprove\n")
    assert json.loads(live.stdout) == {"calls": 2, "ran": 2, "differences": []}
    (tmp_path / "cut.jsonl").write_text(exported + exported[:100])
    cut = skillyard(tmp_path, "replay", "cut.jsonl", "--live", input="approve\n")
    assert (cut.returncode, "line 3" in cut.stderr, (tmp_path / "charges").read_text()) == (2, True, "xx")


APART = """
import os
from pathlib import Path
from skillyard import Context, skill

def note(text):
    with Path(__file__).with_name("notes").open("a") as file:
        print(text, file=file)

@skill(isolated=True)
def charge() -> str:
    note("charge")
    return "paid"

@skill(isolated=True, idempotent=True)
async def order(ctx: Context) -> list:
    note(f"order in a {'worker' if os.getppid() != TESTS else 'command'}")
    return [await ctx.call("charge"), 1]
"""


def test_neither_a_worker_nor_a_models_code_repeats_an_effect(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/apart.py").write_text(source := APART.replace("TESTS", str(os.getpid())))
    ran = skillyard(tmp_path, "call", "run_code", json.dumps({"code": "[await charge(), await order()]"}))
    assert json.loads(ran.stdout)["value"] == ["paid", ["paid", 1]]
    (tmp_path / "day.jsonl").write_text(skillyard(tmp_path, "export", "--since", "2020-01-01").stdout)
    (tmp_path / "skills/notes").unlink()
    (tmp_path / "skills/apart.py").write_text(source.replace(", 1]", ", 2]"))

    found = json.loads(skillyard(tmp_path, "replay", "day.jsonl", "--json").stdout)
    assert [difference["message"] for difference in found["differences"]] == ["The result at /1 was 1, and is 2."]
    assert (tmp_path / "skills/notes").read_text() == "order in a worker\n"
