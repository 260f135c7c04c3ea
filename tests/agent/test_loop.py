import asyncio
import json
import subprocess
import sys
from datetime import UTC

import pytest

from skillyard import Context, skill
from skillyard.agent.settings import AgentSettings
from skillyard.core.errors import Error, Unavailable
from skillyard.core.models import Completion, Message, Usage
from skillyard.engine import one_chunk
from skillyard.models import ModelSettings, open_model
from skillyard.testing.scripted import ScriptedModel
from tests.support.agents import ANYONE, call, text_of
from tests.support.model_server import BREAK, HANG, ModelServer, calls, chunk, piece, plain, says, stream

CUT_OFF = Completion(Message("assistant", "I will"), Usage(), Error("unreadable_reply", "It was cut off.", True))


@skill
async def save(path: str, ctx: Context) -> None:
    """Write an empty file."""
    await ctx.files.write(path, "")


@skill(approval=True)
async def pay() -> str:
    """Pay the bill."""
    return "paid"


async def upload(process, task, path):
    stored = await process.engine.store_upload(await process.engine.task(ANYONE, task), one_chunk(b"1"))
    await process.engine.add_upload(ANYONE, task, stored, path)


def said(prompt):
    return [(message.role, message.text) for message in prompt.messages]


async def test_results_and_errors_go_back_to_the_model_and_its_answer_ends_the_task(start):
    model = ScriptedModel(["Adding up.", call("add", a=2, b=3), call("fail")], "It is 5.")
    process = start(model)
    task = await process.task("Add 2 and 3.")
    first, last = await process.step(task), await process.step(task)

    assert (first.is_last, last.is_last, last.output) == (False, True, "It is 5.")
    assert said(model.prompts[1]) == [
        ("user", "Add 2 and 3."),
        ("assistant", "Adding up."),
        ("tool", "5"),
        ("tool", "Error (skill_error): The disk is full."),
    ]
    deltas = [(it["reply_id"], it["text"], it["replace"]) for it in await process.events(task, "reply.delta")]
    assert deltas == [(first.step_id, "Adding up.", False), (last.step_id, "It is 5.", False)]
    usage = (await process.engine.task(ANYONE, task)).progress.usage
    assert usage == first.additional_output.usage + last.additional_output.usage != Usage()


async def test_the_prompt_tells_who_what_and_when_and_only_grows(start):
    model = ScriptedModel(call("save", path="new.txt"), call("add", a=1, b=1), "Done.")
    process = start(model, skills=[save], settings=AgentSettings("Ada", "a bookkeeper", ("Balance the books",)))
    task = await process.task(instructions="Answer in Welsh.")
    await upload(process, task, "in/ledger.csv")
    await process.finish(task)

    first, _, last = model.prompts
    began = (await process.engine.task(ANYONE, task)).created_at.astimezone(UTC)
    for part in "Ada, a bookkeeper", "Balance the books", "Answer in Welsh.", "in/ledger.csv", f"{began:%Y-%m-%d}":
        assert part in first.system
    assert (last.system, last.tools) == (first.system, first.tools)
    assert last.messages[:3] == model.prompts[1].messages


async def test_a_file_uploaded_later_is_named_without_changing_the_start(start):
    model = ScriptedModel(call("add", a=1, b=1), "Done.")
    process = start(model)
    task = await process.task()
    await process.step(task)
    await upload(process, task, "late.csv")
    await process.step(task)
    assert "late.csv" in text_of(model.prompts[1])
    assert model.prompts[1].system == model.prompts[0].system


async def test_feedback_and_steering_are_heard_once_whichever_process_takes_the_turn(start):
    model = ScriptedModel(call("add", a=1, b=1), call("pay"), call("add", a=2, b=2), "Done.", "Still done.")
    one, other = start(model, skills=[pay]), start(model, skills=[pay])
    task = await one.task("Begin.")
    await one.step(task)
    await one.engine.steer(ANYONE, task, "Hurry.")
    await one.step(task, "Pay now.")
    await other.step(task, "approve")
    await other.step(task, "Add more.")
    await one.step(task)
    await start(model).step(task, "Sure?")

    heard = [text for _, text in said(model.prompts[3]) if text]
    assert heard == ["Begin.", "2", "Hurry.", "Pay now.", "paid", "Add more.", "4"]
    assert model.prompts[4].messages[:-2] == model.prompts[3].messages


async def test_a_task_with_no_input_starts_from_its_first_step(start):
    model = ScriptedModel("Hello.")
    process = start(model)
    await process.step(await process.task(""), "Hi.")
    assert said(model.prompts[0]) == [("user", "Hi.")]


@pytest.mark.parametrize("reply", ["", " \n", CUT_OFF], ids=["empty", "blank", "cut off"])
async def test_an_unusable_reply_is_no_answer_and_is_not_asked_for_without_end(start, reply):
    model = ScriptedModel(reply, reply, reply, "Here it is.")
    process = start(model)
    task = await process.task()
    first = await process.step(task)
    assert (first.is_last, first.additional_output.error.code) == (False, "unreadable_reply")

    error = (await process.finish(task)).additional_output.error
    assert (error.code, error.retryable, len(model.prompts)) == ("model_error", True, 3)
    assert said(model.prompts[1])[-1] == ("user", first.additional_output.error.message)
    assert (await process.step(task)).output == "Here it is."


@pytest.mark.parametrize(
    "turns",
    [
        [call("fail")] * 3,
        [call("fail", attempt="1")] * 3,
        [call("no_such_skill")] * 3,
        [call("fail", attempt=1), call("fail", attempt=2)] * 2 + [call("fail", attempt=1)],
        [call("add", a=1, b=1), call("fail")] * 3,
    ],
    ids=["same", "repaired", "unknown", "alternating", "with an idle success"],
)
async def test_a_model_that_repeats_a_failing_call_is_warned_then_stopped_until_new_input(start, turns):
    model = ScriptedModel(*turns, turns[-1], "I give up.")
    process = start(model)
    task = await process.task()
    error = (await process.finish(task)).additional_output.error

    assert (error.code, len(model.prompts)) == ("repeated_failure", len(turns))
    assert "Do not repeat it" in text_of(model.prompts[-1])
    assert (await process.finish(task, "Try once more.")).output == "I give up."


async def test_a_call_may_keep_failing_while_the_model_makes_progress(start):
    turns = [turn for number in range(5) for turn in (call("fail"), call("add", a=number, b=1))]
    process = start(ScriptedModel(*turns, [call("fail")] * 3, "Done."))
    assert (await process.finish(await process.task())).output == "Done."


async def test_a_turn_repeated_after_a_crash_replaces_its_text(start):
    async with ModelServer(stream(chunk(content="Half of"), HANG)) as server:
        model = open_model("main", ModelSettings("openai:m", url=server.url))
        crashed = start(model, drain_seconds=0.01)
        task = await crashed.task()
        with crashed.services.wakeups.watch(task) as wakeup:
            step = asyncio.ensure_future(crashed.step(task, "Go on."))
            async with asyncio.timeout(5):
                while not await crashed.events(task, "reply.delta"):
                    await wakeup.wait(1)
        await crashed.aclose()
        with pytest.raises(Unavailable):
            await step
        await model.aclose()

    model = ScriptedModel("All of it.")
    process = start(model)
    assert (await process.step(task)).output == "All of it."
    deltas = [(it["text"], it["replace"]) for it in await process.events(task, "reply.delta")]
    assert deltas == [("Half of", False), ("All of it.", True)]
    assert said(model.prompts[0]) == [("user", "Do the job."), ("user", "Go on.")]


HALF_A_CALL = piece("add", '{"a": 1, "b": 2', id="x", index=0)
OVERFLOW = plain({"error": {"code": "context_length_exceeded", "message": "maximum context length is 8"}}, 400)


@pytest.mark.parametrize(
    ("replies", "code", "text"),
    [
        ([plain({"error": {"message": "Incorrect API key"}}, 401)], "model_error", "Try again."),
        ([plain({"error": {"message": "Slow down"}}, 429)], "model_error", None),
        ([stream(HANG)], "model_error", None),
        ([stream(HALF_A_CALL, BREAK)], "model_error", None),
        ([stream(HALF_A_CALL, {"error": {"message": "It broke", "code": 500}})], "model_error", None),
        ([stream(HALF_A_CALL, chunk("length"))], "unreadable_reply", None),
        ([OVERFLOW, OVERFLOW], "model_error", None),
    ],
    ids=["wrong key", "429", "slow", "dropped", "error in mid-stream", "cut off", "overflow"],
)
async def test_a_failing_provider_runs_nothing_and_the_task_goes_on_afterwards(start, replies, code, text):
    async with ModelServer(calls(("add", {"a": 5, "b": 5})), *replies, says("It is 10.")) as server:
        model = open_model("main", ModelSettings("openai:m", url=server.url, retries=0, timeout=0.5))
        process = start(model)
        task = await process.task()
        await process.step(task)
        failed, last = await process.step(task), await process.step(task, text)
        await model.aclose()

    assert (failed.additional_output.error.code, failed.additional_output.results) == (code, [])
    assert (last.output, len(await process.events(task, "call.started"))) == ("It is 10.", 1)
    roles = [message["role"] for message in server.requests[-1].body["messages"]]
    assert roles[:4] == ["system", "user", "assistant", "tool"] and set(roles[4:]) <= {"user"}


@pytest.mark.parametrize("reason", ["content_filter", "refusal"])
async def test_a_refusal_ends_the_task_and_is_not_asked_for_again(start, reason):
    async with ModelServer(stream(piece("add", '{"a": 1, "b": 2}', id="x"), chunk(reason)), says("Hi")) as server:
        model = open_model("main", ModelSettings("openai:m", url=server.url))
        process = start(model)
        output = (await process.finish(await process.task())).additional_output
        await model.aclose()
    assert (output.error.code, output.error.retryable, output.error.details) == (
        "model_error",
        False,
        {"reason": "refusal"},
    )
    assert (output.results, len(server.requests)) == ([], 1)


TRACED = """
import asyncio, json, pathlib, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from skillyard.agent.settings import SubAgentSettings
from skillyard.testing.scripted import ScriptedModel
from tests.support.agents import AgentProcess, call

async def main():
    model = ScriptedModel(call("poet", task="Rhyme."), "Time.")
    process = AgentProcess(pathlib.Path(sys.argv[1]), model, agents={"poet": SubAgentSettings("Rhymes.")})
    await process.finish(await process.task())
    await process.aclose()

provider, spans = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(export.SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
asyncio.run(main())
names = {span.context.span_id: span.name for span in spans.get_finished_spans()}
print(json.dumps([
    [span.name, names[span.parent.span_id], span.attributes.get("error.type")]
    for span in spans.get_finished_spans() if span.parent
]))
"""


def test_each_agent_has_a_span_around_its_chats(tmp_path, pytestconfig):
    # A process can set its tracer provider only once.
    printed = subprocess.check_output([sys.executable, "-c", TRACED, tmp_path], cwd=pytestconfig.rootpath)
    assert json.loads(printed) == [
        ["chat scripted", "invoke_agent Skillyard", None],
        ["invoke_agent Skillyard", "step", None],
        ["chat scripted", "invoke_agent poet", None],
        ["invoke_agent poet", "execute_tool poet", None],
        ["execute_tool poet", "step", None],
        ["chat scripted", "invoke_agent Skillyard", "model_error"],
        ["invoke_agent Skillyard", "step", "model_error"],
    ]
