"""Random batches under random policies, each broken off at every one of its commits in turn."""

import asyncio
import os
import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

import msgspec
import pytest

from skillyard import Approval, Context, Limit, Provider, Retry, SkillError, skill
from skillyard.core.errors import Conflict, Unavailable
from skillyard.core.limits import Limits
from skillyard.core.permissions import Caller
from skillyard.core.tasks import FINISHED
from skillyard.engine import Decision, Engine, Request, Services, Threads, read_log
from skillyard.store.blobs import MemoryBlobs
from skillyard.store.entries import SqlEntries
from skillyard.store.records import SqlStore
from skillyard.store.sqlite import MemoryDatabase
from tests.support.service import until

SEEDS = range(int(os.environ.get("MODEL_SEEDS", "40")))
ANYONE = Caller()
REQUESTED, EDITED = 500, 50


@dataclass
class Spec:
    name: str
    behaviour: str
    options: dict
    answer: str
    children: list = field(default_factory=list)
    together: bool = False


def random_spec(rng, names, depth=0):
    options = {}
    if rng.random() < 0.35:
        options["retry"] = Retry(attempts=rng.randint(2, 3), delay=0)
    if rng.random() < 0.2:
        options["limit"] = Limit("shared", concurrent=1)
    if rng.random() < 0.25:
        options["approval"] = Approval(editable=["amount"])
    answer = rng.choice(["approve", "approve", "edit", "deny"])
    if depth < 2 and rng.random() < 0.3:
        options |= {"replayable": rng.random() < 0.75, "on_failure": rng.choice([None, "undo"])}
        children = [random_spec(rng, names, depth + 1) for _ in range(rng.randint(1, 3))]
        return Spec(next(names), rng.choice(["ok", "ok", "sleeps"]), options, answer, children, rng.random() < 0.5)
    if rng.random() < 0.7:
        options["undo"] = rng.choice(["reverse", "ensure_reversed", "reverse_if_approved"])
    if rng.random() < 0.5:
        options["reconcile"] = "look_up"
    behaviour = rng.choice(["ok"] * 5 + ["flaky", "flaky", "down", "refuses", "hangs"])
    return Spec(next(names), behaviour, options | {"timeout": 0.02 if behaviour == "hangs" else 60}, answer)


class World:
    """The outside, which no crash resets."""

    def __init__(self, seed):
        rng, names = random.Random(seed), (f"s{number}" for number in count())
        self.top = [random_spec(rng, names) for _ in range(rng.randint(1, 4))]
        self.calls = [
            {
                "id": spec.name,
                "name": spec.name,
                "arguments": {"label": spec.name, "amount": REQUESTED},
                "after": [other.name for other in self.top[:index] if rng.random() < 0.3],
            }
            for index, spec in enumerate(self.top)
        ]
        self.batch = {"calls": self.calls, "on_failure": rng.choice([None, "undo", "undo"])}
        self.cancels = rng.random() < 0.2
        self.specs, self.most_tries = {}, {}
        self._index(self.top, 1)
        self.catalog = Provider([*map(self._skill, self.specs.values()), *self._helpers()]).catalog

    def start_afresh(self):
        self.effects, self.undos, self.tries, self.keys, self.approved = [], Counter(), Counter(), {}, {}

    def _index(self, specs, above):
        for spec in specs:
            self.specs[spec.name] = spec
            self.most_tries[spec.name] = above * (spec.options["retry"].attempts if "retry" in spec.options else 1)
            self._index(spec.children, self.most_tries[spec.name])

    def _skill(self, spec):
        async def leaf(ctx: Context, label: str, amount: int) -> int:
            self.tries[label] += 1
            await asyncio.sleep(0)
            if spec.behaviour in {"down", "refuses"} or (spec.behaviour == "flaky" and self.tries[label] == 1):
                raise SkillError("No.", retryable=spec.behaviour != "refuses")
            self.effects.append((label, amount))
            self.keys[ctx.idempotency_key] = amount
            await asyncio.sleep(60 if spec.behaviour == "hangs" else 0)
            return amount

        async def parent(ctx: Context, label: str, amount: int) -> list:
            if spec.behaviour == "sleeps" and spec.options["replayable"]:
                await ctx.sleep(0)
            calls = (ctx.call(child.name, {"label": child.name, "amount": REQUESTED}) for child in spec.children)
            return await asyncio.gather(*calls) if spec.together else [await child for child in calls]

        return skill(parent if spec.children else leaf, name=spec.name, **spec.options)

    def _helpers(self):
        async def reverse(arguments: dict, result: int) -> None:
            assert result == arguments["amount"]
            self.undos[arguments["label"]] += 1
            await asyncio.sleep(0)

        async def ensure_reversed(arguments: dict, result: int) -> None:
            self.undos[arguments["label"]] = 1

        async def look_up(arguments: dict, idempotency_key: str) -> int:
            if idempotency_key not in self.keys:
                raise SkillError("It never arrived.", "not_done")
            return self.keys[idempotency_key]

        yield skill(reverse, internal=True)
        yield skill(reverse, name="reverse_if_approved", internal=True, approval=True)
        yield skill(ensure_reversed, internal=True, idempotent=True)
        yield skill(look_up, internal=True, idempotent=True)

    def decide(self, asked):
        answer = self.specs[asked.name].answer if asked.name in self.specs else "approve"
        if answer == "deny":
            return Decision("deny")
        self.approved[asked.name] = EDITED if answer == "edit" else REQUESTED
        return Decision("approve", arguments={"amount": EDITED} if answer == "edit" else None)


class DyingStore(SqlStore):
    """Its process dies at one commit: just before it is written, or just after."""

    def __init__(self, database, commits, is_written):
        super().__init__(database)
        self.left, self.is_written = commits, is_written

    def commit(self, task, change, patience=0):
        self.left -= 1
        if self.left > 0:
            return super().commit(task, change, patience)
        if self.left == 0 and self.is_written:
            super().commit(task, change, patience)
        failed = asyncio.get_running_loop().create_future()
        failed.set_exception(Unavailable("The process died."))
        return failed


async def drive(engine, world, task_id):
    await engine.run(ANYONE, task_id)
    while (task := await engine.task(ANYONE, task_id)).status not in FINISHED:
        if getattr(engine.services.store, "left", 1) <= 0:
            return
        if task.progress.interactions and world.cancels and not task.progress.cancelling:
            await engine.cancel(ANYONE, task_id)
        elif task.progress.interactions:
            asked = task.progress.interactions[-1]
            try:
                await engine.answer_at_once(ANYONE, task_id, asked.interaction_id, world.decide(asked))
            except Conflict:
                continue
        elif task.status == "running" and not engine.steps_in_flight:
            await engine.run(ANYONE, task_id)
        await asyncio.sleep(0.001)


async def run_broken(world, commits, is_written):
    """Each call's last entry by name, and whether the run was broken off."""
    world.start_afresh()
    database = MemoryDatabase()

    def engine_on(store):
        limits = Limits(drain_seconds=0.001)
        parts = {"entries": SqlEntries(database), "blobs": MemoryBlobs(), "threads": Threads(1), "limits": limits}
        return Engine(Services(catalog=world.catalog, store=store, **parts))

    dying, survivor = DyingStore(database, commits, is_written), engine_on(SqlStore(database))
    task_id = (await survivor.create_task(ANYONE, Request("", world.batch))).task_id
    first = engine_on(dying)
    async with asyncio.timeout(20):
        try:
            await drive(first, world, task_id)
        except Unavailable:
            assert dying.left <= 0
        await first.aclose()
        await survivor.carry_on(ANYONE.tenant, task_id)
        await drive(survivor, world, task_id)
        await survivor.aclose()
    entries = {}
    async for event in read_log(survivor.services.store, task_id, 0):
        data = msgspec.json.decode(event.data)
        if event.type in {"call.started", "call.finished"} and data["name"] in world.specs:
            entries[data["name"]] = data
    assert not (await survivor.task(ANYONE, task_id)).progress.open_waits
    return entries, dying.left <= 0


def check(world, entries):
    effects = Counter(label for label, _ in world.effects)
    assert max([*effects.values(), *world.undos.values(), 1]) == 1, "an effect or an undo happened twice"
    for label, amount in world.effects:
        asks = "approval" in world.specs[label].options
        assert amount == (world.approved.get(label) if asks else REQUESTED), "it ran with what nobody approved"
    for name, tries in world.tries.items():
        assert tries <= world.most_tries[name]
    for name, entry in entries.items():
        spec, status = world.specs[name], entry.get("status")
        assert status not in {None, "waiting"}, f"{name} has no outcome"
        if not spec.children and status != "unknown":
            assert effects[name] == (status in {"succeeded", "undone"}), f"{name} is wrongly {status}"
            assert "undo_error" in entry or world.undos[name] == (status == "undone")
        assert not (status == "unknown" and ("reconcile" in spec.options or world.undos[name]))
    statuses = {entries[spec.name]["status"] for spec in world.top}
    if world.batch["on_failure"] and statuses != {"succeeded"}:
        check_undone(world.top, entries)
    for name, entry in entries.items():
        if world.specs[name].options.get("on_failure") and entry["status"] != "succeeded":
            check_undone(world.specs[name].children, entries)


def check_undone(specs, entries):
    for spec in specs:
        entry = entries.get(spec.name, {})
        assert not ("undo" in spec.options and entry.get("status") == "succeeded" and "undo_error" not in entry), (
            spec.name
        )
        check_undone(spec.children, entries)


@pytest.mark.parametrize("seed", SEEDS)
async def test_whichever_commit_is_the_last_the_guarantees_hold(seed):
    world = World(seed)
    for commits in count(1):
        for is_written in False, True:
            entries, was_broken = await run_broken(world, commits, is_written)
            check(world, entries)
        if not was_broken:
            break
    assert commits > 2


async def test_an_undo_waits_until_the_failure_that_calls_for_it_is_stored():
    """Otherwise a crash could forget the failure, and the batch then succeed though part of it had been undone."""
    world = World(0)
    book = Spec("book", "ok", {"undo": "ensure_reversed", "reconcile": "look_up"}, "approve")
    look = Spec("look", "ok", {}, "approve")

    async def fails_once(label: str, amount: int) -> None:
        world.tries[label] += 1
        if world.tries[label] == 1:
            raise SkillError("No.")

    skills = world._skill(book), skill(fails_once, name="look", idempotent=True), *world._helpers()
    calls = [{"name": name, "arguments": {"label": name, "amount": REQUESTED}} for name in ("book", "look")]
    world.catalog, world.specs = Provider(skills).catalog, {"book": book, "look": look}
    world.batch = {"calls": calls, "mode": "sequential", "on_failure": "undo"}
    for commits in range(1, 7):
        entries, _ = await run_broken(world, commits, is_written=False)
        assert world.undos["book"] == (entries["book"]["status"] == "undone")


async def test_an_idempotent_call_does_not_run_on_an_approval_that_could_not_be_stored():
    ran = []

    async def risky() -> None:
        ran.append(1)

    async def slow() -> None:
        await asyncio.sleep(30)

    database = MemoryDatabase()
    store = DyingStore(database, 1000, is_written=False)
    catalog = Provider([skill(risky, idempotent=True, approval=True), skill(slow)]).catalog
    engine = Engine(
        Services(catalog=catalog, store=store, entries=SqlEntries(database), blobs=MemoryBlobs(), threads=Threads(1))
    )
    request = Request("", {"calls": [{"name": "risky"}, {"name": "slow"}]})
    task_id = (await engine.create_task(ANYONE, request, run=True)).task_id

    async def questions():
        return (await engine.task(ANYONE, task_id)).progress.interactions

    (asked,) = await until(questions)
    store.left = 1
    with pytest.raises(Unavailable):
        await engine.answer_at_once(ANYONE, task_id, asked.interaction_id, Decision("approve"))
    await engine.aclose()
    assert not ran
