import asyncio
import time

import pytest

from skillyard import Context, SkillError, skill
from skillyard.core.permissions import Caller
from skillyard.core.values import digest
from skillyard.engine.task import turns
from skillyard.testing import Harness
from tests.support.service import Process, call, outcomes, until

NAMES = {"conversation": "x", "actor": "x", "subject": "x"}
SCOPES = ["task", "conversation", "actor", "subject", "skill"]
COUNTER = """
from skillyard import Context, skill

@skill
async def bump(ctx: Context) -> int:
    return await ctx.state("skill").update("n", lambda n: n + 1, default=0)
"""


async def test_get_set_delete_and_list():
    async with Harness().context() as ctx:
        state = ctx.state()
        await asyncio.gather(*(state.set(f"n/{n:03}", n) for n in range(450)))
        for key in "a%", "a_", "ab", "é":
            await state.set(key, {"key": key, "none": None})
        assert await state.get("é") == {"key": "é", "none": None}
        assert await state.get("absent", 5) == 5
        assert list(await state.list("a%")) == ["a%"]
        assert list((await state.list("n/")).values()) == list(range(450))
        assert await state.list("n/", after="n/100", limit=2) == {"n/101": 101, "n/102": 102}
        assert [await state.delete("ab"), await state.delete("ab")] == [True, False]


async def test_each_scope_is_shared_only_by_those_it_names(host):
    async def write(ctx):
        for scope in SCOPES:
            await ctx.state(scope).set("k", scope)
        await ctx.storage.set("k", b"storage")

    async def read(ctx):
        found = [await ctx.state(scope).get("k") for scope in SCOPES] + [await ctx.storage.get("k")]
        return {value.decode() if isinstance(value, bytes) else value for value in found} - {None}

    task_id, everything = await host.task(**NAMES), {*SCOPES, "storage"}
    await host.run(write, task_id)
    assert set(await host.run(read, task_id)) == everything
    assert set(await host.run(read, task_id, name="other")) == everything - {"skill", "storage"}
    assert set(await host.run(read, names=NAMES | {"actor": 7})) == everything - {"task", "actor"}
    assert await host.run(read, names=NAMES, caller=Caller("rival")) == []


async def test_task_state_cannot_reach_what_the_service_keeps_for_the_task(host):
    task_id = await host.task()
    await host.services.entries.put("default", f"task/{task_id}", "agent/1", b"{}")
    assert await host.run(lambda ctx: ctx.state().list(), task_id) == {}
    assert await host.run(lambda ctx: ctx.state().delete("agent/1"), task_id) is False


async def test_a_scope_must_be_real_named_and_permitted(host):
    assert await host.run(lambda ctx: ctx.state("actor").get("k")) == "no_scope"
    assert await host.run(lambda ctx: ctx.state("actor").get("k"), names={"actor": 0}) is None
    assert await host.run(lambda ctx: ctx.state("user").get("k")) == "invalid_skill"
    only_task = {"permissions": {"state": ["task"]}}
    assert await host.run(lambda ctx: ctx.state("task").get("k"), **only_task) is None
    assert await host.run(lambda ctx: ctx.state("skill").get("k"), **only_task) == "permission_denied"
    assert await host.run(lambda ctx: ctx.storage.get("k"), **only_task) == "permission_denied"


@pytest.mark.parametrize("key", ["a\0b", "\ud800", "é" * 257, 5, "a-s3cret-token"])
async def test_a_bad_key_is_refused_by_every_operation(key):
    harness = Harness(credentials={"shop": "s3cret-token"})
    async with harness.context() as ctx:
        state, storage = ctx.state(), ctx.storage
        reads = [state.get(key), state.list(key), state.list(after=key), storage.get(key), storage.list(key)]
        writes = [state.set(key, 1), state.delete(key), state.update(key, str), storage.set(key, b""), state.set("", 1)]
        errors = await asyncio.gather(*reads, *writes, return_exceptions=True)
    assert {error.code for error in errors} == {"invalid_key"}


async def test_a_bad_value_or_a_failed_change_leaves_the_old_value():
    def refuse(_):
        raise SkillError("No.", "refused")

    harness = Harness(state={"task": {"k": "old"}})
    async with harness.context() as ctx:
        state, storage = ctx.state(), ctx.storage
        attempts = [state.set("k", "x" * 20 * 2**20), state.set("k", object()), state.update("k", refuse)]
        attempts += [storage.set("k", "text"), storage.set("k", bytes(2**24 + 1))]
        codes = [error.code for error in await asyncio.gather(*attempts, return_exceptions=True)]
    assert codes == ["limit_exceeded", "invalid_value", "refused", "invalid_value", "limit_exceeded"]
    assert harness.state["task"] == {"k": "old"}


async def test_storage_keeps_any_bytes():
    async with Harness().context() as ctx:
        for n in range(20):
            await ctx.storage.set(f"b/{n:02}", bytes(range(256)) * n)
        assert (await ctx.storage.get("b/00"), await ctx.storage.get("b/01")) == (b"", bytes(range(256)))
        assert await ctx.storage.delete("b/00")
        assert await ctx.storage.list("b/") == [f"b/{n:02}" for n in range(1, 20)]


async def test_a_hundred_updates_from_sync_skills_lose_none(start):
    @skill
    def bump(ctx: Context) -> int:
        return ctx.wait(ctx.state().update("n", lambda n: n + 1, default=0))

    async def all_at_once(ctx):
        return [entry.result for entry in await ctx.batch([{"name": "bump"}] * 100)]

    assert sorted(await start(skills=[bump], batch_concurrency=100).run(all_at_once)) == list(range(1, 101))


async def test_a_hundred_updates_across_two_processes_lose_none(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills" / "counter.py").write_text(COUNTER)
    async with Process(tmp_path) as one, Process(tmp_path) as two:
        steps = await asyncio.gather(*(it.client.calls(*[call("bump")] * 25) for it in (one, two, one, two)))
    assert sorted(n for step in steps for n in outcomes(step)) == list(range(1, 101))


async def test_a_slow_process_is_not_starved_by_a_busy_one(start, monkeypatch):
    busy, slow, attempts, writes = start(), start(), [], []
    real_swap = slow.services.entries.swap

    async def late_swap(*arguments):
        """Lets the busy process write first, unless it stands back."""
        seen, tenant = len(writes), arguments[0]

        async def overtaken_or_yielded_to():
            return len(writes) > seen + 1 or len(await slow.services.entries.list(tenant, turns.SPACE)) > 1

        await until(overtaken_or_yielded_to)
        return await real_swap(*arguments)

    async def hammer(ctx):
        while not attempts or not once.done():
            writes.append(await ctx.state("skill").update("n", lambda n: n + 1, default=0))

    def add_a_million(n):
        attempts.append(n)
        assert len(attempts) < 5
        return n + 1_000_000

    monkeypatch.setattr(slow.services.entries, "swap", late_swap)
    once = asyncio.create_task(slow.run(lambda ctx: ctx.state("skill").update("n", add_a_million, default=0)))
    await busy.run(hammer)
    assert len(attempts) > 1
    assert await slow.run(lambda ctx: ctx.state("skill").get("n")) == 1_000_000 + len(writes)
    assert await slow.services.entries.list("default", turns.SPACE) == []


async def test_the_ticket_of_a_dead_process_expires(host):
    ticket = f"{digest(['state/skill/probe', 'state/n'])}/0"
    taken_at = time.time() - turns.TICKET_SECONDS + 0.2
    await host.services.entries.put("default", turns.SPACE, ticket, str(taken_at).encode())
    assert await host.run(lambda ctx: ctx.state("skill").update("n", lambda _: 1)) == 1
    assert await host.services.entries.list("default", turns.SPACE) == []
