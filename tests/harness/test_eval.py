import asyncio
import json
import signal
from collections import Counter

import msgspec
import pytest

from skillyard import Context, Provider, skill
from skillyard.core.errors import InvalidRequest, ModelError
from skillyard.runtime import Runtime
from skillyard.settings import Settings
from skillyard.testing import ScriptedModel
from skillyard.testing.evaluation import Evaluation, read_tasks
from skillyard.testing.expectations import Text
from tests.support.data import ROOT
from tests.support.model_server import HANG, ModelServer, calls, says, stream
from tests.support.service import COMMAND, environment, skillyard, until


@skill
async def restock(ctx: Context, item: str, count: int) -> int:
    """Add to the stock."""
    return await ctx.state().update(item, lambda left: left + count)


@skill(approval=True)
async def launch() -> None:
    """Do something grave."""


@skill
async def wait(ctx: Context) -> None:
    """Never end."""
    await asyncio.Event().wait()


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def write(path, *tasks):
    path.write_text("".join(f"{json.dumps(task)}\n" for task in tasks))
    return path


@pytest.fixture
def runtime(tmp_path):
    def make(*turns):
        settings = Settings(data=str(tmp_path / "data"), skills=())
        return Runtime(settings, "work", Provider([restock, launch, wait]).catalog, ScriptedModel(*turns))

    return make


@pytest.fixture
def score(tmp_path, runtime):
    async def run(tasks, *turns, k=1, seconds=30):
        async with runtime(*turns) as started:
            evaluation = Evaluation(started.engine, write(tmp_path / "tasks.jsonl", *tasks), k, 1, seconds)
            await evaluation.begin(afresh=False)
            return await evaluation.run(lambda _: None)

    return run


@pytest.mark.parametrize(
    ("expect", "fault"),
    [
        ({"answer": 12, "state": {"tea": 12.0, "none": None}, "calls": ["restock", "write_file"]}, None),
        ({"answer": ["TEA", "12"], "calls": [call("restock", count=2)]}, None),
        ({"files": {"./out.txt": "a\r\nb", "in.txt": {"contains": "given"}, "other": None}}, None),
        ({"answer": 1}, 'The answer lacks "1". It is "We have 12 tea."'),
        ({"answer": {"equals": "12"}}, "should be"),
        ({"answer": {"matches": "^12"}}, "does not match"),
        ({"state": {"tea": 10}}, "The state at /tea should be 10, and is 12."),
        ({"calls": ["write_file", "restock"]}, "No call of restock succeeded in its place"),
        ({"calls": [call("restock", count=3)]}, 'No call of restock with {"count":3}'),
        ({"calls": ["calculate"]}, "No call of calculate"),
        ({"calls": []}, "It should make no call"),
        ({"files": {}}, "It should write no file, and wrote out.txt."),
        ({"files": {"out.txt": "a"}}, "The file out.txt should be"),
        ({"files": {"out.txt": None}}, "should not be there"),
        ({"files": {"other": ""}}, "is missing"),
    ],
)
async def test_what_is_expected(score, expect, fault):
    task = {"input": "Restock.", "seed": {"tea": 10}, "files": {"in.txt": "It was given."}, "expect": expect}
    first = [call("restock", item="tea", count="2"), call("calculate")]
    found = await score([task], first, call("write_file", path="out.txt", content="a\nb\n"), "We have 12 tea.")
    (attempt,) = found.attempts
    assert (attempt.turns, attempt.repairs, attempt.refused_calls) == (3, 1, 1) and attempt.usage.output_tokens
    assert attempt.passed == (fault is None) and (fault or "") in " ".join(attempt.faults)


@pytest.mark.parametrize(
    ("text", "word", "holds"),
    [
        *((text, "12361", True) for text in ("12,361.", "€12361.00", "**12361**", "１２３６１", "x-12361")),
        *((text, "12361", False) for text in ("112361", "12361.5", "0.12361", "-12361", "12,361,000", "1,2361")),
        ("It is 2.50 each", "2.5", True),
        ("It is -4.", "-4", True),
        ("He SWAM.", "swam", True),
        ("A swamp.", "swam", False),
        ("Un café", "caf", False),
        ("Непал", "пал", False),
        ("首都は東京です", "東京", True),
        ("答えは42です", "42", True),
        ("Use C++\nnow", "c++ now", True),
    ],
)
def test_words_and_numbers_are_found_whole(text, word, holds):
    assert (list(Text(contains=word).faults("It", text)) == []) == holds


async def test_pass_k_is_the_chance_that_k_attempts_all_pass(score):
    tasks = [{"id": name, "input": "Well?", "expect": {"answer": "yes"}} for name in ("sure", "shaky")]
    found = await score(tasks, "yes", "yes", "yes", ModelError("It is down."), "yes", "yes", k=3)
    assert (found.passed, found.failed, found.pass_rate) == (5, ["shaky"], pytest.approx(5 / 6))
    assert found.pass_k == pytest.approx({1: 5 / 6, 2: (1 + 1 / 3) / 2, 3: 1 / 2})
    assert found.attempts[3].faults == ["The task failed with model_error: It is down."]


async def test_questions_are_denied_unless_an_answer_is_given(score):
    task = {"input": "Go.", "expect": {"calls": ["launch"]}}
    tasks = [task, task | {"answers": ["approve"]}, task | {"answers": ["what?"]}]
    found = await score(tasks, *[call("launch"), "Done."] * 3)
    assert (found.failed, found.refused_calls) == (["line 1", "line 3"], 2)


async def test_an_attempt_that_takes_too_long_is_cancelled(score):
    found = await score([{"input": "Go.", "expect": {"answer": "x"}}], call("wait"), seconds=0.5)
    assert found.attempts[0].faults == ["The task was cancelled. An attempt may take 0.5 s."]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"input": "a", "expect": {"answer": "b"}', "one whole JSON object"),
        ("[]", "Expected `object`"),
        ('{"input": "a"}', "`expect`"),
        ('{"input": "a", "expect": {}}', "one or more of"),
        ('{"input": "a", "expect": {"answer": " "}}', "some text"),
        ('{"input": "a", "expect": {"anser": "b"}}', "anser"),
        ('{"input": "a", "expect": {"answer": {"matches": "("}}}', "no regular expression"),
        ('{"input": "a", "expect": {"calls": ["restok"]}}', "Did you mean 'restock'"),
        ('{"input": "a", "expect": {"calls": []}, "id": 1}', "earlier task has the id"),
        ('{"input": "a", "expect": {"calls": []}, "files": {"../x": ""}}', "outside"),
        ('{"input": "a", "expect": {"calls": []}, "files": {"x": "", "x/y": ""}}', "both a file and a folder"),
        ('{"input": "a", "expect": {"calls": []}, "additional_input": {"max_steps": 0}}', "max_steps"),
        ('{"input": "a", "expect": {"calls": []}, "additional_input": {"calls": []}}', "model chooses"),
    ],
)
async def test_a_bad_line_is_named(tmp_path, runtime, line, fault):
    (tmp_path / "tasks.jsonl").write_text(f'{{"id": "1", "input": "a", "expect": {{"answer": "b"}}}}\n\n{line}\n')
    async with runtime() as started:
        with pytest.raises(InvalidRequest, match=r"line 3: .* Nothing ran\.") as raised:
            read_tasks(tmp_path / "tasks.jsonl", started.engine)
    assert fault in raised.value.message


async def test_the_embedded_models_tasks_can_be_read(runtime):
    async with runtime() as started:
        assert len(read_tasks(ROOT / "benchmarks/agent_tasks.jsonl", started.engine)) == 20


NOTE = """
from pathlib import Path
from skillyard import skill

@skill
def note(text: str) -> None:
    with Path("notes").open("a") as file:
        print(text, file=file)
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
async def test_a_stopped_run_is_carried_on_and_repeats_nothing(tmp_path, stop):
    def reply(request):
        _, asked, *later = request.body["messages"]
        if not later:
            return calls(("note", {"text": asked["content"]}))
        return stream(HANG) if is_stuck and asked["content"] >= "3" else says(f"Noted {asked['content']}.")

    def notes():
        return Counter((tmp_path / "notes").read_text().split()) if (tmp_path / "notes").exists() else {}

    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/note.py").write_text(NOTE)
    (tmp_path / "skillyard.toml").write_text("limits = { drain_seconds = 0.1, lease_seconds = 2 }")
    write(tmp_path / "tasks.jsonl", *({"id": n, "input": str(n), "expect": {"answer": min(n, 5)}} for n in range(7)))
    async with ModelServer(*[reply] * 100) as server:
        is_stuck, model = True, ["--model", "openai:m", "--model-url", server.url]
        arguments = ["eval", "tasks.jsonl", "--concurrency", "2", *model]
        first = await asyncio.create_subprocess_exec(
            *COMMAND,
            *arguments,
            cwd=tmp_path,
            env=environment(tmp_path, [], {}),
            # A shell's background job, which this test may be, ignores SIGINT and passes that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        await until(lambda: len(server.requests) == 10, 90)
        first.send_signal(stop)
        assert await first.wait() != 0

        is_stuck = False
        second = await asyncio.to_thread(skillyard, tmp_path, *arguments, "--json")
        found = msgspec.json.decode(second.stdout)
        assert (second.returncode, found["passed"], found["failed"]) == (1, 6, ["6"])
        assert "Carrying on" in second.stderr and "[7/7]" in second.stderr
        assert notes() == dict.fromkeys("0123456", 1)

        third = await asyncio.to_thread(skillyard, tmp_path, *arguments, "--require", "0.8")
        assert (third.returncode, notes()) == (0, dict.fromkeys("0123456", 2))
        assert "FAIL 6 (task " in third.stdout and "85.7%  6 of 7" in third.stdout
