import asyncio

from prometheus_client.parser import text_string_to_metric_families

from skillyard import SkillError, skill
from skillyard.core.calls import CallResult
from skillyard.core.models import Completion, Message, Usage
from skillyard.runtime import Runtime
from skillyard.runtime.metrics import OUTCOMES_PER_SKILL
from skillyard.settings import Settings
from skillyard.testing import ScriptedModel
from tests.support.service import call, skillyard, until


@skill
async def act(fail_with: str = "") -> None:
    """Succeed, or fail with a code."""
    if fail_with:
        raise SkillError("As asked.", fail_with)


def samples(text, name, *labels):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {tuple(it.labels[label] for label in labels): it.value for it in found if it.name == f"skillyard_{name}"}


async def scrape(client, name, *labels):
    return samples((await client.get("/metrics")).raise_for_status().text, name, *labels)


async def test_calls_are_counted_by_skill_and_outcome(serve):
    client, odd = await serve(act), 'say "no"\n\\'
    await client.calls(call("act"), call("act"), call("act", fail_with=odd), call("made_up"), call("also_made_up"))
    assert await scrape(client, "calls_total", "skill", "status", "code") == {
        ("act", "succeeded", ""): 2,
        ("act", "failed", odd): 1,
        ("", "failed", "unknown_skill"): 2,
    }
    assert await scrape(client, "call_duration_seconds_count", "skill") == {("act",): 3, ("",): 2}


async def test_a_skills_own_codes_cannot_make_endless_series(serve):
    client = await serve(act)
    await client.calls(*(call("act", fail_with=f"code_{number}") for number in range(100)))
    counts = await scrape(client, "calls_total", "code")
    assert (len(counts), sum(counts.values())) == (OUTCOMES_PER_SKILL + 1, 100)


async def test_waiting_and_unknown_calls_are_counted_until_they_are_settled(serve):
    @skill(timeout=0.01)
    async def hang() -> None:
        await asyncio.Event().wait()

    client = await serve(hang, skill(act, approval=True))
    step = await client.calls(call("hang"), call("act"), call("act"))

    async def counts_are(waiting, unknown):
        return await scrape(client, "unsettled_calls", "status") == {("waiting",): waiting, ("unknown",): unknown}

    await until(lambda: counts_are(2, 1))
    await client.answer(step["task_id"], step["additional_output"]["interactions"][0], "approve")
    await until(lambda: counts_are(1, 1))


async def test_tokens_are_counted_by_model(serve):
    reply = Completion(Message("assistant", "Done."), Usage(7, 3))
    client = await serve(model=ScriptedModel(reply, reply))
    for _ in range(2):
        await client.step(await client.create_task("Go."))
    counts = await scrape(client, "tokens_total", "model", "direction")
    assert counts == {("scripted", "input"): 14, ("scripted", "output"): 6}


async def test_steps_in_flight_rise_and_fall(serve):
    begun, release = asyncio.Event(), asyncio.Event()

    @skill
    async def hold() -> None:
        """Wait."""
        begun.set()
        await release.wait()

    client = await serve(hold)
    step = asyncio.create_task(client.calls(call("hold")))
    await until(begun.is_set)
    assert await scrape(client, "steps_in_flight") == {(): 1}
    release.set()
    await step
    assert await scrape(client, "steps_in_flight") == {(): 0}


async def test_buckets_add_up_and_a_closed_store_costs_only_the_queue_depth(tmp_path):
    async with Runtime(Settings(data=str(tmp_path), skills=(), bundled=False), "work") as runtime:
        for milliseconds in 1, 100, 101, 400_000:
            runtime.metrics.call_finished("act", CallResult("id", "act", "succeeded", duration_ms=milliseconds))
        text = (await runtime.metrics.report(runtime.engine)).decode()
        assert samples(text, "queue_depth", "queue") == {("runs",): 0, ("webhooks",): 0}
    text = (await runtime.metrics.report(runtime.engine)).decode()
    assert samples(text, "queue_depth") == {}
    buckets = samples(text, "call_duration_seconds_bucket", "le")
    assert [buckets[bound,] for bound in ("0.001", "0.1", "0.25", "300.0", "+Inf")] == [1, 2, 3, 3, 4]
    assert samples(text, "call_duration_seconds_sum") == {(): 400.202}


async def test_it_needs_an_admin_key(serve, tmp_path):
    plain = skillyard(tmp_path, "keys", "create", "plain", "--data", "data").stdout.strip()
    admin = "an-admin-key-that-is-long-enough-to-use"
    client = await serve(api_key=admin)
    replies = [await client.get("/metrics", headers={"x-api-key": key}) for key in ("", plain, admin)]
    assert [reply.status_code for reply in replies] == [401, 403, 200]
    assert replies[2].headers["content-type"].startswith("text/plain; version=0.0.4")
